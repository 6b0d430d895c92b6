//! Functions of whole vectors, where the library's own are less exact than `libm`'s.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdUnaryOp};
use rten_vecmath::Exp;

/// The library's gives a negative zero for zero.
pub(crate) struct Tanh;

impl SimdUnaryOp<f32> for Tanh {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        ops.select(x, rten_vecmath::Tanh::apply(isa, x), ops.eq(x, ops.zero()))
    }
}

/// The library's has few right digits near zero.
pub(crate) struct Erf;

impl Erf {
    /// A minimax fit of `erf(x) / x - 1` as a polynomial of `x²`, for `x` up to 1.
    const NEAR: [f32; 6] = [1.2837912e-1, -3.7612325e-1, 1.128018e-1, -2.67113e-2, 4.917538e-3, -5.631364e-4];
    /// One of `log(1 - erf(x)) + x²` as a polynomial of `x`, from there to `LAST`.
    const FAR: [f32; 6] = [-4.0579857e-3, -1.1124388, 3.3843115e-1, -8.371994e-2, 1.3108176e-2, -9.2841685e-4];
    /// From here on, the result rounds to 1.
    const LAST: f32 = 4.0;
}

#[inline(always)]
fn polynomial<I: Isa>(isa: I, coefficients: [f32; 6], x: I::F32) -> I::F32 {
    let ops = isa.f32();
    let mut sum = ops.splat(coefficients[5]);
    for &coefficient in coefficients[..5].iter().rev() {
        sum = ops.mul_add(sum, x, ops.splat(coefficient));
    }
    sum
}

impl SimdUnaryOp<f32> for Erf {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        let near = ops.mul_add(x, polynomial(isa, Erf::NEAR, ops.mul(x, x)), x);
        let size = ops.min(ops.abs(x), ops.splat(Erf::LAST));
        let far = ops.sub(ops.one(), Exp::apply(isa, ops.mul_sub_from(size, size, polynomial(isa, Erf::FAR, size))));
        // NaN fails the comparison, and passes through `near`.
        ops.select(ops.select(ops.neg(far), far, ops.lt(x, ops.zero())), near, ops.gt(ops.abs(x), ops.one()))
    }
}

/// `x` times a share of it, which is 0 where `gate` is -1 and all where it is 1.
#[inline(always)]
fn gated<I: Isa>(isa: I, x: I::F32, gate: I::F32) -> I::F32 {
    let ops = isa.f32();
    ops.mul(ops.mul(ops.splat(0.5), x), ops.add(ops.one(), gate))
}

pub(crate) struct Gelu;

impl SimdUnaryOp<f32> for Gelu {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        gated(isa, x, Erf.eval(isa, ops.mul(x, ops.splat(FRAC_1_SQRT_2))))
    }
}

pub(crate) struct GeluTanh;

impl GeluTanh {
    pub const CUBIC: f32 = 0.044715;
    pub const SLOPE: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
}

impl SimdUnaryOp<f32> for GeluTanh {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        let bent = ops.mul_add(ops.mul(ops.splat(GeluTanh::CUBIC), x), ops.mul(x, x), x);
        gated(isa, x, Tanh.eval(isa, ops.mul(ops.splat(GeluTanh::SLOPE), bent)))
    }
}
