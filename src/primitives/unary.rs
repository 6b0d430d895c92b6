//! Functions of one element.

use std::f32::consts::FRAC_1_SQRT_2;
use std::ops::{Neg, Not};

use rten_simd::SimdUnaryOp;
use rten_vecmath::{Exp, Sigmoid};

use super::prelude::*;

#[derive(Clone, Copy)]
enum Layer {
    Unary(sys::Unary),
    Activation(sys::Activation),
}

/// A function on floats, with its TensorRT layer. It is computed in f32 whatever the type.
struct Function {
    name: &'static str,
    layer: Layer,
    eval: fn(HostTensor) -> HostTensor,
}

fn map_in_place<T: Element>(mut x: HostTensor, f: impl Fn(T) -> T + Sync) -> HostTensor {
    let Some(values) = x.values_mut::<T>() else { return x.map(f) };
    cpu::for_chunks(values, cpu::GRAIN, &|_, chunk| cpu::vectorized!(chunk.iter_mut().for_each(|x| *x = f(*x))));
    x
}

fn map_vectors(x: HostTensor, f: impl SimdUnaryOp<f32> + Sync) -> HostTensor {
    let (shape, mut values) = (x.shape().to_vec(), x.into_values());
    cpu::for_chunks(&mut values, cpu::GRAIN, &|_, chunk| f.map_mut(chunk));
    HostTensor::new(shape, values)
}

macro_rules! functions {
    ($($name:ident $kind:ident::$layer:ident $map:ident($eval:expr), $doc:literal;)*) => {
        /// # Functions of each element
        impl<T: Float> Tensor<'_, T> {$(
            #[doc = $doc]
            #[track_caller]
            pub fn $name(self) -> Self {
                self.apply(Function::$name())
            }
        )*}

        impl Function {$(
            fn $name() -> Function {
                let (name, layer) = (stringify!($name), Layer::$kind(sys::$kind::$layer));
                Function { name, layer, eval: |x| $map(x, $eval) }
            }
        )*}
    };
}

functions! {
    exp Unary::Exp map_vectors(Exp {}), "`e` to the power of each element.";
    log Unary::Log map_in_place(f32::ln), "The natural logarithm.";
    sqrt Unary::Sqrt map_in_place(f32::sqrt), "The square root.";
    recip Unary::Recip map_in_place(f32::recip), "`1 / x`.";
    sin Unary::Sin map_in_place(f32::sin), "The sine.";
    cos Unary::Cos map_in_place(f32::cos), "The cosine.";
    tan Unary::Tan map_in_place(f32::tan), "The tangent.";
    sinh Unary::Sinh map_in_place(f32::sinh), "The hyperbolic sine.";
    cosh Unary::Cosh map_in_place(f32::cosh), "The hyperbolic cosine.";
    asin Unary::Asin map_in_place(f32::asin), "The inverse sine.";
    acos Unary::Acos map_in_place(f32::acos), "The inverse cosine.";
    atan Unary::Atan map_in_place(f32::atan), "The inverse tangent.";
    asinh Unary::Asinh map_in_place(libm::asinhf), "The inverse hyperbolic sine.";
    acosh Unary::Acosh map_in_place(libm::acoshf), "The inverse hyperbolic cosine.";
    atanh Unary::Atanh map_in_place(libm::atanhf), "The inverse hyperbolic tangent.";
    ceil Unary::Ceil map_in_place(f32::ceil), "Rounds up.";
    floor Unary::Floor map_in_place(f32::floor), "Rounds down.";
    round Unary::Round map_in_place(f32::round_ties_even), "Rounds to the nearest integer, and halves to the even one.";
    erf Unary::Erf map_vectors(cpu::Erf), "The error function.";
    tanh Activation::Tanh map_vectors(cpu::Tanh), "The hyperbolic tangent.";
    sigmoid Activation::Sigmoid map_vectors(Sigmoid {}), "`1 / (1 + exp(-x))`.";
    gelu Activation::GeluErf map_vectors(cpu::Gelu), "GELU in its exact form.";
    gelu_tanh Activation::GeluTanh map_vectors(cpu::GeluTanh), "GELU in its tanh approximation.";
}

impl<'n, T: Float> Tensor<'n, T> {
    /// Whether each element is NaN.
    #[track_caller]
    pub fn is_nan(self) -> Tensor<'n, bool> {
        self.apply(Exact::IsNan)
    }

    /// Whether each element is infinite.
    #[track_caller]
    pub fn is_inf(self) -> Tensor<'n, bool> {
        self.apply(Exact::IsInf)
    }
}

impl<T: Number> Tensor<'_, T> {
    /// The absolute value.
    #[track_caller]
    pub fn abs(self) -> Self {
        self.apply(Exact::Abs)
    }

    /// `max(x, 0)`.
    #[track_caller]
    pub fn relu(self) -> Self {
        self.apply(Exact::Relu)
    }
}

