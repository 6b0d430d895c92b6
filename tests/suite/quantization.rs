//! Quantization as a policy, against arithmetic written out here and against layers placed by hand.

use trtsmith::ndarray::{Array1, Array2, ArrayD, Axis, Ix2, array};
use trtsmith::*;

use crate::harness::*;

fn dense_weights(outputs: usize, inputs: usize) -> (Array2<f32>, Weights) {
    let mut matrix = noise(&[outputs, inputs], 1).into_dimensionality::<Ix2>().unwrap();
    // Rows of very different sizes need their own scales, and one of zeros has none.
    matrix.outer_iter_mut().enumerate().for_each(|(row, mut values)| values *= (row % 5) as f32 / (1 + row) as f32);
    let tensors = NamedTensors::new().with("fc.weight", &matrix).with("fc.transposed", matrix.t());
    (matrix, tensors.with("fc.bias", Array1::from_elem(outputs, 0.5f32)).into())
}

fn int(steps: f32) -> impl Fn(f32, f32) -> f32 {
    move |x, range| {
        if range > 0.0 {
            (x / (range / steps)).round_ties_even().clamp(-steps - 1.0, steps) * range / steps
        } else {
            0.0
        }
    }
}

/// The nearest of all the numbers that E4M3 has.
fn fp8(x: f32, range: f32) -> f32 {
    let normal = (-6..=8).flat_map(|exponent| (8..16).map(move |mantissa| mantissa as f32 / 8.0 * 2f32.powi(exponent)));
    let all = (0..8).map(|mantissa| mantissa as f32 / 512.0).chain(normal).filter(|&value| value <= 448.0);
    let all = all.map(|value| value * range / 448.0);
    all.min_by(|a, b| (a - x.abs()).abs().total_cmp(&(b - x.abs()).abs())).unwrap().copysign(x)
}

/// Rounds each run of `group` weights against its own largest.
fn rounded_weights(matrix: &Array2<f32>, group: usize, round: impl Fn(f32, f32) -> f32) -> Array2<f32> {
    let mut matrix = matrix.clone();
    for mut run in matrix.exact_chunks_mut((1, group)) {
        let range = run.fold(0f32, |range, x| range.max(x.abs()));
        run.mapv_inplace(|x| round(x, range));
    }
    matrix
}

/// Checks `fully_connected` and `matmul` under a policy, given what it should make of the input and the weights.
fn check_products(
    on: Target,
    policy: Quantization,
    input: impl Fn(f32) -> f32,
    weights: impl Fn(&Array2<f32>) -> Array2<f32>,
) {
    let (net, (matrix, w)) = (Network::quantized(policy), dense_weights(32, 128));
    let x = net.input::<f32>("x", (n(), 128));
    net.output("y", x.fully_connected(w.at("fc"), 32));
    net.output("z", x.matmul(net.weight(w.at("fc.transposed"), (128, 32))));
    let runs = [1, 16].map(|rows| {
        let x = noise(&[rows, 128], 2).into_dimensionality::<Ix2>().unwrap();
        let product = x.mapv(&input).dot(&weights(&matrix).t());
        (tensors!(x = x), tensors!(y = &product + 0.5, z = product))
    });
    // A tenth of what rounding the weights alone changes. The GPU's FP8 sums keep about 14 bits.
    on.expect(net, Tolerance { absolute: if on == Target::Cpu { 1e-5 } else { 1e-3 }, relative: 1e-4 }, runs);
}

fn clipping() -> Scales {
    Scales::from_iter([("fc", 0.8), ("fc.transposed", 0.8)])
}

/// TensorRT 8 has neither FP8 nor INT4, and must say so.
fn lacks(on: Target, policy: &Quantization) -> bool {
    let Some(trt) = (on != Target::Cpu).then(|| TensorRt::load().unwrap()).filter(|trt| trt.release().major == 8)
    else {
        return false;
    };
    let net = Network::quantized(policy.clone());
    net.output("y", net.input::<f32>("x", (1, 128)).fully_connected(dense_weights(32, 128).1.at("fc"), 32));
    assert_fails(trt.build(&net.finish().unwrap(), Profile::new()), &["use int8"]);
    true
}

