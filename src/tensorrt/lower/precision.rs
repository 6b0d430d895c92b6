//! Making each float type mean what it says, whatever TensorRT would do by itself.

use trtsmith_sys::{ElementWise, Unary};

use super::{Lowering, Wire};
use crate::{DType, Error, Result};

/// The oldest compute capability with bf16 and TF32.
const AMPERE: u32 = 80;

impl Lowering<'_> {
    /// Casts f16 and bf16 to f32, which is how TensorRT is told to accumulate in f32.
    pub fn accumulating(&self, x: Wire) -> Result<Wire> {
        if x.dtype.is_half() { self.cast(x, DType::F32) } else { Ok(x) }
    }

    /// Whether a plain product of this type would round its operands to TF32 against the user's wish.
    pub fn must_split(&self, dtype: DType) -> bool {
        dtype == DType::F32 && !self.options.tf32 && self.capabilities.always_rounds_to_tf32
    }

    /// A matrix product or a convolution at the accuracy of its operands' type. The result is f32.
    pub fn product(&self, a: Wire, b: Wire, multiply: impl Fn(Wire, Wire) -> Result<Wire>) -> Result<Wire> {
        if !self.must_split(a.dtype) {
            return multiply(self.accumulating(a)?, self.accumulating(b)?);
        }
        if let Some(old) = self.options.architectures.iter().find(|&&target| target < AMPERE) {
            return Err(Error::Options(format!(
                "{} has no f32-accurate product for sm_{old}; drop that target, use f16, or allow `tf32`",
                self.release
            )));
        }
        // Each operand is a head of 8 bits, which TF32 holds exactly, plus a small tail. Rounding through bf16
        // keeps f32's range. Only terms that involve a tail are rounded, and they are 2^8 times smaller.
        let split = |x: Wire| -> Result<(Wire, Wire)> {
            let head = self.cast(self.cast(x, DType::Bf16)?, DType::F32)?;
            Ok((head, self.binary(ElementWise::Sub, x, head)?))
        };
        let ((a_head, a_tail), (b_head, b_tail)) = (split(a)?, split(b)?);
        let tails = self.binary(ElementWise::Sum, multiply(a_tail, b_head)?, multiply(a, b_tail)?)?;
        // An infinite operand makes its tail NaN, and then the heads alone give the right answer.
        let tails = self.select(self.unary(Unary::IsNan, tails)?, self.int(0, tails)?, tails)?;
        self.binary(ElementWise::Sum, multiply(a_head, b_head)?, tails)
    }
}
