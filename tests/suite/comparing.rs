//! Faults are planted, and `Comparison` must name their lines.

use std::cell::Cell;

use trtsmith::ndarray::array;
use trtsmith::plugin::{Launch, Plugin};
use trtsmith::*;

use crate::harness::*;

#[derive(Clone, Copy, PartialEq)]
enum Plant {
    Nothing,
    /// In the second block's norm.
    Epsilon,
    /// Harmless in f32.
    LargeValues,
}

/// The graph, and the lines of its `up`, `mul` and norm.
fn model<T: Float>(net: Network, plant: Plant) -> (Graph, [u32; 3]) {
    let (mut x, lines) = (net.input::<f32>("x", (n(), 64)).cast::<T>(), Cell::new([0; 3]));
    for index in 0..3 {
        let (w, is) = (Weights::random(0).at("blocks").at(index), |this| plant == this && index == 1);
        let (gain, eps) = (if is(Plant::LargeValues) { 5e4 } else { 2.0 }, if is(Plant::Epsilon) { 0.1 } else { 1e-5 });
        x = net.scope(w.key(), || {
            let h = x.fully_connected(w.at("up"), 64);
            let h = h * gain;
            let y = (x + h).layer_norm(w.at("norm"), eps);
            lines.set([3, 2, 1].map(|back| line!() - back));
            y
        });
    }
    net.output("y", x.cast::<f32>());
    net.output("best", x.sum(0).argmax(0));
    (net.finish().unwrap(), lines.get())
}

fn plain<T: Float>(plant: Plant) -> Graph {
    model::<T>(Network::new(), plant).0
}

fn inputs() -> Inputs {
    tensors!(x = noise(&[8, 64], 0))
}

#[track_caller]
fn assert_names(report: &Report, layer: &str, line: u32, fault: Fault) {
    let first = report.first_fault().unwrap_or_else(|| panic!("{report:#}"));
    assert_eq!((&*first.layer, first.location.line(), first.fault), (layer, line, Some(fault)), "{report:#}");
    assert!(report.to_string().contains(&format!("{}:{line}: {layer}", file!())));
}

fn planted_faults_are_named(device: Device) {
    let (reference, [up, mul, norm]) = model::<f32>(Network::new(), Plant::Nothing);
    let compare = |graph: &Graph, reference: &Graph| {
        Comparison::of(graph, device.clone()).against(reference, Device::cpu(), &inputs()).unwrap()
    };
    let scales = Calibration::new().run(&reference, &[inputs()]).unwrap();
    let int8 = |scales| model::<f16>(Network::quantized(Quantization::int8(scales)), Plant::Nothing).0;
    for sound in [&reference, &plain::<f16>(Plant::Nothing), &int8(scales.clone())] {
        let report = compare(sound, &reference);
        assert!(report.first_fault().is_none() && report.layers.len() >= 16, "{report:#}");
    }

    let report = compare(&plain::<f32>(Plant::Epsilon), &reference);
    assert_names(&report, "blocks.1/layer_norm (norm)", norm, Fault::Diverges);
    let report = compare(&plain::<f16>(Plant::LargeValues), &plain::<f32>(Plant::LargeValues));
    assert_names(&report, "blocks.1/mul", mul, Fault::Overflows);
    let clipped = scales.ranges().map(|(name, range)| (name, if name == "blocks.2.up" { range / 20.0 } else { range }));
    let report = compare(&int8(clipped.collect()), &reference);
    assert_names(&report, "blocks.2/fully_connected (up)", up, Fault::Diverges);
}

#[test]
fn on_the_cpu() {
    planted_faults_are_named(Device::cpu());
}

#[test]
#[ignore = "needs a GPU"]
fn on_the_gpu() {
    planted_faults_are_named(Device::gpu(&TensorRt::load().unwrap(), BuildOptions::new()));
}

/// Its kernel is right only if `kernel_factor` is 2.
#[derive(serde::Serialize, serde::Deserialize)]
struct Double {
    kernel_factor: f32,
}

impl Plugin for Double {
    const NAME: &str = "Double";

    fn define<'n>(&self, inputs: &[AnyTensor<'n>]) -> Result<Vec<AnyTensor<'n>>, String> {
        Ok(vec![(inputs[0].cast::<f32>() * 2).into()])
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        let source = r#"extern "C" __global__ void times(const float* x, float* y, u64 count, float factor) {
            u64 at = u64(blockIdx.x) * blockDim.x + threadIdx.x;
            if (at < count) y[at] = x[at] * factor;
        }"#;
        let (x, y, kernel) = (&launch.inputs[0], &launch.outputs[0], launch.kernel(source, "times", &[])?);
        // SAFETY: the arguments match the parameters, and both buffers have `count` elements.
        unsafe { kernel.threads(x.volume()).run(&[x, y, &(x.volume() as u64), &self.kernel_factor]) }
    }
}

