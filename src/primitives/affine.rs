//! A scale and a shift that round once, as batch norm ends in.

use super::prelude::*;

impl<'n, T: Float> Tensor<'n, T> {
    /// `x * scale + bias` in f32, with one value of each for each channel.
    pub(crate) fn affine(self, scale: Tensor<'n, f32>, bias: Tensor<'n, f32>) -> Result<Self, String> {
        let channels = [self.shape()[self.axis(1)?]];
        for parameter in [scale, bias] {
            self.network().same_shape(&parameter.shape(), &channels, "a parameter and the channels")?;
        }
        let [scale, bias] = [scale, bias].map(|parameter| parameter.along(1, self.rank()).handle);
        Ok(self.network().add(Affine, &[self.handle, scale, bias]))
    }
}

/// Its scale and bias broadcast to its first input.
#[derive(Hash)]
struct Affine;

impl Primitive for Affine {
    fn name(&self) -> &'static str {
        "scale"
    }

    fn role(&self) -> Role<'_> {
        Role::Epilogue
    }

    fn infer(&self, _: &Network, inputs: &[TensorType]) -> Rule {
        Ok(vec![inputs[0].clone()])
    }

    fn separable_axes(&self, _: &[Vec<usize>], output: &[usize]) -> usize {
        output.len()
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let ([x, scale, bias], shape) = (step.widened(), step.output_shape(0)?);
        let scaled = cpu::update(x, &scale, &shape, |x: f32, scale| x * scale)?;
        Ok(vec![cpu::update(scaled, &bias, &shape, |x: f32, bias| x + bias)?])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let [x, scale, bias] = [0, 1, 2].map(|input| site.inputs[input]);
        // With no cast in between, TensorRT folds these into the convolution before them.
        let narrowed = |parameter| cx.data(parameter)?.cast_without_loss(x.dtype).ok();
        let (x, scale, bias) = match (narrowed(scale), narrowed(bias)) {
            (Some(scale), Some(bias)) if cx.is_left_in_f16(x) => (x, cx.constant(scale)?, cx.constant(bias)?),
            _ => (cx.accumulating(x)?, scale, bias),
        };
        Ok(vec![cx.binary(sys::ElementWise::Sum, cx.binary(sys::ElementWise::Prod, x, scale)?, bias)?])
    }
}
