//! The heads, in our form and as they are usually written by hand.

use trtsmith::ndarray::{Array1, Array2, Array3};
use trtsmith::plugin::ExistingPlugin;
use trtsmith::*;
use trtsmith_layers::detection::{BoxFormat, CandidateLimit, Nms};
use trtsmith_layers::dlrm::{Mlp, Placement, TableType, Tables};
use trtsmith_layers::streaming::{OnlineAverage, snapshot};
use trtsmith_layers::whitening::Whitening;
use trtsmith_layers::{NmsRoute, RoutedNms, pixel_shuffle, pixel_unshuffle};

use crate::workload::{Kind, Workload, batched, on, w};

const TABLE_ROWS: usize = 40_000;
const BOTTOM: [usize; 4] = [13, 512, 256, 128];
const TOP: [usize; 6] = [479, 1024, 1024, 512, 256, 1];

fn shuffle(shape: [usize; 4], r: usize) -> Workload {
    let [_, depth, height, width] = shape;
    on(format!("pixel_shuffle_{r}"), &shape, move |x: Tensor<f16>| pixel_shuffle(x, r)).also_as(Kind::Fused).also(
        Kind::ByHand,
        &shape,
        move |x: Tensor<f16>| {
            let (batch, channels) = (x.size(0), depth / r / r);
            x.reshape((batch, channels, r, r, height, width)).permute([0, 1, 4, 2, 5, 3]).reshape((
                batch,
                channels,
                height * r,
                width * r,
            ))
        },
    )
}

fn unshuffle(shape: [usize; 4], r: usize) -> Workload {
    let [_, channels, height, width] = shape;
    on(format!("pixel_unshuffle_{r}"), &shape, move |x: Tensor<f16>| pixel_unshuffle(x, r)).also_as(Kind::Fused).also(
        Kind::ByHand,
        &shape,
        move |x: Tensor<f16>| {
            let (batch, height, width) = (x.size(0), height / r, width / r);
            x.reshape((batch, channels, height, r, width, r)).permute([0, 1, 3, 5, 2, 4]).reshape((
                batch,
                channels * r * r,
                height,
                width,
            ))
        },
    )
}

/// By hand it is a depthwise convolution, with no mean removal or taper.
fn whitening(name: &str, shape: [usize; 3], rate: usize) -> Workload {
    let [_, channels, samples] = shape;
    let whitening = Whitening::new(rate as f64, samples);
    on(name, &shape, move |x| whitening.apply_fir(x, x.network().weight(w(), (channels, rate - 1))))
        .also_as(Kind::Fused)
        .also(Kind::ByHand, &shape, move |x: Tensor<f32>| {
            x.conv(w(), channels, rate - 1, Conv::new().groups(channels).no_bias())
        })
}

fn circular_whitening(name: &str, shape: [usize; 3]) -> Workload {
    on(name, &shape, move |x| Whitening::new(2048.0, shape[2]).apply(x, x.network().weight(w(), &shape[1..])))
        .also_as(Kind::Fused)
}

/// One gather with no check of the indices, one batched product, and a gather of its lower triangle.
fn interact_by_hand<'n>(dense: Tensor<'n, f16>, indices: Tensor<'n, i32>, count: usize) -> Tensor<'n, f16> {
    let (net, [batch, width], vectors) = (dense.network(), dense.dims(), count as i32 + 1);
    let rows = indices + net.arange(count).cast::<i32>() * TABLE_ROWS;
    let all = net.concat([dense.unsqueeze(1), net.input("tables", (count * TABLE_ROWS, width)).gather(0, rows)], 1);
    let pairs = Array1::from_iter((0..vectors).flat_map(|i| (0..i).map(move |j| i * vectors + j)));
    let padding = net.full((batch, (width + pairs.len()).div_ceil(32) * 32 - width - pairs.len()), 0);
    net.concat([dense, all.linear(all, None).flatten(1, 2).gather(1, net.constant(pairs)), padding], 1)
}

