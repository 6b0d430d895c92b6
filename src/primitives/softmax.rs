//! Softmax along one axis.

use rten_simd::SimdUnaryOp;

use super::prelude::*;
use crate::Index;

impl<'n, T: Float> Tensor<'n, T> {
    /// `exp(x) / sum(exp(x))` along `axis`, computed in f32.
    #[track_caller]
    pub fn softmax(self, axis: isize) -> Self {
        self.apply(Softmax(axis))
    }

    /// TensorRT's ragged softmax: over the first `lengths` positions of the last axis, with zeros after them.
    ///
    /// `lengths` broadcasts against the other axes.
    #[track_caller]
    pub fn ragged_softmax<I: Index>(self, lengths: Tensor<'n, I>) -> Self {
        self.compose("ragged_softmax", &[&lengths], || {
            let is_inside = self.network().arange(self.size(-1)).cast::<I>().lt(lengths.unsqueeze(-1));
            Ok(is_inside.select(is_inside.select(self, f64::NEG_INFINITY).softmax(-1), 0))
        })
    }

    /// The logarithm of [`softmax`](Tensor::softmax), without its underflow.
    #[track_caller]
    pub fn log_softmax(self, axis: isize) -> Self {
        self.in_f32("log_softmax", |x| {
            let shifted = x - x.max_keepdim(axis);
            shifted - shifted.exp().sum_keepdim(axis).log()
        })
    }
}

#[derive(Hash)]
struct Softmax(isize);

impl Primitive for Softmax {
    fn name(&self) -> &'static str {
        "softmax"
    }

    fn infer(&self, _: &Network, inputs: &[TensorType]) -> Rule {
        resolve_axis(self.0, inputs[0].shape.len())?;
        Ok(inputs.to_vec())
    }

    fn separable_axes(&self, _: &[Vec<usize>], output: &[usize]) -> usize {
        checked_axis(self.0, output.len())
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let ([x], shape) = (step.widened(), step.output_shape(0)?);
        let [outer, length, inner] = cpu::around(&shape, checked_axis(self.0, shape.len()));
        let mut values = cpu::permuted(x.reshaped([outer, length, inner]), &[0, 2, 1])?.into_values::<f32>();
        cpu::for_chunks(&mut values, length, &|_, row| {
            cpu::vectorized!({
                let largest = cpu::combine(row, f32::NEG_INFINITY, |x| x, f32::max);
                row.iter_mut().for_each(|value| *value -= largest);
                rten_vecmath::Exp {}.map_mut(row);
                let total = cpu::combine(row, 0.0, f64::from, |a, b| a + b) as f32;
                row.iter_mut().for_each(|value| *value /= total);
            })
        });
        Ok(vec![cpu::permuted(HostTensor::new([outer, inner, length], values), &[0, 2, 1])?.reshaped(shape)])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let x = cx.accumulating(site.inputs[0])?;
        let from_end = x.rank - checked_axis(self.0, x.rank);
        Ok(vec![cx.with_rank(x, site.shape(0), 2, |x| cx.add(|net| net.add_softmax(x.id, 1 << (x.rank - from_end))))?])
    }
}
