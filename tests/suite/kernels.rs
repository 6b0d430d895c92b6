//! The heads' kernels against their definitions, on odd, tiny and empty shapes, with no TensorRT.

use trtsmith::ndarray::{Array2, ArrayD, s};
use trtsmith::plugin::{KernelCheck, Plugin};
use trtsmith::{DType, HostTensor};
use trtsmith_layers::detection::{BoxFormat, CandidateLimit, Nms};
use trtsmith_layers::fused::{LinearLayers, LogisticLayers, LookupInteraction, Suppression, Whiten};

use crate::harness::noise;

#[derive(Clone, Copy)]
enum Way {
    Compile(&'static [u32]),
    Run,
}

impl Way {
    #[track_caller]
    fn check<P: Plugin>(self, plugin: P, tolerance: f32, inputs: impl IntoIterator<Item = HostTensor>) {
        let check = KernelCheck::new(&plugin).tolerance(tolerance, tolerance).case(inputs);
        match self {
            Way::Compile(capabilities) => capabilities.iter().try_for_each(|&capability| check.compile_for(capability)),
            Way::Run => check.run(),
        }
        .unwrap_or_else(|error| panic!("{error}"));
    }
}

/// Makes two tests of each function: compiling its kernels for these compute capabilities, and running them.
macro_rules! kernel_tests {
    ($(#[compiled_for($($capability:literal),*)] fn $name:ident($way:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn check($way: Way) $body

            #[test]
            fn compile() {
                check(Way::Compile(&[$($capability),*]))
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                check(Way::Run)
            }
        }
    )*};
}

/// The rows have a large mean, and the filters give results of about 1. As in real ones, the taps' running sums stay
/// small; the definition filters with those sums, so its own error grows with them.
fn whitening_inputs([batch, channels, samples]: [usize; 3], crop: usize, is_circular: bool) -> Vec<HostTensor> {
    let taps = if is_circular { samples } else { 2 * crop - 1 };
    let (x, sums) =
        (noise(&[batch, channels, samples], 1) + 3.0, noise(&[channels, taps + 1], 2) / (taps as f32).sqrt());
    let filter = (&sums.slice(s![.., 1..]) - &sums.slice(s![.., ..taps]) + 0.1 / taps as f32).into_dyn();
    [x, filter].into_iter().chain((!is_circular).then(|| noise(&[samples], 3))).map(HostTensor::from).collect()
}

fn whiten(way: Way, shape: [usize; 3], crop: usize, is_circular: bool) {
    way.check(Whiten { crop, scale: 0.5 }, 1e-5, whitening_inputs(shape, crop, is_circular));
}

/// Otherwise the definition's own rounding would use up the kernel's tolerance.
#[test]
fn the_definition_of_a_long_whitening_filter_is_close_to_f64() {
    const SAMPLES: usize = 2 * 4201;
    let (net, inputs) = (trtsmith::Network::new(), whitening_inputs([1, 2, SAMPLES], 50, true));
    let operands = [net.input::<f32>("x", (1, 2, SAMPLES)).into(), net.input::<f32>("response", (2, SAMPLES)).into()];
    net.output::<f32>("y", net.plugin(Whiten { crop: 50, scale: 0.5 }, &operands));
    let named = ["x", "response"].into_iter().zip(inputs.clone()).collect();
    let got = net.finish().unwrap().eval(&named).unwrap().take::<f32>("y").unwrap();
    let [x, response] = [0, 1].map(|at| inputs[at].view::<f32>().unwrap().mapv(f64::from));
    let mut worst = 0f64;
    for channel in 0..2 {
        let (x, response) = (x.slice(s![0, channel, ..]), response.slice(s![channel, ..]));
        let centred = &x - x.mean().unwrap();
        let twice = trtsmith::ndarray::concatenate![trtsmith::ndarray::Axis(0), centred, centred];
        for (at, &got) in got.slice(s![0, channel, ..]).iter().enumerate() {
            let want: f64 = response.iter().zip(twice.slice(s![at..at + SAMPLES])).map(|(tap, x)| tap * x).sum();
            worst = worst.max((f64::from(got) - 0.5 * want).abs());
        }
    }
    assert!(worst < 5e-6, "{worst}");
}

