//! Faults that people hit when they write TensorRT networks by hand, each with the right result.

use trtsmith::ndarray::{Array, Array1, Array3, array};
use trtsmith::*;
use trtsmith_layers::{pixel_shuffle, pixel_unshuffle};

use crate::harness::*;

everywhere! {
    fn squeeze_keeps_two_dynamic_sizes(on) {
        let net = Network::new();
        net.output("y", net.input::<f32>("x", (n(), 4, 1, Dim::named("w"))).squeeze(2));
        let run = |n, w| (tensors!(x = counting(&[n, 4, 1, w])), tensors!(y = counting(&[n, 4, w])));
        on.expect(net, EXACT, [run(2, 3), run(1, 5)]);
    }

    fn zero_in_a_shape_means_zero(on) {
        let net = Network::new();
        net.output("y", net.input::<f32>("x", (1, 2, 0, 3)).squeeze(0));
        on.expect(net, EXACT, [(tensors!(x = counting(&[1, 2, 0, 3])), tensors!(y = counting(&[2, 0, 3])))]);
    }

    fn a_range_ends_where_it_says(on) {
        let net = Network::new();
        net.output("y", net.input::<f32>("x", [4]).slice(0, 3..4));
        on.expect(net, EXACT, [(tensors!(x = counting(&[4])), tensors!(y = array![3f32]))]);
    }

    fn halving_an_axis_keeps_the_batch_dynamic(on) {
        let net = Network::new();
        let [a, b] = net.input::<f32>("x", (n(), 4, 1, 1)).chunk(1);
        net.output("a", a.squeeze([2, 3]));
        net.output("b", b.squeeze([2, 3]));
        on.expect(net, EXACT, [
            (tensors!(x = counting(&[2, 4, 1, 1])), tensors!(a = array![[0f32, 1.], [4., 5.]], b = array![[2f32, 3.], [6., 7.]])),
            (tensors!(x = counting(&[1, 4, 1, 1])), tensors!(a = array![[0f32, 1.]], b = array![[2f32, 3.]])),
        ]);
    }

    fn negative_steps_follow_numpy(on) {
        for length in [10.into(), n()] {
            let net = Network::new();
            let x = net.input::<f32>("x", [length]);
            net.output("a", x.slice_by(0, .., -3));
            net.output("b", x.slice_by(0, (8, 2), -2));
            net.output("c", x.slice_by(0, 2..8, -1));
            let expected = tensors!(a = array![9f32, 6., 3., 0.], b = array![8f32, 6., 4.], c = counting(&[0]));
            on.expect(net, EXACT, [(tensors!(x = counting(&[10])), expected)]);
        }
    }

    fn the_last_few_of_a_dynamic_length_clamp(on) {
        let net = Network::new();
        net.output("y", net.input::<f32>("x", [n()]).slice(0, -4..));
        on.expect(net, EXACT, [
            (tensors!(x = counting(&[6])), tensors!(y = array![2f32, 3., 4., 5.])),
            (tensors!(x = counting(&[3])), tensors!(y = array![0f32, 1., 2.])),
        ]);
    }

    fn negative_indices_wrap_and_wild_ones_read_zero(on) {
        for length in [3.into(), n()] {
            let net = Network::new();
            let x = net.input::<i32>("x", [length]);
            net.output("fixed", x.gather(0, net.constant(array![-1, 0, -3])));
            net.output("given", x.gather(0, net.input::<i64>("i", [7])));
            let inputs = tensors!(x = array![10, 20, 30], i = array![-1, 0, -3, 3, -4, i64::MIN, 1 << 32]);
            let expected = tensors!(fixed = array![30, 10, 10], given = array![30, 10, 10, 0, 0, 0, 0]);
            let graph = net.finish().unwrap();
            on.expect_with(&graph, up_to_16(&graph, 3), EXACT, [(inputs, expected)]);
        }
    }

    fn a_buffer_of_another_type_is_refused(on) {
        let net = Network::new();
        net.output("y", net.input::<i32>("x", [2]) + 1);
        let graph = net.finish().unwrap();
        let outcome = on.load(&graph, Profile::new()).unwrap()(&tensors!(x = array![1i64, 2]));
        assert_fails(outcome, &["`x` must be i32 [2], but it is i64 [2]"]);
    }

    fn a_dynamic_reshape_needs_no_shape_tensor(on) {
        let net = Network::new();
        net.output("y", net.input::<f32>("x", (n(), 6)).reshape((n(), 2, 3)));
        on.expect(net, EXACT, [(tensors!(x = counting(&[5, 6])), tensors!(y = counting(&[5, 2, 3])))]);
    }

    fn pixel_shuffle_interleaves_as_pytorch_does(on) {
        let net = Network::new();
        net.output("y", pixel_shuffle(net.input::<f32>("x", (1, 8, 2, 2)), 2).index(0, 0).index(0, 0));
        let expected = array![[0f32, 4., 1., 5.], [8., 12., 9., 13.], [2., 6., 3., 7.], [10., 14., 11., 15.]];
        on.expect(net, EXACT, [(tensors!(x = counting(&[1, 8, 2, 2])), tensors!(y = expected))]);
    }

    fn flattening_restores_the_old_fully_connected_layer(on) {
        let net = Network::new();
        let weight = net.constant(array![[1f32, 0.], [0., 1.], [1., 1.]]);
        net.output("y", net.input::<f32>("x", (1, 2, 2, 1, 1)).flatten(-3, -1).linear(weight, None));
        on.expect(net, EXACT, [(tensors!(x = counting(&[1, 2, 2, 1, 1])), tensors!(y = array![[[0f32, 1., 1.], [2., 3., 5.]]]))]);
    }

    fn softmax_takes_an_axis_and_not_a_mask(on) {
        let net = Network::new();
        let x = net.input::<f32>("x", (1, 1, 1, 3));
        net.output("a", x.softmax(3));
        net.output("b", x.softmax(-1));
        let expected = array![[[[0.0900f32, 0.2447, 0.6652]]]];
        on.expect(net, ROUNDED, [(tensors!(x = array![[[[1f32, 2., 3.]]]]), tensors!(a = &expected, b = &expected))]);
    }

    fn linear_resize_honours_each_coordinate_mode(on) {
        let net = Network::new();
        let x = net.input::<f32>("x", (1, 1, 1, 2));
        for (name, mode) in [("half", Coordinates::HalfPixel), ("corners", Coordinates::AlignCorners), ("asymmetric", Coordinates::Asymmetric)] {
            net.output(name, x.resize(Resize::to([4]).filter(Filter::Linear).coordinates(mode)).squeeze(..));
        }
        let expected = tensors!(half = array![0f32, 1., 3., 4.], corners = array![0f32, 1.333, 2.667, 4.], asymmetric = array![0f32, 2., 4., 4.]);
        on.expect(net, ROUNDED, [(tensors!(x = array![[[[0f32, 4.]]]]), expected)]);
    }

    fn average_pooling_counts_padding_unless_told_not_to(on) {
        let net = Network::new();
        let (x, pool) = (net.input::<f32>("x", (1, 1, 2, 2)), Pool::new(3).stride(1).padding(1));
        net.output("counted", x.avg_pool(pool.clone()));
        net.output("left_out", x.avg_pool(pool.count_padding(false)));
        let all = |value: f32| Array::from_elem((1, 1, 2, 2), value);
        on.expect(net, ROUNDED, [(tensors!(x = array![[[[1f32, 2.], [3., 4.]]]]), tensors!(counted = all(1.111), left_out = all(2.5)))]);
    }

    fn output_padding_is_computed_and_not_zero(on) {
        let net = Network::new();
        let (filter, options) = (net.constant(Array3::ones((1, 1, 3))), Conv::new().stride(2).padding(1).output_padding(1));
        net.output("y", net.input::<f32>("x", (1, 1, 3)).conv_transpose_with(filter, None, options));
        on.expect(net, EXACT, [(tensors!(x = array![[[1f32, 2., 3.]]]), tensors!(y = array![[[1f32, 3., 2., 5., 3., 3.]]]))]);
    }

    fn layer_norm_survives_squares_that_overflow_f16(on) {
        let net = Network::new();
        let y = net.input::<f16>("x", (1, 4)).layer_norm_with(net.full([4], 1), net.full([4], 0), 1e-5);
        net.output("y", y.cast::<f32>());
        let x = array![[300f32, -300., 100., -100.]].mapv(f16::from_f32);
        on.expect(net, ROUNDED, [(tensors!(x = x), tensors!(y = array![[1.342f32, -1.342, 0.447, -0.447]]))]);
    }

    fn constants_outlive_their_sources(on) {
        let net = Network::new();
        let from_array = net.constant(Array1::from_elem(1000, 2f32).view());
        let from_file = {
            let folder = tempfile::tempdir().unwrap();
            tensors!(w = counting(&[1000])).save(folder.path().join("model.safetensors")).unwrap();
            net.weight::<f32>(Weights::open(folder.path()).unwrap().at("w"), [1000])
        };
        net.output("y", (net.input::<f32>("x", ()) * from_array * from_file).sum(..));
        on.expect(net, EXACT, [(tensors!(x = ndarray::arr0(1f32)), tensors!(y = ndarray::arr0(999_000f32)))]);
    }
}

