//! Strided views: slices, flips and broadcasts.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use super::prelude::*;
use crate::Axes;
use crate::dim::{MAX_ELEMENTS, list};

/// The bounds of a slice: `a..b`, `a..`, `..b`, `..`, or a pair `(a, b)`, whose sides may differ in type.
///
/// As in NumPy, negative bounds count from the end and bounds are clamped to the axis.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    start: Option<Dim>,
    end: Option<Dim>,
}

impl<A: Into<Dim>, B: Into<Dim>> From<(A, B)> for Span {
    fn from((start, end): (A, B)) -> Span {
        Span { start: Some(start.into()), end: Some(end.into()) }
    }
}

impl<D: Into<Dim>> From<Range<D>> for Span {
    fn from(range: Range<D>) -> Span {
        (range.start, range.end).into()
    }
}

impl<D: Into<Dim>> From<RangeFrom<D>> for Span {
    fn from(range: RangeFrom<D>) -> Span {
        Span { start: Some(range.start.into()), end: None }
    }
}

impl<D: Into<Dim>> From<RangeTo<D>> for Span {
    fn from(range: RangeTo<D>) -> Span {
        Span { start: None, end: Some(range.end.into()) }
    }
}

impl From<RangeFull> for Span {
    fn from(_: RangeFull) -> Span {
        Span::default()
    }
}

/// A position that counts from the end if it is negative.
fn wrap(net: &Network, position: Dim, length: Dim) -> Dim {
    let position = position.value().map_or(position, |value| value.clamp(-MAX_ELEMENTS - 1, MAX_ELEMENTS).into());
    position + length * net.at_least_zero(-position).min(1)
}

impl Span {
    /// The first position and the number of positions on an axis of this length.
    fn resolve(self, net: &Network, length: Dim, step: i64) -> (Dim, Dim) {
        let [start, end] = [self.start, self.end].map(|bound| bound.map(|bound| wrap(net, bound, length)));
        let at_most = |a: Dim, b: Dim| b - net.at_least_zero(b - a);
        // Each bound is clamped on its outer side only: past the other side, the slice is empty anyway.
        let (start, distance) = if step > 0 {
            let start = start.map_or(0.into(), |start| net.at_least_zero(start));
            (start, end.map_or(length, |end| at_most(end, length)) - start)
        } else {
            let start = start.map_or(length - 1, |start| at_most(start, length - 1));
            (start, start - end.map_or((-1).into(), |end| net.at_least_zero(end + 1) - 1))
        };
        (start, net.at_least_zero(distance).div_ceil(step.abs()))
    }
}

/// # Slicing
impl<'n, T: Element> Tensor<'n, T> {
    /// NumPy's `x[a:b]` on one axis.
    ///
    /// ```
    /// # use trtsmith::*;
    /// let (net, n) = (Network::new(), Dim::named("n"));
    /// let x = net.input::<f32>("x", [n]);
    /// assert_eq!(x.slice(0, -4..).size(0), n.min(4));
    /// assert_eq!((x.slice(0, 1..) - x.slice(0, ..-1)).size(0), (n - 1).max(0));
    /// ```
    #[track_caller]
    pub fn slice(self, axis: isize, span: impl Into<Span>) -> Self {
        self.slice_by(axis, span, 1)
    }

    /// NumPy's `x[a:b:step]` on one axis. The step may be negative.
    #[track_caller]
    pub fn slice_by(self, axis: isize, span: impl Into<Span>, step: i64) -> Self {
        let span = span.into();
        self.compose("slice", &[&span.start, &span.end], || self.view([(self.axis(axis)?, span, step)]))
    }

    /// TVM's `strided_slice` in its `end` mode: `x[begin[i]:end[i]:strides[i]]` on the leading axes.
    ///
    /// Strides that are left out are 1.
    #[track_caller]
    pub fn strided_slice(self, begin: impl Into<Shape>, end: impl Into<Shape>, strides: &[i64]) -> Self {
        let (begin, end) = (begin.into(), end.into());
        self.compose("strided_slice", &[&begin, &end], || {
            self.check_leading(&begin, &end, strides.len())?;
            let stride = |axis| strides.get(axis).copied().unwrap_or(1);
            self.view((0..begin.len()).map(|axis| (axis, (begin[axis], end[axis]).into(), stride(axis))))
        })
    }

