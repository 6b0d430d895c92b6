//! From a power spectral density to a filter.

use std::f64::consts::PI;

use realfft::RealFftPlanner;
use realfft::num_complex::Complex;
use trtsmith::ndarray::{Array2, ArrayView1, ArrayView2};
use trtsmith::{Error, Result};

/// The bins over which the FIR design fades in at each end of its band.
const TAPER_BINS: usize = 5;

/// How ml4gw brings a density to the window's bins. A trained model needs the one that it was trained with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resampling {
    /// The bin at or below, as `FixedWhiten` does.
    Nearest,
    /// Linear interpolation, as `Whiten` does.
    Linear,
}

/// A whitening transform's sizes and band.
#[derive(Clone, Copy, Debug)]
pub struct Whitening {
    /// Samples per second.
    pub sample_rate: f64,
    /// The samples in each window, an even number.
    pub samples: usize,
    /// The filter's length in seconds. Half of it is cropped from each end of a window.
    pub duration: f64,
    /// Frequencies below this are removed.
    pub highpass: Option<f64>,
    /// Frequencies from this upward are removed.
    pub lowpass: Option<f64>,
}

impl Whitening {
    /// A one-second filter that passes every frequency.
    pub fn new(sample_rate: f64, samples: usize) -> Whitening {
        Whitening { sample_rate, samples, duration: 1.0, highpass: None, lowpass: None }
    }

    /// The samples cropped from each end, once the options are known to make sense.
    pub(super) fn crop(&self) -> Result<usize, String> {
        let (crop, samples, nyquist) =
            ((self.duration * self.sample_rate / 2.0 + 1e-9) as usize, self.samples, self.sample_rate / 2.0);
        if self.sample_rate <= 0.0 || crop == 0 || samples % 2 == 1 || samples / 2 <= crop {
            return Err(format!(
                "the window's {samples} samples must be even and more than the filter's, which has {} s at {} Hz",
                self.duration, self.sample_rate
            ));
        }
        let (low, high) = (self.highpass.unwrap_or(0.0), self.lowpass.unwrap_or(nyquist));
        if !(0.0 <= low && low < high.min(nyquist) && !high.is_nan()) {
            return Err(format!("the band from {low} to {high} Hz has no frequencies between 0 and {nyquist} Hz"));
        }
        Ok(crop)
    }

    /// The taps `[channels, 2 * crop - 1]` for [`apply_fir`](Whitening::apply_fir), by gwpy's design.
    pub fn fir_taps(&self, psd: ArrayView2<f64>) -> Result<Array2<f64>> {
        let bins = self.samples / 2 + 1;
        self.for_each_channel(psd, |psd, crop| {
            let amplitude = psd.mapv(f64::sqrt);
            let mut gain = self.in_band(|bin| {
                interpolate(amplitude.view(), (bin * (psd.len() - 1)) as f64 / (bins - 1) as f64).recip()
            });
            for step in 0..TAPER_BINS {
                let (at, width) = (step as f64, TAPER_BINS as f64);
                let planck = 1.0 / (1.0 + (width / at + width / (at - width)).exp());
                let ends = [self.bin(self.highpass.unwrap_or(0.0)) + step, (bins - 1).wrapping_sub(step)];
                ends.into_iter().filter(|&bin| bin < bins).for_each(|bin| gain[bin] *= planck);
            }
            self.truncate(&gain, crop)
        })
    }

    /// The density `[channels, samples / 2 + 1]` of the truncated filter, which ml4gw's `FixedWhiten` stores as `psd`.
    pub fn truncated_psd(&self, psd: ArrayView2<f64>, resampling: Resampling) -> Result<Array2<f64>> {
        let (samples, bins) = (self.samples, self.samples / 2 + 1);
        self.for_each_channel(psd, |psd, crop| {
            let resampled = |bin: usize| match resampling {
                Resampling::Nearest => psd[bin * psd.len() / bins],
                Resampling::Linear => interpolate(psd, (bin as f64 + 0.5) * psd.len() as f64 / bins as f64 - 0.5),
            };
            let mut gain = self.in_band(|bin| resampled(bin).sqrt().recip());
            if samples % 4 == 0 {
                gain[bins - 1] = 0.0;
            }
            // Where the taps sit changes only the phase, which is dropped.
            let mut taps = self.truncate(&gain, crop);
            taps.resize(samples, 0.0);
            let fft = RealFftPlanner::new().plan_fft_forward(samples);
            let mut spectrum = fft.make_output_vec();
            fft.process(&mut taps, &mut spectrum).expect("the lengths are the plan's");
            spectrum.iter().map(|bin| 0.5 / bin.norm_sqr()).collect()
        })
    }

