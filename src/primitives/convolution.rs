//! Convolution and its transpose, in one to three dimensions.

use super::prelude::*;
use super::window::{Sliding, Window, sliding_setters, spatial_axes};
use crate::cpu::{Matrix, Patches};
use crate::{PerAxis, Weights};

/// About how many f32 values one tile of patches holds, so that it stays in the cache.
const TILE_VALUES: usize = 1 << 18;

/// A convolution's options, with PyTorch's defaults.
#[derive(Clone, Debug)]
pub struct Conv {
    sliding: Sliding,
    groups: usize,
    output_padding: PerAxis,
    same_padding: bool,
    has_bias: bool,
}

impl Default for Conv {
    fn default() -> Conv {
        Conv {
            sliding: Sliding::new(1.into()),
            groups: 1,
            output_padding: 0.into(),
            same_padding: false,
            has_bias: true,
        }
    }
}

impl Conv {
    /// Stride 1, no padding, no dilation, one group, and a bias.
    pub fn new() -> Conv {
        Conv::default()
    }

    sliding_setters!();

    /// The padding that keeps the size at stride 1. Where it is odd, the extra goes after.
    pub fn same_padding(self) -> Self {
        Conv { same_padding: true, ..self }
    }

    /// Splits the channels into groups that are convolved separately.
    pub fn groups(self, groups: usize) -> Self {
        Conv { groups, ..self }
    }

    /// Extra positions at the end of a transposed convolution's output.
    pub fn output_padding(self, padding: impl Into<PerAxis>) -> Self {
        Conv { output_padding: padding.into(), ..self }
    }

    /// Reads no `bias` from the checkpoint.
    pub fn no_bias(self) -> Self {
        Conv { has_bias: false, ..self }
    }

    fn per_group(&self, channels: Dim, what: &str) -> Result<usize, String> {
        match channels.as_usize() {
            Some(count @ 1..) if self.groups > 0 && count % self.groups == 0 => Ok(count / self.groups),
            _ => Err(format!(
                "the {channels} {what} channels must be a fixed, positive multiple of {} groups",
                self.groups
            )),
        }
    }
}

