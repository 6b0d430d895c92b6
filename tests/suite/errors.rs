//! What a mistake in a network looks like.

use trtsmith::ndarray::array;
use trtsmith::*;

use crate::harness::*;

#[test]
fn an_error_gives_the_line_and_each_operand() {
    let (net, line) = (Network::new(), line!());
    let a = net.input::<f32>("a", (n(), 3));
    let b = net.input::<f32>("b", (4, 5)).relu();
    net.output("y", net.scope("head", || a.matmul(b)).relu() + 1);
    let expected = format!(
        "{0}:{3}: head/matmul: the inner sizes differ: 3 against 4\n  \
         operand 0: f32 [n, 3], from {0}:{1}\n  \
         operand 1: f32 [4, 5], from {0}:{2}",
        file!(),
        line + 1,
        line + 2,
        line + 3
    );
    assert_eq!(net.finish().unwrap_err().to_string(), expected);
}

#[test]
fn independent_mistakes_are_all_reported_and_their_echoes_are_not() {
    let net = Network::new();
    let x = net.input::<f32>("x", (2, 3));
    let [a, b, c] = x.dims();
    net.output("y", x.reshape((a * b, c)).softmax(0).fully_connected(Weights::random(0), 3));
    let bad = x.softmax(2);
    net.output("z", bad.reshape((bad.shape()[1], -1)).attention(bad, bad, Attention::new()));
    assert_fails(
        net.finish(),
        &["2 errors", "expected 3 axes, but the shape is [2, 3]", "axis 2 is out of range for rank 2"],
    );
}

#[test]
fn sizes_must_be_provably_equal_or_asserted() {
    let inputs = |net| -> (Tensor<f32>, Tensor<f32>) {
        (Network::input(net, "a", [n()]), Network::input(net, "b", [Dim::named("m")]))
    };
    let (refused, net) = (Network::new(), Network::new());
    let (a, b) = inputs(&refused);
    refused.output("y", a + b);
    let (a, b) = inputs(&net);
    net.output("y", a + b.assert_shape([n()]) + b);
    assert_fails(refused.finish(), &["may differ: n against m", "assert_shape"]);
    let graph = net.finish().unwrap();
    assert_eq!(graph.eval(&tensors!(a = array![1f32], b = array![2f32])).unwrap(), tensors!(y = array![5f32]));
    assert_fails(
        graph.eval(&tensors!(a = counting(&[2]), b = counting(&[3]))),
        &[file!(), "[m] must be [n], but m = 3, n = 2"],
    );
}

#[test]
fn constants_that_a_type_cannot_hold_are_refused() {
    assert_refused(&["100000.0 would be infinite in f16"], |net| net.output("y", net.input::<f16>("x", [1]) * 1e5));
    assert_refused(&["1e-21 would be zero in f16"], |net| net.output("y", net.input::<f16>("x", [1]) * 1e-21));
    assert_refused(&["would be infinite in f16"], |net| net.output("y", net.constant(array![1f32, 7e4]).cast::<f16>()));
    assert_refused(&["300 does not fit in u8"], |net| net.output("y", net.input::<u8>("x", [1]) + 300));
    assert_refused(&["a constant with a zero"], |net| net.output("y", net.scalar::<i32>(1).floor_div(0)));
    assert_refused(&["positive and finite"], |net| net.output("y", net.input::<f32>("x", [1]).quantize(0.0)));
}

#[test]
fn names_that_tensorrt_would_mangle_are_refused() {
    for name in ["", "a\0b", &"x".repeat(4096)] {
        assert_refused(&["must have 1 to 4095 bytes, and no NUL"], |net| net.output(name, net.scalar::<i32>(1)));
    }
    assert_refused(&["already an input or output named `x`"], |net| net.output("x", net.input::<f32>("x", [1])));
}

#[test]
fn shapes_beyond_the_limits_are_refused() {
    assert_refused(&["9 axes"], |net| net.output("y", net.input::<f32>("x", [1; 8]).unsqueeze(0)));
    assert_refused(&["more than 2^40 elements"], |net| net.output("y", net.input::<f32>("x", [1 << 21; 2])));
    assert_refused(&["-2 must not be negative"], |net| net.output("y", net.input::<f32>("x", [-2])));
    assert_refused(&["divided by zero"], |net| net.output("y", net.input::<f32>("x", [n()]).reshape([n() / 0])));
}

#[test]
fn a_network_needs_an_output_and_a_source_for_each_symbol() {
    assert_fails(Network::new().finish(), &["no outputs"]);
    assert_refused(&["no input's shape gives the size `n`"], |net| net.output("y", net.arange(n())));
}

#[test]
fn tensors_stay_in_their_network_and_their_branch() {
    let (net, other) = (Network::new(), Network::new());
    net.output("y", net.input::<f32>("x", [1]) + other.input::<f32>("x", [1]));
    assert_fails(net.finish(), &["another network"]);
    assert_refused(&["made inside a branch or a loop"], |net| {
        let (x, mut leaked) = (net.input::<f32>("x", ()), None);
        net.output("y", net.if_else(x.gt(0), || *leaked.insert(x.relu()), || x));
        net.output("z", leaked.unwrap() + 1);
    });
}

#[test]
fn branches_and_loops_must_keep_their_shapes() {
    assert_refused(&["the branches' shapes", "2 against 4"], |net| {
        let x = net.input::<f32>("x", [2]);
        net.output("y", net.if_else(x.sum(..).gt(0), || x, || x.tile([2])));
    });
    assert_refused(&["before and after the body", "2 against 4"], |net| {
        net.output("y", net.repeat(3, net.input::<f32>("x", [2]), |_, x| x.tile([2])));
    });
}

#[test]
fn wrong_inputs_are_told_what_is_expected() {
    let net = Network::new();
    net.output("y", net.input::<f32>("a", (n(), 2)) + net.input::<f32>("b", (n(), 2)));
    let (graph, good) = (net.finish().unwrap(), tensors!(a = counting(&[3, 2])));
    assert_fails(graph.eval(&good), &["`b` is missing", "b: f32 [n, 2]"]);
    assert_fails(graph.eval(&good.clone().with("c", counting(&[1]))), &["no input `c`", "a: f32 [n, 2]"]);
    assert_fails(
        graph.eval(&good.clone().with("b", counting(&[4, 2]))),
        &["f32 [n, 2], here [3, 2], but it is f32 [4, 2]"],
    );
    let mut outputs = graph.eval(&good.with("b", counting(&[3, 2]))).unwrap();
    assert_fails(outputs.take::<i32>("y"), &["is f32 [3, 2], but was asked for as i32"]);
    assert_fails(outputs.take::<f32>("z"), &["no tensor `z`", "[y]"]);
    assert_eq!(outputs.take::<f32>("y").unwrap().len(), 6);
}

#[test]
fn type_mistakes_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
