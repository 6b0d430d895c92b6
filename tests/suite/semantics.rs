//! Layers against values worked out from NumPy's and PyTorch's definitions, where TensorRT's own would differ.

use trtsmith::ndarray::{Array1, Array2, ArrayD, Axis, Ix2, arr0, array};
use trtsmith::*;

use crate::harness::*;

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

everywhere! {
    fn integer_division_follows_numpy(on) {
        let net = Network::new();
        let (a, b) = (net.input::<i32>("a", [6]), net.input::<i32>("b", [6]));
        net.output("floor", a.floor_div(b));
        net.output("trunc", a.div_trunc(b));
        net.output("rem", a % b);
        net.output("fmod", a.fmod(b));
        let inputs = tensors!(a = array![7, -7, 7, -7, -5, i32::MIN], b = array![2, 2, -2, -2, 0, -1]);
        on.expect(net, EXACT, [(inputs, tensors!(
            floor = array![3, -4, -4, 3, 0, i32::MIN], trunc = array![3, -3, -3, 3, 0, i32::MIN],
            rem = array![1, 1, -1, -1, 0, 0], fmod = array![1, -1, 1, -1, 0, 0],
        ))]);
    }

    fn a_divisor_that_folds_to_zero_does_not_kill_the_build(on) {
        let net = Network::new();
        let (top, one) = (net.constant(array![i32::MIN, 6]), net.constant(array![1, 1]));
        net.output("by_zero", top.div_trunc(one - 1));
        net.output("by_minus_one", top.div_trunc(-one));
        on.expect(net, EXACT, [(tensors!(), tensors!(by_zero = array![0, 0], by_minus_one = array![i32::MIN, -6]))]);
    }

    fn float_remainders_are_exact(on) {
        let net = Network::new();
        net.output("y", net.input::<f32>("a", [999]).fmod(net.input::<f32>("b", [999])));
        let (a, mut b) = (noise(&[999], 1) * 1e6, noise(&[999], 2).mapv(|x| x + x.signum() * 0.001));
        b[0] = INF;
        on.expect(net, EXACT, [(tensors!(a = &a, b = &b), tensors!(y = &a % &b))]);
    }

    fn integer_powers_are_exact(on) {
        let net = Network::new();
        net.output("y", net.input::<i64>("a", [6]).pow(net.input::<i64>("b", [6])));
        let inputs = tensors!(a = array![3i64, -1, -1, 2, 0, -2], b = array![39i64, 1001, -2, -1, 0, 63]);
        on.expect(net, EXACT, [(inputs, tensors!(y = array![3i64.pow(39), -1, 1, 0, 1, i64::MIN]))]);
    }

    fn bytes_wrap_and_floats_saturate_into_them(on) {
        let net = Network::new();
        let (x, real) = (net.input::<u8>("x", (n(), 2)), net.input::<f32>("real", [5]));
        net.output("sum", x.transpose(0, 1) + 200);
        net.output("signed", x.cast::<i8>());
        net.output("bytes", real.cast::<u8>());
        net.output("words", real.cast::<i32>());
        net.output("longs", real.cast::<i64>());
        net.output("narrowed", net.input::<i64>("long", [2]).cast::<i32>());
        let inputs = tensors!(x = array![[1u8, 250]], real = array![-1.9f32, 2.9, 300., NAN, -INF], long = array![(1i64 << 32) + 5, -3]);
        on.expect(net, EXACT, [(inputs, tensors!(
            sum = array![[201u8], [194]], signed = array![[1i8, -6]], bytes = array![0u8, 2, 255, 0, 0],
            words = array![-1, 2, 300, 0, i32::MIN], longs = array![-1, 2, 300, 0, i64::MIN], narrowed = array![5, -3],
        ))]);
    }

    fn nan_spreads_as_in_pytorch(on) {
        let net = Network::new();
        let x = net.input::<f32>("x", (2, 4));
        net.output("relu", x.relu().index(0, 0));
        net.output("maximum", x.maximum(2).index(0, 0));
        net.output("minimum", net.scalar::<f32>(2).minimum(x).index(0, 0));
        net.output("max", x.max(1));
        net.output("min", x.min(1));
        net.output("argmax", x.argmax(1));
        net.output("top", x.top_k(1, 2).1);
        net.output("bottom", x.bottom_k(1, 2).1);
        net.output("pooled", x.unsqueeze(0).max_pool(Pool::new(2)).squeeze(0));
        net.output("at_least", x.ge(1).index(0, 0));
        net.output("difference", (x - x.reshape((2, 4))).index(0, 1));
        on.expect(net, EXACT, [(tensors!(x = array![[1f32, NAN, 3., -1.], [-INF, -INF, INF, 0.]]), tensors!(
            relu = array![1f32, NAN, 3., 0.], maximum = array![2f32, NAN, 3., 2.], minimum = array![1f32, NAN, 2., -1.],
            max = array![NAN, INF], min = array![NAN, -INF], argmax = array![1i64, 2],
            top = array![[1i64, 2], [2, 3]], bottom = array![[3i64, 0], [0, 1]], pooled = array![[NAN, 3.], [-INF, INF]],
            at_least = array![true, false, true, false], difference = array![NAN, NAN, NAN, 0.],
        ))]);
    }

    fn an_empty_batch_runs(on) {
        let net = Network::new();
        let x = net.input::<f32>("x", (n(), 2));
        net.output("rows", x.fully_connected(Weights::random(0), 3).softmax(1));
        net.output("sum", x.sum(0));
        net.output("max", x.max(0));
        net.output("mean", x.mean(0));
        net.output("gram", x.transpose(0, 1).matmul(x));
        net.output("padded", x.pad(0, 1, 0, 7));
        net.output("picked", x.gather(0, net.input::<i32>("i", ())));
        let graph = net.finish().unwrap();
        on.expect_with(&graph, up_to_16(&graph, 0), EXACT, [(tensors!(x = counting(&[0, 2]), i = arr0(0)), tensors!(
            rows = counting(&[0, 3]), sum = array![0f32, 0.], max = array![-INF, -INF], mean = array![NAN, NAN],
            gram = Array2::<f32>::zeros((2, 2)), padded = array![[7f32, 7.]], picked = array![0f32, 0.],
        ))]);
    }

    fn inputs_and_constants_can_be_outputs_and_inputs_can_go_unused(on) {
        let net = Network::new();
        let (x, _unused) = (net.input::<f32>("x", [n()]), net.input::<i32>("unused", [2]));
        net.output("same", x);
        net.output("ещё \"раз\"", x);
        net.output("constant", net.constant(array![1u8, 2]));
        net.output("size", net.scalar::<i32>(n() * 2 + 1));
        let expected = tensors!(same = counting(&[3]), constant = array![1u8, 2], size = arr0(7)).with("ещё \"раз\"", counting(&[3]));
        on.expect(net, EXACT, [(tensors!(x = counting(&[3]), unused = array![0, 0]), expected)]);
    }

    fn a_symbol_is_read_from_a_multiple_of_it(on) {
        let net = Network::new();
        net.output("y", net.input::<f32>("x", [3 * n() + 1]).narrow(0, 0, 3 * n()).reshape((n(), 3)));
        let (graph, profile) = (net.finish().unwrap(), Profile::new().dim(n(), 1..=4, 2));
        on.expect_with(&graph, profile.clone(), EXACT, [(tensors!(x = counting(&[10])), tensors!(y = counting(&[3, 3])))]);
        assert_fails(on.load(&graph, profile).unwrap()(&tensors!(x = counting(&[9]))), &["must be f32 [3*n + 1]"]);
    }

    fn scatters_drop_wild_indices_and_combine_repeats(on) {
        let net = Network::new();
        let (x, places, updates) = (net.input::<f32>("x", [n()]), net.input::<i32>("i", [5]), net.input::<f32>("u", [5]));
        net.output("added", x.scatter_reduce(0, places, updates, Combine::Add));
        net.output("written", x.scatter(0, places.slice(0, 2..), updates.slice(0, 2..)));
        let inputs = tensors!(x = counting(&[3]), i = array![0, 0, -3, 3, 2], u = array![10f32, 20., 30., 40., 50.]);
        on.expect(net, EXACT, [(inputs, tensors!(added = array![60f32, 1., 52.], written = array![30f32, 1., 50.]))]);
    }

    fn nonzero_gives_a_size_that_later_layers_use(on) {
        let net = Network::new();
        let x = net.input::<f32>("x", (n(), 2));
        let places = x.gt(2).nonzero();
        net.output("places", places);
        net.output("scaled", x.gather_nd(places, 0) * places.size(0));
        net.output("total", x.gather_nd(places, 0).sum(..));
        on.expect(net, EXACT, [
            (tensors!(x = counting(&[3, 2])), tensors!(places = array![[1i64, 1], [2, 0], [2, 1]], scaled = array![9f32, 12., 15.], total = arr0(12f32))),
            (tensors!(x = counting(&[1, 2])), tensors!(places = Array2::<i64>::zeros((0, 2)), scaled = counting(&[0]), total = arr0(0f32))),
        ]);
    }

    fn nonzero_needs_no_dynamic_input(on) {
        let net = Network::new();
        net.output("places", net.input::<f32>("x", (3, 2)).gt(3).nonzero());
        on.expect(net, EXACT, [
            (tensors!(x = counting(&[3, 2])), tensors!(places = array![[2i64, 0], [2, 1]])),
            (tensors!(x = Array2::<f32>::zeros((3, 2))), tensors!(places = Array2::<i64>::zeros((0, 2)))),
        ]);
    }

    fn branches_nest_in_loops(on) {
        let net = Network::new();
        let start = (net.input::<i32>("x", ()), net.scalar::<i32>(0));
        let (_, steps) = net.while_loop(start, |(x, _)| x.gt(1), |(x, steps)| {
            (net.if_else((x % 2).eq(0), || x.floor_div(2), || 3 * x + 1), steps + 1)
        });
        net.output("steps", steps);
        on.expect(net, EXACT, [(27, 111), (1, 0)].map(|(x, steps)| (tensors!(x = arr0(x)), tensors!(steps = arr0(steps)))));
    }

    fn a_scan_runs_over_a_dynamic_length(on) {
        let net = Network::new();
        let x = net.input::<f32>("x", (n(), 2));
        let (last, all) = net.scan(n(), net.full::<f32>([2], 0), |step, state| {
            let next = state * 2 + x.gather(0, step);
            (next, next)
        });
        net.output("last", last);
        net.output("all", all);
        on.expect(net, EXACT, [
            (tensors!(x = counting(&[3, 2])), tensors!(last = array![8f32, 15.], all = array![[0f32, 1.], [2., 5.], [8., 15.]])),
            (tensors!(x = counting(&[1, 2])), tensors!(last = array![0f32, 1.], all = array![[0f32, 1.]])),
        ]);
    }

    fn einsum_takes_traces_transposes_and_chains(on) {
        let net = Network::new();
        let (a, b) = (net.input::<f32>("a", (3, 3)), net.input::<f32>("b", (n(), 3)));
        net.output("trace", net.einsum("ii", [a]));
        net.output("turned", net.einsum("ji", [b]));
        net.output("chain", net.einsum("...i, ij, kj -> ...k", [b, a, a]));
        let [a, b] = [noise(&[3, 3], 1), noise(&[5, 3], 2)].map(|x| x.into_dimensionality::<Ix2>().unwrap());
        on.expect(net, F32, [(tensors!(a = &a, b = &b), tensors!(trace = arr0(a.diag().sum()), turned = b.t(), chain = b.dot(&a).dot(&a.t())))]);
    }

    fn adaptive_pooling_overlaps_its_cells(on) {
        let net = Network::new();
        net.output("y", net.input::<f32>("x", [n()]).adaptive_avg_pool([3]));
        let run = |length, y: Array1<f32>| (tensors!(x = counting(&[length])), tensors!(y = y));
        on.expect(net, F32, [run(5, array![0.5, 2., 3.5]), run(6, array![0.5, 2.5, 4.5]), run(2, array![0., 0.5, 1.])]);
    }

    fn attention_matches_its_definition(on) {
        for (causal, masked) in [(false, false), (true, false), (false, true), (true, true)] {
            let net = Network::new();
            let [q, k, v] = [("q", 4), ("k", 2), ("v", 2)].map(|(name, heads)| net.input::<f32>(name, (1, heads, n(), 32)));
            let mask = net.input::<bool>("mask", (n(), n()));
            fn options<T>(causal: bool, mask: Option<Tensor<bool>>) -> Attention<T> {
                let options = if causal { Attention::new().causal() } else { Attention::new() };
                mask.into_iter().fold(options, Attention::mask)
            }
            net.output("single", q.attention(k, v, options(causal, masked.then_some(mask))));
            net.output("half", q.cast::<f16>().attention(k.cast(), v.cast(), options(causal, masked.then_some(mask))).cast::<f32>());

            let (q, k, v) = (noise(&[1, 4, 7, 32], 1) * 3.0, noise(&[1, 2, 7, 32], 2), noise(&[1, 2, 7, 32], 3));
            let mask = Array2::from_shape_fn((7, 7), |(row, column)| row != 2 && (row + column) % 3 != 0);
            let y = attend([&q, &k, &v], |row, column| (!causal || column <= row) && (!masked || mask[[row, column]]));
            let (graph, inputs) = (net.finish().unwrap(), tensors!(q = q, k = k, v = v, mask = mask));
            on.expect_with(&graph, up_to_16(&graph, 1), F32, [(inputs.clone(), tensors!(single = &y))]);
            on.expect_with(&graph, up_to_16(&graph, 1), Tolerance { absolute: 3e-3, relative: 0.0 }, [(inputs, tensors!(half = &y))]);
        }
    }
}