fn convolutional<T: Float>(net: Network) -> Result<Graph> {
    let (x, w) = (net.input::<f32>("x", (n(), 3, 16, 16)).cast::<T>(), Weights::random(3));
    let same = || Conv::new().padding(1);
    let x = x.conv(w.at("stem"), 32, 3, same()).batch_norm(w.at("norm"), 1e-5).relu().max_pool(Pool::new(2));
    let x = net.scope("block", || (x.conv(w.at("body"), 32, 3, same()) + x).relu());
    let x =
        x.conv(w.at("depthwise"), 32, 3, same().groups(32)).conv_transpose(w.at("up"), 16, 2, Conv::new().stride(2));
    net.output("y", x.mean([2, 3]).fully_connected(w.at("head"), 16).cast::<f32>());
    net.output("features", x.cast::<f32>());
    net.finish()
}

fn images() -> [Inputs; 2] {
    [4, 9].map(|count| tensors!(x = noise(&[count, 3, 16, 16], count as u64)))
}

fn image_scales() -> Scales {
    Calibration::new().run(&convolutional::<f32>(Network::new()).unwrap(), &images()).unwrap()
}

fn distance(got: &Outputs, want: &Outputs, name: &str) -> f32 {
    let [got, want] = [got, want].map(|outputs| outputs.get(name).unwrap().view::<f32>().unwrap());
    ((&got - &want).pow2().sum() / want.pow2().sum()).sqrt()
}

/// A plan must be much nearer to the CPU's quantized values than those are to the plain ones.
fn check_convolutions<T: Float>(on: Target, policy: Quantization, errors: std::ops::Range<f32>) {
    let (graph, inputs) = (convolutional::<T>(Network::quantized(policy)).unwrap(), &images()[1]);
    let (plain, quantized) =
        (convolutional::<f32>(Network::new()).unwrap().eval(inputs).unwrap(), graph.eval(inputs).unwrap());
    let error = distance(&quantized, &plain, "features");
    assert!(errors.contains(&error), "quantizing changed the result by {error}");
    if let Some(outputs) = on.load(&graph, up_to_16(&graph, 1)).unwrap()(inputs).unwrap() {
        // In f16, a value near a tie often rounds to the other code.
        let allowed = if T::DTYPE == DType::F32 { error / 2.0 } else { error };
        for name in ["features", "y"] {
            let gap = distance(&outputs, &quantized, name);
            assert!(gap < allowed, "`{name}` is {gap} from the CPU's, and quantizing changed it by {error}");
        }
    }
}

fn with_and_without_the_stem(policy: Quantization) -> [Quantization; 2] {
    [policy.clone().quantize_stem(), policy]
}

