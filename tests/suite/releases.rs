//! What differs between releases. Tests named `with_plugins` need TensorRT 8.6, 10 or 11.

use trtsmith::ndarray::array;
use trtsmith::*;

use crate::harness::*;

fn convolution() -> Graph {
    let net = Network::new();
    net.output("y", net.input::<f16>("x", (n(), 3, 6, 5)).conv(Weights::random(0), 5, 1, Conv::new()));
    net.finish().unwrap()
}

fn check_convolution(options: impl FnOnce(BuildOptions) -> BuildOptions) {
    let (graph, inputs) = (convolution(), tensors!(x = HostTensor::from(noise(&[2, 3, 6, 5], 1)).cast(DType::F16)));
    let (expected, tolerance) = (graph.eval(&inputs).unwrap(), Tolerance { absolute: 1e-3, relative: 1e-3 });
    Target::Gpu.expect_with(&graph, options(up_to_16(&graph, 1).into()), tolerance, [(inputs, expected)]);
}

#[test]
fn an_option_that_rtx_lacks_is_an_error() {
    let trt = TensorRt::load_from(TensorRt::install_folder().unwrap().join("rtx-1.6")).unwrap();
    let (graph, folder) = (convolution(), tempfile::tempdir().unwrap());
    let usual = || BuildOptions::from(up_to_16(&graph, 1));
    for (options, part) in [
        (usual().timing_cache(folder.path().join("timings")), "timing cache"),
        (usual().version_compatible(true), "version-compatible"),
        (usual().hardware_compatible(true), "hardware compatibility"),
        (usual().dla(0, true), "DLA"),
        (usual().format("x", Format::Chw4), "formats"),
        (usual().cudnn_and_cublas(true), "cuDNN"),
    ] {
        assert_fails(trt.build(&graph, options), &["TensorRT-RTX 1.6.1 has no", part]);
    }
}

#[test]
#[ignore = "needs a GPU, and a TensorRT with plugins"]
fn with_plugins_the_timing_cache_is_kept_and_no_other_file_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("timings");
    check_convolution(|options| options.timing_cache(&path));
    let measured = std::fs::read(&path).unwrap();
    check_convolution(|options| options.timing_cache(&path));
    assert!(measured.len() > 100 && std::fs::read(&path).unwrap().len() == measured.len());

    std::fs::write(&path, "These are someone's notes, and not a timing cache. ".repeat(9)).unwrap();
    let options = BuildOptions::from(up_to_16(&convolution(), 1)).timing_cache(&path);
    assert_fails(TensorRt::load().unwrap().build(&convolution(), options), &["timing cache"]);
    assert!(std::fs::read_to_string(&path).unwrap().starts_with("These are"));
}

#[test]
#[ignore = "needs a GPU, and a TensorRT with plugins"]
fn with_plugins_vectorised_formats_give_the_same_values() {
    check_convolution(|options| options.format("x", Format::Chw4).format("y", Format::Hwc8));
    let net = Network::new();
    net.output("y", net.input::<f32>("x", (n(), 33, 2, 3)).relu());
    let (graph, inputs) = (net.finish().unwrap(), tensors!(x = noise(&[2, 33, 2, 3], 1)));
    let options = BuildOptions::from(up_to_16(&graph, 1));
    assert_fails(TensorRt::load().unwrap().build(&graph, options.clone().format("z", Format::Chw32)), &["`z`"]);
    let expected = graph.eval(&inputs).unwrap();
    Target::Gpu.expect_with(&graph, options.format("x", Format::Chw32), EXACT, [(inputs, expected)]);
}

#[test]
#[ignore = "needs a GPU, and a TensorRT with plugins"]
fn with_plugins_a_hardware_compatible_plan_runs() {
    check_convolution(|options| options.hardware_compatible(true));
}

#[test]
#[ignore = "needs a GPU, and a TensorRT with plugins and its lean runtime"]
fn with_plugins_a_version_compatible_plan_runs() {
    check_convolution(|options| options.version_compatible(true));
}

#[test]
#[ignore = "needs a GPU, and a TensorRT with plugins"]
fn with_plugins_a_dla_core_that_is_not_there_is_an_error() {
    let options = BuildOptions::from(up_to_16(&convolution(), 1)).dla(9, true);
    assert_fails(TensorRt::load().unwrap().build(&convolution(), options), &["no DLA core 9"]);
}

