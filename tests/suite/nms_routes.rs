//! The NMS head through NVIDIA's implementations, against the portable one.

use trtsmith::ndarray::{Array3, Array4};
use trtsmith::*;
use trtsmith_layers::detection::{BoxFormat, CandidateLimit, Nms};
use trtsmith_layers::{NmsRoute, RoutedNms};

use crate::harness::*;
use crate::plugins::in_a_fresh_process;

const ROWS: usize = 75;
const CLASSES: usize = 3;

fn graph(routed: RoutedNms, batch: Dim, boxes_per_row: usize) -> Graph {
    let net = Network::new();
    let boxes = net.input::<f32>("all_boxes", (batch, ROWS, boxes_per_row, 4));
    routed.apply(boxes, net.input("all_scores", (batch, ROWS, CLASSES))).declare_outputs();
    net.finish().unwrap()
}

/// No two scores are equal, one is on the threshold, and the second image has none above it.
fn scene(images: usize, boxes_per_row: usize) -> Inputs {
    let mut random = fastrand::Rng::with_seed(3);
    let mut ranks = Vec::from_iter(0..ROWS * CLASSES);
    random.shuffle(&mut ranks);
    let score = |(image, row, class): (usize, usize, usize)| ranks[row * CLASSES + class] as f32 / [256.0, 1e6][image];
    let boxes = Array4::from_shape_simple_fn((images, ROWS, boxes_per_row, 4), || f32::from(random.u8(1..32)) / 16.0);
    tensors!(all_boxes = boxes, all_scores = Array3::from_shape_fn((images, ROWS, CLASSES), score))
}

fn check(routed: RoutedNms, batch: Dim, boxes_per_row: usize) {
    let (graph, inputs) = (graph(routed, batch, boxes_per_row), scene(if batch == 1 { 1 } else { 2 }, boxes_per_row));
    let expected = graph.eval(&inputs).unwrap();
    assert!(expected.get("num_detections").unwrap().view::<i32>().unwrap()[0] > 10);
    let plan = crate::target::build(&graph, up_to_16(&graph, 1)).unwrap();
    let outputs = in_a_fresh_process(&plan, &inputs, "none").unwrap();
    for (name, want) in expected.iter() {
        EXACT.check(outputs.get(name).unwrap(), want).unwrap_or_else(|error| panic!("`{name}` of {routed:?}: {error}"));
    }
}

fn plain(route: NmsRoute, candidates: CandidateLimit) -> RoutedNms {
    RoutedNms::new(Nms { candidates, ..Nms::default() }, route)
}

fn varied(routed: RoutedNms) -> RoutedNms {
    let nms = Nms {
        score_threshold: 0.75,
        iou_threshold: 0.5,
        inclusive: true,
        max_detections: 60,
        box_format: BoxFormat::Centres,
        background_class: Some(1),
        clip: true,
        ..routed.nms
    };
    RoutedNms { nms, ..routed }
}

macro_rules! routes {
    ($($name:ident: $routed:expr, $batch:expr, $boxes_per_row:expr;)*) => {$(
        #[test]
        #[ignore = "needs a GPU, and a TensorRT with plugins"]
        fn $name() {
            check($routed, $batch, $boxes_per_row);
        }
    )*};
}

routes! {
    with_plugins_batched_nms_matches: plain(NmsRoute::BatchedNms, CandidateLimit::PerClass(100)), 1.into(), 1;
    with_plugins_dynamic_batched_nms_matches: varied(plain(NmsRoute::BatchedNms, CandidateLimit::PerClass(64))), n(), CLASSES;
    with_plugins_efficient_nms_matches: plain(NmsRoute::EfficientNms, CandidateLimit::PerImage(5000)), n(), 1;
    with_plugins_efficient_nms_matches_with_options: varied(plain(NmsRoute::EfficientNms, CandidateLimit::PerImage(1024))), n(), CLASSES;
    with_plugins_efficient_nms_matches_at_a_low_threshold: {
        let routed = plain(NmsRoute::EfficientNms, CandidateLimit::PerImage(5000));
        RoutedNms { nms: Nms { score_threshold: 0.001, ..routed.nms }, ..routed }
    }, n(), 1;
    with_plugins_the_nms_layer_matches: plain(NmsRoute::Layer, CandidateLimit::PerImage(100)), n(), 1;
    with_plugins_the_nms_layer_matches_with_fixed_shapes: plain(NmsRoute::Layer, CandidateLimit::PerImage(100)), 2.into(), 1;
    with_plugins_the_nms_layer_matches_with_options: {
        let routed = varied(plain(NmsRoute::Layer, CandidateLimit::PerImage(5000)));
        RoutedNms { nms: Nms { plus_one: true, ..routed.nms }, source_indices: true, ..routed }
    }, n(), CLASSES;
}

#[test]
fn what_a_route_cannot_give_is_refused() {
    let batched = |limit| plain(NmsRoute::BatchedNms, CandidateLimit::PerClass(limit));
    let [efficient, layer] =
        [NmsRoute::EfficientNms, NmsRoute::Layer].map(|route| plain(route, CandidateLimit::PerImage(5000)));
    for (routed, part) in [
        (RoutedNms { source_indices: true, ..efficient }, "source indices"),
        (RoutedNms { tie_order: true, ..layer }, "tie order"),
        (RoutedNms { nms: Nms { plus_one: true, ..efficient.nms }, ..efficient }, "plus_one"),
        (RoutedNms { nms: Nms { class_agnostic: true, ..layer.nms }, ..layer }, "class_agnostic"),
        (batched(4097), "4096"),
        (batched(50), "more detections than candidates"),
        (plain(NmsRoute::EfficientNms, CandidateLimit::PerImage(1024)), "PerImage(5000)"),
        (plain(NmsRoute::Layer, CandidateLimit::PerImage(5001)), "5000"),
        (plain(NmsRoute::Layer, CandidateLimit::PerClass(9)), "PerImage"),
    ] {
        assert_refused(&[part], |net| {
            routed.apply(net.input::<f32>("b", (1, 9000, 4)), net.input("s", (1, 9000, 3))).declare_outputs()
        });
    }
}

#[test]
fn batched_nms_refuses_the_sizes_at_which_it_faults() {
    let routed = plain(NmsRoute::BatchedNms, CandidateLimit::PerClass(1024));
    let record = |net: &Network, batch: Dim| {
        routed.apply(net.input::<f32>("b", (batch, 25200, 4)), net.input("s", (batch, 25200, 80))).declare_outputs()
    };
    assert_refused(&["at most 16777216 scores"], |net| record(net, 32.into()));
    let net = Network::new();
    record(&net, n());
    let built = TensorRt::load().unwrap().build(&net.finish().unwrap(), Profile::new().dim(n(), 1..=32, 1));
    assert_fails(built, &[file!(), "at most 16777216 scores"]);
}

#[test]
fn rtx_has_no_route() {
    let trt = TensorRt::load_from(TensorRt::install_folder().unwrap().join("rtx-1.6")).unwrap();
    for (route, part) in [(NmsRoute::EfficientNms, "no plugins"), (NmsRoute::Layer, "its own NMS layer")] {
        let graph = graph(plain(route, CandidateLimit::PerImage(5000)), 2.into(), 1);
        assert_fails(trt.build(&graph, Profile::new()), &[file!(), "TensorRT-RTX", part]);
    }
}