fn with_indices(workload: Workload) -> Workload {
    workload.also_as(Kind::Fused).given("x", |shape, random| {
        Array2::from_shape_simple_fn((shape[0], shape[1]), || random.i32(0..TABLE_ROWS as i32)).into()
    })
}

fn lookup(name: &str, [batch, count, width]: [usize; 3], stored_as: TableType) -> Workload {
    let tables = Tables::sized(&w(), vec![TABLE_ROWS; count], width, stored_as);
    let mut workload = on(name, &[batch, count], move |indices: Tensor<i32>| {
        tables
            .interact::<f16>(indices.network().input("dense", batched(&[width])), indices, Placement::Bound, 32)
            .features
    });
    let row_bytes = if stored_as == TableType::Int8 { width } else { 2 * width };
    workload.bytes = Some(count * (4 + row_bytes) + 4 * width + count * (count + 1));
    if stored_as == TableType::F16 {
        workload = workload.also(Kind::ByHand, &[batch, count], move |indices: Tensor<i32>| {
            interact_by_hand(indices.network().input("dense", batched(&[width])), indices, count)
        });
    }
    with_indices(workload)
}

fn dlrm(batch: usize) -> Workload {
    fn predict<'n>(net: &'n Network, interact: impl Fn(Tensor<'n, f16>) -> Tensor<'n, f16>) -> Tensor<'n, f32> {
        let mlp = |widths: &[usize]| Mlp { widths: widths.to_vec(), interleaved: false };
        let dense = mlp(&BOTTOM).apply_with_relu(net.input("numerical", batched(&BOTTOM[..1])), w().at("bottom"));
        mlp(&TOP).apply_with_sigmoid(interact(dense), w().at("top")).1
    }
    let tables = Tables::sized(&w(), vec![TABLE_ROWS; 26], 128, TableType::F16);
    let weights: usize = BOTTOM.array_windows().chain(TOP.array_windows()).map(|[from, to]| from * to).sum();
    let workload = on(format!("dlrm_{batch}"), &[batch, 26], move |indices: Tensor<i32>| {
        predict(indices.network(), |dense| tables.interact(dense, indices, Placement::Bound, 32).features)
    });
    with_indices(workload).doing(2 * weights as u64).also(Kind::ByHand, &[batch, 26], |indices: Tensor<i32>| {
        predict(indices.network(), |dense| interact_by_hand(dense, indices, 26))
    })
}

/// Twenty objects in each image, with 25 jittered boxes each, among rows of low objectness.
fn scene(shape: &[usize], random: &mut fastrand::Rng) -> HostTensor {
    let mut rows = Array3::from_shape_fn((shape[0], shape[1], shape[2]), |(_, _, field)| {
        random.f32() * [640.0, 640.0, 99.0, 99.0, 0.01, 0.2][field.min(5)]
    });
    for (image, _) in (0..shape[0]).flat_map(|image| (0..20).map(move |object| (image, object))) {
        let (place, class) = ([640.0 * random.f32(), 640.0 * random.f32(), 80.0, 80.0], random.usize(5..shape[2]));
        for _ in 0..25 {
            let row = random.usize(..shape[1]);
            (0..4).for_each(|field| rows[[image, row, field]] = place[field] + 10.0 * random.f32());
            [4, class].iter().for_each(|&field| rows[[image, row, field]] = 0.6 + 0.4 * random.f32());
        }
    }
    rows.into()
}

/// The plugin with nothing around it but the product that it needs.
fn efficient_nms<'n>(rows: Tensor<'n, f32>, nms: &Nms) -> Tensor<'n, f32> {
    let ([batch, _, fields], most) = (rows.dims(), nms.max_detections);
    let [boxes, objectness, classes] = rows.split(2, [4.into(), 1.into(), fields - 5]);
    let plugin = ExistingPlugin::new("EfficientNMS_TRT")
        .field("score_threshold", nms.score_threshold)
        .field("iou_threshold", nms.iou_threshold)
        .field("max_output_boxes", most)
        .field("background_class", -1)
        .field("score_activation", false)
        .field("box_coding", 1);
    let shapes: [Shape; 4] = [(batch, 1).into(), (batch, most, 4).into(), (batch, most).into(), (batch, most).into()];
    let (_, boxes, _, _): (Tensor<i32>, _, Tensor<f32>, Tensor<i32>) =
        plugin.apply(&[boxes.into(), (objectness * classes).into()], shapes);
    boxes
}

