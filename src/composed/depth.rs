//! Moving blocks of pixels between space and channels.

use crate::dim::Fact;
use crate::{Dim, Element, Tensor};

/// How the pixels of a block are laid out along the channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DepthOrder {
    /// Channel, row, column: PyTorch's pixel shuffle, and ONNX's `CRD`.
    ChannelsFirst,
    /// Row, column, channel: TensorFlow's, and ONNX's `DCR`.
    BlockFirst,
}

/// # Blocks of pixels
impl<T: Element> Tensor<'_, T> {
    /// `[..., C * r * r, H, W]` to `[..., C, H * r, W * r]`, for a `block` of `r`.
    #[track_caller]
    pub fn depth_to_space(self, block: usize, order: DepthOrder) -> Self {
        self.compose("depth_to_space", &[], || {
            let ([n, depth, h, w], r) = (self.as_images(block)?, Dim::from(block));
            let c = self.divide("channels", depth, r * r)?;
            let pixels = match order {
                DepthOrder::ChannelsFirst => self.reshape((n * c, r, r, h, w)).permute([0, 3, 1, 4, 2]),
                DepthOrder::BlockFirst => self.reshape((n, r, r, c, h, w)).permute([0, 3, 4, 1, 5, 2]),
            };
            Ok(pixels.reshape(self.shape().splice(self.rank() - 3..self.rank(), [c, h * r, w * r])))
        })
    }

    /// The inverse of [`depth_to_space`](Tensor::depth_to_space).
    #[track_caller]
    pub fn space_to_depth(self, block: usize, order: DepthOrder) -> Self {
        self.compose("space_to_depth", &[], || {
            let ([n, c, height, width], r) = (self.as_images(block)?, Dim::from(block));
            let (h, w) = (self.divide("height", height, r)?, self.divide("width", width, r)?);
            let blocks = match order {
                DepthOrder::ChannelsFirst => self.reshape((n * c, h, r, w, r)).permute([0, 2, 4, 1, 3]),
                DepthOrder::BlockFirst => self.reshape((n, c, h, r, w, r)).permute([0, 3, 5, 1, 2, 4]),
            };
            Ok(blocks.reshape(self.shape().splice(self.rank() - 3..self.rank(), [c * r * r, h, w])))
        })
    }

    fn as_images(self, block: usize) -> Result<[Dim; 4], String> {
        match self.shape().split_last_chunk() {
            _ if block == 0 => Err("the factor must be at least 1".into()),
            Some((leading, &[c, h, w])) => Ok([leading.iter().product(), c, h, w]),
            None => Err("the input must end in the axes [channels, height, width]".into()),
        }
    }

    fn divide(self, what: &str, size: Dim, by: Dim) -> Result<Dim, String> {
        self.network().require(Fact::Zero(size % by), || format!("the {what} {size} must be a multiple of {by}"))?;
        Ok(size / by)
    }
}
