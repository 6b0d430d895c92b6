//! Whitens strain and plots it before and after: `cargo run --release --example whiten -- STRAIN.safetensors OUT.svg`.
//!
//! The file has the noise `input.background`, `[channels, samples]`, and the windows `input.x`,
//! `[windows, channels, samples]`.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use trtsmith::ndarray::{ArrayView1, Axis, Ix3, s};
use trtsmith::{Inputs, NamedTensors, Network, Weights};
use trtsmith_layers::whitening::{Welch, Whitening};

const WIDTH: f32 = 900.0;
const PANEL: f32 = 150.0;

#[derive(Parser)]
struct Arguments {
    strain: PathBuf,
    plot: PathBuf,
    /// Which window to plot
    #[arg(long, default_value_t = 0)]
    window: usize,
    #[arg(long, default_value_t = 2048.0)]
    sample_rate: f64,
    #[arg(long, default_value_t = 35.0)]
    highpass: f64,
    #[arg(long, default_value_t = 300.0)]
    lowpass: f64,
}

fn main() -> Result<()> {
    let Arguments { strain, plot, window, sample_rate, highpass, lowpass } = Arguments::parse();
    let background = Weights::open(&strain)?.at("input.background").to_f64()?.into_dimensionality()?;
    let raw = NamedTensors::load(&strain)?.take::<f32>("input.x")?.into_dimensionality::<Ix3>()?;
    let (windows, channels, samples) = raw.dim();
    ensure!(window < windows, "the file has only {windows} windows");

    let whitening =
        Whitening { highpass: Some(highpass), lowpass: Some(lowpass), ..Whitening::new(sample_rate, samples) };
    let taps = whitening.fir_taps(Welch::new(sample_rate).psd(background.view())?.view())?;
    let net = Network::new();
    net.output("white", whitening.apply_fir(net.input("raw", raw.shape()), net.constant(taps.mapv(|tap| tap as f32))));
    let white =
        net.finish()?.eval(&Inputs::new().with("raw", &raw))?.take::<f32>("white")?.into_dimensionality::<Ix3>()?;

    let (kept, height) = (white.len_of(Axis(2)), 2.0 * channels as f32 * PANEL + 25.0);
    let crop = (samples - kept) / 2;
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13">"#
    );
    svg += r#"<rect width="100%" height="100%" fill="white"/>"#;
    for channel in 0..channels {
        panel(
            &mut svg,
            channel,
            &format!("Channel {channel}, raw"),
            "#777",
            raw.slice(s![window, channel, crop..crop + kept]),
        )?;
        panel(
            &mut svg,
            channels + channel,
            &format!("Channel {channel}, whitened"),
            "#1763a6",
            white.slice(s![window, channel, ..]),
        )?;
    }
    for tick in 1..10 {
        let seconds = (crop + kept * tick / 10) as f64 / sample_rate;
        write!(
            svg,
            r#"<text x="{}" y="{}" text-anchor="middle">{seconds:.2} s</text>"#,
            WIDTH * tick as f32 / 10.0,
            height - 8.0
        )?;
    }
    Ok(std::fs::write(plot, svg + "</svg>\n")?)
}

fn panel(svg: &mut String, row: usize, title: &str, colour: &str, values: ArrayView1<f32>) -> std::fmt::Result {
    let (low, high) =
        values.fold((f32::INFINITY, f32::NEG_INFINITY), |(low, high), &value| (low.min(value), high.max(value)));
    let top = row as f32 * PANEL;
    write!(
        svg,
        r#"<text x="8" y="{}">{title}: {low:.1e} to {high:.1e}</text><polyline fill="none" stroke="{colour}" points=""#,
        top + 16.0
    )?;
    for (at, value) in values.iter().enumerate() {
        let depth = (high - value) / (high - low).max(f32::MIN_POSITIVE);
        write!(svg, "{:.1},{:.1} ", WIDTH * at as f32 / values.len() as f32, top + 22.0 + depth * (PANEL - 26.0))?;
    }
    svg.write_str(r#""/>"#)
}
