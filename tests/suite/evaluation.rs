//! The CPU evaluator's fast paths, against what it does for small tensors and against plain loops.

use trtsmith::ndarray::{Array1, Array2, Axis, Slice, array};
use trtsmith::*;

use crate::harness::*;

fn assorted<T: Float>(rows: usize, width: usize) -> Graph {
    let (net, w) = (Network::new(), Weights::random(0));
    let x = net.input::<f32>("x", (n(), rows, width)).cast::<T>();
    let (row, column) = (net.weight::<T>(w.at("row"), [width]), net.weight::<T>(w.at("column"), (rows, 1)));
    let shared = (x * row + column).silu();
    net.output("shared", shared);
    net.output("mask", shared.gt(x));
    net.output("softmax", x.gt(0).select(shared.softmax(-1), column));
    net.output("norms", x.layer_norm(w.at("ln"), 1e-5).batch_norm(w.at("bn"), 1e-5).group_norm(w.at("gn"), 1, 1e-5));
    net.output("across_rows", (x - x.mean_keepdim(1)).cumsum(1).softmax(1));
    net.output("argmax", (x + 1).argmax(-1));
    net.output("top_k", x.abs().top_k(-1, 3).0);
    net.output("resized", x.resize(Resize::to([width / 2]).filter(Filter::Linear)));
    net.output("quantized", x.quantize(Scale::per_axis(1, Vec::from_iter((1..=rows).map(|row| row as f32 / 99.0)))));
    let places = (x.narrow(2, 1, 5).abs() * 3).cast::<i32>();
    net.output("scattered", x.scatter_reduce(2, places, x.narrow(2, 2, 5) + 1, Combine::Add));
    let places = places.narrow(1, 0, 2);
    net.output("fewer_rows", (x + 1).scatter_reduce(2, places, places.cast(), Combine::Max));
    net.output("sliced", (x * 2).slice_by(2, 1.., 2).abs() - (x + 1).slice_by(1, .., -1).narrow(2, 0, 1));
    let grid = x.narrow(2, 0, 8).reshape((n(), rows, 4, 2));
    net.output("sampled", x.unsqueeze(1).expand((n(), 3, rows, width)).grid_sample(grid, GridSample::linear()));
    // Broadcasting moves the rows of these sums to another axis.
    net.output("outer", x.sum(-1).unsqueeze(1) * x.max_keepdim(-1));
    net.finish().unwrap()
}

#[test]
fn a_large_batch_gives_the_bits_that_its_samples_give_alone() {
    for (batch, rows, width) in [(9, 37, 601), (1501, 7, 9), (5, 3, 17_001)] {
        for graph in [assorted::<f32>(rows, width), assorted::<f16>(rows, width)] {
            let x = noise(&[batch, rows, width], 1);
            let whole = graph.eval(&tensors!(x = &x)).unwrap();
            for sample in [0, 1, batch / 2, batch - 1] {
                let alone = graph.eval(&tensors!(x = x.slice_axis(Axis(0), Slice::from(sample..=sample)))).unwrap();
                for (name, want) in alone.iter() {
                    let got = whole.get(name).unwrap().bytes().chunks(want.bytes().len()).nth(sample).unwrap();
                    assert!(got == want.bytes(), "`{name}` differs in sample {sample} of {batch}");
                }
            }
        }
    }
}

#[test]
fn a_reduced_tensor_broadcasts_along_the_last_axis() {
    let (net, values) = (Network::new(), noise(&[300, 300], 2).mapv(|x| (9.0 * x).round()));
    let x = net.input::<f32>("x", (300, 300));
    net.output("y", (x * 2 + 1).abs().sum(-1) - x);
    let y = net.finish().unwrap().eval(&tensors!(x = &values)).unwrap().take::<f32>("y").unwrap();
    assert_eq!(y, (&values * 2.0 + 1.0).abs().sum_axis(Axis(1)) - &values);
}

#[test]
fn top_k_of_a_long_row_is_the_start_of_a_stable_sort() {
    let values = Array2::from_shape_fn((2, 999), |(row, at)| [at * 7919 % 50, at / 3][row] as i32);
    for k in [1, 7, 249, 250, 999] {
        let net = Network::new();
        let x = net.input::<i32>("x", (2, 999));
        net.output("top", x.top_k(1, k).1);
        net.output("bottom", x.bottom_k(1, k).1);
        let mut outputs = net.finish().unwrap().eval(&tensors!(x = &values)).unwrap();
        for (name, sign) in [("top", -1), ("bottom", 1)] {
            for (row, got) in values.rows().into_iter().zip(outputs.take::<i64>(name).unwrap().rows()) {
                let mut positions = Vec::from_iter(0..999);
                positions.sort_by_key(|&at| sign * row[at as usize]);
                assert_eq!(got.to_vec(), positions[..k]);
            }
        }
    }
}

#[test]
fn vectorized_functions_stay_within_four_units_of_the_last_place() {
    let special = array![0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let values = Array1::from_iter((0..u32::MAX).step_by(40_009).map(f32::from_bits).chain(special));
    let net = Network::new();
    let x = net.input::<f32>("x", [values.len()]);
    for (name, y) in [("exp", x.exp()), ("tanh", x.tanh()), ("sigmoid", x.sigmoid()), ("erf", x.erf())] {
        net.output(name, y);
    }
    let mut outputs = net.finish().unwrap().eval(&tensors!(x = &values)).unwrap();
    let sigmoid: fn(f32) -> f32 = |x| 1.0 / (1.0 + (-x).exp());
    for (name, exact) in [("sigmoid", sigmoid), ("exp", f32::exp), ("tanh", f32::tanh), ("erf", libm::erff)] {
        for (&x, y) in values.iter().zip(outputs.take::<f32>(name).unwrap()) {
            let is_close = y.to_bits().abs_diff(exact(x).to_bits()) <= 4;
            assert!(if x.is_nan() { y.is_nan() } else { is_close }, "{name}({x}) is not {y}");
        }
    }
}

#[test]
fn gelu_is_as_close_as_rounding_its_gate_allows() {
    let values = Array1::from_iter(Array1::linspace(-12.0, 12.0, 100_003).into_iter().chain([-3e38f32, 3e38, 1e-30]));
    let net = Network::new();
    let x = net.input::<f32>("x", [values.len()]);
    net.output("erf", x.gelu());
    net.output("tanh", x.gelu_tanh());
    let mut outputs = net.finish().unwrap().eval(&tensors!(x = &values)).unwrap();
    let by_erf: fn(f64) -> f64 = |x| libm::erf(x / 2f64.sqrt());
    let by_tanh = |x: f64| ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh();
    for (name, gate) in [("erf", by_erf), ("tanh", by_tanh)] {
        for (x, y) in values.mapv(f64::from).into_iter().zip(outputs.take::<f32>(name).unwrap()) {
            // Far out, the result is all of `x` or none.
            let allowed = if x.abs() > 1e3 { 0.0 } else { 2e-7 * x.abs() };
            assert!((f64::from(y) - x * (1.0 + gate(x)) / 2.0).abs() <= allowed, "by {name}, gelu({x}) is not {y}");
        }
    }
}