/// The tables have up to four rows, some none, and the indices run past both ends.
fn interact(way: Way, [batch, tables, width]: [usize; 3], granularity: usize, dtype: DType, stored: DType) {
    let rows = Vec::from_iter((0..tables).map(|table| (table + 3) % 5));
    let (total, mut random) = (rows.iter().sum(), fastrand::Rng::with_seed(1));
    let mut indices = Array2::from_shape_simple_fn((batch, tables), || random.i32(-1..4));
    indices.iter_mut().step_by(17).zip([i32::MIN, i32::MAX]).for_each(|(index, extreme)| *index = extreme);
    let mut inputs = vec![HostTensor::from(noise(&[batch, width], 2)).cast(dtype), indices.into()];
    match stored {
        DType::I8 => inputs.extend([
            Array2::from_shape_simple_fn((total, width.div_ceil(4)), || random.i32(..)).into(),
            (noise(&[tables], 3) / 127.0).into(),
        ]),
        _ => inputs.push(HostTensor::from(noise(&[total, width], 3)).cast(stored)),
    }
    let tolerance =
        [(DType::F16, 1e-3), (DType::Bf16, 8e-3)].iter().find(|pair| pair.0 == dtype).map_or(1e-5, |pair| pair.1);
    way.check(LookupInteraction { rows, width, granularity }, tolerance, inputs);
}

/// Each layer rounds to f16 once in the kernel, and twice in the definition.
fn linear_layers(way: Way, batch: usize, widths: &[usize], plugin: impl Plugin) {
    let layer = |&[from, to]: &[usize; 2]| [noise(&[to, from], 2) * (3.0 / from as f32).sqrt(), noise(&[to], 3)];
    let inputs = [noise(&[batch, widths[0]], 1)].into_iter().chain(widths.array_windows().flat_map(layer));
    way.check(plugin, 3e-3, inputs.map(|input| HostTensor::from(input).cast(DType::F16)));
}

/// Boxes that overlap often, and scores with `levels` values either side of 0, so that few levels give many ties.
fn boxes_and_scores([batch, rows, classes]: [usize; 3], per_row: usize, levels: f32) -> [HostTensor; 2] {
    let scores = noise(&[batch, rows, classes], 2).mapv(|score| (score * levels).round() / levels);
    [(noise(&[batch, rows, per_row, 4], 1) * 9.0).into(), scores.into()]
}

/// Some class scores exceed 1, where the objectness alone decides.
fn yolo_rows(batch: usize, rows: usize, classes: usize) -> ArrayD<f32> {
    let mut all = noise(&[batch, rows, 5 + classes], 1).mapv(|x| 1.2 * x.abs().powi(5));
    all.slice_mut(s![.., .., ..4]).assign(&(noise(&[batch, rows, 4], 2).mapv(f32::abs) * 50.0));
    all
}

const MANY: Nms = Nms {
    score_threshold: -0.5,
    iou_threshold: 0.3,
    inclusive: false,
    candidates: CandidateLimit::PerImage(3000),
    max_detections: 900,
    box_format: BoxFormat::Corners,
    plus_one: false,
    background_class: None,
    class_agnostic: false,
    clip: false,
};

