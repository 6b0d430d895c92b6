//! The layers that the graph is made of. Each file has one's methods, shape rule, CPU evaluation and lowering.

mod affine;
mod binary;
mod cast;
mod concat;
mod conditional;
mod constant;
mod convolution;
mod cumsum;
mod gather;
mod layer_norm;
mod loops;
mod matmul;
mod nms;
mod nonzero;
mod onnx;
mod pad;
mod pooling;
mod quantize;
mod range;
mod reduce;
mod reference;
mod scatter;
mod select;
mod shuffle;
mod slice;
mod softmax;
mod top_k;
mod unary;
mod window;

pub(crate) use binary::Binary;
pub use convolution::Conv;
pub(crate) use gather::check_constant_indices;
pub(crate) use matmul::linear;
pub use nms::NmsLayer;
pub use onnx::OnnxOutputs;
pub use pad::Pad;
pub use pooling::Pool;
pub use quantize::Scale;
pub use scatter::Combine;
pub use slice::Span;
pub(crate) use window::Window;

/// What every primitive's file needs.
mod prelude {
    pub(super) use trtsmith_sys as sys;

    pub(super) use crate::cpu::{self, Step};
    pub(super) use crate::dim::{Fact, resolve_axis};
    pub(super) use crate::element::Scalar;
    pub(super) use crate::graph::{Growth, Primitive, Role, Rule, TensorType};
    pub(super) use crate::host::zeroed;
    pub(super) use crate::tensorrt::{Lowering, Site, Wire};
    pub(super) use crate::{DType, Dim, Element, Float, HostTensor, Network, Number, Operand, Result, Shape, Tensor};

    /// The position of an axis that `infer` has accepted.
    pub(super) fn checked_axis(axis: isize, rank: usize) -> usize {
        resolve_axis(axis, rank).expect("`infer` accepted the axis")
    }
}
