//! Convolution and pooling.

use anyhow::Result;
use trtsmith::{Conv, Float, Pool, Shape, Tensor};

use super::{Mapped, Node};

/// A window's attributes, with automatic padding worked out.
struct Geometry {
    lengths: Vec<usize>,
    kernel: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    before: Vec<usize>,
    after: Vec<usize>,
    output_padding: Vec<usize>,
}

impl Geometry {
    fn of(node: &Node) -> Result<Geometry> {
        let lengths = node.shape(0)?[2..].to_vec();
        let (axes, automatic) = (lengths.len(), node.text("auto_pad", "NOTSET")?);
        let kernel: Vec<usize> =
            if node.has(1) { node.shape(1)?[2..].to_vec() } else { node.required("kernel_shape")? };
        let (strides, dilations) = (node.or("strides", vec![1; axes])?, node.or("dilations", vec![1; axes])?);
        let (mut before, mut output_padding) =
            (node.or("pads", vec![0; 2 * axes])?, node.or("output_padding", vec![0; axes])?);
        let (mut after, wanted) = (before.split_off(axes), node.optional::<Vec<usize>>("output_shape")?);
        for axis in (0..axes).filter(|_| automatic.starts_with("SAME") || wanted.is_some()) {
            let (length, stride, span) = (lengths[axis], strides[axis], (kernel[axis] - 1) * dilations[axis] + 1);
            let total = if node.op == "ConvTranspose" {
                let full = (length - 1) * stride + span + output_padding[axis];
                let wanted = wanted.as_ref().map_or(length * stride, |wanted| wanted[wanted.len() - axes + axis]);
                output_padding[axis] += wanted.saturating_sub(full);
                full.saturating_sub(wanted)
            } else {
                ((length.div_ceil(stride) - 1) * stride + span).saturating_sub(length)
            };
            before[axis] = if automatic == "SAME_UPPER" { total / 2 } else { total.div_ceil(2) };
            after[axis] = total - before[axis];
        }
        Ok(Geometry { lengths, kernel, strides, dilations, before, after, output_padding })
    }

    fn conv(&self, node: &Node) -> Result<Conv> {
        let conv = Conv::new()
            .stride(&*self.strides)
            .dilation(&*self.dilations)
            .asymmetric_padding(&*self.before, &*self.after);
        Ok(conv.output_padding(&*self.output_padding).groups(node.or("group", 1)?))
    }

    fn pool(&self, node: &Node) -> Result<Pool> {
        let pool = Pool::new(&*self.kernel)
            .stride(&*self.strides)
            .dilation(&*self.dilations)
            .asymmetric_padding(&*self.before, &*self.after);
        let ceil = node.flag("ceil_mode")? && node.text("auto_pad", "NOTSET")? == "NOTSET";
        Ok(pool.ceil_mode(ceil).count_padding(node.flag("count_include_pad")?))
    }

    /// The flat position in `x` of each window's first maximum.
    fn argmax<'n, T: Float>(&self, x: Tensor<'n, T>, pooled: &Shape, column_major: bool) -> Tensor<'n, i64> {
        let (net, axes) = (x.network(), self.lengths.len());
        let (mut pixel, mut stored, mut inside) = (net.scalar::<i64>(0), net.scalar::<i64>(0), net.scalar(true));
        // The first half of the axes is the window's position, and the second its tap.
        let along = |axis: usize, size| net.arange(size).reshape(Shape::from(vec![1; 2 * axes]).with_size(axis, size));
        for (axis, &length) in self.lengths.iter().enumerate() {
            let tap = along(axes + axis, self.kernel[axis].into()) * self.dilations[axis];
            let at = along(axis, pooled[axis + 2]) * self.strides[axis] + tap - self.before[axis];
            (pixel, inside) = (pixel * length + at, inside & at.ge(0) & at.lt(length));
            stored = if column_major { stored + at * self.lengths[..axis].iter().product::<usize>() } else { pixel };
        }
        let taps = axes as isize;
        let windows = inside.select(x.flatten(2, -1).gather(2, pixel), f64::NEG_INFINITY).flatten(taps + 2, -1);
        let best = windows.argmax(-1).unsqueeze(-1);
        let planes = net.arange(pooled[0] * pooled[1]).reshape([&pooled[..2], &vec![1.into(); axes]].concat());
        stored.flatten(taps, -1).expand(windows.shape()).gather_elements(-1, best).squeeze(-1)
            + planes * self.lengths.iter().product::<usize>()
    }
}

pub fn map<T: Float>(node: &Node) -> Mapped {
    let (x, spatial) = (|| node.input::<T>(0), Vec::from_iter(2..node.shape(0)?.len() as isize));
    node.result(match node.op {
        "Conv" => x()?.conv_with(node.input(1)?, node.input_if_any(2)?, Geometry::of(node)?.conv(node)?),
        "ConvTranspose" => {
            x()?.conv_transpose_with(node.input(1)?, node.input_if_any(2)?, Geometry::of(node)?.conv(node)?)
        }
        "AveragePool" => x()?.avg_pool(Geometry::of(node)?.pool(node)?),
        "MaxPool" => {
            let (x, geometry) = (x()?, Geometry::of(node)?);
            let pooled = x.max_pool(geometry.pool(node)?);
            if node.expected(1).is_some() {
                node.output(1, geometry.argmax(x, &pooled.shape(), node.flag("storage_order")?))?;
            }
            pooled
        }
        "GlobalAveragePool" => x()?.mean_keepdim(spatial),
        "GlobalMaxPool" => x()?.max_keepdim(spatial),
        _ => return Ok(None),
    })
}