fn yolo(name: &str, shape: [usize; 3], score_threshold: f32) -> Workload {
    let nms = Nms { score_threshold, box_format: BoxFormat::Centres, ..Nms::default() };
    let batched = RoutedNms::new(Nms { candidates: CandidateLimit::PerClass(1024), ..nms }, NmsRoute::BatchedNms);
    let workload =
        on(format!("{name}_{score_threshold}_{}", shape[0]), &shape, move |x: Tensor<f32>| nms.apply_to_yolo(x).boxes)
            .given("x", scene)
            .waiting_for_host()
            .also_as(Kind::Fused)
            .also(Kind::EfficientNms, &shape, move |x: Tensor<f32>| efficient_nms(x, &nms));
    match shape[0] {
        1 => workload.also(Kind::BatchedNms, &shape, move |x: Tensor<f32>| batched.apply_to_yolo(x).boxes),
        _ => workload,
    }
}

pub fn all() -> Vec<Workload> {
    let average = OnlineAverage { step: 128, count: 8, offset: 0 };
    let mut workloads = vec![
        on("snapshot", &[128, 2, 128], |x: Tensor<f32>| {
            snapshot(x.network().input("state", (2, 3968)), x.transpose(0, 1).flatten(1, 2), 128).0
        })
        .mixing_samples(),
        on("online_average", &[128, 2, 2048], move |x: Tensor<f32>| {
            average.apply(x.network().input("state", (2, 896)), x).0
        })
        .mixing_samples(),
        shuffle([8, 256, 180, 320], 2),
        shuffle([4, 48, 540, 960], 4),
        unshuffle([8, 64, 360, 640], 2),
        whitening("whiten_512", [512, 2, 5120], 2048),
        whitening("whiten_128", [128, 2, 4096], 2048),
        lookup("dlrm_lookup_16384", [16384, 26, 128], TableType::F16),
        lookup("dlrm_lookup_int8_16384", [16384, 26, 128], TableType::Int8),
        dlrm(16384),
        dlrm(256),
    ];
    for threshold in [0.25, 0.001] {
        workloads.extend([1, 32].map(|batch| yolo("yolo_nms", [batch, 25200, 85], threshold)));
    }
    workloads
}

/// Other sizes than those of [`all`], which the kernels were tuned for.
pub fn untuned() -> Vec<Workload> {
    let per_class = Nms { candidates: CandidateLimit::PerClass(200), box_format: BoxFormat::Centres, ..Nms::default() };
    vec![
        shuffle([2, 27, 359, 639], 3),
        shuffle([16, 192, 60, 80], 8),
        unshuffle([32, 3, 224, 224], 16),
        whitening("whiten_short", [1024, 3, 1000], 128),
        whitening("whiten_long", [16, 2, 65536], 4096),
        circular_whitening("whiten_circular", [64, 2, 6656]),
        lookup("dlrm_lookup_narrow", [8192, 8, 16], TableType::F16),
        lookup("dlrm_lookup_many", [4096, 60, 64], TableType::F16),
        lookup("dlrm_lookup_odd", [4096, 13, 36], TableType::F16),
        dlrm(1),
        dlrm(2048),
        yolo("yolo_nms_one_class", [8, 6300, 6], 0.25),
        yolo("yolo_nms_many_classes", [2, 10647, 605], 0.25),
        on("yolo_nms_per_class", &[4, 8400, 85], move |x: Tensor<f32>| per_class.apply_to_yolo(x).boxes)
            .given("x", scene)
            .waiting_for_host()
            .also_as(Kind::Fused),
    ]
}
