//! The layers and heads that people keep rewriting, built on trtsmith's public API alone.

mod classification;
pub mod detection;
pub mod dlrm;
pub mod fused;
mod nms_routes;
mod pixel_shuffle;
pub mod streaming;
pub mod whitening;

pub use classification::{Scores, classify_sequence, classify_tokens};
pub use nms_routes::{NmsRoute, RoutedDetections, RoutedNms};
pub use pixel_shuffle::{PixelShuffle, pixel_shuffle, pixel_unshuffle};
use trtsmith::plugin::Creator;

/// The plugins that fused plans of these layers need, for [`TensorRt::register`](trtsmith::TensorRt::register).
pub fn plugins() -> Vec<Creator> {
    vec![
        Creator::of::<PixelShuffle>(),
        Creator::of::<fused::Whiten>(),
        Creator::of::<fused::LookupInteraction>(),
        Creator::of::<fused::LinearLayers>(),
        Creator::of::<fused::LogisticLayers>(),
        Creator::of::<fused::Suppression>(),
    ]
}

/// A size that a layer needs as a number.
fn fixed(size: trtsmith::Dim, what: &str) -> Result<usize, String> {
    size.value().map(|size| size as usize).ok_or(format!("the {what} must be fixed, but it is {size}"))
}
