//! Average pooling to a given size.

use crate::dim::Fact;
use crate::{Float, Shape, Tensor};

impl<T: Float> Tensor<'_, T> {
    /// PyTorch's adaptive average pooling: the trailing axes shrink or grow to `sizes`.
    #[track_caller]
    pub fn adaptive_avg_pool(self, sizes: impl Into<Shape>) -> Self {
        let (sizes, shape, net) = (sizes.into(), self.shape(), self.network());
        self.compose("adaptive_avg_pool", &[&sizes], || {
            let first = shape.len().checked_sub(sizes.len()).ok_or(format!("{sizes} has more axes than the tensor"))?;
            let mut x = self.cast::<f32>();
            for (position, &size) in (first..).zip(sizes.iter()) {
                let (length, axis) = (shape[position], position as isize);
                for extent in [length, size] {
                    net.require(Fact::at_most(1, extent), || format!("axis {axis} must not be empty"))?;
                }
                if length % size == 0 {
                    x = x.unflatten(axis, (size, length / size)).mean(axis + 1);
                    continue;
                }
                let cell = net.arange(size).unsqueeze(1);
                let (start, end) =
                    ((cell * length).div_trunc(size), ((cell + 1) * length + (size - 1)).div_trunc(size));
                let taps = start + net.arange(length.div_ceil(size) + 1);
                // A tap past the end of its cell points past the axis, where a gather reads zero.
                let total = x.gather(axis, taps.lt(end).select(taps, length)).sum(axis + 1);
                x = total / (end - start).cast::<f32>().along(position, shape.len());
            }
            Ok(x.cast())
        })
    }
}
