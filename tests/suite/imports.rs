//! ONNX models as part of a network.

use std::path::PathBuf;

use trtsmith::ndarray::{Array2, Array3, array};
use trtsmith::*;
use trtsmith_layers::detection::Nms;
use trtsmith_models::imported;

use crate::harness::*;

fn varint(value: usize) -> Vec<u8> {
    if value < 128 { vec![value as u8] } else { [vec![value as u8 | 128], varint(value >> 7)].concat() }
}

/// A protobuf field that holds a number.
fn number(field: usize, value: usize) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

/// A protobuf field that holds text or a message.
fn bytes(field: usize, parts: &[&[u8]]) -> Vec<u8> {
    [varint(field << 3 | 2), varint(parts.concat().len()), parts.concat()].concat()
}

/// Writes `scaled = op(images, gain)` and `doubled = Concat(scaled, scaled)`. `images` is `[batch, rows, 6]`, and
/// `gain` is the number 2, in a file of its own.
fn write_model(folder: &tempfile::TempDir, op: &str, rows: Dim) -> PathBuf {
    let text = |field, text: &str| bytes(field, &[text.as_bytes()]);
    let rows = rows.value().map_or_else(|| text(2, &rows.to_string()), |rows| number(1, rows as usize));
    let shape = bytes(2, &[&bytes(1, &[&text(2, "batch")]), &bytes(1, &[&rows]), &bytes(1, &[&number(1, 6)])]);
    let port =
        |field, name, shape: &[u8]| bytes(field, &[&text(1, name), &bytes(2, &[&bytes(1, &[&number(1, 1), shape])])]);
    let external = bytes(13, &[&text(1, "location"), &text(2, "gain.bin")]);
    let gain = bytes(5, &[&number(1, 1), &number(2, 1), &text(8, "gain"), &external, &number(14, 1)]);
    let scale = bytes(1, &[&text(1, "images"), &text(1, "gain"), &text(2, "scaled"), &text(3, "first"), &text(4, op)]);
    let axis = bytes(5, &[&text(1, "axis"), &number(3, 0), &number(20, 2)]);
    let join = bytes(1, &[&text(1, "scaled"), &text(1, "scaled"), &text(2, "doubled"), &text(4, "Concat"), &axis]);
    let graph = bytes(
        7,
        &[
            &scale,
            &join,
            &text(2, "g"),
            &gain,
            &port(11, "images", &shape),
            &port(12, "scaled", &[]),
            &port(12, "doubled", &[]),
        ],
    );
    std::fs::write(folder.path().join("gain.bin"), 2f32.to_le_bytes()).unwrap();
    std::fs::write(folder.path().join("m.onnx"), [number(1, 8), graph, bytes(8, &[&number(2, 17)])].concat()).unwrap();
    folder.path().join("m.onnx")
}

fn check(on: Target) {
    let (folder, batch) = (tempfile::tempdir().unwrap(), Dim::named("batch"));
    let model = TensorRt::load().unwrap().onnx(write_model(&folder, "Mul", 3.into())).unwrap();
    assert_eq!(model.outputs()[0].to_string(), "scaled: f32 [batch, 3, 6]");

    let net = Network::new();
    let outputs = net.onnx(&model);
    let doubled = outputs.get::<f32>("doubled");
    net.output("scaled", outputs.get::<f32>("scaled").sum([1, 2]) + net.input::<f32>("extra", [batch]));
    net.output("rows", doubled.reshape((doubled.size(0), 18)).max(1));
    let (graph, ones) = (net.finish().unwrap(), Array3::<f32>::ones((2, 3, 6)));
    let inputs = tensors!(images = &ones, extra = array![1f32, 2.]);
    assert_fails(graph.eval(&inputs), &[file!(), "cannot be evaluated on the CPU"]);
    on.expect_with(
        &graph,
        Profile::new().dim(batch, 1..=4, 2),
        EXACT,
        [(inputs, tensors!(scaled = array![37f32, 38.], rows = array![2f32, 2., 2., 2.]))],
    );

    let plain = imported::as_it_is(&model).unwrap();
    on.expect_with(
        &plain.graph,
        Profile::new().fixed(batch, 2),
        EXACT,
        [(tensors!(images = &ones), tensors!(scaled = &ones * 2.0))],
    );
    let detector = imported::with_nms(&model, &Nms::default()).unwrap();
    let rows = array![[[0f32, 0., 5., 5., 0.5, 0.45], [0., 0., 5., 4.5, 0.5, 0.4], [9., 9., 10., 10., 0.5, 0.3]]];
    on.expect_with(
        &detector.graph,
        detector.profile,
        EXACT,
        [(tensors!(images = rows), tensors!(num_detections = array![2]))],
    );

    let (net, rows) = (Network::new(), Dim::named("rows"));
    let model = TensorRt::load().unwrap().onnx(write_model(&folder, "Mul", rows)).unwrap();
    net.output("sums", net.onnx(&model).get::<f32>("scaled").sum(1));
    let case = |size| {
        (tensors!(images = Array3::<f32>::ones((size, 5, 6))), tensors!(sums = Array2::from_elem((size, 6), 10f32)))
    };
    on.expect_with(&net.finish().unwrap(), Profile::new().dim(batch, 1..=4, 2).fixed(rows, 5), EXACT, [4, 1].map(case));
}

#[test]
fn a_model_builds_alone_and_with_layers_after_it() {
    check(Target::Build);
}

#[test]
#[ignore = "needs a GPU"]
fn a_model_runs_alone_and_with_layers_after_it() {
    check(Target::Gpu);
}

#[test]
fn the_parsers_errors_come_back() {
    let (folder, trt) = (tempfile::tempdir().unwrap(), TensorRt::load().unwrap());
    assert_fails(trt.onnx(write_model(&folder, "Frobnicate", 3.into())), &["m.onnx", "`first` (Frobnicate)"]);
    std::fs::write(folder.path().join("m.onnx"), "not a model").unwrap();
    assert_fails(trt.onnx(folder.path().join("m.onnx")), &["m.onnx", "parser refused it"]);
}