/// # Convolution
///
/// The input is `[batch, channels, ...]` with one to three spatial axes.
impl<T: Float> Tensor<'_, T> {
    /// PyTorch's `nn.Conv1d`, `Conv2d` or `Conv3d`, with `weight` and `bias` from the checkpoint.
    ///
    /// ```
    /// # use trtsmith::*;
    /// let (net, h) = (Network::new(), Dim::named("h"));
    /// let x = net.input::<f16>("x", (1, 3, h, 224));
    /// let y = x.conv(Weights::random(0).at("conv1"), 64, 7, Conv::new().stride(2).padding(3));
    /// assert_eq!(y.shape(), (1, 64, (h + 1) / 2, 112).into());
    /// assert_eq!(y.max_pool(Pool::new(2)).size(3), 56);
    /// ```
    #[track_caller]
    pub fn conv(self, weights: Weights, channels: usize, kernel: impl Into<PerAxis>, options: Conv) -> Self {
        self.conv_from(&weights, channels, &kernel.into(), &options, false)
    }

    /// PyTorch's `nn.ConvTranspose1d`, `2d` or `3d`, with `weight` and `bias` from the checkpoint.
    #[track_caller]
    pub fn conv_transpose(self, weights: Weights, channels: usize, kernel: impl Into<PerAxis>, options: Conv) -> Self {
        self.conv_from(&weights, channels, &kernel.into(), &options, true)
    }

    /// Convolution with a filter `[out, in / groups, ...]` that may be any tensor of fixed shape.
    #[track_caller]
    pub fn conv_with(self, filter: Self, bias: Option<Self>, options: Conv) -> Self {
        self.compose("conv", &[&filter, &bias], || self.convolve(filter, bias, &options, false))
    }

    /// Transposed convolution with a filter `[in, out / groups, ...]` that may be any tensor of fixed shape.
    #[track_caller]
    pub fn conv_transpose_with(self, filter: Self, bias: Option<Self>, options: Conv) -> Self {
        self.compose("conv_transpose", &[&filter, &bias], || self.convolve(filter, bias, &options, true))
    }

    #[track_caller]
    fn conv_from(self, weights: &Weights, channels: usize, kernel: &PerAxis, options: &Conv, transposed: bool) -> Self {
        let (net, shape) = (self.network(), self.shape());
        self.compose(if transposed { "conv_transpose" } else { "conv" }, &[], || {
            let kernel = kernel.resolve("kernel", spatial_axes(&shape)?, 1)?;
            let (inputs, outputs) =
                (options.per_group(shape[1], "input")?, options.per_group(channels.into(), "output")?);
            let leading = if transposed { [inputs * options.groups, outputs] } else { [channels, inputs] };
            let filter = net.weight(weights.at("weight"), [&leading[..], &kernel].concat());
            let bias = options.has_bias.then(|| net.weight(weights.at("bias"), [channels]));
            self.convolve(filter, bias, options, transposed)
        })
    }

    fn convolve(self, filter: Self, bias: Option<Self>, options: &Conv, transposed: bool) -> Result<Self, String> {
        let axes = spatial_axes(&self.shape())?;
        let sizes = filter.shape().fixed().filter(|sizes| sizes.len() == axes + 2);
        let sizes = sizes.ok_or(format!("the filter must have {} axes of fixed size", axes + 2))?;
        let mut window = options.sliding.resolve(&sizes[2..].into(), axes)?;
        if options.same_padding {
            window.before = (0..axes).map(|axis| (window.span(axis) - 1) / 2).collect();
            window.after = (0..axes).map(|axis| window.span(axis) / 2).collect();
        }
        let extra = options.output_padding.resolve("output padding", axes, 0)?;
        if !transposed && extra.iter().any(|&extra| extra > 0) {
            return Err("only a transposed convolution has output padding".into());
        }
        let inputs = options.per_group(self.shape()[1], "input")?;
        let (expected, outputs) = match transposed {
            true => (sizes[0].into(), options.per_group(Dim::from(sizes[1]) * options.groups, "output")?),
            false => (Dim::from(sizes[1]) * options.groups, options.per_group(sizes[0].into(), "output")?),
        };
        self.network().same_size(self.shape()[1], expected, "the channels of the input and the filter")?;
        if transposed {
            let spread = self.convolve_transposed(filter, window, options.groups, &extra)?;
            return bias.map_or(Ok(spread), |bias| {
                self.network().same_shape(&bias.shape(), &[spread.size(1)], "the bias and the output channels")?;
                Ok(spread + bias.along(1, axes + 2))
            });
        }
        let operands = Vec::from_iter([self, filter].into_iter().chain(bias).map(|operand| operand.handle));
        Ok(self.network().add(Convolution { window, groups: options.groups, inputs, outputs }, &operands))
    }

    /// An ordinary convolution with one set of output channels for each phase of the stride, which are then
    /// interleaved. It does the same work as TensorRT's layer, for which TensorRT-RTX often finds no kernel.
    fn convolve_transposed(
        self,
        mut filter: Self,
        window: Window,
        groups: usize,
        extra: &[usize],
    ) -> Result<Self, String> {
        let (net, shape, mut reach) = (self.network(), self.shape(), Vec::new());
        for (spatial, &stride) in window.stride.iter().enumerate() {
            let (axis, span) = (spatial as isize + 2, window.span(spatial));
            let taps = span.div_ceil(stride);
            // Where each tap of each phase is in the filter. Past its end, a gather reads the zeros between taps.
            let offsets = net.range(taps - 1, -1, -1) * stride + net.arange(stride).unsqueeze(1);
            let (dilation, size) = (window.dilation[spatial], window.size[spatial]);
            let places = (offsets % dilation).eq(0).select(offsets.div_trunc(dilation), size);
            filter = filter.gather(axis, places).move_axis(axis, 2).flatten(1, 2);
            reach.push(taps - 1);
        }
        let filter = filter.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1);
        let mut output = self.conv_with(filter, None, Conv::new().groups(groups).padding(reach));
        for (spatial, &stride) in window.stride.iter().enumerate().rev() {
            let (axis, before) = (spatial as isize + 2, window.before[spatial]);
            let size = (shape[spatial + 2] - 1) * stride + window.span(spatial) + extra[spatial]
                - before
                - window.after[spatial];
            net.require(Fact::at_most(1, size), || format!("the padding must leave some of axis {axis}, not {size}"))?;
            output = output.unflatten(1, (-1, stride)).move_axis(2, axis + 1).flatten(axis, axis + 1);
            let missing = size + before - output.size(axis);
            output = if net.proves(Fact::at_most(missing, 0)) { output } else { output.pad(axis, 0, missing, 0) }
                .narrow(axis, before, size);
        }
        Ok(output)
    }
}

#[derive(Hash)]
struct Convolution {
    window: Window,
    groups: usize,
    /// Channels in each group.
    inputs: usize,
    outputs: usize,
}