everywhere! {
    // Every code is the largest, so the sums are far past f16's range until they are scaled.
    fn large_sums_do_not_overflow_an_f16_model(on) {
        let weights = Weights::from(NamedTensors::new().with("fc.weight", Array2::from_elem((32, 128), 0.25f32)));
        let scales = || Scales::from_iter([("fc", 100.0)]);
        let newer = [Quantization::fp8(scales()), Quantization::int4_weights()].into_iter();
        let newer = newer.filter(|policy| !lacks(on, policy));
        for policy in [Quantization::int8(scales()), Quantization::int8_weights()].into_iter().chain(newer) {
            let net = Network::quantized(policy);
            net.output("y", net.input::<f16>("x", (n(), 128)).fully_connected_no_bias(weights.at("fc"), 32));
            let [x, y] = [(128, 100.0), (32, 3200.0)].map(|(width, x)| Array2::from_elem((3, width), f16::from_f32(x)));
            on.expect(net, Tolerance { absolute: 0.0, relative: 2e-3 }, [(tensors!(x = x), tensors!(y = y))]);
        }
    }

    fn int8_products(on) {
        let weights = |matrix: &_| rounded_weights(matrix, 128, int(127.0));
        check_products(on, Quantization::int8(clipping()), |x| int(127.0)(x, 0.8), weights);
    }

    fn fp8_products(on) {
        let policy = Quantization::fp8(clipping());
        if !lacks(on, &policy) {
            check_products(on, policy, |x| fp8(x, 0.8), |matrix| rounded_weights(matrix, 128, fp8));
        }
    }

    fn int8_weights(on) {
        check_products(on, Quantization::int8_weights(), |x| x, |matrix| rounded_weights(matrix, 128, int(127.0)));
    }

    fn int4_weights(on) {
        if !lacks(on, &Quantization::int4_weights()) {
            check_products(on, Quantization::int4_weights(), |x| x, |matrix| rounded_weights(matrix, 64, int(7.0)));
        }
    }

    fn int8_convolutions(on) {
        for policy in with_and_without_the_stem(Quantization::int8(image_scales())) {
            check_convolutions::<f32>(on, policy.clone(), 0.005..0.05);
            check_convolutions::<f16>(on, policy, 0.005..0.05);
        }
    }

    fn fp8_convolutions(on) {
        if !lacks(on, &Quantization::fp8(clipping())) {
            for policy in with_and_without_the_stem(Quantization::fp8(image_scales())) {
                check_convolutions::<f16>(on, policy, 0.02..0.15);
            }
        }
    }

    fn convolutions_with_int8_weights(on) {
        check_convolutions::<f16>(on, Quantization::int8_weights(), 0.002..0.02);
    }

    fn int4_falls_back_to_int8_for_one_output(on) {
        let net = Network::quantized(Quantization::int4_weights());
        let weights = NamedTensors::new().with("weight", Array1::from_iter((64..128).map(|x| x as f32)).insert_axis(Axis(0)));
        net.output("y", net.input::<f32>("x", (n(), 64)).fully_connected_no_bias(weights.into(), 1));
        on.expect(net, F32, [(tensors!(x = Array2::<f32>::ones((1, 64))), tensors!(y = array![[6112f32]]))]);
    }

    fn weights_dequantized_by_hand(on) {
        let net = Network::new();
        let weights = net.constant(array![[1i8, -2], [3, 127]]).dequantize::<f32>(Scale::per_axis(0, [0.5, 2.0]));
        net.output("y", net.input::<f32>("x", (n(), 2)).linear(weights, None));
        on.expect(net, F32, [(tensors!(x = array![[1f32, 2.0]]), tensors!(y = array![[-1.5f32, 514.0]]))]);
    }
}

#[test]
fn a_residual_block_equals_the_layers_placed_by_hand() {
    // In steps of 0.01 and 0.02. Rounding each to the nearest would add 1.6 to the first channel's sum, so the two that
    // are nearest to a tie go down.
    let filter = array![[127f32, 10.55, 20.58, 30.65, 40.62], [-127.0, 1.1, 2.9, 0.0, 0.0]];
    let codes = array![[127i8, 10, 20, 31, 41], [-127, 1, 3, 0, 0]];
    let filter = (filter * array![[0.01], [0.02]]).into_shape_with_order((2, 1, 5)).unwrap();
    let (w, inputs) =
        (Weights::from(NamedTensors::new().with("conv.weight", filter)), tensors!(x = noise(&[2, 2, 9], 0)));
    let options = || Conv::new().groups(2).same_padding().no_bias();
    let net = Network::quantized(Quantization::int8(Scales::from_iter([("conv", 0.9), ("add", 0.5)])).quantize_stem());
    let x = net.input::<f32>("x", (2, 2, 9));
    net.output("y", x + x.conv(w.at("conv"), 2, 5, options()).relu());

    let by_hand = Network::new();
    let filter = by_hand.constant(codes.insert_axis(Axis(1))).dequantize(Scale::per_axis(0, [0.01, 0.02]));
    let x = by_hand.input::<f32>("x", (2, 2, 9));
    let round = |range: f32| x.quantize(range / 127.0).dequantize::<f32>(range / 127.0);
    by_hand.output("y", round(0.5) + round(0.9).conv_with(filter, None, options()).relu());
    Target::Cpu.expect(net, F32, [(inputs.clone(), by_hand.finish().unwrap().eval(&inputs).unwrap())]);
}

