//! The heads' kernels inside real plans, at batches that change from call to call.

use trtsmith::ndarray::Array2;
use trtsmith::*;
use trtsmith_layers::detection::{BoxFormat, Nms};
use trtsmith_layers::dlrm::{Mlp, Placement, TableType, Tables};
use trtsmith_layers::whitening::Whitening;
use trtsmith_models::dlrm::Dlrm;

use crate::harness::*;

fn batches() -> Profile {
    Profile::new().dim(n(), 1..=16, 4)
}

#[track_caller]
fn assert_as_defined(
    net: Network,
    profile: Profile,
    plugins: usize,
    tolerance: Tolerance,
    inputs: impl Fn(usize) -> Inputs,
) {
    let (graph, trt) = (net.finish().unwrap(), TensorRt::load().unwrap());
    trt.register(trtsmith_layers::plugins()).unwrap();
    let plan = trt.build(&graph, BuildOptions::from(profile).fused(true)).unwrap();
    assert_eq!(plan.info().unwrap().plugins().len(), plugins);
    let mut session = trt.engine(&plan).unwrap().session().unwrap();
    for inputs in [16, 1, 5].map(inputs) {
        let outputs = session.run(&inputs).unwrap();
        for (name, want) in graph.eval(&inputs).unwrap().iter() {
            tolerance.check(outputs.get(name).unwrap(), want).unwrap_or_else(|error| panic!("`{name}`: {error}"));
        }
    }
}

#[test]
#[ignore = "needs a GPU, and a TensorRT with plugins"]
fn with_plugins_whitening_stays_f32_in_an_f16_plan() {
    let net = Network::new();
    let taps = net.constant(noise(&[2, 63], 1) * 1e21);
    let white = Whitening::new(64.0, 300).apply_fir(net.input("x", (n(), 2, 300)), taps);
    net.output("white", white);
    net.output("half", white.cast::<f16>().relu());
    let tolerance = Tolerance { absolute: 1e-5, relative: 1e-3 };
    assert_as_defined(net, batches(), 1, tolerance, |batch| tensors!(x = noise(&[batch, 2, 300], 2) * 1e-21));
}

#[test]
#[ignore = "needs a GPU, and a TensorRT with plugins"]
fn with_plugins_dlrm_runs_on_baked_int8_tables() {
    let (net, weights) = (Network::new(), Weights::random(0));
    let mlp = |widths: &[usize]| Mlp { widths: widths.to_vec(), interleaved: false };
    let dlrm = Dlrm {
        tables: Tables::sized(&weights.at("emb_l"), vec![5, 1, 9], 16, TableType::Int8),
        placement: Placement::Baked,
        bottom: mlp(&[13, 40, 16]),
        top: mlp(&[22, 24, 1]),
        granularity: 8,
    };
    let prediction = dlrm.predict(net.input::<f16>("numerical", (n(), 13)), net.input("indices", (n(), 3)), weights);
    net.output("interaction", prediction.interaction);
    net.output("probability", prediction.probability);
    net.output("out_of_range", prediction.out_of_range);
    assert_as_defined(net, batches(), 3, Tolerance { absolute: 5e-3, relative: 5e-3 }, |batch| {
        let indices = Array2::from_shape_fn((batch, 3), |(sample, table)| (sample * (table + 1) % 7) as i32 - 1);
        tensors!(numerical = noise(&[batch, 13], 1).mapv(f16::from_f32), indices = indices)
    });
}

#[test]
#[ignore = "needs a GPU, and a TensorRT with plugins"]
fn with_plugins_yolo_takes_any_number_of_rows() {
    let (net, nms) = (Network::new(), Nms { box_format: BoxFormat::Centres, ..Nms::default() });
    nms.apply_to_yolo(net.input::<f32>("rows", (n(), Dim::named("rows"), 9))).declare_outputs();
    let profile = batches().dim(Dim::named("rows"), 1..=160, 100);
    assert_as_defined(net, profile, 1, EXACT, |batch| tensors!(rows = noise(&[batch, 10 * (17 - batch), 9], 1).abs()));
}
