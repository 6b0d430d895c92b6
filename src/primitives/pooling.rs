//! Max and average pooling, in one to three dimensions.

use super::binary::Arithmetic;
use super::prelude::*;
use super::window::{Sliding, Window, sliding_setters, spatial_axes};
use crate::PerAxis;
use crate::cpu::Patches;

/// TensorRT's limit on the number of taps in a window.
const MAX_TAPS: usize = 100_000;

/// A pooling window, with PyTorch's defaults.
#[derive(Clone, Debug)]
pub struct Pool {
    size: PerAxis,
    sliding: Sliding,
    ceil: bool,
    count_padding: bool,
}

impl Pool {
    /// A window of this size, whose stride is also its size.
    pub fn new(size: impl Into<PerAxis>) -> Pool {
        let size = size.into();
        Pool { sliding: Sliding::new(size.clone()), size, ceil: false, count_padding: true }
    }

    sliding_setters!();

    /// Keeps a last window that hangs over the end, provided that it starts before the trailing padding.
    pub fn ceil_mode(self, ceil: bool) -> Self {
        Pool { ceil, ..self }
    }

    /// Whether an average counts the padding as zeros, which it does by default.
    pub fn count_padding(self, count_padding: bool) -> Self {
        Pool { count_padding, ..self }
    }
}

/// # Pooling
///
/// The input is `[batch, channels, ...]` with one to three spatial axes.
impl<T: Float> Tensor<'_, T> {
    /// The largest element under each position of the window. Padding is minus infinity.
    #[track_caller]
    pub fn max_pool(self, pool: Pool) -> Self {
        self.compose("max_pool", &[], || self.pool(&pool, Kind::Max))
    }

    /// The mean under each position of the window.
    #[track_caller]
    pub fn avg_pool(self, pool: Pool) -> Self {
        self.compose("avg_pool", &[], || self.pool(&pool, Kind::Mean { count_padding: pool.count_padding }))
    }

    fn pool(self, pool: &Pool, kind: Kind) -> Result<Self, String> {
        let axes = spatial_axes(&self.shape())?;
        let window = pool.sliding.resolve(&pool.size, axes)?;
        let is_plain =
            |axis: usize| window.dilation[axis] == 1 && window.before[axis].max(window.after[axis]) < window.size[axis];
        let taps = window.size.iter().try_fold(1usize, |taps, &size| taps.checked_mul(size));
        // TensorRT-RTX does not always treat an average's padding as it is told to.
        let is_padded_mean = kind != Kind::Max && window.before.iter().chain(&window.after).any(|&size| size > 0);
        if !pool.ceil && !is_padded_mean && (0..axes).all(is_plain) && taps.is_some_and(|taps| taps < MAX_TAPS) {
            return Ok(self.apply(Pooling { window, is_max: kind == Kind::Max }));
        }
        // Both kinds are separable, so what TensorRT's layer cannot do is done one axis at a time.
        let pooled = (0..axes).try_fold(self.cast::<f32>(), |x, axis| x.pool_axis(&window, axis, pool.ceil, kind));
        Ok(pooled?.cast())
    }
}

impl Tensor<'_, f32> {
    fn pool_axis(self, window: &Window, spatial: usize, ceil: bool, kind: Kind) -> Result<Self, String> {
        let (net, shape, axis) = (self.network(), self.shape(), spatial + 2);
        let (size, stride, dilation) = (window.size[spatial], window.stride[spatial], window.dilation[spatial]);
        let (length, before, after) = (shape[axis], window.before[spatial], window.after[spatial]);
        let slack = if ceil { stride - 1 } else { 0 };
        let mut count = (window.travel(net, spatial, length, slack)? + slack) / stride + 1;
        if ceil {
            count = count - (count - (length + before).div_ceil(stride)).max(0).min(1);
        }
        let covered = (count - 1) * stride + window.span(spatial);
        // Where each tap of each window falls in the padded axis.
        let taps = net.arange(count).unsqueeze(1) * stride + net.arange(size) * dilation;
        let padding = if kind == Kind::Max { f64::NEG_INFINITY } else { 0.0 };
        let padded = self.pad(axis as isize, before, covered - length - before, padding);
        let windows = padded.gather(axis as isize, taps);
        let Kind::Mean { count_padding } = kind else { return Ok(windows.max(axis as isize + 1)) };
        let counted =
            if count_padding { taps.lt(length + before + after) } else { taps.ge(before) & taps.lt(length + before) };
        Ok(windows.sum(axis as isize + 1) / counted.cast::<f32>().sum(1).along(axis, shape.len()))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Max,
    Mean { count_padding: bool },
}

#[derive(Hash)]
struct Pooling {
    /// Padded only for a maximum.
    window: Window,
    is_max: bool,
}

impl Primitive for Pooling {
    fn name(&self) -> &'static str {
        "pool"
    }

    fn role(&self) -> Role<'_> {
        if self.is_max { Role::MaxPool } else { Role::Other }
    }

    fn infer(&self, net: &Network, inputs: &[TensorType]) -> Rule {
        Ok(vec![inputs[0].with_shape(self.window.output(net, &inputs[0].shape, inputs[0].shape[1])?)])
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let ([x], shape) = (step.widened(), step.output_shape(0)?);
        let (pixels, positions) = (x.shape()[2..].iter().product::<usize>(), shape[2..].iter().product());
        let runs = Patches::tiles(&self.window, &x.shape()[2..], &shape[2..], positions).remove(0).runs;
        let count = self.window.taps() as f32;
        let mut output = zeroed::<f32>(&shape)?;
        cpu::for_chunks(&mut output, positions, &|start, pooled| {
            let plane = &x.values()[start / positions * pixels..];
            if self.is_max {
                pooled.fill(f32::NEG_INFINITY);
                runs.iter().for_each(|run| run.read(pooled, plane, |best, pixel| *best = best.larger(pixel)));
            } else {
                runs.iter().for_each(|run| run.read(pooled, plane, |sum, pixel| *sum += pixel));
                pooled.iter_mut().for_each(|sum| *sum /= count);
            }
        });
        Ok(vec![HostTensor::new(shape, output)])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let (x, window, is_max) = (site.inputs[0], &self.window, self.is_max);
        let pool = |x| window.lower(cx, [x], |[x], window| cx.add(|net| net.add_pooling(x.id, is_max, window)));
        Ok(vec![match is_max {
            _ if cx.is_left_in_f16(x) => pool(x)?,
            true => cx.spreading_nan(x, pool, pool)?,
            false => pool(cx.accumulating(x)?)?,
        }])
    }
}
