//! The layers and heads that people keep rewriting, built on trtsmith's public API alone.

mod classification;
mod pixel_shuffle;

pub use classification::{Scores, classify_sequence, classify_tokens};
pub use pixel_shuffle::{pixel_shuffle, pixel_unshuffle};