kernel_tests! {
    #[compiled_for(75, 120)]
    fn whitening_at_the_usual_size(way) {
        whiten(way, [3, 2, 5120], 1024, false);
    }

    #[compiled_for(75)]
    fn whitening_of_tiny_and_empty_rows(way) {
        whiten(way, [1, 1, 4], 1, false);
        whiten(way, [2, 3, 6], 2, true);
        whiten(way, [0, 2, 6], 2, true);
        whiten(way, [2500, 3, 10], 2, false);
    }

    #[compiled_for(75)]
    fn whitening_of_lengths_with_odd_factors(way) {
        whiten(way, [2, 1, 2 * 7 * 11 * 13], 100, true);
        whiten(way, [2, 2, 2 * 137], 20, true);
        whiten(way, [1, 2, 2 * 499], 31, false);
    }

    #[compiled_for(75)]
    fn whitening_of_rows_longer_than_a_transform(way) {
        whiten(way, [2, 2, 20_002], 300, false);
        whiten(way, [1, 1, 17_000], 3500, false);
        whiten(way, [1, 2, 2 * 4201], 50, true);
        whiten(way, [1, 1, 16_384], 64, false);
    }

    #[compiled_for(75)]
    fn whitening_keeps_rows_apart_at_the_scale_of_strain(way) {
        let (mut x, taps) = (noise(&[4, 1, 64], 1) * 1e-21, noise(&[1, 64], 2) * 1e20);
        x[[0, 0, 5]] = f32::NAN;
        x.slice_mut(s![2, .., ..]).fill(0.0);
        way.check(Whiten { crop: 8, scale: 1.0 }, 1e-5, [x.into(), taps.into()]);
    }

    #[compiled_for(75, 80, 90, 120)]
    fn interaction_at_the_usual_size(way) {
        interact(way, [37, 26, 128], 32, DType::F16, DType::F16);
        interact(way, [5, 26, 128], 1, DType::F16, DType::I8);
    }

    #[compiled_for(75)]
    fn interaction_on_tensor_cores(way) {
        interact(way, [1, 1, 8], 8, DType::F16, DType::F16);
        interact(way, [0, 1, 8], 8, DType::F16, DType::F16);
        interact(way, [6, 63, 168], 1024, DType::F16, DType::F32);
        interact(way, [3, 16, 272], 3, DType::F16, DType::I8);
    }

    #[compiled_for(75)]
    fn interaction_of_any_type_and_size(way) {
        interact(way, [9, 26, 128], 32, DType::F32, DType::F32);
        interact(way, [7, 3, 5], 16, DType::F16, DType::I8);
        interact(way, [2, 70, 12], 1, DType::F16, DType::F16);
        interact(way, [3, 4, 8], 1, DType::Bf16, DType::I8);
    }

    #[compiled_for(75, 120)]
    fn linear_layers_at_small_batches(way) {
        linear_layers(way, 37, &[13, 75, 328, 1], LinearLayers { ends_in_relu: false });
        linear_layers(way, 1, &[1, 8], LinearLayers { ends_in_relu: true });
        linear_layers(way, 0, &[1, 8], LinearLayers { ends_in_relu: true });
        linear_layers(way, 37, &[13, 75, 1], LogisticLayers);
        linear_layers(way, 3, &[9, 43], LogisticLayers);
    }

    #[compiled_for(80)]
    fn linear_layers_in_each_tiling(way) {
        for batch in [100, 256, 500, 1000] {
            linear_layers(way, batch, &[200, 1024], LinearLayers { ends_in_relu: true });
        }
    }

    #[compiled_for(90)]
    fn linear_layers_at_large_batches(way) {
        linear_layers(way, 9001, &[328, 512, 75, 264, 1], LinearLayers { ends_in_relu: false });
        linear_layers(way, 9001, &[64, 72], LogisticLayers);
    }

    #[compiled_for(75, 120)]
    fn yolo_with_few_and_many_candidates(way) {
        for score_threshold in [0.9, 0.001] {
            let nms = Nms { score_threshold, box_format: BoxFormat::Centres, ..Nms::default() };
            way.check(Suppression(nms), 0.0, [yolo_rows(2, 2500, 80).into()]);
        }
    }

    #[compiled_for(75)]
    fn yolo_in_f16(way) {
        way.check(Suppression(Nms::default()), 0.0, [HostTensor::from(yolo_rows(3, 301, 7)).cast(DType::F16)]);
    }

    #[compiled_for(75)]
    fn nms_over_several_groups_with_ties(way) {
        for levels in [1.0, 4.0, 1e6] {
            way.check(Suppression(MANY), 0.0, boxes_and_scores([1, 1500, 3], 1, levels));
        }
    }

    #[compiled_for(75)]
    fn nms_of_tiny_and_empty_inputs(way) {
        for shape in [[1, 1, 1], [2, 0, 1], [0, 5, 1], [3, 33, 1]] {
            way.check(Suppression(Nms::default()), 0.0, boxes_and_scores(shape, 1, 8.0));
        }
        way.check(Suppression(Nms { score_threshold: 2.0, ..Nms::default() }), 0.0, boxes_and_scores([2, 40, 1], 1, 8.0));
    }

    #[compiled_for(75)]
    fn nms_with_a_limit_for_each_class(way) {
        for limit in [7, 700] {
            let nms = Nms { candidates: CandidateLimit::PerClass(limit), plus_one: true, background_class: Some(1), clip: true, ..MANY };
            way.check(Suppression(nms), 0.0, boxes_and_scores([2, 1500, 5], 5, 8.0));
        }
        let nms = Nms { candidates: CandidateLimit::PerClass(2), ..MANY };
        way.check(Suppression(nms), 0.0, boxes_and_scores([1, 40, 1100], 1, 1e6));
    }

    #[compiled_for(75)]
    fn nms_of_values_that_are_not_finite(way) {
        let (mut boxes, mut scores) = (noise(&[1, 200, 4], 1), noise(&[1, 200, 20], 2));
        for values in [&mut boxes, &mut scores] {
            let odd = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.0, 0.0].into_iter().cycle();
            values.iter_mut().step_by(13).zip(odd).for_each(|(value, odd)| *value = odd);
        }
        for iou_threshold in [0.0, 0.4] {
            let nms = Nms { score_threshold: f32::NEG_INFINITY, iou_threshold, inclusive: true, class_agnostic: true, ..MANY };
            way.check(Suppression(nms), 0.0, [boxes.clone().into(), scores.clone().into()]);
        }
    }
}
