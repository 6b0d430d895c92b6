//! Operators that move elements of any type.

use anyhow::{Context, Result, bail};
use trtsmith::{Combine, DepthOrder, Dim, Element, Pad, Shape, Tensor};

use super::{Mapped, Node};

pub fn map<T: Element>(node: &Node) -> Mapped {
    let (x, indices) = (|| node.input::<T>(0), || node.input::<i64>(1));
    let (net, shape) = (node.net, node.shape(0)?);
    node.output(
        0,
        match node.op {
            "Equal" => return node.output(0, x()?.eq(node.input::<T>(1)?)),
            "Cast" => return node.output_as(0, x()?, node.expected(0).context("there is no output")?.dtype()),
            "NonZero" => {
                return node.output(
                    0,
                    x()?.nonzero_padded(node.expected(0).context("there is no output")?.shape()[1]).0.transpose(0, 1),
                );
            }
            "OneHot" => return one_hot(node),
            "Split" => return split(node, x()?),
            "Identity" => x()?,
            "Where" => node.input::<bool>(0)?.select(node.input::<T>(1)?, node.input::<T>(2)?),
            "Concat" => net.concat(node.inputs()?, node.required("axis")?),
            "Transpose" => x()?.permute(node.or("perm", Vec::from_iter((0..shape.len() as isize).rev()))?),
            "Squeeze" => {
                node.integers(1, "axes")?.map_or_else(|| Ok(x()?.squeeze(..)), |axes| anyhow::Ok(x()?.squeeze(axes)))?
            }
            "Unsqueeze" => x()?.unsqueeze(node.integers(1, "axes")?.context("there are no axes")?),
            "Flatten" => {
                let (outer, inner) = shape.split_at(node.position(node.or("axis", 1)?)?);
                x()?.reshape([outer, inner].map(|sizes| sizes.iter().product::<usize>()))
            }
            "Reshape" => {
                let zero_copies = !node.flag("allowzero")?;
                let size =
                    |(axis, size): (usize, i64)| if size == 0 && zero_copies { shape[axis] as i64 } else { size };
                x()?.reshape(Shape::from_iter(node.values(1)?.into_iter().enumerate().map(size)))
            }
            "Expand" => {
                // ONNX broadcasts both ways.
                let mut sizes = node.values::<i64>(1)?;
                sizes.splice(0..0, vec![1; shape.len().saturating_sub(sizes.len())]);
                sizes.iter_mut().rev().take(shape.len()).filter(|size| **size == 1).for_each(|size| *size = -1);
                x()?.expand(sizes)
            }
            "Tile" => x()?.tile(node.values::<i64>(1)?),
            "Slice" => {
                let [starts, ends] =
                    [(1, "starts"), (2, "ends")].map(|(index, name)| node.integers(index, name)?.context(name));
                let (starts, ends) = (starts?, ends?);
                let axes = node.integers(3, "axes")?.unwrap_or((0..starts.len() as isize).collect());
                let steps = node.integers(4, "steps")?.unwrap_or(vec![1; starts.len()]);
                (0..starts.len())
                    .fold(x()?, |x, at| x.slice_by(axes[at], starts[at] as i64..ends[at] as i64, steps[at] as i64))
            }
            "Pad" => pad(node, x()?)?,
            "Gather" => x()?.gather(node.or("axis", 0)?, indices()?),
            "GatherElements" => x()?.gather_elements(node.or("axis", 0)?, indices()?),
            "GatherND" => x()?.gather_nd(indices()?, node.or("batch_dims", 0)?),
            "Scatter" | "ScatterElements" if combine(node)?.is_none() => {
                x()?.scatter(node.or("axis", 0)?, indices()?, node.input(2)?)
            }
            "ScatterND" if combine(node)?.is_none() => x()?.scatter_nd(indices()?, node.input(2)?),
            "DepthToSpace" if node.text("mode", "DCR")? == "CRD" => {
                x()?.depth_to_space(node.required("blocksize")?, DepthOrder::ChannelsFirst)
            }
            "DepthToSpace" => x()?.depth_to_space(node.required("blocksize")?, DepthOrder::BlockFirst),
            "SpaceToDepth" if node.text("mode", "DCR")? == "CRD" => {
                x()?.space_to_depth(node.required("blocksize")?, DepthOrder::ChannelsFirst)
            }
            "SpaceToDepth" => x()?.space_to_depth(node.required("blocksize")?, DepthOrder::BlockFirst),
            "ReverseSequence" => x()?.reverse_sequence(indices()?, node.or("batch_axis", 1)?, node.or("time_axis", 0)?),
            "Trilu" => {
                let diagonal = node.integers(1, "k")?.map_or(0, |k| k[0] as i64);
                if node.or("upper", 1)? != 0 { x()?.triu(diagonal) } else { x()?.tril(diagonal) }
            }
            _ => return Ok(None),
        },
    )
}

pub fn combine(node: &Node) -> Result<Option<Combine>> {
    Ok(Some(match &*node.text("reduction", "none")? {
        "none" => return Ok(None),
        "add" => Combine::Add,
        "mul" => Combine::Multiply,
        "max" => Combine::Max,
        "min" => Combine::Min,
        other => bail!("there is no reduction `{other}`"),
    }))
}

fn one_hot(node: &Node) -> Mapped {
    let hot = node.input::<i64>(0)?.one_hot::<bool>(node.values::<i64>(1)?[0]).move_axis(-1, node.or("axis", -1)?);
    trtsmith::with_element!(node.tensor(2)?.dtype(), T => {
        let values = node.input::<T>(2)?;
        node.output(0, hot.select::<T>(values.index(0, 1), values.index(0, 0)))
    })
}

fn split<'n, T: Element>(node: &Node<'n>, x: Tensor<'n, T>) -> Mapped {
    let (axis, parts) = (node.or("axis", 0)?, (0..).take_while(|&index| node.expected(index).is_some()).count());
    let (length, sizes, mut start) = (x.size(axis), node.integers(1, "split")?, Dim::from(0));
    for part in 0..parts {
        let size =
            sizes.as_ref().map_or(length.div_ceil(parts).min(length - start), |sizes| (sizes[part] as i64).into());
        node.output(part, x.narrow(axis, start, size))?;
        start = start + size;
    }
    Ok(Some(()))
}

fn pad<'n, T: Element>(node: &Node<'n>, x: Tensor<'n, T>) -> Result<Tensor<'n, T>> {
    let amounts = node.integers(1, "pads")?.context("there are no pads")?;
    let axes = node.integers(3, "axes")?.unwrap_or((0..x.rank() as isize).collect());
    let value = node.input_if_any::<T>(2)?.unwrap_or(node.net.scalar::<f32>(node.or("value", 0.0)?).cast()).reshape(());
    let mode = match &*node.text("mode", "constant")? {
        "constant" => None,
        "edge" => Some(Pad::Edge),
        "reflect" => Some(Pad::Reflect),
        "wrap" => Some(Pad::Wrap),
        other => bail!("there is no mode `{other}`"),
    };
    Ok(axes.iter().enumerate().fold(x, |x, (at, &axis)| {
        let (before, after) = (amounts[at] as i64, amounts[at + axes.len()] as i64);
        mode.map_or_else(|| x.pad(axis, before, after, value), |mode| x.pad_with(axis, before, after, mode))
    }))
}
