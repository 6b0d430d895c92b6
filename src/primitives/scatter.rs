//! Writing by index.

use super::gather::{check_constant_indices, check_elementwise, element_positions, lower_indices};
use super::prelude::*;
use crate::graph::Shortcut;
use crate::{Index, with_element};

/// How [`Tensor::scatter_reduce`] merges an update with what is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Combine {
    Add,
    Multiply,
    Max,
    Min,
}

/// # Scattering
impl<'n, T: Element> Tensor<'n, T> {
    /// `torch.scatter`: a copy with each update written where its index points along `axis`.
    ///
    /// `indices` and `updates` have one shape. Of updates to the same place, any one may win.
    #[track_caller]
    pub fn scatter<I: Index>(self, axis: isize, indices: Tensor<'n, I>, updates: Self) -> Self {
        self.compose("scatter", &[&indices, &updates], || {
            let axis = self.check_scatter(axis, indices, updates)?;
            Ok(self.network().add(Scatter(axis), &[self.handle, indices.handle, updates.handle]))
        })
    }

    fn check_scatter<I: Index>(self, axis: isize, indices: Tensor<'n, I>, updates: Self) -> Result<usize, String> {
        let (net, axis) = (self.network(), self.axis(axis)?);
        net.same_shape(&indices.shape(), &updates.shape(), "the shapes of the indices and the updates")?;
        check_elementwise(net, &self.shape(), &indices.shape(), axis)?;
        check_constant_indices(net, indices.handle, &self.shape()[axis..=axis])?;
        Ok(axis)
    }
}

impl<'n, T: Number> Tensor<'n, T> {
    /// As [`scatter`](Tensor::scatter), but every update is combined with what is there.
    ///
    /// TensorRT has no such layer, so on the GPU it takes one pass for each repeat of the commonest index.
    #[track_caller]
    pub fn scatter_reduce<I: Index>(self, axis: isize, indices: Tensor<'n, I>, updates: Self, how: Combine) -> Self {
        if T::DTYPE.is_half() {
            return self.cast::<f32>().scatter_reduce(axis, indices, updates.cast(), how).cast();
        }
        let net = self.network();
        self.compose("scatter_reduce", &[&indices, &updates], || {
            let position = self.check_scatter(axis, indices, updates)?;
            Ok(net.define(ScatterReduce(position, how), &[self.handle, indices.handle, updates.handle], || {
                let (indices, length) = (indices.cast::<i64>(), self.shape()[position]);
                let ticket = net.positions(&indices.shape(), position).expand(indices.shape());
                let pending = indices.ge(-length) & indices.lt(length);
                // Each pass, the pending updates race for their places, and the winners are applied.
                let pass = |(data, pending): (Self, Tensor<'n, bool>)| {
                    let owners = net.full(self.shape(), -1).scatter(axis, pending.select(indices, length), ticket);
                    let won = pending & owners.gather_elements(axis, indices).eq(ticket);
                    let old = data.gather_elements(axis, indices);
                    let new = match how {
                        Combine::Add => old + updates,
                        Combine::Multiply => old * updates,
                        Combine::Max => old.maximum(updates),
                        Combine::Min => old.minimum(updates),
                    };
                    (data.scatter(axis, won.select(indices, length), new), pending & !won)
                };
                net.while_loop((self, pending), |(_, pending)| pending.any(..), pass).0
            }))
        })
    }
}

fn scatter<T: Element>([data, indices, updates]: [HostTensor; 3], axis: usize, f: fn(T, T) -> T) -> Result<HostTensor> {
    let (shape, positions) = (data.shape().to_vec(), element_positions(data.shape(), &indices, axis)?);
    let mut output = data.into_values::<T>();
    for (&position, &update) in positions.iter().zip(updates.values()).filter(|(position, _)| **position >= 0) {
        output[position as usize] = f(output[position as usize], update);
    }
    Ok(HostTensor::new(shape, output))
}

#[derive(Hash)]
struct Scatter(usize);

impl Primitive for Scatter {
    fn name(&self) -> &'static str {
        "elements"
    }

    fn growth(&self) -> Growth {
        Growth::Indexed
    }

    fn infer(&self, _: &Network, inputs: &[TensorType]) -> Rule {
        Ok(vec![inputs[0].clone()])
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        Ok(vec![with_element!(step.inputs[0].dtype(), T => scatter::<T>(step.take(), self.0, |_, update| update)?)])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let (mut data, shape, axis) = (site.inputs[0], site.shape(0), self.0);
        if site.shape(1).has_no_elements() {
            return Ok(vec![data]);
        }
        // Indices out of range write to a spare position, which is then cut off. TensorRT-RTX also wants the axis to
        // be as long as that of the updates.
        let (indices, valid) = lower_indices(cx, site, shape[axis], shape[axis])?;
        let spare = (site.shape(1)[axis] - shape[axis]).max(i64::from(valid.is_some()));
        if spare != 0 {
            data = cx.extend(data, shape, axis, spare)?;
        }
        let written = cx.add(|net| net.add_scatter(data.id, indices.id, site.inputs[2].id, axis as i32))?;
        Ok(vec![if spare != 0 { cx.narrow(written, shape, axis, 0, shape[axis])? } else { written }])
    }
}

#[derive(Hash)]
struct ScatterReduce(usize, Combine);

impl Shortcut for ScatterReduce {
    fn name(&self) -> &'static str {
        "passes"
    }

    fn separable_axes(&self, operands: &[Vec<usize>]) -> usize {
        (0..self.0).take_while(|&axis| operands[0][axis] == operands[1][axis]).count()
    }

    fn eval(&self, step: &mut Step) -> Result<Option<HostTensor>> {
        use super::binary::Arithmetic;
        fn combine<T: Arithmetic>(how: Combine) -> fn(T, T) -> T {
            match how {
                Combine::Add => T::sum,
                Combine::Multiply => T::product,
                Combine::Max => T::larger,
                Combine::Min => T::smaller,
            }
        }
        let inputs = step.widened();
        let output = match inputs[0].dtype() {
            DType::F32 => scatter(inputs, self.0, combine::<f32>(self.1)),
            _ => scatter(inputs, self.0, combine::<i64>(self.1)),
        };
        output.map(Some)
    }
}