fn attend([q, k, v]: [&ArrayD<f32>; 3], sees: impl Fn(usize, usize) -> bool) -> ArrayD<f32> {
    let head = |x: &ArrayD<f32>, index| {
        x.index_axis(Axis(0), 0).index_axis(Axis(0), index).into_dimensionality::<Ix2>().unwrap().to_owned()
    };
    let mut output = q.clone();
    for (index, mut rows) in output.index_axis_mut(Axis(0), 0).outer_iter_mut().enumerate() {
        let mut weights = head(q, index).dot(&head(k, index / 2).t()).mapv(|score| (score / 32f32.sqrt()).exp());
        weights
            .indexed_iter_mut()
            .filter(|((row, column), _)| !sees(*row, *column))
            .for_each(|(_, weight)| *weight = 0.0);
        let totals = weights.sum_axis(Axis(1)).mapv(|total| total.max(f32::MIN_POSITIVE)).insert_axis(Axis(1));
        rows.assign(&(weights / totals).dot(&head(v, index / 2)));
    }
    output
}

everywhere! {
    fn ragged_softmax_stops_at_each_length(on) {
        let net = Network::new();
        net.output("y", net.input::<f32>("x", (n(), 3)).ragged_softmax(net.input::<i32>("lengths", [n()])));
        let inputs = tensors!(x = array![[1f32, 2., 3.], [5., 5., 99.], [1., 1., 1.]], lengths = array![3, 2, 0]);
        on.expect(net, ROUNDED, [(inputs, tensors!(y = array![[0.090f32, 0.245, 0.665], [0.5, 0.5, 0.], [0., 0., 0.]]))]);
    }

    fn random_numbers_are_those_of_the_squares_generator(on) {
        let draw = |seed: i64, position: usize| {
            const KEY: i64 = 0x548c_9dec_bce6_5297;
            let y = seed.wrapping_mul(0x1e37_79b9_7f4a_7c15).wrapping_add(position as i64).wrapping_mul(KEY);
            let step = |x: i64, addend: i64| x.wrapping_mul(x).wrapping_add(addend);
            let turn = |x: i64| (x << 32).wrapping_add(x / (1 << 32));
            let x = [y, y.wrapping_add(KEY), y].into_iter().fold(y, |x, addend| turn(step(x, addend)));
            (step(x, y.wrapping_add(KEY)) / (1 << 40) + (1 << 23)) as f32 / (1 << 24) as f32
        };
        let net = Network::new();
        let (x, seed) = (net.input::<f32>("x", [n()]), net.input::<i64>("seed", ()));
        net.output("uniform", x + net.random_uniform([n()], seed));
        let runs = [0, 1, -77].map(|seed: i64| {
            let uniform = ndarray::Array1::from_shape_fn(16, |position| draw(seed, position));
            (tensors!(x = ndarray::Array1::<f32>::zeros(16), seed = ndarray::arr0(seed)), tensors!(uniform = uniform))
        });
        on.expect(net, EXACT, runs);

        let net = Network::new();
        let normal = net.random_normal((200, 500), net.input::<i64>("seed", ()));
        net.output("moments", net.stack([normal, normal.square(), normal.square().square() / 3].map(|x| x.mean(..)), 0));
        let tolerance = Tolerance { absolute: 0.03, relative: 0.0 };
        on.expect(net, tolerance, [(tensors!(seed = ndarray::arr0(5i64)), tensors!(moments = array![0f32, 1., 1.]))]);
    }

    fn ties_in_a_long_row_go_to_the_earlier_position(on) {
        let x = ndarray::Array2::from_shape_fn((2, 20_011), |(row, at)| [(at % 7 / 6) as f32, f32::NEG_INFINITY][row]);
        let net = Network::new();
        net.output("positions", net.input::<f32>("x", (n(), 20_011)).top_k(1, 1000).1);
        let positions = ndarray::Array2::from_shape_fn((2, 1000), |(row, at)| [7 * at + 6, at][row] as i64);
        on.expect(net, EXACT, [(tensors!(x = x), tensors!(positions = positions))]);
    }
}
