//! Making each float type mean what it says, whatever TensorRT would do by itself.

use trtsmith_sys::{ElementWise, Unary};

use super::{Lowering, Wire};
use crate::element::Scalar;
use crate::{DType, Error, Result, Shape, bf16};

/// The oldest compute capability with bf16 and TF32.
const AMPERE: u32 = 80;

/// Tensor cores truncate as they accumulate, so an f32 product's error grows with the number of its terms.
const ACCURATE_TERMS: usize = 5000;
const MAX_PIECES: usize = 64;

/// An operand of a product, with its shape and the axis that is summed over.
pub(crate) type Factor<'a> = (Wire, &'a Shape, usize);

impl Lowering<'_> {
    /// Sums a long f32 product in pieces, each short enough to stay f32-accurate. Each position of the summed axis
    /// stands for `terms` terms.
    pub fn in_pieces(
        &self,
        factors: [Factor; 2],
        terms: usize,
        multiply: impl Fn(Wire, Wire) -> Result<Wire>,
    ) -> Result<Wire> {
        let [(a, shape, axis), (b, ..)] = factors;
        let Some(length) =
            shape[axis].as_usize().filter(|&length| length * terms > ACCURATE_TERMS && self.must_split(a.dtype))
        else {
            return multiply(a, b);
        };
        let size = length.div_ceil((length * terms).div_ceil(ACCURATE_TERMS).min(MAX_PIECES)).next_multiple_of(4);
        let piece = |start: usize| {
            let [a, b] =
                factors.map(|(x, shape, axis)| self.narrow(x, shape, axis, start, size.min(length - start).into()));
            multiply(a?, b?)
        };
        (size..length)
            .step_by(size)
            .try_fold(piece(0)?, |total, start| self.binary(ElementWise::Sum, total, piece(start)?))
    }

    /// Runs `lower`, telling it whether its operands come straight from dequantize layers.
    pub fn with_dequantized<R>(&self, dequantized: bool, lower: impl FnOnce() -> R) -> R {
        let outer = self.dequantized.replace(dequantized);
        let result = lower();
        self.dequantized.set(outer);
        result
    }

    /// If so, nothing may come between the operands and the layer, or TensorRT would not run it quantized.
    pub fn is_dequantized(&self) -> bool {
        self.dequantized.get()
    }

    /// Casts f16 and bf16 to f32, which is how TensorRT is told to accumulate in f32.
    pub fn accumulating(&self, x: Wire) -> Result<Wire> {
        if x.dtype.is_half() && !self.is_dequantized() { self.cast(x, DType::F32) } else { Ok(x) }
    }

    /// Whether fast math leaves this operand's arithmetic to TensorRT.
    pub fn is_left_in_f16(&self, x: Wire) -> bool {
        self.options.fast_math && x.dtype == DType::F16
    }

    /// Whether a plain product of this type would round its operands to TF32 against the user's wish.
    pub fn must_split(&self, dtype: DType) -> bool {
        dtype == DType::F32
            && !self.is_dequantized()
            && !self.allows_tf32.get()
            && self.capabilities.strong_typing
            && (self.options.tf32 || self.capabilities.always_rounds_to_tf32)
    }

    /// The builder's flag. TF32 holds f16 and bf16 operands exactly, so it is set unless some f32 product forbids it.
    pub fn tf32_flag(&self) -> bool {
        if self.capabilities.always_rounds_to_tf32 { self.options.tf32 } else { !self.needs_true_f32.get() }
    }

    /// Veltkamp's splitting, whose one product is exact so that fusing it with the sum changes nothing.
    pub fn top_bits_without_bf16(&self, x: Wire) -> Result<Wire> {
        let power = |exponent| self.scalar(Scalar::Float(2f64.powi(exponent)), x);
        let is_large = self.binary(ElementWise::Greater, self.unary(Unary::Abs, x)?, power(64)?)?;
        let scaled =
            |x, exponent| self.binary(ElementWise::Prod, x, self.select(is_large, power(exponent)?, power(0)?)?);
        let small = scaled(x, -32)?;
        let large = self.binary(ElementWise::Sum, self.binary(ElementWise::Prod, small, power(16)?)?, small)?;
        scaled(self.binary(ElementWise::Sub, large, self.binary(ElementWise::Sub, large, small)?)?, 32)
    }

    /// A matrix product or a convolution at the accuracy of its operands' type. The result is f32, except by fast math.
    pub fn product(&self, a: Wire, b: Wire, multiply: impl Fn(Wire, Wire) -> Result<Wire>) -> Result<Wire> {
        if self.is_left_in_f16(a) {
            return multiply(a, b);
        }
        if !self.must_split(a.dtype) {
            if a.dtype == DType::F32 && !self.allows_tf32.get() && !self.is_dequantized() {
                self.needs_true_f32.set(true);
            }
            return multiply(self.accumulating(a)?, self.accumulating(b)?);
        }
        if let Some(old) = self.options.architectures.iter().find(|&&target| target < AMPERE) {
            return Err(Error::Options(format!(
                "{} has no f32-accurate product for sm_{old}; drop that target, use f16, or allow `tf32`",
                self.trt.release
            )));
        }
        // Each operand is a head of 8 bits, which TF32 holds exactly, plus a small tail. Rounding through bf16
        // keeps f32's range. Only terms that involve a tail are rounded, and they are 2^8 times smaller.
        let split = |x: Wire| -> Result<(Wire, Wire)> {
            if let Some(data) = self.data(x) {
                let head = |x: f32| bf16::from_f32(x).to_f32();
                return Ok((self.constant(data.map(head))?, self.constant(data.map(|x: f32| x - head(x)))?));
            }
            let head = self.cast(self.cast(x, DType::Bf16)?, DType::F32)?;
            Ok((head, self.binary(ElementWise::Sub, x, head)?))
        };
        let ((a_head, a_tail), (b_head, b_tail)) = (split(a)?, split(b)?);
        let tails = self.binary(ElementWise::Sum, multiply(a_tail, b_head)?, multiply(a, b_tail)?)?;
        // An infinite operand makes its tail NaN, and then the heads alone give the right answer.
        let tails = self.select(self.is_nan(tails)?, self.int(0, tails)?, tails)?;
        self.binary(ElementWise::Sum, multiply(a_head, b_head)?, tails)
    }
}