    /// TVM's `strided_slice` in its `size` mode: at most `counts[i]` positions from `begin[i]` on the leading axes.
    ///
    /// A negative count takes all that is left.
    #[track_caller]
    pub fn sized_slice(self, begin: impl Into<Shape>, counts: impl Into<Shape>) -> Self {
        let (begin, counts, net) = (begin.into(), counts.into(), self.network());
        self.compose("sized_slice", &[&begin, &counts], || {
            self.check_leading(&begin, &counts, 0)?;
            self.view((0..begin.len()).map(|axis| {
                let length = self.shape()[axis];
                let start = net.at_least_zero(wrap(net, begin[axis], length));
                let count = counts[axis].value().map_or(counts[axis], |count| count.clamp(-1, MAX_ELEMENTS).into());
                (axis, (start, start + wrap(net, count.max(-1), length + 1)).into(), 1)
            }))
        })
    }

    fn check_leading(self, begin: &Shape, end: &Shape, strides: usize) -> Result<(), String> {
        if begin.len() != end.len() || begin.len() > self.rank() || strides > begin.len() {
            return Err(format!(
                "{begin}, {end} and {strides} strides do not describe a tensor's leading axes of {}",
                self.rank()
            ));
        }
        Ok(())
    }

    fn view(self, spans: impl IntoIterator<Item = (usize, Span, i64)>) -> Result<Self, String> {
        let mut slice = Slice::whole(self.shape());
        for (axis, span, step) in spans {
            if step == 0 {
                return Err("the step must not be 0".into());
            }
            slice.step[axis] = step.clamp(-MAX_ELEMENTS, MAX_ELEMENTS);
            (slice.start[axis], slice.size[axis]) = span.resolve(self.network(), slice.size[axis], slice.step[axis]);
        }
        Ok(self.apply(slice))
    }

    /// TensorRT's slice layer: `size[i]` positions from `start[i]`, `step[i]` apart. Nothing wraps or is clamped, and
    /// a position outside the tensor is an error.
    #[track_caller]
    pub fn slice_raw(self, start: impl Into<Shape>, size: impl Into<Shape>, step: &[i64]) -> Self {
        let (start, size, shape, net) = (start.into(), size.into(), self.shape(), self.network());
        self.compose("slice_raw", &[&start, &size], || {
            if [start.len(), size.len(), step.len()] != [shape.len(); 3] {
                return Err(format!("{start}, {size} and {} must each have {} entries", list(step), shape.len()));
            }
            for axis in 0..shape.len() {
                let (first, count, step, length) = (start[axis], size[axis], step[axis], shape[axis]);
                let message = || format!("start {first}, size {count} and step {step} must stay within the length {length} of axis {axis}");
                net.check_size(count)?;
                // An empty slice reads nothing, so it is in range wherever it is.
                let if_read = |slack: Dim| Fact::NotNegative(if slack.is_never_negative() { slack } else { slack * count });
                for position in [first, first + (count - 1) * step] {
                    net.require(if_read(position), message)?;
                    net.require(if_read(length - 1 - position), message)?;
                }
            }
            Ok(self.apply(Slice { start: start.clone(), size: size.clone(), step: step.to_vec() }))
        })
    }

    /// Exactly `length` positions of one axis, from `start`, which may count from the end. They must exist.
    #[track_caller]
    pub fn narrow(self, axis: isize, start: impl Into<Dim>, length: impl Into<Dim>) -> Self {
        let (start, length, net) = (start.into(), length.into(), self.network());
        self.compose("narrow", &[&start, &length], || {
            let (axis, mut slice) = (self.axis(axis)?, Slice::whole(self.shape()));
            let size = slice.size[axis];
            let message =
                || format!("start {start} and length {length} must stay within the length {size} of axis {axis}");
            let first = if net.proves(Fact::NotNegative(start)) { start } else { wrap(net, start, size) };
            net.require(Fact::NotNegative(first), message)?;
            net.require(Fact::at_most(first + length, size), message)?;
            (slice.start[axis], slice.size[axis]) = (first, length);
            Ok(self.apply(slice))
        })
    }

    /// NumPy's `x[i]` on one axis, which is removed.
    #[track_caller]
    pub fn index(self, axis: isize, position: impl Into<Dim>) -> Self {
        self.narrow(axis, position, 1).squeeze(axis)
    }

    /// Cuts one axis into parts of these sizes, which must add up to it.
    #[track_caller]
    pub fn split<const N: usize>(self, axis: isize, sizes: [impl Into<Dim>; N]) -> [Self; N] {
        let sizes = Shape::from(sizes);
        self.compose("split", &[&sizes], || {
            let length = self.shape()[self.axis(axis)?];
            let message = || format!("the sizes {sizes} must add up to the length {length} of axis {axis}");
            self.network().require(Fact::equal(sizes.iter().sum::<Dim>(), length), message)?;
            Ok(std::array::from_fn(|part| self.narrow(axis, sizes[..part].iter().sum::<Dim>(), sizes[part])))
        })
    }

