//! Times each workload five ways: recording, CPU evaluation, lowering, building a plan, and each of its forms on the GPU.
//!
//! `cargo bench -- gpu/conv` picks by way and by name. Throughput counts operations where a workload gives them, and
//! the bytes of its inputs and outputs otherwise. `TRTSMITH_PLANS` names a plan cache for the GPU's benchmarks, and
//! `TRTSMITH_FIXED_BATCH` builds each plan for the timed batch alone.

mod exported;
mod gpu;
mod heads;
mod inputs;
mod workload;
mod workloads;

use std::cell::LazyCell;
use std::ops::{ControlFlow, Deref};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anyhow::Result;
use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use gpu::Rotation;
use trtsmith::{
    BuildOptions, DType, Dim, Gpu, Graph, HostTensor, Inputs, Network, Outputs, PlanCache, Port, Profile, TensorRt,
};
use workload::{Form, Kind, Workload};

/// The samples at the end of a batch that are also evaluated on the CPU.
const CHECKED_SAMPLES: usize = 2;

impl Form {
    fn graph(&self) -> Graph {
        let net = Network::new();
        (self.record)(&net);
        net.finish().unwrap()
    }
}

impl Workload {
    fn profile(&self) -> Profile {
        let least = if std::env::var_os("TRTSMITH_FIXED_BATCH").is_some() { self.batch } else { 1 };
        Profile::new().dim(Dim::named("batch"), least..=self.batch, self.batch)
    }

    fn options(&self, form: &Form) -> BuildOptions {
        let tf32 = self.name.contains("tf32") || form.kind == Kind::Onnx;
        BuildOptions::from(self.profile())
            .tf32(tf32)
            .fused(form.kind == Kind::Fused)
            .fast_math(form.kind == Kind::FastMath)
    }

    fn input(&self, port: &Port, random: &mut fastrand::Rng) -> HostTensor {
        let shape = self.profile().tuned(&port.shape).unwrap();
        match self.special.filter(|(name, _)| *name == port.name) {
            Some((_, make)) => make(&shape, random),
            None => inputs::uniform(port.dtype, &shape, random),
        }
    }

    fn inputs(&self, graph: &Graph) -> Inputs {
        let mut random = fastrand::Rng::with_seed(0);
        graph.inputs().iter().map(|port| (&port.name, self.input(port, &mut random))).collect()
    }

    fn throughput(&self, graph: &impl Deref<Target = Graph>) -> Throughput {
        match (self.operations, self.bytes) {
            (Some(each), _) => Throughput::Elements(each * self.batch as u64),
            (None, Some(each)) => Throughput::Bytes((each * self.batch) as u64),
            (None, None) => {
                let bytes = |port: &Port| {
                    Some(self.profile().tuned(&port.shape)?.iter().product::<usize>() * port.dtype.size())
                };
                Throughput::Bytes(graph.inputs().iter().chain(graph.outputs()).filter_map(bytes).sum::<usize>() as u64)
            }
        }
    }

    fn expected(&self, graph: &Graph, inputs: &Inputs) -> Result<Outputs> {
        let shortened = graph.inputs().iter().map(|port| {
            let (tensor, is_cut) = (inputs.get(&port.name)?, inputs::is_batched(port) && !self.mixes_samples);
            Ok((&port.name, if is_cut { inputs::last_samples(tensor, CHECKED_SAMPLES) } else { tensor.clone() }))
        });
        Ok(graph.eval(&shortened.collect::<Result<_>>()?)?)
    }

