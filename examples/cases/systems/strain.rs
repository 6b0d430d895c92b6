//! Whitening, streaming, and the networks that search strain.

use anyhow::{Context, Result, ensure};
use trtsmith::ndarray::{Array2, ArrayD, Axis, Ix2};
use trtsmith::{Dim, Graph, HostTensor, Inputs, Network, Profile};
use trtsmith_layers::streaming::{OnlineAverage, snapshot};
use trtsmith_layers::whitening::{Average, Resampling, Welch, Whitening};
use trtsmith_models::bbhnet::Bbhnet;
use trtsmith_models::resnet1d::ResNet1d;

use crate::case::{Case, symbolic};
use crate::target::Tolerance;

/// Compares a design with the file's, to 1e-6 of the largest value after `map`.
fn check_design(case: &Case, key: &str, got: &Array2<f64>, map: fn(f64) -> f64) -> Result<()> {
    let want = case.file.at(key).to_f64()?.mapv(map);
    ensure!(got.len() == want.len(), "`{key}` has {} values, not {}", want.len(), got.len());
    let tolerance = Tolerance { absolute: 1e-6 * want.fold(0.0, |largest, x| x.abs().max(largest)), relative: 0.0 };
    tolerance.check_values(got.iter().copied().map(map), want.into_iter()).context(key.to_owned())
}

pub fn whiten(case: &Case, kind: &str) -> Result<()> {
    let (sample_rate, x) = (case.parameter("sample_rate")?, case.tensors.get("input.x")?);
    let average =
        if case.text("average").is_ok_and(|average| average == "mean") { Average::Mean } else { Average::Median };
    let welch = Welch {
        sample_rate,
        fft_length: case.parameter("fftlength")?,
        average,
        global_mean: case.optional("fast")?.unwrap_or(false),
    };
    let psd = welch.psd(case.file.at("input.background").to_f64()?.into_dimensionality()?.view())?;
    let want = case.file.at("output.psd").to_f64()?;
    ensure!(psd.shape() == want.shape(), "the PSD has the shape {:?}", psd.shape());
    Tolerance { absolute: 0.0, relative: 1e-5 }
        .check_values(psd.iter().copied(), want.into_iter())
        .context("output.psd")?;

    let (highpass, lowpass) = (case.optional("highpass")?, case.optional("lowpass")?);
    let whitening =
        Whitening { sample_rate, samples: x.shape()[2], duration: case.parameter("fduration")?, highpass, lowpass };
    let (net, mut inputs) = (Network::new(), case.under("input."));
    let x = net.input("x", symbolic(x, &[(0, "batch")]));
    let y = match kind {
        "fir" => {
            let taps = whitening.fir_taps(psd.view())?;
            check_design(case, "weight.time_domain_filter", &taps, |tap| tap)?;
            whitening.apply_fir(x, net.constant(taps.mapv(|tap| tap as f32)))
        }
        "fixed" => {
            check_design(case, "weight.psd", &whitening.truncated_psd(psd.view(), Resampling::Nearest)?, |psd| {
                psd.powf(-0.5)
            })?;
            let stored = case.file.at("weight.psd").to_f64()?.into_dimensionality::<Ix2>()?;
            whitening.apply(x, net.constant(whitening.response(stored.view())?))
        }
        _ => {
            let response = whitening.response(whitening.truncated_psd(psd.view(), Resampling::Linear)?.view())?;
            let given = net.input("response", response.shape());
            inputs = inputs.with("response", response);
            whitening.apply(x, given)
        }
    };
    net.output("y", y);
    case.check_against(&net.finish()?, &inputs, &Inputs::new().with("y", case.tensors.get("output.y")?.clone()), |_| {
        Ok(())
    })
}

/// Feeds each of the file's updates in turn, with `next_state` as the next `state`.
fn check_sequence(case: &Case, graph: &Graph, batch: usize, output: &str) -> Result<()> {
    let mut run = case.on.load(graph, Profile::new().dim(Dim::named("batch"), 1..=2 * batch, batch))?;
    let step = |name: &str, call| {
        anyhow::Ok(HostTensor::from(case.tensors.get(name)?.view::<f32>()?.index_axis(Axis(0), call)))
    };
    let zeros = || ArrayD::<f32>::zeros(graph.inputs()[0].shape.fixed().unwrap_or_default()).into();
    let mut state = case.tensors.get("input.state").cloned().unwrap_or_else(|_| zeros());
    for call in 0..case.shape("input.updates")?[0] {
        let inputs = Inputs::new().with("state", state.clone()).with("update", step("input.updates", call)?);
        let (want, port) = (step(&format!("output.{output}"), call)?, graph.outputs_for(&inputs)?.remove(0));
        ensure!(port.shape == want.shape().into(), "got {port}, but expected {want}");
        let Some(outputs) = run(&inputs)? else { continue };
        state = outputs.get("next_state")?.clone();
        case.tolerance()?.check(outputs.get(output)?, &want).with_context(|| format!("`{output}` of call {call}"))?;
        if let Ok(want) = step("output.states", call) {
            case.tolerance()?.check(&state, &want).with_context(|| format!("the state after call {call}"))?;
        }
    }
    Ok(())
}

pub fn snapshotter(case: &Case) -> Result<()> {
    let (net, channels, stride) =
        (Network::new(), case.shape("input.updates")?[1], case.parameter::<usize>("stride_size")?);
    let state = net.input::<f32>("state", (channels, case.parameter::<usize>("snapshot_size")? - stride));
    let (windows, next) = snapshot(state, net.input("update", (channels, Dim::named("batch") * stride)), stride);
    net.output("windows", windows);
    net.output("next_state", next);
    check_sequence(case, &net.finish()?, case.parameter("batch_size")?, "windows")
}

pub fn aggregator(case: &Case) -> Result<()> {
    let (net, shape) = (Network::new(), case.shape("input.updates")?);
    let average = OnlineAverage {
        step: case.parameter("update_size")?,
        count: case.parameter("num_updates")?,
        offset: case.optional("offset")?.unwrap_or(0),
    };
    let state = net.input::<f32>("state", (shape[2], (average.count - 1) * average.step));
    let (y, next) = average.apply(state, net.input("update", (Dim::named("batch"), shape[2], shape[3])));
    net.output("y", y);
    net.output("next_state", next);
    check_sequence(case, &net.finish()?, shape[1], "y")
}

/// ml4gw's default is a group for each channel.
fn groups(case: &Case) -> Result<Option<usize>> {
    Ok(if case.text("norm")? == "group" { Some(case.optional("groups")?.unwrap_or(usize::MAX)) } else { None })
}

pub fn resnet(case: &Case) -> Result<()> {
    let (net, weights) = (Network::new(), case.weights()?);
    let x = net.input::<f32>("x", symbolic(case.tensors.get("input.x")?, &[(0, "batch")]));
    let pooled = ResNet1d::of(&weights, groups(case)?)?.pooled(x, weights.clone());
    net.output("pooled", pooled);
    net.output("y", ResNet1d::classify(pooled, weights));
    case.check(net)
}

pub fn stream(case: &Case) -> Result<()> {
    let (net, stride) = (Network::new(), case.parameter("stride_size")?);
    let window = case.shape("input.state")?[1] + stride;
    Bbhnet { sample_rate: case.parameter("sample_rate")?, window, stride, norm_groups: groups(case)? }
        .record::<f32>(&net, case.weights()?)?;
    check_sequence(case, &net.finish()?, case.parameter("batch_size")?, "discriminator")
}
