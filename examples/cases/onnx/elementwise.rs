//! Operators on each element.

use anyhow::Context;
use trtsmith::{DType, Float, Number, Scale, Shape, Tensor};

use super::{Mapped, Node};

pub fn logical(node: &Node) -> Mapped {
    let input = |index| node.input::<bool>(index);
    node.output(
        0,
        match node.op {
            "Not" => !input(0)?,
            "And" => input(0)? & input(1)?,
            "Or" => input(0)? | input(1)?,
            "Xor" => input(0)? ^ input(1)?,
            _ => return Ok(None),
        },
    )
}

pub fn numeric<T: Number>(node: &Node) -> Mapped {
    let input = |index| node.input::<T>(index);
    let fold = |f: fn(_, _) -> _| node.inputs::<T>()?.into_iter().reduce(f).context("there are no inputs");
    node.output(
        0,
        match node.op {
            "Greater" => return node.output(0, input(0)?.gt(input(1)?)),
            "GreaterOrEqual" => return node.output(0, input(0)?.ge(input(1)?)),
            "Less" => return node.output(0, input(0)?.lt(input(1)?)),
            "LessOrEqual" => return node.output(0, input(0)?.le(input(1)?)),
            "QuantizeLinear" | "DequantizeLinear" => return quantization(node),
            "Abs" => input(0)?.abs(),
            "Neg" => -input(0)?,
            "Sign" => input(0)?.sign(),
            "Relu" => input(0)?.relu(),
            "Add" | "Sum" => fold(|a, b| a + b)?,
            "Sub" => input(0)? - input(1)?,
            "Mul" => input(0)? * input(1)?,
            "Div" => input(0)?.div_trunc(input(1)?),
            "Mod" if node.flag("fmod")? => input(0)?.fmod(input(1)?),
            "Mod" => input(0)? % input(1)?,
            "Max" => fold(Tensor::maximum)?,
            "Min" => fold(Tensor::minimum)?,
            "Pow" if !T::DTYPE.is_float() && node.tensor(1)?.dtype().is_float() => {
                // A float power may fall just short of a whole result, which the cast would then truncate.
                let (base, exponent) = (input(0)?, node.input::<f32>(1)?);
                exponent
                    .eq(exponent.floor())
                    .select(base.pow(exponent.cast::<T>()), base.cast::<f32>().pow(exponent).cast::<T>())
            }
            "Pow" => input(0)?.pow(input(1)?),
            "PRelu" => {
                let x = input(0)?;
                x.lt(0).select(x * input(1)?, x)
            }
            "Clip" => {
                let bound = |index, name| {
                    anyhow::Ok(
                        node.input_if_any::<T>(index)?
                            .or(node.optional::<f32>(name)?.map(|value| node.net.scalar::<f32>(value).cast())),
                    )
                };
                let x = input(0)?;
                let x = bound(1, "min")?.map_or(x, |low| x.maximum(low));
                bound(2, "max")?.map_or(x, |high| x.minimum(high))
            }
            "Range" => {
                let [start, limit, delta] = [0, 1, 2].map(|index| anyhow::Ok(f64::from(node.values::<f32>(index)?[0])));
                let steps = node.net.arange(((limit? - start?) / delta?).ceil().max(0.0) as usize);
                match T::DTYPE.is_float() {
                    true => (node.input::<f32>(0)? + steps.cast::<f32>() * node.input::<f32>(2)?).cast(),
                    false => input(0)? + steps.cast::<T>() * input(2)?,
                }
            }
            _ => return Ok(None),
        },
    )
}

