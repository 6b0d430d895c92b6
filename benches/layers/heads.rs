//! The heads, in our form and as they are usually written by hand.

use trtsmith::ndarray::{Array2, Array3};
use trtsmith::*;
use trtsmith_layers::detection::{BoxFormat, Nms};
use trtsmith_layers::dlrm::{Mlp, Placement, TableType, Tables, interact};
use trtsmith_layers::streaming::{OnlineAverage, snapshot};
use trtsmith_layers::whitening::Whitening;
use trtsmith_models::dlrm::Dlrm;

use crate::workloads::{Workload, batched, on, w};

const TABLE_ROWS: usize = 40_000;

fn whitening(batch: usize, samples: usize) -> [Workload; 2] {
    let shape = [batch, 2, samples];
    [
        on(format!("whiten_{batch}"), &shape, move |x| {
            Whitening::new(2048.0, samples).apply_fir(x, x.network().weight(w(), (2, 2047)))
        }),
        // A depthwise convolution is true f32 even where TF32 is allowed, so this is one plain layer.
        on(format!("whiten_by_hand_tf32_{batch}"), &shape, |x: Tensor<f32>| {
            x.conv(w(), 2, 2047, Conv::new().groups(2).no_bias())
        }),
    ]
}

fn dlrm(name: &str, batch: usize, stored_as: TableType, is_whole: bool) -> Workload {
    let mlp = |widths: &[usize]| Mlp { widths: widths.to_vec(), interleaved: false };
    let (tables, by_hand) = (Tables::sized(&w(), vec![TABLE_ROWS; 26], 128, stored_as), name.contains("by_hand"));
    let model = Dlrm {
        tables,
        placement: Placement::Bound,
        bottom: mlp(&[13, 512, 256, 128]),
        top: mlp(&[479, 1024, 1024, 512, 256, 1]),
        granularity: 32,
    };
    let workload = on(format!("{name}_{batch}"), &[batch, 26], move |indices: Tensor<i32>| {
        let net = indices.network();
        let embeddings = match by_hand {
            true => net
                .input("tables", (26 * TABLE_ROWS, 128))
                .gather(0, indices + net.arange(26).cast::<i32>() * TABLE_ROWS),
            false => model.tables.lookup::<f16>(indices, model.placement).embeddings,
        };
        match is_whole {
            true => model
                .top
                .apply(
                    interact(model.bottom.apply(net.input("numerical", batched(&[13])), w()).relu(), embeddings, 32),
                    w(),
                )
                .sigmoid(),
            false => interact(net.input("dense", batched(&[128])), embeddings, 32),
        }
    });
    workload.given("x", |shape, random| {
        Array2::from_shape_simple_fn((shape[0], 26), || random.i32(0..TABLE_ROWS as i32)).into()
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

fn yolo(batch: usize, score_threshold: f32) -> Workload {
    let nms = Nms { score_threshold, box_format: BoxFormat::Centres, ..Nms::default() };
    on(format!("yolo_nms_{score_threshold}_{batch}"), &[batch, 25200, 85], move |x: Tensor<f32>| {
        nms.apply_to_yolo(x).boxes
    })
    .given("x", scene)
}

pub fn all() -> Vec<Workload> {
    let average = OnlineAverage { step: 128, count: 8, offset: 0 };
    let mut workloads = vec![
        on("snapshot", &[128, 2, 128], |x: Tensor<f32>| {
            snapshot(x.network().input("state", (2, 3968)), x.transpose(0, 1).flatten(1, 2), 128).0
        }),
        on("online_average", &[128, 2, 2048], move |x: Tensor<f32>| {
            average.apply(x.network().input("state", (2, 896)), x).0
        }),
        dlrm("dlrm_lookup", 16384, TableType::F16, false),
        dlrm("dlrm_lookup_by_hand", 16384, TableType::F16, false),
        dlrm("dlrm_lookup_int8", 16384, TableType::Int8, false),
    ];
    workloads.extend([whitening(512, 5120), whitening(128, 4096)].into_iter().flatten());
    workloads.extend(
        [16384, 256]
            .into_iter()
            .flat_map(|batch| ["dlrm", "dlrm_by_hand"].map(|name| dlrm(name, batch, TableType::F16, true))),
    );
    workloads.extend([yolo(1, 0.25), yolo(32, 0.25), yolo(1, 0.001), yolo(32, 0.001)]);
    workloads
}