#[test]
#[ignore = "needs a GPU, and a TensorRT with plugins"]
fn with_plugins_a_kernel_that_departs_from_the_portable_plan_is_named() {
    let trt = TensorRt::load().unwrap();
    for (kernel_factor, is_faulty) in [(2.0, false), (2.5, true)] {
        let net = Network::new();
        let x = net.input::<f32>("x", (n(), 64)).relu();
        let (y, line): (Tensor<f32>, _) = (net.plugin(Double { kernel_factor }, &[x.into()]), line!());
        net.output("y", y + 1);
        let graph = net.finish().unwrap();
        let [fused, portable] = [true, false].map(|fused| Device::gpu(&trt, BuildOptions::new().fused(fused)));
        let report = Comparison::of(&graph, fused).against(&graph, portable, &inputs()).unwrap();
        let found = report.first_fault().map(|first| (first.location.line(), first.fault));
        assert_eq!(found, is_faulty.then_some((line, Some(Fault::Diverges))), "{report:#}");
    }
}

#[test]
fn an_input_that_overflows_its_cast_is_named() {
    let inputs = tensors!(x = 1e5 * noise(&[1, 64], 0));
    let half = plain::<f16>(Plant::Nothing);
    let report = Comparison::of(&half, Device::cpu()).against(&plain::<f32>(Plant::Nothing), Device::cpu(), &inputs);
    assert_eq!(
        report.unwrap().first_fault().map(|first| (&*first.layer, first.fault)),
        Some(("cast", Some(Fault::Overflows)))
    );
}

#[test]
fn an_overflow_on_both_sides_is_no_agreement() {
    let (graph, [_, mul, _]) = model::<f16>(Network::new(), Plant::LargeValues);
    let report = Comparison::of(&graph, Device::cpu()).against(&graph, Device::cpu(), &inputs()).unwrap();
    assert_names(&report, "blocks.1/mul", mul, Fault::Overflows);
}

#[test]
fn a_dump_is_matched_by_module_scope_and_output() {
    let weights = NamedTensors::new().with("body.fc.weight", array![[1f32, 2.0], [0.0, -1.0]]);
    let (net, w) = (Network::new(), Weights::from(weights));
    let x = net.input::<f32>("x", (n(), 2));
    let (h, line) = (net.scope("body", || x.fully_connected_no_bias(w.at("body.fc"), 2).relu()), line!());
    net.output("y", h.sum(1));
    let (graph, inputs) = (net.finish().unwrap(), tensors!(x = array![[1f32, 1.0]]));
    let dump = inputs.clone().with("body.fc", array![[3f32, -1.0]]).with("body", array![[3f32, 0.0]]);
    let dump = dump.with("y", array![[3f32]]).with("dropout", array![0f32]);
    let compare = |dump: &NamedTensors| Comparison::of(&graph, Device::cpu()).against_dump(dump, &inputs);

    let report = compare(&dump).unwrap();
    assert!(
        report.first_fault().is_none() && report.layers.len() == 3 && report.unmatched == ["dropout"],
        "{report:#}"
    );
    let report = compare(&dump.clone().with("body", array![[3f32, -0.1]])).unwrap();
    assert_names(&report, "body/relu", line, Fault::Diverges);
    assert!(report.to_string().contains("element [0, 1] is 0.0 against -0.1"), "{report}");
    let report = compare(&dump.with("body.fc", array![3f32, -1.0, 0.0])).unwrap();
    assert_names(&report, "body/fully_connected (fc)", line, Fault::Misshapen);
    assert_fails(compare(&tensors!(other = array![1f32])), &["nothing in the reference"]);
}

#[test]
fn one_wrong_element_among_a_million_is_found() {
    let net = Network::new();
    net.output("y", -net.input::<f32>("x", (1000, 1000)));
    let (graph, x) = (net.finish().unwrap(), noise(&[1000, 1000], 0));
    let mut y = -&x;
    y[[123, 456]] += 0.01;
    let report = Comparison::of(&graph, Device::cpu()).against_dump(&tensors!(y = y), &tensors!(x = x)).unwrap();
    assert!(report.first_fault().unwrap().detail.contains("[123, 456]"));
}