    /// A form's plan, and its error against the CPU.
    fn ready(&self, form: &Form, trt: &TensorRt, portable: &Graph, inputs: &Inputs) -> Result<(Rotation, f64)> {
        let (graph, mut random) = (form.graph(), fastrand::Rng::with_seed(1));
        let engine = match std::env::var_os("TRTSMITH_PLANS").map(PlanCache::open).transpose()? {
            Some(cache) => cache.engine(trt, &cache.build(trt, &graph, self.options(form))?, &Gpu::first()?)?,
            None => trt.engine(&trt.build(&graph, self.options(form))?)?,
        };
        let port = |name: &str| graph.inputs().iter().find(|port| port.name == name).unwrap();
        let mut rotation = Rotation::new(&engine, inputs, |name| self.input(port(name), &mut random))?;
        let is_f32 = graph.inputs().iter().chain(graph.outputs()).all(|port| port.dtype != DType::F16);
        let tolerance = if is_f32 && !self.name.contains("f16") && !self.name.contains("tf32") { 1e-4 } else { 2e-2 };
        // These accumulate in whatever type TensorRT chooses.
        let tolerance = if matches!(form.kind, Kind::Onnx | Kind::FastMath) { 0.1 } else { tolerance };
        let reference = if form.kind == Kind::ByHand { &graph } else { portable };
        let error = rotation.check(&self.expected(reference, inputs)?, tolerance)?;
        let name = format!("{}/{}", self.name, form.kind.name());
        if !(self.waits_for_host && form.kind == Kind::Portable) {
            rotation.capture().unwrap_or_else(|error| eprintln!("{name} is timed without a CUDA graph: {error}"));
        }
        Ok((rotation, error))
    }
}

/// The time until TensorRT's first report, at which the build is cancelled.
fn time_lowering(trt: &TensorRt, graph: &Graph, options: BuildOptions) -> Duration {
    let (start, (sender, reports)) = (Instant::now(), channel());
    let options = options.on_progress(move |_| {
        sender.send(start.elapsed()).unwrap();
        ControlFlow::Break(())
    });
    std::assert_matches!(trt.build(graph, options), Err(trtsmith::Error::Cancelled));
    reports.recv().unwrap()
}

fn layers(criterion: &mut Criterion) {
    let (trt, gpu) = (LazyCell::new(|| TensorRt::load().unwrap()), Gpu::first());
    match &gpu {
        Ok(_) => println!("with {}", trt.release()),
        Err(reason) => eprintln!("the gpu benchmarks are not run: {reason}"),
    }
    let has_plugins = gpu.is_ok() && trt.release().has_plugins();
    if has_plugins {
        trt.register(trtsmith_layers::plugins()).unwrap();
    }
    let mut failed = Vec::new();
    for workload in workloads::all() {
        let portable = &workload.forms[0];
        let graph = LazyCell::new(|| portable.graph());
        let inputs = LazyCell::new(|| workload.inputs(&graph));
        let mut bench = |way: &str, name: &str, run: &mut dyn FnMut(&mut criterion::Bencher)| {
            let mut group = criterion.benchmark_group(way);
            group.sampling_mode(SamplingMode::Flat);
            if ["cpu", "gpu"].contains(&way) {
                group.throughput(workload.throughput(&graph));
            }
            group.bench_function(name, run);
        };
        bench("record", &workload.name, &mut |bencher| bencher.iter(|| portable.graph()));
        bench("cpu", &workload.name, &mut |bencher| bencher.iter(|| graph.eval(&inputs).unwrap()));
        bench("lower", &workload.name, &mut |bencher| {
            let once = |_| time_lowering(&trt, &graph, workload.options(portable));
            bencher.iter_custom(|count| (0..count).map(once).sum())
        });
        let has_plans = |form: &&Form| !workload.is_slow_to_build && (!form.kind.needs_plugins() || has_plugins);
        for form in workload.forms.iter().filter(has_plans) {
            let (name, own) = (format!("{}/{}", workload.name, form.kind.name()), LazyCell::new(|| form.graph()));
            bench("build", &name, &mut |bencher| {
                let own = &*own;
                bencher.iter(|| trt.build(own, workload.options(form)).unwrap())
            });
            if gpu.is_err() {
                continue;
            }
            let mut ready = LazyCell::new(|| workload.ready(form, &trt, &graph, &inputs).unwrap());
            let mut error = None;
            let mut time = |bencher: &mut criterion::Bencher| {
                let (rotation, found) = &mut *ready;
                error = Some(*found);
                bencher.iter_custom(|calls| rotation.time(calls).unwrap());
            };
            // One form that is wrong, or that a release cannot build, must not cost the others their figures.
            match catch_unwind(AssertUnwindSafe(|| bench("gpu", &name, &mut time))) {
                Ok(()) => error.iter().for_each(|error| println!("gpu/{name} differs from the CPU by {error:.1e}")),
                Err(_) => failed.push(name),
            }
        }
    }
    assert!(failed.is_empty(), "these failed: {}", failed.join(", "));
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    targets = layers
}
criterion_main!(benches);
