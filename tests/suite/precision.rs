//! Each float type means what it says.

use trtsmith::ndarray::{Array2, ArrayD, Ix2, array, s};
use trtsmith::*;

use crate::harness::*;

/// How many rows of a product are checked against f64.
const ROWS: usize = 16;

fn relative_error(got: impl IntoIterator<Item = f32>, want: impl IntoIterator<Item = f64>) -> f64 {
    let squares = got.into_iter().zip(want).map(|(got, want)| [(f64::from(got) - want).powi(2), want.powi(2)]);
    let [error, size] = squares.fold([0.0; 2], |sums, squares| [sums[0] + squares[0], sums[1] + squares[1]]);
    (error / size).sqrt()
}

/// Checks `a · bᵀ` in `T`, as a linear layer and as a 1×1 convolution.
fn check_product<T: Float>(on: Target, [rows, inner, columns]: [usize; 3], scale: f32, limit: f64) {
    let rounded = |x: ArrayD<f32>| HostTensor::from(x).cast(T::DTYPE).cast(DType::F32).into_array::<f32>().unwrap();
    let [a, b] = [noise(&[rows, inner], 1) * scale, noise(&[columns, inner], 2)]
        .map(|x| rounded(x).into_dimensionality::<Ix2>().unwrap());
    let net = Network::new();
    let (x, weight) = (net.input::<T>("a", (rows, inner)), net.constant(b.view()).cast::<T>());
    net.output("linear", x.linear(weight, None));
    let image = x.transpose(0, 1).reshape((1, inner, 8, -1));
    net.output(
        "conv",
        image.conv_with(weight.unsqueeze([2, 3]), None, Conv::new()).reshape((columns, rows)).transpose(0, 1),
    );
    let graph = net.finish().unwrap();
    let inputs = tensors!(a = HostTensor::from(&a).cast(T::DTYPE));
    let Some(outputs) = on.load(&graph, Profile::new()).unwrap()(&inputs).unwrap() else { return };
    let want = a.slice(s![..ROWS, ..]).mapv(f64::from).dot(&b.mapv(f64::from).t());
    for (name, got) in outputs.iter() {
        let error = relative_error(got.cast(DType::F32).into_array().unwrap(), want.iter().copied());
        println!("{} {name}, inner size {inner}, scale {scale:e}: relative error {error:.1e}", T::DTYPE);
        assert!(error <= limit);
    }
}

/// The GPU gets the size at which it picks its fastest kernels.
fn sizes(on: Target) -> [usize; 3] {
    if on == Target::Gpu { [4096; 3] } else { [64, 4096, 64] }
}

everywhere! {
    fn f32_products_are_f32_accurate_at_any_scale(on) {
        for scale in [1.0, 1e-20, 1e20] {
            check_product::<f32>(on, sizes(on), scale, 2e-5);
        }
    }

    fn long_f32_products_are_too(on) {
        check_product::<f32>(on, [256, 30_000, 256], 1.0, 2e-5);
    }

    fn half_products_round_only_their_result(on) {
        check_product::<f16>(on, sizes(on), 1.0, 2.5e-4);
        check_product::<bf16>(on, sizes(on), 1.0, 2e-3);
    }

    fn infinite_operands_give_infinite_products(on) {
        let net = Network::new();
        net.output("y", net.input::<f32>("x", (1, 2)).matmul(net.constant(array![[1f32, -0.3], [1., 1.]])));
        on.expect(net, EXACT, [(tensors!(x = array![[f32::INFINITY, 1.]]), tensors!(y = array![[f32::INFINITY, f32::NEG_INFINITY]]))]);
    }

    fn fast_math_stays_close_and_takes_norms_beyond_f16(on) {
        let (net, w) = (Network::new(), Weights::random(0));
        let x = net.input::<f16>("x", (n(), 3, 12, 12));
        let x = conv(x).batch_norm(w.at("norm"), 1e-5).relu().max_pool(Pool::new(2));
        let y = (conv(x).batch_norm(w.at("other"), 1e-5) + x).avg_pool(Pool::new(2));
        net.output("y", y.flatten(1, 3).fully_connected(w.at("fc"), 8));
        // Its factor is 100,000.
        let [one, zero] = [1, 0].map(|value| net.full::<f16>([8], value));
        net.output("steep", (x / 1024).batch_norm_with(one, zero, zero, zero, 1e-10) / 1024);
        let rows = x.reshape((n(), 2, 9, 16));
        net.output("attended", rows.attention(rows, rows, Attention::new().bias(rows.narrow(3, 0, 9))));
        let (graph, inputs) = (net.finish().unwrap(), tensors!(x = noise(&[5, 3, 12, 12], 1).mapv(f16::from_f32)));
        let (options, expected) = (BuildOptions::from(up_to_16(&graph, 1)).fast_math(true), graph.eval(&inputs).unwrap());
        assert!(expected.get("steep").unwrap().view::<f16>().unwrap().iter().all(|value| value.is_finite()));
        on.expect_with(&graph, options, Tolerance { absolute: 1e-2, relative: 1e-2 }, [(inputs, expected)]);
    }

    fn half_sums_accumulate_in_f32(on) {
        // In f16, adding 1 to 2048 changes nothing.
        let net = Network::new();
        let x = net.input::<f16>("x", (1, 8192));
        let values = x.reshape((1, 1, -1, 1)).expand((1, 1, -1, 64));
        net.output("sum", x.sum(1).cast::<f32>());
        net.output("mean", (x * 1000).mean(1).cast::<f32>());
        net.output("cumsum", x.cumsum(1).index(1, -1).cast::<f32>());
        net.output("softmax", x.softmax(1).index(1, 0).cast::<f32>());
        net.output("pooled", (x * 1000).reshape((1, 1, 64, 128)).avg_pool(Pool::new([64, 128])).reshape([1]).cast::<f32>());
        net.output("attended", net.full::<f16>(values.shape(), 0).attention(values, values * 1.001, Attention::new()).min([1, 2, 3]).cast::<f32>());
        on.expect(net, EXACT, [(tensors!(x = Array2::from_elem((1, 8192), f16::ONE)), tensors!(
            sum = array![8192f32], mean = array![1000f32], cumsum = array![8192f32], softmax = array![1f32 / 8192.],
            pooled = array![1000f32], attended = array![f16::from_f32(1.001).to_f32()],
        ))]);
    }
}