    /// The response `[channels, samples]` for [`apply`](Whitening::apply), from a
    /// [`truncated_psd`](Whitening::truncated_psd) or a checkpoint's.
    pub fn response(&self, truncated_psd: ArrayView2<f64>) -> Result<Array2<f32>> {
        let (samples, bins) = (self.samples, truncated_psd.ncols());
        if bins != samples / 2 + 1 {
            return Err(Error::Tensor(format!(
                "windows of {samples} samples need {} bins, not {bins}",
                samples / 2 + 1
            )));
        }
        let response = self.for_each_channel(truncated_psd, |psd, crop| {
            let impulse = self.inverse_fft(&psd.mapv(|psd| (psd * self.sample_rate).sqrt().recip()).to_vec());
            (0..samples).map(|lag| impulse[(crop + samples - lag) % samples]).collect()
        });
        let response = response?.mapv(|tap| tap as f32);
        let overflow = || Error::Tensor("the filter overflows f32; rescale the data".into());
        response.iter().all(|tap| tap.is_finite()).then_some(response).ok_or_else(overflow)
    }

    fn for_each_channel(
        &self,
        psd: ArrayView2<f64>,
        design: impl Fn(ArrayView1<f64>, usize) -> Vec<f64>,
    ) -> Result<Array2<f64>> {
        let crop = self.crop().map_err(Error::Options)?;
        if let Some(((channel, bin), value)) = psd.indexed_iter().find(|(_, value)| value.is_nan() || **value <= 0.0) {
            return Err(Error::Tensor(format!(
                "the PSD must be positive, but bin {bin} of channel {channel} is {value}"
            )));
        }
        if psd.is_empty() {
            return Err(Error::Tensor("the PSD is empty".into()));
        }
        let rows = Vec::from_iter(psd.outer_iter().map(|psd| design(psd, crop)));
        Ok(Array2::from_shape_fn((rows.len(), rows[0].len()), |(channel, at)| rows[channel][at]))
    }

    fn bin(&self, frequency: f64) -> usize {
        (frequency * self.samples as f64 / self.sample_rate) as usize
    }

    fn in_band(&self, gain: impl Fn(usize) -> f64) -> Vec<f64> {
        let band =
            self.bin(self.highpass.unwrap_or(0.0))..self.lowpass.map_or(usize::MAX, |frequency| self.bin(frequency));
        (0..=self.samples / 2).map(|bin| if band.contains(&bin) { gain(bin) } else { 0.0 }).collect()
    }

    fn inverse_fft(&self, gain: &[f64]) -> Vec<f64> {
        let mut spectrum = Vec::from_iter(gain.iter().map(|gain| Complex::from(gain / self.samples as f64)));
        let mut impulse = vec![0.0; self.samples];
        RealFftPlanner::new()
            .plan_fft_inverse(self.samples)
            .process(&mut spectrum, &mut impulse)
            .expect("the spectrum is real");
        impulse
    }

    /// Inverse spectrum truncation: the middle of the impulse response, under a Hann window.
    fn truncate(&self, gain: &[f64], crop: usize) -> Vec<f64> {
        let impulse = self.inverse_fft(gain);
        let tap = |lag: usize| impulse[lag] * (PI * lag as f64 / (2 * crop) as f64).cos().powi(2);
        (1..crop).rev().chain(0..crop).map(tap).collect()
    }
}

fn interpolate(values: ArrayView1<f64>, position: f64) -> f64 {
    let position = position.clamp(0.0, (values.len() - 1) as f64);
    let (below, above) = (values[position.floor() as usize], values[position.ceil() as usize]);
    below + (above - below) * position.fract()
}
