//! TensorRT's releases, and the one table of how they differ.

use std::fmt;

use serde::{Deserialize, Serialize};
use trtsmith_sys::Abi;

use crate::Gpu;

pub(super) const SUPPORTED: &str = "TensorRT-RTX 1.5 to 1.7 and TensorRT 8.6, 10 and 11";

/// A release of TensorRT or of TensorRT-RTX, whose major version is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Release {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

/// What lowering and building may ask about the release.
#[derive(Clone, Copy)]
pub(crate) struct Capabilities {
    /// f32 products round their operands to TF32 even with the flag cleared.
    pub always_rounds_to_tf32: bool,
    /// A plan is built for a list of architectures, with no GPU at hand.
    pub portable_plans: bool,
    /// Quantize and dequantize layers take these formats as well as INT8.
    pub fp8_and_int4: bool,
    /// A convolution may read INT8 activations through a dequantize layer.
    pub int8_convolutions: bool,
    /// Tensors keep their types by themselves. With that came bf16, i64, casts of i8, and GELU.
    pub strong_typing: bool,
    /// Attention, cumulative sums and tests for NaN, which TensorRT 10.0 lacks.
    pub latest_layers: bool,
    /// Its non-zero and NMS layers build.
    pub data_dependent_layers: bool,
    /// Its builder finishes a while loop within another.
    pub nested_while_loops: bool,
    pub plugins: bool,
    /// It can give plugins handles of these libraries.
    pub cudnn_and_cublas: bool,
    /// The wrong code and failures that docs/architecture.md lists, where the way around them has a cost.
    pub rtx_faults: bool,
}

impl Release {
    pub(super) fn from_version(version: i32) -> Release {
        // Before 10.0, the major version counted in thousands.
        match version.unsigned_abs() {
            version @ ..10_000 => Release { major: version / 1000, minor: version / 100 % 10, patch: version % 100 },
            version => Release { major: version / 10_000, minor: version / 100 % 100, patch: version % 100 },
        }
    }

    fn is_rtx(self) -> bool {
        self.major == 1
    }

    pub(super) fn abi(self) -> Option<Abi> {
        match (self.major, self.minor) {
            (1, 5..=7) => Some(Abi::Rtx),
            (8, 6) => Some(Abi::V8),
            (10, _) => Some(Abi::V10),
            (11, _) => Some(Abi::V11),
            _ => None,
        }
    }

    pub(super) fn parser_library(self) -> String {
        if self.is_rtx() {
            "libtensorrt_onnxparser_rtx.so.1".into()
        } else {
            format!("libnvonnxparser.so.{}", self.major)
        }
    }

    /// The functions through which a plugin library may give its creators, preferred first.
    pub(super) fn creator_exports(self) -> &'static [&'static str] {
        if self.major == 8 { &["getPluginCreators"] } else { &["getCreators", "getPluginCreators"] }
    }

    pub(crate) fn capabilities(self) -> Capabilities {
        let rtx = self.is_rtx();
        Capabilities {
            always_rounds_to_tf32: rtx,
            portable_plans: rtx,
            fp8_and_int4: self.major != 8,
            int8_convolutions: !rtx || self.minor >= 7,
            strong_typing: self.major != 8,
            latest_layers: rtx || self.major >= 11,
            data_dependent_layers: !rtx,
            nested_while_loops: self.major != 8,
            plugins: !rtx,
            cudnn_and_cublas: !rtx && self.major < 11,
            rtx_faults: rtx,
        }
    }

    /// Whether it has plugin layers, and so can build fused kernels.
    pub fn has_plugins(self) -> bool {
        self.capabilities().plugins
    }

    /// Why this release cannot run on `gpu`, if a reason is known.
    pub fn refuses(self, gpu: &Gpu) -> Option<String> {
        let reason = match gpu.compute_capability() {
            ..75 if self.is_rtx() || self.major >= 11 => "it needs compute capability 7.5 or later",
            91.. if self.major == 8 => "it knows no compute capability after 9.0",
            90 if self.is_rtx() && self.minor >= 7 => {
                "it refuses compute capability 9.0, which TensorRT-RTX 1.6 runs on"
            }
            _ if gpu.cuda_version() < (12, 0) => "it needs a driver for CUDA 12 or later",
            _ => return None,
        };
        Some(format!("{self} cannot run on the {gpu}: {reason}"))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Release { major, minor, patch } = self;
        write!(f, "TensorRT{} {major}.{minor}.{patch}", if self.is_rtx() { "-RTX" } else { "" })
    }
}