#[test]
fn a_target_without_an_accurate_product_is_refused_by_naming_tf32() {
    let net = Network::new();
    net.output("y", net.input::<f32>("x", (8, 8)).fully_connected(Weights::random(0), 8));
    let outcome = TensorRt::load().unwrap().build(&net.finish().unwrap(), BuildOptions::new().architectures([75]));
    assert_fails(outcome, &[file!(), "sm_75", "`tf32`"]);
}

fn conv(x: Tensor<f16>) -> Tensor<f16> {
    x.conv(Weights::random(1), 8, 3, Conv::new().padding(1))
}

/// TensorRT fuses what follows a product into its kernel, so each product is tried before each kind of reader.
fn check_readers(product: fn(Tensor<f16>) -> Tensor<f16>) {
    let readers: [fn(Tensor<f16>) -> Tensor<f16>; 5] = [
        conv,
        |x| x.avg_pool(Pool::new(2)),
        |x| x.avg_pool(Pool::new(3).stride(1).padding(1)),
        |x| x.resize(Resize::by([2.0, 2.0]).filter(Filter::Linear)),
        |x| x.fully_connected(Weights::random(4), 8),
    ];
    let (net, mut inputs) = (Network::new(), Inputs::new());
    for (index, reader) in readers.iter().enumerate() {
        net.output(&format!("y{index}"), reader(product(net.input(&format!("x{index}"), (n(), 8, 4, 8)))));
        inputs = inputs.with(format!("x{index}"), HostTensor::from(noise(&[3, 8, 4, 8], 5)).cast(DType::F16));
    }
    let graph = net.finish().unwrap();
    let (expected, tolerance) = (graph.eval(&inputs).unwrap(), Tolerance { absolute: 4e-3, relative: 4e-3 });
    Target::Gpu.expect_with(&graph, up_to_16(&graph, 1), tolerance, [(inputs, expected)]);
}

macro_rules! products {
    ($($name:ident: $product:expr;)*) => {$(
        #[test]
        #[ignore = "needs a GPU"]
        fn $name() {
            check_readers($product);
        }
    )*};
}

products! {
    what_follows_a_convolution_reads_it_rightly: conv;
    what_follows_a_batch_norm_reads_it_rightly: |x| conv(x).batch_norm(Weights::random(2), 1e-5);
    what_follows_an_activation_reads_it_rightly: |x| conv(x).silu();
    what_follows_a_transpose_reads_it_rightly: |x| conv(x).transpose(2, 3);
    what_follows_a_reshape_reads_it_rightly: |x| x.flatten(2, 3).conv(Weights::random(1), 8, 1, Conv::new()).unflatten(2, (4, 8));
    what_follows_a_linear_layer_reads_it_rightly: |x| x.fully_connected_no_bias(Weights::random(3), 8);
}