    /// Cuts one axis into `N` equal parts: `let [q, k, v] = x.chunk(-1);`.
    #[track_caller]
    pub fn chunk<const N: usize>(self, axis: isize) -> [Self; N] {
        self.split(axis, [self.size(axis) / N; N])
    }

    /// Reverses the order along some axes.
    #[track_caller]
    pub fn flip(self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        self.compose("flip", &[], || {
            self.view(axes.resolve(self.rank())?.into_iter().map(|axis| (axis, (..).into(), -1)))
        })
    }

    /// Stretches axes of size 1, and adds leading ones, to reach `shape`. A size of `-1` keeps that axis as it is.
    #[track_caller]
    pub fn expand(self, shape: impl Into<Shape>) -> Self {
        let mut size = shape.into();
        self.compose("expand", &[&size.clone()], || {
            let added = size.len().checked_sub(self.rank()).ok_or(format!("{size} has fewer axes than the tensor"))?;
            let from = self.shape().splice(0..0, vec![1.into(); added]);
            let mut step = vec![1; size.len()];
            for axis in 0..size.len() {
                if size[axis] == -1 && axis >= added {
                    size[axis] = from[axis];
                } else if from[axis] != 1 {
                    self.network().same_size(from[axis], size[axis], format_args!("the sizes of axis {axis}"))?;
                } else if size[axis] != 1 {
                    step[axis] = 0;
                }
            }
            let x = if added > 0 { self.reshape(&from) } else { self };
            Ok(if size == from { x } else { x.apply(Slice { start: vec![0; size.len()].into(), size, step }) })
        })
    }

    /// Repeats the whole tensor along each axis, as `numpy.tile`.
    #[track_caller]
    pub fn tile(self, repeats: impl Into<Shape>) -> Self {
        let repeats = repeats.into();
        self.compose("tile", &[&repeats], || {
            repeats.iter().try_for_each(|&count| self.network().check_size(count))?;
            let mut shape = self.shape().splice(0..0, vec![1.into(); repeats.len().saturating_sub(self.rank())]);
            let mut x = self;
            for (axis, &count) in (shape.len() - repeats.len()..).zip(repeats.iter()).filter(|(_, count)| **count != 1)
            {
                let (outer, inner): (Dim, Dim) = (shape[..axis].iter().product(), shape[axis..].iter().product());
                x = x.reshape((outer, 1, inner)).expand((outer, count, inner));
                shape[axis] = shape[axis] * count;
            }
            Ok(x.reshape(shape))
        })
    }
}

/// Its maker has made sure that every position it reads exists.
#[derive(Hash)]
struct Slice {
    start: Shape,
    size: Shape,
    step: Vec<i64>,
}

impl Slice {
    fn whole(size: Shape) -> Slice {
        Slice { start: vec![0; size.len()].into(), step: vec![1; size.len()], size }
    }
}

impl Primitive for Slice {
    fn name(&self) -> &'static str {
        "slice"
    }

    fn sizes(&self) -> Vec<Dim> {
        [&self.start[..], &self.size].concat()
    }

    fn infer(&self, _: &Network, inputs: &[TensorType]) -> Rule {
        Ok(vec![inputs[0].with_shape(&self.size)])
    }

    fn separable_axes(&self, operands: &[Vec<usize>], output: &[usize]) -> usize {
        // A tile knows no symbol's value.
        let Some(start) = self.start.fixed() else { return 0 };
        let is_whole = |&axis: &usize| match self.step[axis] {
            0 => operands[0][axis] == 1,
            step => (start[axis], step, operands[0][axis]) == (0, 1, output[axis]),
        };
        (0..output.len()).take_while(is_whole).count()
    }

    fn only_copies(&self) -> bool {
        true
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let ([x], shape) = (step.take(), step.output_shape(0)?);
        let (mut strides, mut offset) = (cpu::strides(x.shape()), 0);
        for (axis, stride) in strides.iter_mut().enumerate() {
            offset += step.value(self.start[axis])? as isize * *stride;
            *stride *= if shape[axis] > 1 { self.step[axis] as isize } else { 0 };
        }
        Ok(vec![cpu::copy_strided(&x, &shape, offset, strides)?])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        // A step longer than any axis is never taken, and TensorRT holds steps in 32 bits.
        let steps: Vec<i64> = self.step.iter().map(|&step| step.clamp(-i64::from(i32::MAX), i32::MAX.into())).collect();
        // TensorRT checks the start of an empty slice too.
        let start = self
            .start
            .iter()
            .zip(self.size.iter())
            .map(|(&start, &size)| if cx.may_be_zero(size) { start * size.min(1) } else { start });
        Ok(vec![cx.slice(site.inputs[0], &start.collect(), &self.size, &steps, sys::SampleMode::Strict, None)?])
    }
}
