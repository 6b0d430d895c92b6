//! Reading by index.

use sys::ElementWise;

use super::prelude::*;
use crate::graph::Handle;
use crate::{Index, with_element};

/// # Indexing
///
/// Negative indices count from the end. A constant index out of range is an error. One that is found only at run
/// time reads zero and writes nothing, on the CPU and the GPU alike.
impl<'n, T: Element> Tensor<'n, T> {
    /// `numpy.take`: the axis is replaced by the axes of `indices`.
    ///
    /// ```
    /// # use trtsmith::{*, ndarray::array};
    /// let net = Network::new();
    /// net.output("y", net.constant(array![10, 20, 30]).gather(0, net.input::<i64>("i", [3])));
    /// let mut out = net.finish()?.eval(&Inputs::new().with("i", array![-1i64, 0, 7]))?;
    /// assert_eq!(out.take::<i32>("y")?, array![30, 10, 0].into_dyn());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn gather<I: Index>(self, axis: isize, indices: Tensor<'n, I>) -> Self {
        self.gather_as(axis, indices.handle, false)
    }

    /// `torch.gather`: each index replaces its own position on `axis`, and the result has the shape of `indices`.
    #[track_caller]
    pub fn gather_elements<I: Index>(self, axis: isize, indices: Tensor<'n, I>) -> Self {
        self.gather_as(axis, indices.handle, true)
    }

    #[track_caller]
    fn gather_as(self, axis: isize, indices: Handle<'n>, elements: bool) -> Self {
        self.compose("gather", &[&indices], || {
            let axis = self.axis(axis)?;
            check_constant_indices(self.network(), indices, &self.shape()[axis..=axis])?;
            Ok(self.network().add(Gather { axis, elements }, &[self.handle, indices]))
        })
    }
}

/// If `indices` is a constant, requires each in turn to be within the next of `lengths`, cyclically.
pub(crate) fn check_constant_indices(net: &Network, indices: Handle, lengths: &[Dim]) -> Result<(), String> {
    let Some(indices) = indices.constant().map(HostTensor::widened) else { return Ok(()) };
    for (first, &length) in lengths.iter().enumerate() {
        let column = indices.values::<i64>().iter().skip(first).step_by(lengths.len());
        let reach = |index: i64| if index < 0 { !index } else { index };
        if let Some(&index) = column.max_by_key(|&&index| reach(index)) {
            let message = || format!("the constant index {index} must be within the length {length}");
            net.require(Fact::at_most(reach(index), length - 1), message)?;
        }
    }
    Ok(())
}

fn position(index: i64, length: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + length as i64 } else { index }).ok().filter(|&position| position < length)
}

/// Requires `indices` to fit inside `data` on every axis but `axis`.
pub(super) fn check_elementwise(net: &Network, data: &Shape, indices: &Shape, axis: usize) -> Result<(), String> {
    let message = || format!("the indices {indices} must fit inside the data {data} on every axis but {axis}");
    if data.len() != indices.len() {
        return Err(message());
    }
    let mut others = (0..data.len()).filter(|&other| other != axis);
    others.try_for_each(|other| net.require(Fact::at_most(indices[other], data[other]), message))
}

fn strides_without(shape: &[usize], axis: usize) -> Vec<isize> {
    let mut strides = cpu::strides(shape);
    strides[axis] = 0;
    strides
}

/// For each index, the flat position in a tensor of `shape` that it picks along `axis`, or -1.
pub(super) fn element_positions(shape: &[usize], indices: &HostTensor, axis: usize) -> Result<Vec<i64>> {
    let (walk, along) = (cpu::Walk::new(indices.shape(), [strides_without(shape, axis)]), cpu::strides(shape)[axis]);
    let mut positions = indices.clone().widened().into_values::<i64>();
    walk.run(&mut positions, &|run, [first], [step]| {
        for (at, index) in (0..).zip(run) {
            *index = position(*index, shape[axis]).map_or(-1, |row| (first + at * step + row as isize * along) as i64);
        }
    });
    Ok(positions)
}

