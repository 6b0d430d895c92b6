//! Where a sliding window reads: shared by convolution and pooling.

use std::ops::Range;

use crate::primitives::Window;

/// Consecutive positions of the window at which one of its taps is inside the image.
pub(crate) struct Run {
    pub tap: usize,
    /// Counted from the start of the tile.
    pub positions: Range<usize>,
    /// The pixel under the tap at the first position; the others follow at the stride.
    first_pixel: usize,
    stride: usize,
}

impl Run {
    /// Calls `f` with each position's slot and the pixel under the tap there.
    #[inline]
    pub fn read(&self, slots: &mut [f32], image: &[f32], f: impl Fn(&mut f32, f32)) {
        let (slots, pixels) = (&mut slots[self.positions.clone()], &image[self.first_pixel..]);
        match self.stride {
            1 => slots.iter_mut().zip(pixels).for_each(|(slot, &pixel)| f(slot, pixel)),
            stride => slots.iter_mut().enumerate().for_each(|(at, slot)| f(slot, pixels[at * stride])),
        }
    }
}

/// A tile of the window's positions, in row-major order.
pub(crate) struct Patches {
    pub positions: Range<usize>,
    pub runs: Vec<Run>,
}

impl Patches {
    /// Splits the `grid` of positions over `image` into tiles of about `tile` positions.
    pub fn tiles(window: &Window, image: &[usize], grid: &[usize], tile: usize) -> Vec<Patches> {
        let count: usize = grid.iter().product();
        let tile = count.div_ceil(count.div_ceil(tile).max(1)).max(1);
        (0..count)
            .step_by(tile)
            .map(|start| Patches::new(window, image, grid, start..count.min(start + tile)))
            .collect()
    }

    fn new(window: &Window, image: &[usize], grid: &[usize], positions: Range<usize>) -> Patches {
        let last = grid.len() - 1;
        let (width, stride, before) = (grid[last], window.stride[last], window.before[last]);
        // The first pixel of the image row that a tap reads, for one row of the grid.
        let image_row = |mut tap: usize, mut row: usize| {
            let (mut pixel, mut pitch) = (0, image[last]);
            for axis in (0..last).rev() {
                let padded = row % grid[axis] * window.stride[axis] + tap % window.size[axis] * window.dilation[axis];
                pixel += pitch * padded.checked_sub(window.before[axis]).filter(|&at| at < image[axis])?;
                (tap, row, pitch) = (tap / window.size[axis], row / grid[axis], pitch * image[axis]);
            }
            Some(pixel)
        };

        let mut runs = Vec::new();
        for tap in 0..window.taps() {
            let offset = tap % window.size[last] * window.dilation[last];
            let first = before.saturating_sub(offset).div_ceil(stride);
            let end = (image[last] + before).saturating_sub(offset).div_ceil(stride).min(width);
            for row in positions.start / width..positions.end.div_ceil(width) {
                let (from, to) = (positions.start.max(row * width + first), positions.end.min(row * width + end));
                if let Some(pixel) = image_row(tap / window.size[last], row).filter(|_| from < to) {
                    let first_pixel = pixel + (from - row * width) * stride + offset - before;
                    runs.push(Run {
                        tap,
                        positions: from - positions.start..to - positions.start,
                        first_pixel,
                        stride,
                    });
                }
            }
        }
        Patches { positions, runs }
    }
}
