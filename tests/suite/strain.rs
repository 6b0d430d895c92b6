//! Whitening and streaming.

use trtsmith::ndarray::{Array2, Array3, Axis, Ix2, concatenate, s};
use trtsmith::*;
use trtsmith_layers::streaming::snapshot;
use trtsmith_layers::whitening::{Resampling, Welch, Whitening};

use crate::harness::*;

everywhere! {
    fn snapshots_are_slices_of_the_whole_stream(on) {
        for seed in 0..[200, 3, 3][on as usize] {
            let mut random = fastrand::Rng::with_seed(seed);
            let (channels, stride, kept) = (random.usize(1..4), random.usize(1..9), random.usize(0..20));
            let net = Network::new();
            let (windows, next) = snapshot(net.input::<f32>("state", (channels, kept)), net.input("update", (channels, n() * stride)), stride);
            net.output("windows", windows);
            net.output("next", next);

            let fresh = noise(&[channels, 40 * stride], seed).into_dimensionality::<Ix2>().unwrap();
            let (stream, mut start) = (concatenate![Axis(1), Array2::zeros((channels, kept)), fresh], 0);
            let runs = [(); 5].map(|()| {
                let batch = random.usize(1..=8);
                let part = |from: usize, length: usize| stream.slice(s![.., start + from..start + from + length]);
                let windows = Array3::from_shape_fn((batch, channels, kept + stride), |(window, channel, at)| stream[[channel, start + window * stride + at]]);
                let run = (tensors!(state = part(0, kept), update = part(kept, batch * stride)), tensors!(windows = windows, next = part(batch * stride, kept)));
                start += batch * stride;
                run
            });
            on.expect_with(&net.finish().unwrap(), Profile::new().dim(n(), 1..=8, 4), EXACT, runs);
        }
    }

    fn whitening_stays_accurate_in_a_half_precision_plan_that_allows_tf32(on) {
        // Strain-like: a weak signal under a slow wave a thousand times stronger.
        let strain = |length: usize, seed| {
            let wave = Array2::from_shape_fn((1, length), |(_, at)| 1e-18 * (at as f64 * 0.05).sin());
            noise(&[1, length], seed).mapv(|x| 1e-21 * f64::from(x)).into_dimensionality::<Ix2>().unwrap() + wave
        };
        let whitening = Whitening { highpass: Some(32.0), ..Whitening::new(1024.0, 2048) };
        let taps = whitening.fir_taps(Welch::new(1024.0).psd(strain(16384, 1).view()).unwrap().view()).unwrap();
        let net = Network::new();
        let white = whitening.apply_fir(net.input("x", (n(), 1, 2048)), net.constant(taps.mapv(|tap| tap as f32)));
        net.output("y", white.cast::<f16>().cast::<f32>());

        let x = strain(2048, 2).mapv(|x| x as f32);
        let mean = x.mapv(f64::from).mean().unwrap();
        let taper = |at: usize| (std::f64::consts::PI * if at < 511 { at } else if at > 1536 { 2048 - at } else { 512 } as f64 / 1024.0).sin().powi(2);
        let sample = |at: usize| (f64::from(x[[0, at]]) - mean) * taper(at);
        let y = Array3::from_shape_fn((1, 1, 1024), |(_, _, t)| ((0..1023).map(|lag| taps[[0, lag]] * sample(t + 1 + lag)).sum::<f64>() / 512f64.sqrt()) as f32);
        let options = BuildOptions::from(Profile::new().dim(n(), 1..=64, 64)).tf32(true);
        let runs = [(tensors!(x = x.insert_axis(Axis(0))), tensors!(y = y))];
        on.expect_with(&net.finish().unwrap(), options, Tolerance { absolute: 0.01, relative: 1e-3 }, runs);
    }
}

#[test]
fn a_long_window_needs_no_dense_matrix() {
    let (net, whitening) = (Network::new(), Whitening::new(2048.0, 70_144));
    let psd = whitening
        .truncated_psd(
            noise(&[2, 2049], 0).mapv(|x| 1e-46 * f64::from(2.0 + x)).into_dimensionality().unwrap().view(),
            Resampling::Linear,
        )
        .unwrap();
    net.output(
        "y",
        whitening.apply(net.input("x", (n(), 2, 70_144)), net.constant(whitening.response(psd.view()).unwrap())),
    );
    let plan = TensorRt::load().unwrap().build(&net.finish().unwrap(), Profile::new().dim(n(), 1..=4, 1)).unwrap();
    assert!(plan.bytes().len() < 64 << 20, "{plan:?}");
}

#[test]
fn designs_that_make_no_sense_are_refused() {
    let (whitening, flat) = (Whitening::new(256.0, 512), Array2::ones((1, 257)));
    assert_fails(whitening.fir_taps(Array2::zeros((1, 257)).view()), &["must be positive", "bin 0 of channel 0"]);
    assert_fails(Whitening { highpass: Some(200.0), ..whitening }.fir_taps(flat.view()), &["no frequencies"]);
    assert_fails(Whitening { duration: 2.0, ..whitening }.fir_taps(flat.view()), &["more than the filter's"]);
    assert_fails(Welch::new(256.0).psd(flat.view()), &["background's 257"]);
}
