//! Running one graph in any of the three ways, and comparing results. Shared by the tests and the case runner.

use anyhow::{Result, ensure};
use trtsmith::{BuildOptions, DType, Graph, HostTensor, Inputs, Outputs, Plan, TensorRt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Target {
    /// Evaluate on the CPU
    Cpu,
    /// Build a plan, and compare TensorRT's shapes and types
    Build,
    /// Build a plan and run it
    Gpu,
    /// Build a plan with fused kernels and run it
    Fused,
}

/// Runs a graph on one set of inputs. On the `Build` target it gives nothing.
pub type Runner<'g> = Box<dyn FnMut(&Inputs) -> trtsmith::Result<Option<Outputs>> + 'g>;

/// Whether TensorRT 8 has refused a type that it cannot hold.
pub fn is_for_types(error: &trtsmith::Error) -> bool {
    let text = error.to_string();
    ["bf16 tensors", "this i64 data", "the i64 constant", "computes i64 in 32 bits"]
        .iter()
        .any(|what| text.contains(what))
}

/// `TRTSMITH_OPTIMIZATION_LEVEL=0` shortens the builds of a release that times its kernels, and `TRTSMITH_LOG=1` shows
/// TensorRT's log.
pub fn build(graph: &Graph, options: impl Into<BuildOptions>) -> trtsmith::Result<Plan> {
    if std::env::var_os("TRTSMITH_LOG").is_some() {
        let _ = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(std::io::stderr).try_init();
    }
    let level = std::env::var("TRTSMITH_OPTIMIZATION_LEVEL").ok().map(|level| level.parse().expect("a number"));
    TensorRt::load()?.build(graph, level.into_iter().fold(options.into(), BuildOptions::optimization_level))
}

impl Target {
    pub fn load(self, graph: &Graph, options: impl Into<BuildOptions>) -> trtsmith::Result<Runner<'_>> {
        if self == Target::Cpu {
            return Ok(Box::new(|inputs| graph.eval(inputs).map(Some)));
        }
        let (trt, options) = (TensorRt::load()?, options.into());
        let plan = build(graph, if self == Target::Fused { options.fused(true) } else { options })?;
        if self == Target::Build {
            return Ok(Box::new(|inputs| graph.outputs_for(inputs).map(|_| None)));
        }
        let mut session = trt.engine(&plan)?.session()?;
        Ok(Box::new(move |inputs| session.run(inputs).map(Some)))
    }
}

/// A float passes if `|got - want| <= absolute + relative * |want|`. NaN equals NaN; other types must be equal.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

impl Tolerance {
    pub fn check(self, got: &HostTensor, want: &HostTensor) -> Result<()> {
        ensure!(got.dtype() == want.dtype() && got.shape() == want.shape(), "got {got}, but expected {want}");
        if !want.dtype().is_float() {
            ensure!(got == want, "got {got:?}, but expected {want:?}");
            return Ok(());
        }
        let (got, want) = (got.cast(DType::F32), want.cast(DType::F32));
        self.check_values(got.view::<f32>()?.iter().map(|&x| x.into()), want.view::<f32>()?.iter().map(|&x| x.into()))
    }

    pub fn check_values(self, got: impl Iterator<Item = f64>, want: impl Iterator<Item = f64>) -> Result<()> {
        for (index, (got, want)) in got.zip(want).enumerate() {
            let is_close = want.is_finite() && (got - want).abs() <= self.absolute + self.relative * want.abs();
            ensure!(
                is_close || got == want || (got.is_nan() && want.is_nan()),
                "element {index} is {got}, but should be {want}"
            );
        }
        Ok(())
    }
}
