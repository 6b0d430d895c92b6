//! Functions of two elements, with broadcasting.

use std::hint::select_unpredictable;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

use sys::ElementWise;

use super::prelude::*;
use crate::cpu::{update, zip};

#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    /// Truncates on integers.
    Div,
    Pow,
    Max,
    Min,
    And,
    Or,
    Xor,
    Equal,
    Greater,
    Less,
}

impl<'n, T: Element> Tensor<'n, T> {
    #[track_caller]
    pub(crate) fn binary<O: Element>(self, op: Binary, other: impl Operand<'n, T>) -> Tensor<'n, O> {
        self.network().add(op, &[self.handle, other.into_tensor(self.network()).handle])
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $bound:ident, $($left:ty: $left_bound:ident),*;)*) => {$(
        impl<'n, T: $bound, R: Operand<'n, T>> $trait<R> for Tensor<'n, T> {
            type Output = Self;
            #[track_caller]
            fn $method(self, other: R) -> Self {
                self.binary(Binary::$trait, other)
            }
        }
        $(impl<'n, T: $left_bound> $trait<Tensor<'n, T>> for $left {
            type Output = Tensor<'n, T>;
            #[track_caller]
            fn $method(self, other: Tensor<'n, T>) -> Tensor<'n, T> {
                self.into_tensor(other.network()).binary(Binary::$trait, other)
            }
        })*
    )*};
}

// One float and one integer type on the left, so that the type of `0.5 * x` is inferred.
operators! {
    Add add Number, f64: Float, i64: Number;
    Sub sub Number, f64: Float, i64: Number;
    Mul mul Number, f64: Float, i64: Number;
    Div div Float, f64: Float, i64: Float;
}

