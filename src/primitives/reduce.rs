//! Reductions over some axes.

use super::binary::Arithmetic;
use super::prelude::*;
use crate::Axes;
use crate::element::Convert;

#[derive(Clone, Copy, PartialEq, Hash)]
enum Op {
    Sum,
    Prod,
    Max,
    Min,
    Mean,
}

macro_rules! reductions {
    ($($bound:ident $name:ident $keeping:ident $op:ident $doc:literal;)*) => {$(
        impl<T: $bound> Tensor<'_, T> {
            #[doc = $doc]
            #[track_caller]
            pub fn $name(self, axes: impl Into<Axes>) -> Self {
                self.apply(Reduce { op: Op::$op, axes: axes.into(), keep: false })
            }

            #[doc = concat!("As [`", stringify!($name), "`](Tensor::", stringify!($name), "), keeping the axes with size 1.")]
            #[track_caller]
            pub fn $keeping(self, axes: impl Into<Axes>) -> Self {
                self.apply(Reduce { op: Op::$op, axes: axes.into(), keep: true })
            }
        }
    )*};
}

reductions! {
    Number sum sum_keepdim Sum "The sum over some axes, which are removed. `..` means all of them.";
    Number prod prod_keepdim Prod "The product over some axes.";
    Number max max_keepdim Max "The largest element over some axes; the type's least value if there are none.";
    Number min min_keepdim Min "The smallest element over some axes; the type's greatest value if there are none.";
    Float mean mean_keepdim Mean "The mean over some axes; NaN if they are empty.";
}

#[derive(Hash)]
struct Reduce {
    op: Op,
    axes: Axes,
    keep: bool,
}

impl Reduce {
    fn axes(&self, rank: usize) -> Vec<usize> {
        let mut axes = self.axes.resolve(rank).expect("`infer` accepted the axes");
        axes.sort_unstable();
        axes
    }

    /// The result over no elements.
    fn identity(&self, dtype: DType) -> Scalar {
        match self.op {
            Op::Sum => Scalar::Int(0),
            Op::Prod => Scalar::Int(1),
            Op::Max => dtype.extremes().0,
            Op::Min => dtype.extremes().1,
            Op::Mean => Scalar::Float(f64::NAN),
        }
    }
}

/// Folds the middle axis of `[outer, length, inner]` in the type `A`.
fn fold<T: Element, A: From<T> + Copy + Sync>(
    x: &[T],
    [length, inner]: [usize; 2],
    output: &mut [T],
    start: A,
    add: impl Fn(A, A) -> A + Sync,
    finish: impl Fn(A) -> T + Sync,
) {
    cpu::for_chunks(output, inner * cpu::GRAIN.div_ceil(length * inner), &|first, chunk| {
        let blocks = x[first * length..].chunks(length * inner);
        if inner == 1 {
            let row = |block: &[T]| finish(cpu::combine(block, start, A::from, &add));
            return chunk.iter_mut().zip(blocks).for_each(|(result, block)| *result = row(block));
        }
        for (results, block) in chunk.chunks_mut(inner).zip(blocks) {
            let mut totals = vec![start; inner];
            for row in block.chunks(inner) {
                totals.iter_mut().zip(row).for_each(|(total, &value)| *total = add(*total, value.into()));
            }
            results.iter_mut().zip(totals).for_each(|(result, total)| *result = finish(total));
        }
    });
}

impl Primitive for Reduce {
    fn name(&self) -> &'static str {
        ["sum", "prod", "max", "min", "mean"][self.op as usize]
    }

    fn growth(&self) -> Growth {
        match self.op {
            Op::Sum => Growth::Total,
            Op::Prod => Growth::Power,
            _ => Growth::None,
        }
    }

    fn infer(&self, _: &Network, inputs: &[TensorType]) -> Rule {
        let (axes, shape) = (self.axes.resolve(inputs[0].shape.len())?, &inputs[0].shape);
        let size = |axis| if axes.contains(&axis) { self.keep.then(|| 1.into()) } else { Some(shape[axis]) };
        Ok(vec![inputs[0].with_shape(Shape::from_iter((0..shape.len()).filter_map(size)))])
    }

    fn separable_axes(&self, operands: &[Vec<usize>], output: &[usize]) -> usize {
        self.axes(operands[0].len()).first().map_or(output.len(), |&first| first)
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let (identity, shape) = (self.identity(step.inputs[0].dtype()), step.output_shape(0)?);
        let [x] = step.widened();
        if x.len() == 0 {
            return Ok(vec![cpu::copy_strided(
                &HostTensor::scalar(x.dtype(), identity),
                &shape,
                0,
                vec![0; shape.len()],
            )?]);
        }
        // Bring the axes together, where the last of them is.
        let (rank, axes) = (x.shape().len(), self.axes(x.shape().len()));
        let end = axes.last().map_or(rank, |last| last + 1);
        let order = (0..end).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).chain(end..rank);
        let sizes = [axes.iter().map(|&axis| x.shape()[axis]).product(), x.shape()[end..].iter().product()];
        let x = cpu::permuted(x, &Vec::from_iter(order))?;

        if x.dtype() == DType::I64 {
            let (x, mut output, start) = (x.values::<i64>(), zeroed(&shape)?, i64::from_scalar(identity));
            match self.op {
                Op::Sum | Op::Mean => fold(x, sizes, &mut output, start, i64::sum, |a| a),
                Op::Prod => fold(x, sizes, &mut output, start, i64::product, |a| a),
                Op::Max => fold(x, sizes, &mut output, start, i64::larger, |a| a),
                Op::Min => fold(x, sizes, &mut output, start, i64::smaller, |a| a),
            }
            return Ok(vec![HostTensor::new(shape, output)]);
        }
        let (x, mut output, start) = (x.values::<f32>(), zeroed(&shape)?, f32::from_scalar(identity));
        let count = if self.op == Op::Mean { sizes[0] as f64 } else { 1.0 };
        match self.op {
            Op::Sum | Op::Mean => fold(x, sizes, &mut output, 0.0, |a: f64, b| a + b, |a| (a / count) as f32),
            Op::Prod => fold(x, sizes, &mut output, 1.0, |a: f64, b| a * b, |a| a as f32),
            Op::Max => fold(x, sizes, &mut output, start, f32::larger, |a| a),
            Op::Min => fold(x, sizes, &mut output, start, f32::smaller, |a| a),
        }
        Ok(vec![HostTensor::new(shape, output)])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let (x, dtype) = (site.inputs[0], site.output().dtype);
        let mask = self.axes(x.rank).iter().map(|axis| 1 << axis).sum();
        if mask == 0 {
            return Ok(vec![x]);
        }
        if site.shape(0).has_no_elements() {
            return Ok(vec![cx.fill(site.output(), self.identity(dtype))?]);
        }
        let op = [sys::Reduce::Sum, sys::Reduce::Prod, sys::Reduce::Max, sys::Reduce::Min, sys::Reduce::Avg];
        let reduce = |op| move |x: Wire| cx.add(|net| net.add_reduce(x.id, op, mask, self.keep));
        Ok(vec![match self.op {
            Op::Max | Op::Min => cx.spreading_nan(x, reduce(op[self.op as usize]), reduce(sys::Reduce::Max))?,
            _ => cx.wrap(reduce(op[self.op as usize])(cx.accumulating(x)?)?, dtype)?,
        }])
    }
}
