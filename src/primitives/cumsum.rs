//! Running sums.

use super::binary::Arithmetic;
use super::prelude::*;

/// How many positions are summed directly, on a release that lacks the layer.
const BLOCK: usize = 16;

impl<T: Number> Tensor<'_, T> {
    /// The sum of each element and all before it along `axis`.
    #[track_caller]
    pub fn cumsum(self, axis: isize) -> Self {
        self.apply(CumulativeSum(axis))
    }
}

#[derive(Hash)]
struct CumulativeSum(isize);

fn accumulate<T: Arithmetic>(x: HostTensor, axis: usize) -> HostTensor {
    let (shape, [_, length, inner]) = (x.shape().to_vec(), cpu::around(x.shape(), axis));
    let mut values = x.into_values::<T>();
    cpu::for_chunks(&mut values, length * inner, &|_, block| {
        let mut rows = block.chunks_exact_mut(inner);
        let first = rows.next().expect("the axis is not empty");
        if let [mut total] = *first {
            return rows.for_each(|row| (total, row[0]) = (row[0].sum(total), row[0].sum(total)));
        }
        rows.fold(first, |totals, row| {
            row.iter_mut().zip(totals).for_each(|(value, total)| *value = value.sum(*total));
            row
        });
    });
    HostTensor::new(shape, values)
}

/// Sums along the middle axis of `[outer, length, inner]`: within each block under a triangular mask, and then across
/// the blocks' totals. Shifted sums would make a chain whose fusion doubles in size with each step.
fn lower_in_blocks(cx: &Lowering, x: Wire, shape: &Shape, longest: i64, is_inclusive: bool) -> Result<Wire> {
    let sum = |x: Wire, axes: u32| cx.add(|net| net.add_reduce(x.id, sys::Reduce::Sum, axes, false));
    // There is always some padding, so that no tensor is empty.
    let (length, blocks) = (shape[1], shape[1] / BLOCK + 1);
    let padded = cx.extend(x, shape, 1, blocks * BLOCK - length)?;
    let terms = cx.reshape(padded, &(shape[0], blocks, 1, BLOCK, shape[2]).into())?;
    let mask = (0..BLOCK * BLOCK).map(|at| at % BLOCK < at / BLOCK + usize::from(is_inclusive));
    let mask = cx.constant(HostTensor::new([BLOCK, BLOCK, 1], mask.collect()))?;
    let mut sums = sum(cx.select(mask, terms, cx.int(0, terms)?)?, 1 << 3)?;
    if longest > BLOCK as i64 {
        let (totals, most_blocks) = (sum(terms, 1 << 2 | 1 << 3)?, longest / BLOCK as i64 + 1);
        let earlier = lower_in_blocks(cx, totals, &shape.with_size(1, blocks), most_blocks, false)?;
        sums = cx.binary(sys::ElementWise::Sum, sums, cx.insert_axes(earlier, 2, 1)?)?;
    }
    let whole = shape.with_size(1, blocks * BLOCK);
    cx.narrow(cx.reshape(sums, &whole)?, &whole, 1, 0, length)
}

impl Primitive for CumulativeSum {
    fn name(&self) -> &'static str {
        "cumsum"
    }

    fn growth(&self) -> Growth {
        Growth::Total
    }

    fn infer(&self, _: &Network, inputs: &[TensorType]) -> Rule {
        resolve_axis(self.0, inputs[0].shape.len())?;
        Ok(inputs.to_vec())
    }

    fn separable_axes(&self, _: &[Vec<usize>], output: &[usize]) -> usize {
        checked_axis(self.0, output.len())
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let [x] = step.widened();
        let axis = checked_axis(self.0, x.shape().len());
        Ok(vec![if x.dtype().is_float() { accumulate::<f32>(x, axis) } else { accumulate::<i64>(x, axis) }])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let (mut x, shape) = (cx.accumulating(site.inputs[0])?, site.shape(0));
        let axis = checked_axis(self.0, x.rank);
        if cx.capabilities.latest_layers {
            let axis = cx.constant(HostTensor::new([], vec![axis as i32]))?;
            x = cx.add(|net| net.add_cumulative_sum(x.id, axis.id))?;
        } else {
            let [outer, inner] = [&shape[..axis], &shape[axis + 1..]].map(|sizes| sizes.iter().product::<Dim>());
            let rows = Shape::from((outer, shape[axis], inner));
            x = cx.reshape(lower_in_blocks(cx, cx.reshape(x, &rows)?, &rows, cx.greatest(rows[1]), true)?, shape)?;
        }
        Ok(vec![cx.wrap(x, site.output().dtype)?])
    }
}
