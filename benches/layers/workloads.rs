//! One workload for each layer or family, at a size that real models use, and the whole models.

use trtsmith::ndarray::ArrayD;
use trtsmith::*;
use trtsmith_layers::{Scores, classify_tokens};
use trtsmith_models::bert::{Bert, Tokens};
use trtsmith_models::espcn::Espcn;
use trtsmith_models::resnet::ResNet;

use crate::workload::{Workload, batched, on, w};

fn half<U: Element>(name: &str, shape: &[usize], layer: fn(Tensor<f16>) -> Tensor<U>) -> Workload {
    on(name, shape, layer)
}

fn rows<'n>(x: Tensor<'n, f16>, sizes: &[usize]) -> Tensor<'n, i32> {
    x.network().input("rows", batched(sizes))
}

const TEXT: &[usize] = &[32, 128, 768];
const IMAGES: &[usize] = &[32, 64, 56, 56];

fn layers() -> Vec<Workload> {
    vec![
        half("shuffle", TEXT, |x| x.unflatten(2, (12, 64)).transpose(1, 2)),
        half("slice", IMAGES, |x| x.slice_by(3, 1.., 2)),
        half("concat", IMAGES, |x| x.network().concat([x, x], 1)),
        half("pad", IMAGES, |x| x.pad_with(3, 2, 2, Pad::Reflect)),
        half("tile", TEXT, |x| x.tile([1, 2, 1])),
        half("gather", TEXT, |x| x.gather(1, x.network().input::<i32>("rows", [128]))),
        half("gather_elements", TEXT, |x| x.gather_elements(1, rows(x, &TEXT[1..]))),
        half("scatter", TEXT, |x| x.scatter(1, rows(x, &[16, 768]), x.narrow(1, 0, 16)))
            // Of updates to one place, any may win.
            .given("rows", |shape, random| {
                ArrayD::from_shape_fn(shape, |at| 8 * at[1] as i32 + random.i32(0..8)).into()
            }),
        half("scatter_reduce", TEXT, |x| x.scatter_reduce(1, rows(x, &[16, 768]), x.narrow(1, 0, 16), Combine::Add))
            .waiting_for_host(),
        on("embedding", &[32, 128], |ids: Tensor<i32>| ids.embedding::<f16>(w(), 30522, 768)),
        half("constant", TEXT, |x| x + x.network().constant(ndarray::Array2::from_elem((128, 768), f16::ONE))),
        half("cast", TEXT, |x| x.cast::<f32>()),
        half("arithmetic", TEXT, |x| (x * x + 0.5 * x).clamp(-1, 1)),
        half("select", TEXT, |x| x.gt(0).select(x, -1)),
        half("relu", TEXT, |x| x.relu()),
        half("gelu", TEXT, |x| x.gelu()),
        half("mish", TEXT, |x| x.mish()),
        half("softmax", TEXT, |x| x.softmax(-1)),
        half("mean", IMAGES, |x| x.mean([2, 3])),
        half("argmax", TEXT, |x| x.argmax(-1)),
        half("top_k", TEXT, |x| x.top_k(-1, 8).1),
        half("cumsum", TEXT, |x| x.cumsum(-1)),
        half("nonzero", &[32, 4096], |x| x.gt(0.9).nonzero()).mixing_samples().waiting_for_host(),
        half("max_pool", IMAGES, |x| x.max_pool(Pool::new(3).stride(2).padding(1))),
        half("avg_pool", IMAGES, |x| x.avg_pool(Pool::new(2))),
        half("adaptive_avg_pool", IMAGES, |x| x.adaptive_avg_pool([6, 6])),
        half("resize_linear", IMAGES, |x| x.resize(Resize::by([2.0, 2.0]).filter(Filter::Linear))),
        half("resize_cubic", IMAGES, |x| x.resize(Resize::to([40, 40]).filter(Filter::Cubic(-0.75)))),
        half("grid_sample", IMAGES, |x| {
            x.grid_sample(x.network().input("grid", batched(&[28, 28, 2])), GridSample::linear())
        }),
        half("batch_norm", IMAGES, |x| x.batch_norm(w(), 1e-5)),
        half("group_norm", IMAGES, |x| x.group_norm(w(), 16, 1e-5)),
        half("layer_norm", TEXT, |x| x.layer_norm(w(), 1e-5)),
        half("rms_norm", TEXT, |x| x.rms_norm(w(), 1e-5)),
        half("rotary", TEXT, |x| {
            x.rotary(x.network().input("cos", (128, 384)), x.network().input("sin", (128, 384)), Rotary::Halves)
        }),
        half("quantize", TEXT, |x| x.quantize(0.01).dequantize::<f16>(0.01)),
        half("if_else", TEXT, |x| x.network().if_else(x.max(..).gt(0), || x * 2, || -x))
            .mixing_samples()
            .waiting_for_host(),
        half("repeat", &[32, 768], |x| x.network().repeat(16, x, |_, x| x.fully_connected(w(), 768).tanh()))
            .waiting_for_host(),
        half("classify_tokens", TEXT, |x| classify_tokens(x, w(), 9, Scores::Probabilities)),
        half("einsum", TEXT, |x| x.network().einsum("bid,bjd->bij", [x, x])).doing(2 * 128 * 128 * 768),
        half("attention", &[32, 12, 128, 64], |x| x.attention(x, x, Attention::new().causal()))
            .doing(4 * 128 * 128 * 768),
        half("conv_transpose", IMAGES, |x| x.conv_transpose(w(), 64, 2, Conv::new().stride(2)))
            .doing(2 * 56 * 56 * 64 * 64 * 4),
    ]
}

