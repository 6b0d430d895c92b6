//! The layers and heads that people keep rewriting, built on trtsmith's public API alone.

mod classification;
pub mod detection;
pub mod dlrm;
mod pixel_shuffle;
pub mod streaming;
pub mod whitening;

pub use classification::{Scores, classify_sequence, classify_tokens};
pub use pixel_shuffle::{pixel_shuffle, pixel_unshuffle};

/// A size that a layer needs as a number.
fn fixed(size: trtsmith::Dim, what: &str) -> Result<usize, String> {
    size.value().map(|size| size as usize).ok_or(format!("the {what} must be fixed, but it is {size}"))
}
