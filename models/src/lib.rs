//! Whole models written in trtsmith, under the key names of their public checkpoints.

pub mod bbhnet;
pub mod bert;
mod catalog;
pub mod dlrm;
pub mod espcn;
pub mod imported;
pub mod resnet;
pub mod resnet1d;

pub use catalog::{Model, Precision, Recorded, Settings};
use trtsmith::Weights;

/// One size of a checkpoint's tensor. Where there is none, `usual` lets the read itself report what is wrong.
fn stored_size(weights: Weights, axis: usize, usual: usize) -> usize {
    weights.shape().and_then(|shape| shape.get(axis).copied()).unwrap_or(usual)
}
