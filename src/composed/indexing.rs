//! Indexing made of gathers, scatters and ranges.

use crate::primitives::check_constant_indices;
use crate::{Combine, Dim, Element, Index, Number, Shape, Tensor, Weights};

/// # More indexing
impl<'n, T: Element> Tensor<'n, T> {
    /// NumPy's `x[i, j, ...]`, where the last axis of `indices` holds `i, j, ...`.
    ///
    /// The first `batch_axes` axes are shared by the tensor and the indices, and are not indexed.
    #[track_caller]
    pub fn gather_nd<I: Index>(self, indices: Tensor<'n, I>, batch_axes: usize) -> Self {
        self.compose("gather_nd", &[&indices], || {
            let (rows, positions) = self.as_rows(indices.cast(), batch_axes)?;
            Ok(rows.gather(0, positions))
        })
    }

    /// A copy with NumPy's `x[i, j, ...] = updates`, where the last axis of `indices` holds `i, j, ...`.
    #[track_caller]
    pub fn scatter_nd<I: Index>(self, indices: Tensor<'n, I>, updates: Self) -> Self {
        self.scatter_rows(indices.cast(), updates, |rows, positions, updates| rows.scatter(0, positions, updates))
    }

    #[track_caller]
    fn scatter_rows(
        self,
        indices: Tensor<'n, i64>,
        updates: Self,
        scatter: impl FnOnce(Self, Tensor<'n, i64>, Self) -> Self,
    ) -> Self {
        self.compose("scatter_nd", &[&indices, &updates], || {
            let (rows, positions) = self.as_rows(indices, 0)?;
            let expected = [&positions.shape()[..], &rows.shape()[1..]].concat();
            self.network().same_shape(&updates.shape(), &expected, "the updates and the places they go to")?;
            let shape = rows.shape().with_size(0, positions.shape().volume());
            let positions = positions.along(0, shape.len()).expand(&shape);
            Ok(scatter(rows, positions, updates.reshape(shape)).reshape(self.shape()))
        })
    }

    /// This tensor with its indexed axes merged, and the position in them of each tuple of indices.
    fn as_rows(self, indices: Tensor<'n, i64>, batch_axes: usize) -> Result<(Self, Tensor<'n, i64>), String> {
        let (net, shape, tuples) = (self.network(), self.shape(), indices.shape());
        let depth = tuples.last().and_then(|depth| depth.as_usize());
        let depth = depth.filter(|&depth| depth > 0 && batch_axes < tuples.len() && batch_axes + depth <= shape.len());
        let end =
            batch_axes + depth.ok_or("the last axis of the indices must have a fixed size, from 1 to the axes left")?;
        net.same_shape(&shape[..batch_axes], &tuples[..batch_axes], "the batch axes")?;
        check_constant_indices(net, indices.handle, &shape[batch_axes..end])?;

        let (mut row, mut valid) = (net.scalar::<i64>(0), net.scalar(true));
        for (axis, &length) in shape[..end].iter().enumerate() {
            let index = match axis.checked_sub(batch_axes) {
                Some(column) => indices.index(-1, column),
                None => net.positions(&tuples[..tuples.len() - 1], axis),
            };
            valid = valid & index.gt(-length - 1) & index.lt(length);
            row = row * length + index.lt(0).select(index + length, index);
        }
        let count: Dim = shape[..end].iter().product();
        Ok((self.reshape(shape.splice(0..end, [count])), valid.select(row, count)))
    }

    /// Zeroes what is below the `diagonal`-th diagonal of the last two axes; 0 is the main one.
    #[track_caller]
    pub fn triu(self, diagonal: impl Into<Dim>) -> Self {
        let diagonal = diagonal.into();
        self.compose("triu", &[], || Ok(self.zero_where(self.diagonals().lt(diagonal))))
    }

    /// Zeroes what is above the `diagonal`-th diagonal of the last two axes.
    ///
    /// `net.full((n, n), true).tril(0)` is a causal mask.
    #[track_caller]
    pub fn tril(self, diagonal: impl Into<Dim>) -> Self {
        let diagonal = diagonal.into();
        self.compose("tril", &[], || Ok(self.zero_where(self.diagonals().gt(diagonal))))
    }

    fn diagonals(self) -> Tensor<'n, i64> {
        self.network().arange(self.size(-1)) - self.network().arange(self.size(-2)).unsqueeze(1)
    }

    fn zero_where(self, condition: Tensor<'n, bool>) -> Self {
        condition.select(self.network().scalar(false).cast::<T>(), self)
    }

    /// Reverses the first `lengths[b]` steps of each sequence `b`, and leaves the rest.
    #[track_caller]
    pub fn reverse_sequence<I: Index>(self, lengths: Tensor<'n, I>, batch_axis: isize, time_axis: isize) -> Self {
        let (net, shape) = (self.network(), self.shape());
        self.compose("reverse_sequence", &[&lengths], || {
            let (batch, time) = (self.axis(batch_axis)?, self.axis(time_axis)?);
            if batch == time {
                return Err(format!("the batch and the time are both on axis {batch}"));
            }
            net.same_shape(&lengths.shape(), &[shape[batch]], "the lengths and the batch")?;
            let (lengths, steps) =
                (lengths.cast::<i64>().minimum(shape[time]).along(batch, shape.len()), net.positions(&shape, time));
            Ok(self.gather_elements(time_axis, steps.lt(lengths).select(lengths - 1 - steps, steps).expand(&shape)))
        })
    }
}

impl<'n, T: Number> Tensor<'n, T> {
    /// As [`scatter_nd`](Tensor::scatter_nd), combining as [`scatter_reduce`](Tensor::scatter_reduce) does.
    #[track_caller]
    pub fn scatter_nd_reduce<I: Index>(self, indices: Tensor<'n, I>, updates: Self, how: Combine) -> Self {
        self.scatter_rows(indices.cast(), updates, |rows, positions, updates| {
            rows.scatter_reduce(0, positions, updates, how)
        })
    }
}

impl<'n, I: Index> Tensor<'n, I> {
    /// Adds a last axis of `classes` values, with one at each index and zero elsewhere.
    #[track_caller]
    pub fn one_hot<T: Element>(self, classes: impl Into<Dim>) -> Tensor<'n, T> {
        let (classes, net) = (classes.into(), self.network());
        self.compose("one_hot", &[&classes], || {
            check_constant_indices(net, self.handle, &[classes])?;
            let indices = self.cast::<i64>().unsqueeze(-1);
            Ok(indices.lt(0).select(indices + classes, indices).eq(net.arange(classes)).cast())
        })
    }

    /// PyTorch's `nn.Embedding`: each index's row of the checkpoint's `weight`, which is `[rows, width]`.
    #[track_caller]
    pub fn embedding<T: Element>(self, weights: Weights, rows: usize, width: usize) -> Tensor<'n, T> {
        let shape = Shape::from((rows, width));
        self.compose("embedding", &[], || Ok(self.network().weight(weights.at("weight"), shape).gather(0, self)))
    }
}