#[test]
fn scales_are_named_after_their_layers_and_survive_a_file() {
    let (scales, folder) = (image_scales(), tempfile::tempdir().unwrap());
    let names = Vec::from_iter(scales.ranges().map(|(name, _)| name));
    assert_eq!(names, ["block/add", "body", "depthwise", "head", "max_pool/pool", "stem", "up"]);
    // One tensor has one range, so TensorRT quantizes it once.
    assert_eq!([scales.range("block/add"), scales.range("max_pool/pool")], [scales.range("body"); 2]);
    let path = folder.path().join("scales.json");
    scales.save(&path).unwrap();
    assert_eq!(Scales::load(&path).unwrap(), scales);
    std::fs::write(&path, r#"{"format": 1, "layers": {"fc": {"range": 2.5}}}"#).unwrap();
    assert_eq!(Scales::load(&path).unwrap().range("fc"), Some(2.5));
    std::fs::write(&path, r#"{"format": 2}"#).unwrap();
    assert_fails(Scales::load(&path), &["scales.json", "format 2"]);
    std::fs::write(&path, r#"{"format": 1, "layers": {"fc": {"range": -1}}}"#).unwrap();
    assert_fails(Scales::load(&path), &["`fc`", "not negative"]);
}

#[test]
fn kept_layers_are_left_alone() {
    let quantized = |policy: Quantization| {
        let table = convolutional::<f32>(Network::quantized(policy)).unwrap().to_string();
        Vec::from_iter(table.lines().filter_map(|line| Some(line.split_once(" (int8)")?.0.to_owned()))).join(" ")
    };
    let policy = || Quantization::int8(image_scales()).quantize_stem();
    assert_eq!(quantized(policy()), "conv max_pool block/conv block/add conv conv_transpose fully_connected");
    // The pool and the addition go with their convolutions.
    assert_eq!(quantized(policy().keep("stem").keep("body")), "conv conv_transpose fully_connected");
    assert_eq!(quantized(policy().keep("block").keep("*e*d")), "conv max_pool conv conv_transpose");
    let fp8 = convolutional::<f32>(Network::quantized(Quantization::fp8(image_scales()))).unwrap().to_string();
    let is_fp8 = |key: &str| fp8.lines().find(|line| line.contains(key)).unwrap().contains("(fp8)");
    assert_eq!(["body", "depthwise", "up"].map(is_fp8), [true, false, true], "{fp8}");
    assert_fails(convolutional::<f32>(Network::quantized(policy().keep("hea"))), &["`hea`", "nearest is `head`"]);

    let (net, w) = (Network::quantized(Quantization::int4_weights()), Weights::random(0));
    let x = net.input::<f32>("x", (1, 64));
    let x = net.without_quantization(|| x.fully_connected(w.at("a"), 64));
    let x = net.without_tf32(|| x.fully_connected(w.at("b"), 64));
    let x = x.matmul(net.constant(Array2::<f32>::eye(64)));
    net.output("y", x.fully_connected(w.at("c"), 10).fully_connected(w.at("d"), 1));
    let table = net.finish().unwrap().to_string();
    assert_eq!(
        Vec::from_iter(table.lines().filter_map(|line| line.split(['(', ')']).nth(1))),
        ["int4 weights", "int8 weights"]
    );
}

#[test]
fn only_a_first_convolution_over_few_channels_is_the_stem() {
    let quantized = |policy: Quantization, channels: usize| {
        let (net, w) = (Network::quantized(policy), Weights::random(0));
        let x = net.input::<f32>("x", (n(), channels, 8, 8));
        net.output(
            "y",
            ["a", "b"].iter().fold(x, |x, &name| net.scope(name, || x.conv(w.at(name), 3, 3, Conv::new()))),
        );
        let table = net.finish().unwrap().to_string();
        ["a", "b"].map(|name| table.contains(&format!("{name}/conv (")))
    };
    let scales = || Scales::from_iter([("a", 1.0), ("b", 1.0)]);
    for policy in [Quantization::int8(scales()), Quantization::fp8(scales())] {
        assert_eq!(quantized(policy.clone(), 4), [false, true]);
        assert_eq!(quantized(policy.clone(), 5), [true, true]);
        assert_eq!(quantized(policy.quantize_stem(), 4), [true, true]);
    }
    assert_eq!(quantized(Quantization::int8_weights(), 4), [true, true]);
}

#[test]
fn scales_that_do_not_belong_are_refused_at_the_layers_line() {
    let record = |net: Network, seed, name: &str| {
        let (x, w) = (net.input::<f32>("x", (n(), 8)), Weights::random(seed));
        let _unused = x.fully_connected(w.at("never_calibrated"), 8);
        net.output("y", x.fully_connected(w.at(name), 2));
        net.finish()
    };
    let batches = [tensors!(x = noise(&[4, 8], 0))];
    let scales = Calibration::new().run(&record(Network::new(), 0, "fc").unwrap(), &batches).unwrap();
    let int8 = || Network::quantized(Quantization::int8(scales.clone()));
    let quantized = record(int8(), 0, "fc").unwrap();
    assert_fails(record(int8(), 0, "fc2"), &[file!(), "no `fc2`", "nearest is `fc`"]);
    assert_fails(record(int8(), 1, "fc"), &[file!(), "other weights"]);
    assert_fails(Calibration::new().run(&quantized, &batches), &["already quantized"]);

    let net = int8();
    net.output("y", net.input::<f32>("x", [2]).relu());
    assert_fails(net.finish(), &["nothing to quantize"]);
}

/// Its one range is that of `a` and `b` together.
fn two_inputs() -> Graph {
    let net = Network::new();
    let [a, b] = [("a", n()), ("b", Dim::named("m"))].map(|(name, rows)| net.input::<f32>(name, (rows, 4)));
    net.output("y", net.concat([a, b], 0).fully_connected(Weights::random(0).at("fc"), 2));
    net.finish().unwrap()
}

fn calibration_matches_sorting(device: Device) {
    // A sum of uniform values is bell-shaped. The ReLU's zeros and one outlier must not mislead.
    let bell = |rows, seed: u64| {
        (0..8).fold(ArrayD::<f32>::zeros(vec![rows, 4]), |sum, part| sum + noise(&[rows, 4], 8 * seed + part))
    };
    let mut parts = [(0.01 * bell(10, 0), bell(1, 1)), (bell(20_000, 2), bell(5000, 3).mapv(|x| x.max(0.0)))];
    parts[1].0[[7, 1]] = -40.0;
    let mut magnitudes =
        Vec::from_iter(parts.iter().flat_map(|(a, b)| a.iter().chain(b)).map(|x| x.abs()).filter(|&x| x > 0.0));
    magnitudes.sort_by(f32::total_cmp);
    let mut batches = parts.map(|(a, b)| tensors!(a = a, b = b));
    let range = |method, batches: &[Inputs]| {
        Calibration::new().method(method).on(device.clone()).run(&two_inputs(), batches).unwrap().range("fc").unwrap()
    };
    assert_eq!(range(Method::Max, &batches), 40.0);
    let percentile = range(Method::Percentile(99.0), &batches);
    assert!((percentile - magnitudes[magnitudes.len() * 99 / 100]).abs() <= 64.0 / 8192.0, "{percentile}");
    let entropy = range(Method::Entropy, &batches);
    assert!(percentile < entropy && entropy < 10.0, "{entropy}");
    // Where count * (range / 128)² / 12 + (40 - range)² is least.
    let least = 40.0 / (1.0 + magnitudes.len() as f32 / (12.0 * 128.0 * 128.0));
    assert!((range(Method::Mse, &batches) - least).abs() <= 0.1, "the error is least at {least}");
    batches.reverse();
    assert_eq!(range(Method::Entropy, &batches), entropy);
}

#[test]
fn calibration_on_the_cpu() {
    calibration_matches_sorting(Device::cpu());
}

#[test]
#[ignore = "needs a GPU"]
fn calibration_on_the_gpu() {
    calibration_matches_sorting(Device::gpu(&TensorRt::load().unwrap(), BuildOptions::new()));
}

#[test]
fn calibration_refuses_what_has_no_range() {
    let batch = |value: f32| tensors!(a = Array2::from_elem((1, 4), value), b = Array2::<f32>::zeros((0, 4)));
    let run = |method, batches: &[Inputs]| Calibration::new().method(method).run(&two_inputs(), batches);
    assert_fails(run(Method::Max, &[batch(1.0), batch(f32::NAN)]), &[file!(), "batch 1"]);
    assert_fails(run(Method::Max, &[]), &["at least one sample"]);
    assert_fails(run(Method::Percentile(f64::NAN), &[batch(1.0)]), &["at most 100"]);
    for value in [0.0, 1e-42, f32::MAX] {
        assert_eq!(run(Method::Entropy, &[batch(value)]).unwrap().range("fc"), Some(value));
    }
}

#[test]
fn samples_are_cut_into_batches_as_people_save_them() {
    let net = Network::new();
    net.output("y", net.input::<i32>("ids", (n(), 2)).cast::<f32>() * net.input::<f32>("gain", (n(), 1)));
    let graph = net.finish().unwrap();
    let (ids, gain) = (Array2::from_shape_fn((5, 2), |(row, _)| row as i64), Array2::from_elem((5, 1), f16::ONE));
    let samples = tensors!(ids = &ids, gain = &gain, labels = array![1]);
    let batches = graph.batches(&samples, 2).unwrap();
    assert_eq!(batches.len(), 3);
    assert_eq!(batches[2], tensors!(ids = array![[4i32, 4]], gain = array![[1f32]]));
    let stacked = tensors!(ids = ids.clone().insert_axis(Axis(1)), gain = gain.insert_axis(Axis(1)));
    assert_eq!(graph.batches(&stacked, 2).unwrap()[4], batches[2]);
    assert_fails(graph.batches(&samples.clone().with("ids", ids << 40), 2), &["ids", "does not convert"]);
    assert_fails(graph.batches(&samples.with("gain", array![[1f32]]), 2), &["`ids` has 5", "`gain` has 1"]);
}

#[test]
fn quantized_weights_shrink_the_plan() {
    // The difference between two widths leaves out what every plan holds besides its weights.
    let bytes_per_weight = |policy: Quantization| {
        let [narrow, wide] = [1024, 2048].map(|inputs| {
            let net = Network::quantized(policy.clone());
            net.output("y", net.input::<f16>("x", (n(), inputs)).fully_connected(Weights::random(0).at("fc"), 2048));
            let graph = net.finish().unwrap();
            TensorRt::load().unwrap().build(&graph, up_to_16(&graph, 1)).unwrap().bytes().len() as f64
        });
        (wide - narrow) / (1024.0 * 2048.0)
    };
    assert!(bytes_per_weight(Quantization::int8(clipping())) < 1.05);
    if !lacks(Target::Build, &Quantization::int4_weights()) {
        assert!(bytes_per_weight(Quantization::int8_weights()) < 1.05);
        assert!(bytes_per_weight(Quantization::int4_weights()) < 0.55);
    }
}

/// In f16 they would be a plugin, into which no policy reaches.
#[test]
fn dlrms_layers_are_quantized() {
    let mlp = trtsmith_layers::dlrm::Mlp { widths: vec![13, 64, 1], interleaved: false };
    let (plain, w) = (Network::new(), Weights::random(0));
    plain.output("y", mlp.apply(plain.input::<f32>("x", (n(), 16)), w.clone()));
    let scales = Calibration::new().run(&plain.finish().unwrap(), &[tensors!(x = noise(&[4, 16], 0))]).unwrap();
    let net = Network::quantized(Quantization::int8(scales));
    net.output("y", mlp.apply(net.input::<f16>("x", (n(), 16)), w));
    assert!(net.finish().unwrap().to_string().contains("mlp (int8)"));
}
