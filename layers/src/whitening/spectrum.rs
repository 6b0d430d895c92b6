//! Estimating a power spectral density.

use realfft::RealFftPlanner;
use trtsmith::ndarray::{Array2, ArrayView2, Axis};
use trtsmith::{Error, Result};

use super::hann;

/// How the segments' spectra are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Average {
    /// The mean.
    Mean,
    /// The median, corrected for its bias. A glitch barely moves it.
    Median,
}

/// Welch's method, with Hann windows that overlap by half.
#[derive(Clone, Copy, Debug)]
pub struct Welch {
    /// Samples per second.
    pub sample_rate: f64,
    /// The seconds in each segment.
    pub fft_length: f64,
    /// How the segments are combined.
    pub average: Average,
    /// Removes the whole series' mean, as ml4gw's `fast` mode does, instead of each segment's.
    pub global_mean: bool,
}

impl Welch {
    /// The median of two-second segments.
    pub fn new(sample_rate: f64) -> Welch {
        Welch { sample_rate, fft_length: 2.0, average: Average::Median, global_mean: false }
    }

    /// The one-sided density `[channels, bins]` of a background `[channels, samples]`.
    pub fn psd(&self, background: ArrayView2<f64>) -> Result<Array2<f64>> {
        let (length, samples) = ((self.fft_length * self.sample_rate).round() as usize, background.ncols());
        if self.sample_rate <= 0.0 || length < 2 || length % 2 == 1 || length > samples {
            return Err(Error::Options(format!(
                "a segment must have an even number of samples from 2 to the background's {samples}, not {length}"
            )));
        }
        if !background.iter().all(|sample| sample.is_finite()) {
            return Err(Error::Tensor("the background has samples that are not finite".into()));
        }
        let (fft, window) = (RealFftPlanner::new().plan_fft_forward(length), Vec::from_iter(hann(length)));
        let density = 1.0 / (self.sample_rate * window.iter().map(|weight| weight * weight).sum::<f64>());
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;

        let mut psd = Array2::zeros((background.nrows(), length / 2 + 1));
        for (series, mut psd) in background.outer_iter().zip(psd.outer_iter_mut()) {
            let (series, mut spectrum) = (series.to_vec(), fft.make_output_vec());
            let (segments, global) =
                (series.windows(length).step_by(length / 2), self.global_mean.then(|| mean(&series)));
            let mut powers = Array2::zeros((segments.len(), psd.len()));
            for (segment, mut power) in segments.zip(powers.outer_iter_mut()) {
                let level = global.unwrap_or_else(|| mean(segment));
                let mut tapered =
                    Vec::from_iter(segment.iter().zip(&window).map(|(sample, weight)| (sample - level) * weight));
                fft.process(&mut tapered, &mut spectrum).expect("the lengths are the plan's");
                power.iter_mut().zip(&spectrum).for_each(|(power, bin)| *power = bin.norm_sqr());
            }
            for (bin, powers) in powers.axis_iter(Axis(1)).enumerate() {
                let sides = if bin == 0 || bin == length / 2 { 1.0 } else { 2.0 };
                let average = if self.average == Average::Mean {
                    mean(&powers.to_vec())
                } else {
                    unbiased_median(powers.to_vec())
                };
                psd[bin] = sides * density * average;
            }
        }
        Ok(psd)
    }
}

fn unbiased_median(mut values: Vec<f64>) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    let (lower, upper) = ((values.len() - 1) / 2, values.len() / 2);
    let bias: f64 = (1..=lower).map(|term| 1.0 / (2 * term + 1) as f64 - 1.0 / (2 * term) as f64).sum();
    (values[lower] + values[upper]) / 2.0 / (1.0 + bias)
}
