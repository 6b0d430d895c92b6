//! ResNet for images, under the key names of timm and torchvision.

use trtsmith::{Conv, Float, Pool, Tensor, Weights};

use crate::stored_size;

/// A ResNet's architecture.
#[derive(Clone, Copy, Debug)]
pub struct ResNet {
    /// The number of blocks in each stage.
    pub depths: [usize; 4],
    /// Whether a block is three convolutions that widen fourfold, or two that do not.
    pub bottleneck: bool,
}

impl ResNet {
    /// ResNet-18.
    pub const R18: ResNet = ResNet { depths: [2, 2, 2, 2], bottleneck: false };
    /// ResNet-34.
    pub const R34: ResNet = ResNet { depths: [3, 4, 6, 3], bottleneck: false };
    /// ResNet-50.
    pub const R50: ResNet = ResNet { depths: [3, 4, 6, 3], bottleneck: true };

    /// `[batch, 3, height, width]` images to `[batch, classes]` logits. The checkpoint gives the number of classes.
    pub fn logits<T: Float>(self, x: Tensor<T>, w: Weights) -> Tensor<T> {
        ResNet::classify(self.pooled(x, w.clone()), w)
    }

    /// Pooled features to logits.
    pub fn classify<T: Float>(pooled: Tensor<T>, w: Weights) -> Tensor<T> {
        pooled.fully_connected(w.at("fc"), stored_size(w.at("fc.weight"), 0, 1000))
    }

    /// Images to the features that the classifier sees.
    pub fn pooled<T: Float>(self, x: Tensor<T>, w: Weights) -> Tensor<T> {
        let net = x.network();
        let mut x =
            conv_norm(x, w.at("conv1"), w.at("bn1"), 64, 7, 2).relu().max_pool(Pool::new(3).stride(2).padding(1));
        for (stage, depth) in self.depths.into_iter().enumerate() {
            let w = w.at(format!("layer{}", stage + 1));
            for index in 0..depth {
                let stride = if stage > 0 && index == 0 { 2 } else { 1 };
                x = net.scope(w.at(index).key(), || self.block(x, w.at(index), 64 << stage, stride));
            }
            // A deeper ResNet has every key of a shallower one, and would otherwise load and give nonsense.
            net.layer("resnet", &[], || match w.at(depth).exists() {
                true => Err(format!("the checkpoint has `{}`, so it is of a deeper ResNet", w.at(depth).key())),
                false => Ok(()),
            })
        }
        x.mean([2, 3])
    }

    fn block<T: Float>(self, x: Tensor<T>, w: Weights, width: usize, stride: usize) -> Tensor<T> {
        let conv = |x, index: usize, channels, kernel, stride| {
            conv_norm(x, w.at(format!("conv{index}")), w.at(format!("bn{index}")), channels, kernel, stride)
        };
        let (y, channels) = if self.bottleneck {
            (conv(conv(conv(x, 1, width, 1, 1).relu(), 2, width, 3, stride).relu(), 3, 4 * width, 1, 1), 4 * width)
        } else {
            (conv(conv(x, 1, width, 3, stride).relu(), 2, width, 3, 1), width)
        };
        let keeps_shape = stride == 1 && x.size(1) == channels as i64;
        let skip =
            if keeps_shape { x } else { conv_norm(x, w.at("downsample.0"), w.at("downsample.1"), channels, 1, stride) };
        (y + skip).relu()
    }
}

fn conv_norm<T: Float>(
    x: Tensor<T>,
    conv: Weights,
    norm: Weights,
    channels: usize,
    kernel: usize,
    stride: usize,
) -> Tensor<T> {
    x.conv(conv, channels, kernel, Conv::new().stride(stride).padding(kernel / 2).no_bias()).batch_norm(norm, 1e-5)
}