/// Indices that TensorRT can use on an axis of `length`: negative ones wrapped, and `fallback` for those out of
/// range. The second tensor says which were in range; there is none if all are known to be.
pub(super) fn lower_indices(cx: &Lowering, site: &Site, length: Dim, fallback: Dim) -> Result<(Wire, Option<Wire>)> {
    let (mut indices, inside) = (site.inputs[1], 0..length.value().unwrap_or(0));
    if cx.data(indices).is_some_and(|data| data.widened().values::<i64>().iter().all(|index| inside.contains(index))) {
        return Ok((indices, None));
    }
    if length.value().is_some_and(|length| length > i32::MAX.into()) {
        indices = cx.cast(indices, DType::I64)?;
    }
    let [length, fallback] = [length, fallback].map(|size| cx.size_like(size, indices));
    let (length, zero) = (length?, cx.int(0, indices)?);
    let wrapped = cx.select(
        cx.binary(ElementWise::Less, indices, zero)?,
        cx.binary(ElementWise::Sum, indices, length)?,
        indices,
    )?;
    let valid = cx.binary(
        ElementWise::And,
        cx.binary(ElementWise::Greater, wrapped, cx.int(-1, indices)?)?,
        cx.binary(ElementWise::Less, wrapped, length)?,
    )?;
    Ok((cx.select(valid, wrapped, fallback?)?, Some(valid)))
}

#[derive(Hash)]
struct Gather {
    axis: usize,
    elements: bool,
}

impl Primitive for Gather {
    fn name(&self) -> &'static str {
        if self.elements { "elements" } else { "rows" }
    }

    fn growth(&self) -> Growth {
        Growth::Indexed
    }

    fn infer(&self, net: &Network, inputs: &[TensorType]) -> Rule {
        let (data, indices) = (&inputs[0].shape, &inputs[1].shape);
        if !self.elements {
            return Ok(vec![inputs[0].with_shape(data.splice(self.axis..self.axis + 1, indices.to_vec()))]);
        }
        check_elementwise(net, data, indices, self.axis)?;
        Ok(vec![inputs[0].with_shape(indices)])
    }

    fn separable_axes(&self, operands: &[Vec<usize>], _: &[usize]) -> usize {
        // Rows' indices must not line up with an axis that is cut.
        if self.elements { self.axis } else { self.axis.min(operands[0].len().saturating_sub(operands[1].len())) }
    }

    fn only_copies(&self) -> bool {
        true
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let ([data, indices], shape) = (step.take(), step.output_shape(0)?);
        let (indices, [outer, length, inner]) = (indices.widened(), cpu::around(data.shape(), self.axis));
        // Each element of the output has a place in the data, apart from the axis, and one in the indices.
        let walk = if self.elements {
            cpu::Walk::new(&shape, [strides_without(data.shape(), self.axis), cpu::strides(&shape)])
        } else {
            let of_data = strides_without(&[outer, length, inner], 1);
            cpu::Walk::new(&[outer, indices.len(), inner], [of_data, vec![0, 1, 0]])
        };
        with_element!(data.dtype(), T => {
            let (source, indices, mut output) = (data.values::<T>(), indices.values::<i64>(), zeroed::<T>(&shape)?);
            walk.run(&mut output, &|run, [first, first_index], steps| {
                let place = |index: i64| position(index, length).map(|row| first as usize + row * inner);
                let indices = &indices[first_index as usize..];
                match steps {
                    [1, 0] => place(indices[0]).iter().for_each(|&at| run.copy_from_slice(&source[at..][..run.len()])),
                    [step, index_step] => (0..).zip(run).for_each(|(at, value)| {
                        let place = place(indices[at * index_step as usize]);
                        *value = place.map_or(T::default(), |place| source[place + at * step as usize]);
                    }),
                }
            });
            Ok(vec![HostTensor::new(shape, output)])
        })
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let (mut data, length) = (site.inputs[0], site.shape(0)[self.axis]);
        if length == 0 {
            return Ok(vec![cx.fill(site.output(), Scalar::Int(0))?]);
        }
        let (indices, valid) = lower_indices(cx, site, length, 0.into())?;
        if self.elements && site.shape(1).with_size(self.axis, length) != *site.shape(0) {
            let (origin, size) = (vec![0; data.rank].into(), site.shape(1).with_size(self.axis, length));
            data = cx.slice(data, &origin, &size, &vec![1; data.rank], sys::SampleMode::Strict, None)?;
        }
        // TensorRT refuses to gather from an empty axis.
        if cx.may_be_zero(length) {
            let shape = if self.elements { site.shape(1).with_size(self.axis, length) } else { site.shape(0).clone() };
            data = cx.extend(data, &shape, self.axis, 1.into())?;
        }
        let picked = cx.add(|net| net.add_gather(data.id, indices.id, self.axis as i32, self.elements))?;
        let Some(mut valid) = valid else { return Ok(vec![picked]) };
        if !self.elements {
            valid = cx.insert_axes(valid, valid.rank, data.rank - 1 - self.axis)?;
        }
        Ok(vec![cx.select(valid, picked, cx.int(0, picked)?)?])
    }
}