#[test]
fn two_inferred_sizes_are_refused() {
    assert_refused(&["only one size can be inferred", "[-1, 4, -1]"], |net| {
        net.output("y", net.input::<f32>("x", (n(), 4, 1, 3)).reshape((-1, 4, -1)));
    });
}

#[test]
fn a_raw_slice_past_the_end_is_refused() {
    assert_refused(&["start 3, size 3", "length 4"], |net| {
        net.output("y", net.input::<f32>("x", [4]).slice_raw([3], [3], &[1]));
    });
}

#[test]
fn a_constant_index_out_of_range_is_refused() {
    assert_refused(&["index 3", "length 3"], |net| {
        net.output("y", net.input::<f32>("x", [3]).gather(0, net.constant(array![0, 3])));
    });
}

#[test]
fn unshuffling_checks_the_width() {
    assert_refused(&["pixel_unshuffle", "the width 3 must be a multiple of 2"], |net| {
        net.output("y", pixel_unshuffle(net.input::<f32>("x", (1, 1, 4, 3)), 2));
    });
}

#[test]
fn a_linear_layer_takes_only_the_last_axis() {
    assert_refused(&["1 against 2"], |net| {
        net.output("y", net.input::<f32>("x", (1, 2, 2, 1, 1)).linear(net.input("w", (3, 2)), None));
    });
}

#[test]
fn one_error_lists_every_bad_weight() {
    let stored =
        [("head.weight", counting(&[21, 128, 1, 1])), ("fc.weight", counting(&[3, 2])), ("fc.biass", counting(&[2]))];
    let (net, w) = (Network::new(), Weights::from(NamedTensors::from_iter(stored)));
    let x = net.input::<f32>("x", (1, 128, 4, 3)).conv(w.at("head"), 255, 1, Conv::new().no_bias());
    net.output("y", x.fully_connected(w.at("fc"), 2));
    assert_fails(
        net.finish(),
        &[
            "3 errors",
            "`head.weight` must be [255, 128, 1, 1], but the checkpoint has [21, 128, 1, 1]",
            "`fc.weight` must be [2, 3], but the checkpoint has [3, 2]",
            "no `fc.bias` [2]; the nearest is `fc.biass`",
        ],
    );
}
