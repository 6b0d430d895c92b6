//! The plugins behind the heads. The layers add them on their own, and a build with
//! [`fused`](trtsmith::BuildOptions::fused) uses their kernels.
//!
//! They are public for [`KernelCheck`](trtsmith::plugin::KernelCheck) and for plugin libraries of your own.

/// Some CUDA files from this folder, after the one that they all share.
macro_rules! source {
    ($($file:literal),*) => { concat!(include_str!("common.cu"), $(include_str!($file)),*) };
}

/// The macros that a kernel is compiled with.
macro_rules! defines {
    ($($name:ident = $value:expr),* $(,)?) => { &[$((stringify!($name), &$value as &dyn std::fmt::Display)),*] };
}

mod interaction;
mod linear_layers;
mod suppression;
mod whiten;

pub use interaction::LookupInteraction;
pub use linear_layers::{LinearLayers, LogisticLayers};
pub use suppression::Suppression;
pub use whiten::Whiten;

const WARP: usize = 32;

/// A macro's value that lists numbers.
fn listed(numbers: impl IntoIterator<Item = usize>) -> String {
    Vec::from_iter(numbers.into_iter().map(|number| number.to_string())).join(",")
}

/// A size as a kernel's `u32` parameter.
fn narrow(size: usize, what: &str) -> trtsmith::Result<u32> {
    let refusal = || trtsmith::Error::Tensor(format!("the kernel takes fewer than 2^31 {what}, not {size}"));
    i32::try_from(size).map(i32::unsigned_abs).map_err(|_| refusal())
}