everywhere! {
    fn f32_stays_f32_beside_f16(on) {
        // In f16 the sum would be 2048, the product infinite, and the two compared values equal.
        let net = Network::new();
        let (x, half) = (net.input::<f32>("x", (n(), 2)), net.input::<f16>("half", (n(), 2)));
        net.output("sum", x.sum(1) + half.cast::<f32>().index(1, 0));
        net.output("product", x.linear(net.constant(array![[100f32, 1.]]), None));
        net.output("is_larger", x.gt(2048));
        net.output("rounded", x.cast::<f16>().cast::<f32>());
        net.output("halves", half + half);
        let half = HostTensor::from(array![[0.25f32, 3.]]).cast(DType::F16);
        let halves = HostTensor::from(array![[0.5f32, 6.]]).cast(DType::F16);
        let expected = tensors!(
            sum = array![2049.25f32], product = array![[204_850.5f32]], is_larger = array![[true, false]],
            rounded = array![[2048f32, 0.5]], halves = halves,
        );
        on.expect(net, EXACT, [(tensors!(x = array![[2048.5f32, 0.5]], half = half), expected)]);
    }

    fn large_integers_stay_exact(on) {
        let values = array![i32::MAX - 300, -2_000_000_001, 16_777_217, 16_777_216, -77];
        let net = Network::new();
        let x = net.input::<i32>("x", [n()]);
        net.output("quotient", x.div_trunc(7));
        net.output("product", x.div_trunc(256) * 255 + 1);
        net.output("byte", x.floor_div(256).cast::<i8>().cast::<i32>());
        net.output("extremes", net.stack([x.max(0), x.abs().sum(0), x.maximum(16_777_216).min(0)], 0));
        net.output("order", x.top_k(0, 4).1);
        net.output("running", x.cumsum(0).pad_with(0, 1, 2, Pad::Reflect));
        let (graph, inputs) = (net.finish().unwrap(), tensors!(x = values));
        let expected = graph.eval(&inputs).unwrap();
        assert_eq!(expected.get("order").unwrap(), &array![0i64, 2, 3, 4].into());
        on.expect_with(&graph, up_to_16(&graph, 4), EXACT, [(inputs, expected)]);
    }

    fn i64_indices_work_on_every_release(on) {
        let net = Network::new();
        let (x, places) = (net.input::<f32>("x", [n()]), net.input::<i64>("places", [3]));
        net.output("picked", x.gather(0, places + 1));
        net.output("best", x.argmax(0));
        let inputs = tensors!(x = array![10f32, 30., 20.], places = array![-2i64, 0, 7]);
        let graph = net.finish().unwrap();
        drop(on.load(&graph, up_to_16(&graph, 1)).unwrap());
        on.expect_with(&graph, up_to_16(&graph, 1), EXACT, [(inputs, tensors!(picked = array![20f32, 30., 0.], best = ndarray::arr0(1i64)))]);
    }
}

#[test]
#[ignore = "needs a GPU, and a TensorRT with plugins"]
fn with_plugins_only_release_8_refuses_what_it_cannot_hold() {
    let trt = TensorRt::load().unwrap();
    type Record = fn(&Network);
    let cases: [(Record, &str); 5] = [
        (|net| net.output("y", net.input::<bf16>("x", [2]).relu()), "bf16"),
        (|net| net.output("y", net.input::<f32>("x", [2]).cast::<bf16>().cast::<f32>()), "bf16"),
        (|net| net.output("y", (net.input::<i64>("x", [2]) * 3).cast::<f32>()), "i64 data"),
        (|net| net.output("y", net.input::<i64>("x", [2]).lt(1i64 << 40)), "1099511627776"),
        (
            |net| {
                let halved = |x| net.while_loop(x, |x: Tensor<f32>| x.gt(2), |x| x / 2);
                net.output("y", net.while_loop(net.input::<f32>("x", ()), |x| x.gt(0), |x| halved(x) - 1))
            },
            "a while loop within another",
        ),
    ];
    for (record, part) in cases {
        let net = Network::new();
        record(&net);
        let built = trt.build(&net.finish().unwrap(), Profile::new());
        if trt.release().major == 8 {
            assert_fails(built, &[file!(), "TensorRT 8.6", part]);
        } else {
            built.unwrap();
        }
    }
}
