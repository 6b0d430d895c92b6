//! ESPCN super-resolution: three convolutions and a pixel shuffle.

use trtsmith::{Conv, Float, Tensor, Weights};
use trtsmith_layers::pixel_shuffle;

use crate::stored_size;

/// ESPCN's sizes.
#[derive(Clone, Copy, Debug)]
pub struct Espcn {
    /// The image's channels.
    pub channels: usize,
    /// The channels after `conv1` and after `conv2`.
    pub features: [usize; 2],
    /// The side of each convolution's kernel.
    pub kernels: [usize; 3],
    /// How many times larger each side of the image becomes.
    pub factor: usize,
}

impl Espcn {
    /// The sizes in a checkpoint, or the paper's where it has none.
    pub fn of(w: &Weights) -> Espcn {
        let size = |layer: usize, axis, usual| stored_size(w.at(format!("conv{layer}.weight")), axis, usual);
        let channels = size(1, 1, 1).max(1);
        Espcn {
            channels,
            features: [size(1, 0, 64), size(2, 0, 32)],
            kernels: [size(1, 2, 5), size(2, 2, 3), size(3, 2, 3)],
            factor: (size(3, 0, 9 * channels) / channels).isqrt(),
        }
    }

    /// `[batch, channels, height, width]` to an image `factor` times as high and wide.
    pub fn upscale<T: Float>(self, x: Tensor<T>, w: Weights) -> Tensor<T> {
        let same = || Conv::new().same_padding();
        let x = x.conv(w.at("conv1"), self.features[0], self.kernels[0], same()).tanh();
        let x = x.conv(w.at("conv2"), self.features[1], self.kernels[1], same()).tanh();
        pixel_shuffle(x.conv(w.at("conv3"), self.channels * self.factor.pow(2), self.kernels[2], same()), self.factor)
    }
}