macro_rules! logic {
    ($($trait:ident $method:ident $op:ident;)*) => {$(
        impl<'n, R: Operand<'n, bool>> $trait<R> for Tensor<'n, bool> {
            type Output = Self;
            #[track_caller]
            fn $method(self, other: R) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}

logic! {
    BitAnd bitand And;
    BitOr bitor Or;
    BitXor bitxor Xor;
}

/// # Comparing
///
/// The operators `+`, `-`, `*`, `%` (numbers), `/` (floats) and `&`, `|`, `^`, `!` (booleans) work too. All of them
/// broadcast, and take a scalar or a [`Dim`] in place of a tensor. Integers wrap on overflow.
///
/// ```
/// # use trtsmith::{*, ndarray::array};
/// let net = Network::new();
/// let x = net.input::<f32>("x", [3]);
/// net.output("y", (x.gt(0) & x.ne(2)).select(1.0 - 0.5 * x, x.maximum(-1)));
/// let mut out = net.finish()?.eval(&Inputs::new().with("x", array![-3f32, 1.0, 2.0]))?;
/// assert_eq!(out.take::<f32>("y")?, array![-1.0, 0.5, 2.0].into_dyn());
/// # Ok::<(), Error>(())
/// ```
impl<'n, T: Element> Tensor<'n, T> {
    /// `==` for each element.
    #[track_caller]
    pub fn eq(self, other: impl Operand<'n, T>) -> Tensor<'n, bool> {
        self.binary(Binary::Equal, other)
    }

    /// `!=` for each element.
    #[track_caller]
    pub fn ne(self, other: impl Operand<'n, T>) -> Tensor<'n, bool> {
        !self.eq(other)
    }
}

impl<'n, T: Number> Tensor<'n, T> {
    /// `>` for each element.
    #[track_caller]
    pub fn gt(self, other: impl Operand<'n, T>) -> Tensor<'n, bool> {
        self.binary(Binary::Greater, other)
    }

    /// `<` for each element.
    #[track_caller]
    pub fn lt(self, other: impl Operand<'n, T>) -> Tensor<'n, bool> {
        self.binary(Binary::Less, other)
    }

    /// `>=` for each element.
    #[track_caller]
    pub fn ge(self, other: impl Operand<'n, T>) -> Tensor<'n, bool> {
        let other = other.into_tensor(self.network());
        self.compose("ge", &[&other], || Ok(self.gt(other) | self.eq(other)))
    }

    /// `<=` for each element.
    #[track_caller]
    pub fn le(self, other: impl Operand<'n, T>) -> Tensor<'n, bool> {
        let other = other.into_tensor(self.network());
        self.compose("le", &[&other], || Ok(self.lt(other) | self.eq(other)))
    }

    /// The larger of each pair, or NaN if either is.
    #[track_caller]
    pub fn maximum(self, other: impl Operand<'n, T>) -> Self {
        self.binary(Binary::Max, other)
    }

    /// The smaller of each pair, or NaN if either is.
    #[track_caller]
    pub fn minimum(self, other: impl Operand<'n, T>) -> Self {
        self.binary(Binary::Min, other)
    }
}

/// The two types that the CPU computes in.
pub(super) trait Arithmetic: Element {
    fn sum(self, other: Self) -> Self;
    fn difference(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn quotient(self, other: Self) -> Self;
    #[inline]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
    // An `if` would compile to a masked store, which is very slow on AMD's processors.
    #[inline]
    fn larger(self, other: Self) -> Self {
        select_unpredictable((self > other) | self.is_nan(), self, other)
    }
    #[inline]
    fn smaller(self, other: Self) -> Self {
        select_unpredictable((self < other) | self.is_nan(), self, other)
    }
}

macro_rules! arithmetic {
    ($($type:ty: $($method:ident $body:expr),*;)*) => {$(
        impl Arithmetic for $type {$(
            #[inline]
            fn $method(self, other: Self) -> Self {
                $body(self, other)
            }
        )*}
    )*};
}

arithmetic! {
    f32: sum f32::add, difference f32::sub, product f32::mul, quotient f32::div;
    i64: sum i64::wrapping_add, difference i64::wrapping_sub, product i64::wrapping_mul,
        quotient |a: i64, b| if b == 0 { 0 } else { a.wrapping_div(b) };
}

impl Binary {
    fn compute<T: Arithmetic>(self, a: HostTensor, b: &HostTensor, shape: &[usize]) -> Result<HostTensor> {
        match self {
            Binary::Add => update(a, b, shape, T::sum),
            Binary::Sub => update(a, b, shape, T::difference),
            Binary::Mul => update(a, b, shape, T::product),
            Binary::Div => update(a, b, shape, T::quotient),
            Binary::Max => update(a, b, shape, T::larger),
            Binary::Min => update(a, b, shape, T::smaller),
            Binary::Pow => update(a, b, shape, f32::powf),
            Binary::And => update(a, b, shape, bool::bitand),
            Binary::Or => update(a, b, shape, bool::bitor),
            Binary::Xor => update(a, b, shape, bool::bitxor),
            Binary::Equal => zip(&a, b, shape, |a: T, b| a == b),
            Binary::Greater => zip(&a, b, shape, |a: T, b| a > b),
            Binary::Less => zip(&a, b, shape, |a: T, b| a < b),
        }
    }

    fn describe(self) -> (&'static str, ElementWise) {
        match self {
            Binary::Add => ("add", ElementWise::Sum),
            Binary::Sub => ("sub", ElementWise::Sub),
            Binary::Mul => ("mul", ElementWise::Prod),
            Binary::Div => ("div", ElementWise::Div),
            Binary::Pow => ("pow", ElementWise::Pow),
            Binary::Max => ("maximum", ElementWise::Max),
            Binary::Min => ("minimum", ElementWise::Min),
            Binary::And => ("and", ElementWise::And),
            Binary::Or => ("or", ElementWise::Or),
            Binary::Xor => ("xor", ElementWise::Xor),
            Binary::Equal => ("eq", ElementWise::Equal),
            Binary::Greater => ("gt", ElementWise::Greater),
            Binary::Less => ("lt", ElementWise::Less),
        }
    }
}

impl Primitive for Binary {
    fn name(&self) -> &'static str {
        self.describe().0
    }

    fn growth(&self) -> Growth {
        match self {
            Binary::Add | Binary::Sub => Growth::Sum,
            Binary::Mul => Growth::Product,
            Binary::Div => Growth::Quotient,
            _ => Growth::None,
        }
    }

    fn role(&self) -> Role<'_> {
        match self {
            Binary::Add => Role::Sum,
            Binary::Sub | Binary::Mul => Role::Epilogue,
            _ => Role::Other,
        }
    }

    fn infer(&self, net: &Network, inputs: &[TensorType]) -> Rule {
        let compares = matches!(self, Binary::Equal | Binary::Greater | Binary::Less);
        let dtype = if compares { DType::Bool } else { inputs[0].dtype };
        Ok(vec![TensorType::new(dtype, net.broadcast(&inputs[0].shape, &inputs[1].shape)?)])
    }

    fn separable_axes(&self, _: &[Vec<usize>], output: &[usize]) -> usize {
        output.len()
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let [a, b] = if matches!(self, Binary::And | Binary::Or | Binary::Xor) { step.take() } else { step.widened() };
        let compute = if a.dtype().is_float() { Binary::compute::<f32> } else { Binary::compute::<i64> };
        Ok(vec![compute(*self, a, &b, &step.output_shape(0)?)?])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let (a, b, op) = (site.inputs[0], site.inputs[1], self.describe().1);
        let result = match self {
            Binary::Div if !a.dtype.is_float() => divide_integers(cx, a, b)?,
            Binary::Div | Binary::Pow => cx.binary(op, cx.accumulating(a)?, cx.accumulating(b)?)?,
            // TensorRT's layer may drop a NaN.
            Binary::Max | Binary::Min if a.dtype.is_float() => {
                let may_be_nan =
                    |x: &Wire| cx.data(*x).is_none_or(|x| x.widened().values::<f32>().iter().any(|x| x.is_nan()));
                [a, b]
                    .into_iter()
                    .filter(may_be_nan)
                    .try_fold(cx.binary(op, a, b)?, |result, x| cx.select(cx.is_nan(x)?, x, result))?
            }
            _ => cx.binary(op, a, b)?,
        };
        Ok(vec![if matches!(self, Binary::Max | Binary::Min) { result } else { cx.wrap(result, site.output().dtype)? }])
    }
}

/// TensorRT folds constants with the processor's division, where a divisor of 0 or -1 can kill the process. So it
/// never sees those: `a / 0` is 0 and `a / -1` is `-a`, which are both `a * b`.
fn divide_integers(cx: &Lowering, a: Wire, b: Wire) -> Result<Wire> {
    if cx.data(b).is_some_and(|b| b.widened().values::<i64>().iter().all(|b| !(-1..=0).contains(b))) {
        return cx.binary(ElementWise::Div, a, b);
    }
    let is = |value| cx.binary(ElementWise::Equal, b, cx.int(value, b)?);
    let special = cx.binary(ElementWise::Or, is(0)?, is(-1)?)?;
    let quotient = cx.binary(ElementWise::Div, a, cx.select(special, cx.int(1, b)?, b)?)?;
    cx.binary(ElementWise::Prod, quotient, cx.select(special, b, cx.int(1, b)?)?)
}
