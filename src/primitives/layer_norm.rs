//! Normalising the trailing axes to zero mean and unit variance.

use super::prelude::*;

impl<T: Float> Tensor<'_, T> {
    /// Layer norm with its parameters as tensors. It normalises as many trailing axes as `scale` has, in f32.
    #[track_caller]
    pub fn layer_norm_with(self, scale: Self, bias: Self, eps: f64) -> Self {
        self.network().add(LayerNorm { eps }, &[self.handle, scale.handle, bias.handle])
    }
}

struct LayerNorm {
    eps: f64,
}

impl std::hash::Hash for LayerNorm {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.eps.to_bits().hash(state);
    }
}

impl Primitive for LayerNorm {
    fn name(&self) -> &'static str {
        "normalize"
    }

    fn infer(&self, net: &Network, inputs: &[TensorType]) -> Rule {
        let [x, scale, bias] = [0, 1, 2].map(|input| &inputs[input].shape);
        if scale.is_empty() || scale.len() > x.len() {
            return Err(format!("the scale must have from 1 to {} axes", x.len()));
        }
        if !(0.0..f32::MAX.into()).contains(&self.eps) {
            return Err(format!("eps must be finite and not negative, but it is {}", self.eps));
        }
        net.same_shape(&x[x.len() - scale.len()..], scale, "the trailing axes and the scale")?;
        net.same_shape(scale, bias, "the scale and the bias")?;
        Ok(vec![inputs[0].clone()])
    }

    fn separable_axes(&self, operands: &[Vec<usize>], output: &[usize]) -> usize {
        output.len() - operands[1].len()
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let ([x, scale, bias], shape) = (step.widened(), step.output_shape(0)?);
        let (mut values, scale, bias) = (x.into_values::<f32>(), scale.values::<f32>(), bias.values::<f32>());
        cpu::for_chunks(&mut values, scale.len(), &|_, row| {
            cpu::vectorized!({
                let (count, add) = (row.len() as f64, |a, b| a + b);
                let mean = cpu::combine(row, 0.0, f64::from, add) / count;
                let variance = cpu::combine(row, 0.0, |x| (f64::from(x) - mean).powi(2), add) / count;
                let factor = (variance + self.eps).sqrt().recip();
                for ((x, scale), bias) in row.iter_mut().zip(scale).zip(bias) {
                    *x = ((f64::from(*x) - mean) * factor) as f32 * scale + bias;
                }
            })
        });
        Ok(vec![HostTensor::new(shape, values)])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        // With more than two axes, TensorRT may take the layer for an instance norm and scale by channel.
        let leading = &site.shape(0)[..site.inputs[0].rank - site.inputs[1].rank];
        let as_rows = |input: usize, rows: Dim| {
            cx.accumulating(cx.reshape(site.inputs[input], &(rows, site.shape(1).volume()).into())?)
        };
        let [x, scale, bias] = [as_rows(0, leading.iter().product())?, as_rows(1, 1.into())?, as_rows(2, 1.into())?];
        let normalized = cx.add(|net| net.add_normalization(x.id, scale.id, bias.id, 1 << 1, self.eps as f32))?;
        Ok(vec![cx.reshape(normalized, site.shape(0))?])
    }
}