impl Convolution {
    /// One group of one image: the patches under each tile become a matrix, which the filter multiplies.
    fn convolve_group(&self, tiles: &[Patches], image: &[f32], filter: &[f32], output: &mut [f32], parallel: bool) {
        let (taps, pixels, positions) = (self.window.taps(), image.len() / self.inputs, output.len() / self.outputs);
        let mut patches = Vec::new();
        for tile in tiles {
            let (width, output) = (tile.positions.len(), &mut output[tile.positions.start..]);
            if self.outputs == 1 {
                for (plane, filter) in image.chunks(pixels).zip(filter.chunks(taps)) {
                    tile.runs
                        .iter()
                        .for_each(|run| run.read(output, plane, |sum, pixel| *sum += filter[run.tap] * pixel));
                }
                continue;
            }
            patches.clear();
            patches.resize(self.inputs * taps * width, 0.0);
            for (plane, rows) in image.chunks(pixels).zip(patches.chunks_mut(taps * width)) {
                tile.runs
                    .iter()
                    .for_each(|run| run.read(&mut rows[run.tap * width..], plane, |slot, pixel| *slot = pixel));
            }
            let filter = Matrix::new(filter, self.outputs, self.inputs * taps);
            cpu::multiply_into(output, positions, filter, Matrix::new(&patches, self.inputs * taps, width), parallel);
        }
    }
}

impl Primitive for Convolution {
    fn name(&self) -> &'static str {
        "convolve"
    }

    fn role(&self) -> Role<'_> {
        Role::Convolution
    }

    fn infer(&self, net: &Network, inputs: &[TensorType]) -> Rule {
        let (input, channels, window) = (&inputs[0].shape, Dim::from(self.outputs * self.groups), &self.window);
        if let Some(bias) = inputs.get(2) {
            net.same_shape(&bias.shape, &[channels], "the bias and the output channels")?;
        }
        Ok(vec![inputs[0].with_shape(window.output(net, input, channels)?)])
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let ([x, filter], shape) = (step.widened(), step.output_shape(0)?);
        let (bias, mut output) = (step.inputs.pop().map(HostTensor::widened), zeroed::<f32>(&shape)?);
        let tile = (TILE_VALUES / (self.inputs * self.window.taps())).max(256);
        let tiles = Patches::tiles(&self.window, &x.shape()[2..], &shape[2..], tile);
        let jobs = shape[0] * self.groups;
        let (read, written, weights) = (x.len() / jobs, output.len() / jobs, filter.len() / self.groups);
        cpu::for_chunks(&mut output, written, &|start, output| {
            let (job, group) = (start / written, start / written % self.groups);
            if let Some(bias) = &bias {
                let planes = output.chunks_mut(written / self.outputs);
                planes.zip(&bias.values()[group * self.outputs..]).for_each(|(plane, &bias)| plane.fill(bias));
            }
            let (x, filter) = (&x.values()[job * read..][..read], &filter.values()[group * weights..][..weights]);
            self.convolve_group(&tiles, x, filter, output, jobs < rayon::current_num_threads());
        });
        Ok(vec![HostTensor::new(shape, output)])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let (x, filter, window) = (site.inputs[0], site.inputs[1], &self.window);
        let (channels, groups) = ((self.outputs * self.groups) as i64, self.groups as i64);
        let convolve = |x, filter| {
            window.lower(cx, [x, filter], |[x, filter], window| {
                cx.product(x, filter, |x, filter| {
                    cx.add(|net| net.add_convolution(x.id, filter.id, channels, groups, window))
                })
            })
        };
        let factors = [(x, site.shape(0), 1), (filter, site.shape(1), 1)];
        let mut output = match (self.groups, self.inputs) {
            // A fourth, empty channel aligns an RGB image for the fast kernels.
            (1, 3) if cx.capabilities.strong_typing && !cx.is_dequantized() => {
                let [x, filter] = factors.map(|(wire, shape, axis)| cx.extend(wire, shape, axis, 1.into()));
                convolve(x?, filter?)?
            }
            (1, _) => cx.in_pieces(factors, window.taps(), convolve)?,
            _ => convolve(x, filter)?,
        };
        if let Some(&bias) = site.inputs.get(2) {
            let bias = cx.insert_axes(cx.cast(bias, output.dtype)?, 1, x.rank - 2)?;
            output = cx.binary(sys::ElementWise::Sum, output, bias)?;
        }
        Ok(vec![output])
    }
}
