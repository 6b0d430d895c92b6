//! Trading channels for resolution, and back.

use trtsmith::{DepthOrder, Element, Tensor};

/// PyTorch's `pixel_shuffle`: `[..., C * r * r, H, W]` to `[..., C, H * r, W * r]`. Any size may be symbolic.
///
/// ```
/// use trtsmith::{Dim, Network};
///
/// let (net, h) = (Network::new(), Dim::named("h"));
/// let y = trtsmith_layers::pixel_shuffle(net.input::<f32>("x", (1, 12, h, 5)), 2);
/// assert_eq!(y.shape(), (1, 3, 2 * h, 10).into());
/// ```
#[track_caller]
pub fn pixel_shuffle<T: Element>(x: Tensor<T>, factor: usize) -> Tensor<T> {
    x.network().layer("pixel_shuffle", &[&x], || Ok(x.depth_to_space(factor, DepthOrder::ChannelsFirst)))
}

/// The inverse of [`pixel_shuffle`]. The factor must divide both the height and the width.
#[track_caller]
pub fn pixel_unshuffle<T: Element>(x: Tensor<T>, factor: usize) -> Tensor<T> {
    x.network().layer("pixel_unshuffle", &[&x], || Ok(x.space_to_depth(factor, DepthOrder::ChannelsFirst)))
}