pub fn floating<T: Float>(node: &Node) -> Mapped {
    let x = || node.input::<T>(0);
    node.output(
        0,
        match node.op {
            "IsNaN" => return node.output(0, x()?.is_nan()),
            "IsInf" => {
                let (x, wanted) = (x()?, |name| anyhow::Ok(node.or(name, 1)? != 0));
                return node.output(
                    0,
                    x.is_inf() & ((x.gt(0) & wanted("detect_positive")?) | (x.lt(0) & wanted("detect_negative")?)),
                );
            }
            "Div" => x()? / node.input::<T>(1)?,
            "Acos" => x()?.acos(),
            "Acosh" => x()?.acosh(),
            "Asin" => x()?.asin(),
            "Asinh" => x()?.asinh(),
            "Atan" => x()?.atan(),
            "Atanh" => x()?.atanh(),
            "Ceil" => x()?.ceil(),
            "Cos" => x()?.cos(),
            "Cosh" => x()?.cosh(),
            "Erf" => x()?.erf(),
            "Exp" => x()?.exp(),
            "Floor" => x()?.floor(),
            "Log" => x()?.log(),
            "Reciprocal" => x()?.recip(),
            "Round" => x()?.round(),
            "Sin" => x()?.sin(),
            "Sinh" => x()?.sinh(),
            "Sqrt" => x()?.sqrt(),
            "Tan" => x()?.tan(),
            "Tanh" => x()?.tanh(),
            "Sigmoid" => x()?.sigmoid(),
            "Softplus" => x()?.softplus(),
            "Softsign" => x()?.softsign(),
            "Mish" => x()?.mish(),
            "HardSwish" => x()?.hard_swish(),
            "HardSigmoid" => {
                (node.input::<f32>(0)? * node.or("alpha", 0.2)? + node.or("beta", 0.5)?).clamp(0, 1).cast()
            }
            "Elu" => x()?.elu(node.or("alpha", 1.0)?),
            "Selu" => {
                x()?.elu(node.or("alpha", 1.673_263_192_176_818_8)?) * node.or("gamma", 1.050_701_022_148_132_3)?
            }
            "LeakyRelu" => x()?.leaky_relu(node.or("alpha", 0.01)?),
            "PRelu" => x()?.leaky_relu(node.input::<T>(1)?),
            "ThresholdedRelu" => x()?.threshold(node.or("alpha", 1.0)?, 0.0),
            "Gelu" if node.text("approximate", "none")? == "tanh" => x()?.gelu_tanh(),
            "Gelu" => x()?.gelu(),
            "Swish" => {
                let x = x()?;
                x * (x * node.or("alpha", 1.0)?).sigmoid()
            }
            _ => return Ok(None),
        },
    )
}

/// TensorRT's layers where they mean the same, which is int8 with no zero point and no blocks.
fn quantization(node: &Node) -> Mapped {
    let (axis, block, quantizes) = (node.or("axis", 1)?, node.or("block_size", 0usize)?, node.op == "QuantizeLinear");
    let stored = match (quantizes, node.has(2)) {
        (false, _) => node.tensor(0)?.dtype(),
        (true, true) => node.tensor(2)?.dtype(),
        (true, false) => {
            if node.or("output_dtype", 2)? == 3 {
                DType::I8
            } else {
                DType::U8
            }
        }
    };
    let (scales, real) = (node.values::<f32>(1)?, node.tensor(1)?.dtype());
    if stored == DType::I8 && block == 0 && (!node.has(2) || node.values::<i32>(2)?.iter().all(|&zero| zero == 0)) {
        let scale = if let [only] = scales[..] { only.into() } else { Scale::per_axis(axis, scales) };
        return match quantizes {
            true => node.output(0, node.input::<f32>(0)?.quantize(scale)),
            false => node.output_as(0, node.input::<i8>(0)?.dequantize::<f32>(scale), real),
        };
    }
    let x = node.input::<f32>(0)?;
    let [scale, zero] = [1, 2].map(|index| {
        let parameter = node.input_if_any::<f32>(index)?.unwrap_or_else(|| node.net.scalar(0));
        anyhow::Ok(match (block, parameter.shape().volume() == 1) {
            (_, true) => parameter.reshape(()),
            (0, _) => parameter.reshape(Shape::from(vec![1; x.rank()]).with_size(node.position(axis)?, -1)),
            _ => parameter.gather(axis, node.net.arange(x.size(axis)).div_trunc(block)),
        })
    });
    if quantizes {
        node.output_as(0, (x / scale?).round() + zero?, stored)
    } else {
        node.output_as(0, (x - zero?) * scale?, real)
    }
}
