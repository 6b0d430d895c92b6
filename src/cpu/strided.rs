//! Walking several strided arrays at once, which covers broadcasting, slicing and transposing.

use super::{GRAIN, for_chunks, vectorized};
use crate::host::zeroed;
use crate::{Element, HostTensor, Result, with_element};

/// The strides of a row-major array, in elements.
pub(crate) fn strides(shape: &[usize]) -> Vec<isize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>().cast_signed()).collect()
}

/// The strides that stretch a row-major array to `rank` axes.
pub(crate) fn broadcast_strides(shape: &[usize], rank: usize) -> Vec<isize> {
    let own = shape.iter().zip(strides(shape)).map(|(&size, stride)| if size == 1 { 0 } else { stride });
    std::iter::repeat_n(0, rank - shape.len()).chain(own).collect()
}

/// Visits a row-major output together with `N` strided operands.
pub(crate) struct Walk<const N: usize> {
    /// Sizes and the operands' strides, innermost first, with axes merged wherever all operands allow it.
    axes: Vec<(usize, [isize; N])>,
}

/// Gets a run of the output, and each operand's first position and step.
type Row<'a, T, const N: usize> = &'a (dyn Fn(&mut [T], [isize; N], [isize; N]) + Sync);

impl<const N: usize> Walk<N> {
    pub fn new(shape: &[usize], strides: [Vec<isize>; N]) -> Self {
        let mut axes: Vec<(usize, [isize; N])> = Vec::new();
        for (axis, &size) in shape.iter().enumerate().rev().filter(|(_, size)| **size != 1) {
            let steps = std::array::from_fn(|operand| strides[operand][axis]);
            match axes.last_mut() {
                Some((inner, inner_steps)) if inner_steps.map(|step| step * inner.cast_signed()) == steps => {
                    *inner *= size
                }
                _ => axes.push((size, steps)),
            }
        }
        if axes.is_empty() {
            axes.push((1, [0; N]));
        }
        Walk { axes }
    }

    pub fn broadcasting(shape: &[usize], operands: [&HostTensor; N]) -> Self {
        Walk::new(shape, operands.map(|operand| broadcast_strides(operand.shape(), shape.len())))
    }

    pub fn run<T: Send>(&self, output: &mut [T], row: Row<T, N>) {
        for_chunks(output, GRAIN, &|start, mut chunk| {
            let mut rest = start;
            let mut index = Vec::from_iter(self.axes.iter().map(|(size, _)| {
                let position = rest % size;
                rest /= size;
                position
            }));
            while !chunk.is_empty() {
                let offset = |operand: usize| {
                    index.iter().zip(&self.axes).map(|(at, axis)| at.cast_signed() * axis.1[operand]).sum()
                };
                let (run, later) = chunk.split_at_mut(chunk.len().min(self.axes[0].0 - index[0]));
                row(run, std::array::from_fn(offset), self.axes[0].1);
                (chunk, index[0]) = (later, 0);
                for (at, (size, _)) in index.iter_mut().zip(&self.axes).skip(1) {
                    *at += 1;
                    if at != size {
                        break;
                    }
                    *at = 0;
                }
            }
        });
    }
}

/// The elements at `offset + index · strides`, which must all be inside `x`.
pub(crate) fn copy_strided(x: &HostTensor, shape: &[usize], offset: isize, strides: Vec<isize>) -> Result<HostTensor> {
    let walk = Walk::new(shape, [strides]);
    with_element!(x.dtype(), T => {
        let (source, mut output) = (x.values::<T>(), zeroed::<T>(shape)?);
        walk.run(&mut output, &|run, [first], [step]| match (first + offset, step) {
            (first, 1) => run.copy_from_slice(&source[first as usize..][..run.len()]),
            (first, 0) => run.fill(source[first as usize]),
            (first, _) => (0..).zip(run).for_each(|(at, value)| *value = source[(first + at * step) as usize]),
        });
        Ok(HostTensor::new(shape, output))
    })
}

pub(crate) fn permuted(x: HostTensor, order: &[usize]) -> Result<HostTensor> {
    let shape: Vec<usize> = order.iter().map(|&axis| x.shape()[axis]).collect();
    if order.iter().filter(|&&axis| x.shape()[axis] != 1).is_sorted() {
        return Ok(x.reshaped(shape));
    }
    let strides = strides(x.shape());
    copy_strided(&x, &shape, 0, order.iter().map(|&axis| strides[axis]).collect())
}

/// `f(a, b)` for each element, with broadcasting.
pub(crate) fn zip<T: Element, O: Element>(
    a: &HostTensor,
    b: &HostTensor,
    shape: &[usize],
    f: impl Fn(T, T) -> O + Sync,
) -> Result<HostTensor> {
    let (walk, mut output) = (Walk::broadcasting(shape, [a, b]), zeroed::<O>(shape)?);
    let (a, b) = (a.values::<T>(), b.values::<T>());
    walk.run(&mut output, &|run, [i, j], steps| {
        let (a, b) = (&a[i as usize..], &b[j as usize..]);
        // Along the innermost axis, a broadcast operand is either contiguous or constant.
        vectorized!(match steps {
            [0, _] => run.iter_mut().zip(b).for_each(|(out, &y)| *out = f(a[0], y)),
            [_, 0] => run.iter_mut().zip(a).for_each(|(out, &x)| *out = f(x, b[0])),
            _ => run.iter_mut().zip(a).zip(b).for_each(|((out, &x), &y)| *out = f(x, y)),
        })
    });
    Ok(HostTensor::new(shape, output))
}

/// As `zip`, but writes over `a` if nothing else needs it.
pub(crate) fn update<T: Element>(
    mut a: HostTensor,
    b: &HostTensor,
    shape: &[usize],
    f: impl Fn(T, T) -> T + Sync,
) -> Result<HostTensor> {
    let fits = a.shape() == shape;
    let Some(output) = a.values_mut::<T>().filter(|_| fits) else { return zip(&a, b, shape, f) };
    let (walk, b) = (Walk::broadcasting(shape, [b]), b.values::<T>());
    walk.run(output, &|run, [j], [step]| {
        vectorized!(match (&b[j as usize..], step) {
            (&[y, ..], 0) => run.iter_mut().for_each(|x| *x = f(*x, y)),
            (b, _) => run.iter_mut().zip(b).for_each(|(x, &y)| *x = f(*x, y)),
        })
    });
    Ok(a)
}