/// The workloads whose speed depends on the precision.
fn products<T: Float>(precision: &str) -> Vec<Workload> {
    let name = |layer: &str| format!("{layer}_{precision}");
    let mut workloads = vec![
        on(name("matmul"), TEXT, |x: Tensor<T>| x.matmul(x.transpose(1, 2))).doing(2 * 128 * 128 * 768),
        on(name("fully_connected"), TEXT, |x: Tensor<T>| x.fully_connected(w(), 3072)).doing(2 * 128 * 768 * 3072),
        on(name("conv"), IMAGES, |x: Tensor<T>| x.conv(w(), 64, 3, Conv::new().padding(1)))
            .doing(2 * 56 * 56 * 64 * 64 * 9),
        on(name("espcn"), &[1, 1, 360, 640], |x: Tensor<T>| Espcn::of(&w()).upscale(x, w())),
    ];
    for batch in [1, 8, 32] {
        let resnet = on(format!("{}_{batch}", name("resnet18")), &[batch, 3, 224, 224], |x: Tensor<f32>| {
            ResNet::R18.logits(x.cast::<T>(), w())
        });
        let bert = on(format!("{}_{batch}", name("bert")), &[batch, 128], |ids: Tensor<i32>| {
            Bert::default().hidden_states::<T>(Tokens { ids, types: ids.minimum(1), mask: ids }, w()).pop().unwrap()
        });
        workloads.extend([resnet.doing(3_630_000_000), bert.doing(22_350_000_000)]);
    }
    workloads
}

/// Shows whether recording and lowering take time in proportion to the number of layers.
fn chain(layers: usize) -> Workload {
    let chain =
        on(format!("chain_{layers}"), &[8, 16], move |x: Tensor<f32>| (0..layers / 2).fold(x, |x, _| (x + 1).tanh()));
    Workload { is_slow_to_build: layers > 1000, ..chain }
}

pub fn all() -> impl Iterator<Item = Workload> {
    [
        layers(),
        [1000, 10_000].map(chain).into(),
        crate::heads::all(),
        crate::exported::all(),
        crate::heads::untuned(),
        products::<f16>("f16"),
        products::<f32>("f32"),
        products::<f32>("tf32"),
    ]
    .into_iter()
    .flatten()
}
