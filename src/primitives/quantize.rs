//! Explicit, symmetric int8 quantization.

use std::hash::{Hash, Hasher};

use super::prelude::*;

/// The real value of one step of an `i8`: one for the tensor, or one for each position of an axis.
#[derive(Clone, Debug)]
pub struct Scale {
    values: Vec<f32>,
    axis: Option<isize>,
}

impl Scale {
    /// One scale for each position of `axis`.
    pub fn per_axis(axis: isize, values: impl Into<Vec<f32>>) -> Scale {
        Scale { values: values.into(), axis: Some(axis) }
    }
}

impl Hash for Scale {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (bytemuck::cast_slice::<f32, u32>(&self.values), self.axis).hash(state);
    }
}

impl From<f32> for Scale {
    fn from(value: f32) -> Scale {
        Scale { values: vec![value], axis: None }
    }
}

/// # Quantization
impl<'n, T: Float> Tensor<'n, T> {
    /// `x / scale`, rounded half to even and clamped to `i8`: TensorRT's quantize layer.
    ///
    /// ```
    /// # use trtsmith::{*, ndarray::array};
    /// let net = Network::new();
    /// net.output("y", net.input::<f32>("x", [3]).quantize(0.5).dequantize::<f32>(0.5));
    /// let mut out = net.finish()?.eval(&Inputs::new().with("x", array![0.3f32, -1.25, 99.0]))?;
    /// assert_eq!(out.take::<f32>("y")?, array![0.5, -1.0, 63.5].into_dyn());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn quantize(self, scale: impl Into<Scale>) -> Tensor<'n, i8> {
        self.apply(Rescale { scale: scale.into(), to: DType::I8 })
    }
}

impl<'n> Tensor<'n, i8> {
    /// `x * scale`: TensorRT's dequantize layer.
    #[track_caller]
    pub fn dequantize<T: Float>(self, scale: impl Into<Scale>) -> Tensor<'n, T> {
        self.apply(Rescale { scale: scale.into(), to: T::DTYPE })
    }
}

#[derive(Hash)]
struct Rescale {
    scale: Scale,
    to: DType,
}

impl Primitive for Rescale {
    fn name(&self) -> &'static str {
        if self.to == DType::I8 { "quantize" } else { "dequantize" }
    }

    fn lowers_bytes(&self) -> bool {
        true
    }

    fn role(&self) -> Role<'_> {
        if self.to == DType::I8 { Role::Other } else { Role::Dequantize }
    }

    fn infer(&self, net: &Network, inputs: &[TensorType]) -> Rule {
        let (Scale { values, axis }, shape) = (&self.scale, &inputs[0].shape);
        if let Some(bad) = values.iter().find(|scale| !scale.is_normal() || **scale < 0.0) {
            return Err(format!("a scale must be positive and finite, but one is {bad:?}"));
        }
        if let Some(axis) = *axis {
            let length = shape[resolve_axis(axis, shape.len())?];
            net.same_size(
                values.len().into(),
                length,
                format_args!("the number of scales and the size of axis {axis}"),
            )?;
        }
        Ok(vec![TensorType::new(self.to, shape)])
    }

    fn separable_axes(&self, _: &[Vec<usize>], output: &[usize]) -> usize {
        self.scale.axis.map_or(output.len(), |axis| checked_axis(axis, output.len()))
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let (x, shape) = (step.inputs[0].cast(DType::F32), step.output_shape(0)?);
        let mut sizes = vec![1; shape.len()];
        self.scale.axis.inspect(|&axis| sizes[checked_axis(axis, shape.len())] = self.scale.values.len());
        let scales = HostTensor::new(sizes, self.scale.values.clone());
        Ok(vec![match self.to {
            DType::I8 => cpu::zip(&x, &scales, &shape, |x: f32, scale| (x / scale).round_ties_even() as i8)?,
            _ => cpu::update(x, &scales, &shape, |x: f32, scale| x * scale)?,
        }])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let (x, values) = (site.inputs[0], self.scale.values.clone());
        let axis = self.scale.axis.filter(|_| values.len() > 1).map(|axis| checked_axis(axis, x.rank) as i32);
        let scale = cx.constant(HostTensor::new(Vec::from_iter(axis.map(|_| values.len())), values))?;
        // The float side is always f32, as a scale in f16 would not be the scale that was given.
        let x = cx.cast(x, if self.to == DType::I8 { DType::F32 } else { DType::I8 })?;
        let rescale = |x: Wire| {
            cx.add(|net| match self.to {
                DType::I8 => net.add_quantize(x.id, scale.id, axis.unwrap_or(-1), sys::DataType::I8),
                _ => net.add_dequantize(x.id, scale.id, axis.unwrap_or(-1), sys::DataType::F32),
            })
        };
        Ok(vec![cx.with_rank(x, site.shape(0), 1, rescale)?])
    }
}