impl<T: Number> Neg for Tensor<'_, T> {
    type Output = Self;
    #[track_caller]
    fn neg(self) -> Self {
        self.apply(Exact::Neg)
    }
}

impl Not for Tensor<'_, bool> {
    type Output = Self;
    #[track_caller]
    fn not(self) -> Self {
        self.apply(Exact::Not)
    }
}

impl std::hash::Hash for Function {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Primitive for Function {
    fn name(&self) -> &'static str {
        self.name
    }

    fn role(&self) -> Role<'_> {
        match self.layer {
            Layer::Activation(sys::Activation::Sigmoid | sys::Activation::Tanh) => Role::Epilogue,
            _ => Role::Other,
        }
    }

    fn infer(&self, _: &Network, inputs: &[TensorType]) -> Rule {
        Ok(inputs.to_vec())
    }

    fn separable_axes(&self, _: &[Vec<usize>], output: &[usize]) -> usize {
        output.len()
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        Ok(step.widened::<1>().map(self.eval).into())
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let x = cx.accumulating(site.inputs[0])?;
        Ok(vec![match self.layer {
            Layer::Unary(op) => cx.unary(op, x)?,
            Layer::Activation(op @ (sys::Activation::GeluErf | sys::Activation::GeluTanh))
                if !cx.capabilities.strong_typing =>
            {
                lower_gelu(cx, x, op)?
            }
            Layer::Activation(op) => cx.add(|net| net.add_activation(x.id, op))?,
        }])
    }
}

/// For TensorRT 8, which has no such activation.
fn lower_gelu(cx: &Lowering, x: Wire, form: sys::Activation) -> Result<Wire> {
    let (times, plus) = (sys::ElementWise::Prod, sys::ElementWise::Sum);
    let with = |op, x, value: f32| cx.binary(op, x, cx.scalar(Scalar::Float(value.into()), x)?);
    let step = if form == sys::Activation::GeluErf {
        cx.unary(sys::Unary::Erf, with(times, x, FRAC_1_SQRT_2)?)?
    } else {
        let factor = with(plus, with(times, cx.binary(times, x, x)?, cpu::GeluTanh::CUBIC)?, 1.0)?;
        let inner = with(times, cx.binary(times, x, factor)?, cpu::GeluTanh::SLOPE)?;
        cx.add(|net| net.add_activation(inner.id, sys::Activation::Tanh))?
    };
    cx.binary(times, with(times, x, 0.5)?, with(plus, step, 1.0)?)
}

/// The functions that never round.
#[derive(Clone, Copy, Hash)]
enum Exact {
    Abs,
    Neg,
    Relu,
    Not,
    IsNan,
    IsInf,
}

impl Primitive for Exact {
    fn name(&self) -> &'static str {
        ["abs", "neg", "relu", "not", "is_nan", "is_inf"][*self as usize]
    }

    fn role(&self) -> Role<'_> {
        if matches!(self, Exact::Relu) { Role::Epilogue } else { Role::Other }
    }

    fn infer(&self, _: &Network, inputs: &[TensorType]) -> Rule {
        let dtype = if matches!(self, Exact::IsNan | Exact::IsInf) { DType::Bool } else { inputs[0].dtype };
        Ok(vec![TensorType::new(dtype, &inputs[0].shape)])
    }

    fn separable_axes(&self, _: &[Vec<usize>], output: &[usize]) -> usize {
        output.len()
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let [x] = step.widened();
        Ok(vec![match (self, x.dtype().is_float()) {
            (Exact::Abs, true) => map_in_place(x, f32::abs),
            (Exact::Abs, false) => map_in_place(x, i64::wrapping_abs),
            (Exact::Neg, true) => map_in_place(x, f32::neg),
            (Exact::Neg, false) => map_in_place(x, i64::wrapping_neg),
            (Exact::Relu, true) => map_in_place(x, |x: f32| x.clamp(0.0, f32::INFINITY)),
            (Exact::Relu, false) => map_in_place(x, |x: i64| x.max(0)),
            (Exact::Not, _) => x.map(|x: i64| x == 0),
            (Exact::IsNan, _) => x.map(f32::is_nan),
            (Exact::IsInf, _) => x.map(f32::is_infinite),
        }])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let x = site.inputs[0];
        Ok(vec![match self {
            Exact::Abs => cx.wrap(cx.unary(sys::Unary::Abs, x)?, site.output().dtype)?,
            Exact::Neg => cx.wrap(cx.unary(sys::Unary::Neg, x)?, site.output().dtype)?,
            Exact::Relu if x.dtype.is_float() => cx.add(|net| net.add_activation(x.id, sys::Activation::Relu))?,
            Exact::Relu => cx.binary(sys::ElementWise::Max, x, cx.int(0, x)?)?,
            Exact::Not => cx.unary(sys::Unary::Not, x)?,
            Exact::IsNan => cx.is_nan(x)?,
            Exact::IsInf => cx.unary(sys::Unary::IsInf, cx.accumulating(x)?)?,
        }])
    }
}
