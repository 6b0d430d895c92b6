//! Resize and grid sample.

use anyhow::{Result, bail};
use trtsmith::ndarray::Array1;
use trtsmith::{Coordinates, Filter, Float, GridSample, Outside, Resize, Rounding, Shape, Tensor};

use super::{Mapped, Node};

pub fn map<T: Float>(node: &Node) -> Mapped {
    match node.op {
        "Resize" => node.result(resize(node, node.input::<T>(0)?)?),
        "GridSample" => node.result(grid_sample(node, node.input::<T>(0)?, node.input(1)?)?),
        _ => Ok(None),
    }
}

fn filter(node: &Node) -> Result<Filter> {
    Ok(match (&*node.text("mode", "nearest")?, &*node.text("nearest_mode", "round_prefer_floor")?) {
        ("linear", _) => Filter::Linear,
        ("cubic", _) => Filter::Cubic(node.or("cubic_coeff_a", -0.75)?),
        ("nearest", "round_prefer_floor") => Filter::Nearest(Rounding::HalfDown),
        ("nearest", "round_prefer_ceil") => Filter::Nearest(Rounding::HalfUp),
        ("nearest", "floor") => Filter::Nearest(Rounding::Floor),
        ("nearest", "ceil") => Filter::Nearest(Rounding::Ceil),
        other => bail!("there is no mode {other:?}"),
    })
}

/// Each axis's new size and scale.
fn targets(node: &Node, lengths: &[f64]) -> Result<Vec<(usize, f64)>> {
    if !node.has(3) {
        let scales = node.values::<f32>(if node.has(2) { 2 } else { 1 })?.into_iter().map(f64::from);
        return Ok(lengths.iter().zip(scales).map(|(length, scale)| ((length * scale) as usize, scale)).collect());
    }
    let sizes = node.values::<i64>(3)?;
    let scales = sizes.iter().zip(lengths).map(|(&size, length)| size as f64 / length);
    let common = match &*node.text("keep_aspect_ratio_policy", "stretch")? {
        "not_larger" => scales.fold(f64::INFINITY, f64::min),
        "not_smaller" => scales.fold(0.0, f64::max),
        _ => return Ok(sizes.iter().map(|&size| size as usize).zip(scales).collect()),
    };
    Ok(lengths.iter().map(|length| ((length * common).round() as usize, common)).collect())
}

fn resize<'n, T: Float>(node: &Node<'n>, mut x: Tensor<'n, T>) -> Result<Tensor<'n, T>> {
    let axes = node.or("axes", Vec::from_iter(0..x.rank() as isize))?;
    let lengths =
        axes.iter().map(|&axis| Ok(node.shape(0)?[node.position(axis)?] as f64)).collect::<Result<Vec<_>>>()?;
    let (mapping, mut inside) = (node.text("coordinate_transformation_mode", "half_pixel")?, None);
    for (at, (size, scale)) in targets(node, &lengths)?.into_iter().enumerate() {
        // ONNX maps coordinates with the size before it is rounded down.
        let (length, exact) = (lengths[at], lengths[at] * scale);
        let (is_whole, is_single) = ((exact - size as f64).abs() < 1e-9, (exact - 1.0).abs() < 1e-9);
        let coordinates = match &*mapping {
            "asymmetric" => Coordinates::Asymmetric,
            "pytorch_half_pixel" if is_single && length > 1.0 => Coordinates::Affine { step: 0.0, offset: -0.5 },
            "half_pixel" | "pytorch_half_pixel" => Coordinates::HalfPixel,
            "half_pixel_symmetric" if is_whole => Coordinates::HalfPixel,
            "half_pixel_symmetric" => {
                Coordinates::Affine { step: 1.0 / scale, offset: (exact - size as f64 + 1.0) / (2.0 * scale) - 0.5 }
            }
            "align_corners" if is_whole => Coordinates::AlignCorners,
            "align_corners" => Coordinates::Affine { step: (length - 1.0) / (exact - 1.0), offset: 0.0 },
            "tf_crop_and_resize" => {
                let region = node.values::<f32>(1)?;
                let [start, end] = [at, at + axes.len()].map(|side| f64::from(region[side]) * (length - 1.0));
                let (step, offset) =
                    if is_single { (0.0, (start + end) / 2.0) } else { ((end - start) / (exact - 1.0), start) };
                let kept = Array1::from_shape_fn(size, |index| {
                    (-1e-9..=length - 1.0 + 1e-9).contains(&(offset + step * index as f64))
                });
                let kept = node
                    .net
                    .constant(kept)
                    .reshape(Shape::from(vec![1; x.rank()]).with_size(node.position(axes[at])?, size));
                inside = Some(inside.map_or(kept, |inside| kept & inside));
                Coordinates::Affine { step, offset }
            }
            other => bail!("there is no coordinate mode `{other}`"),
        };
        let options = Resize::to([size]).scales([scale]).axes(axes[at]).filter(filter(node)?).coordinates(coordinates);
        x = x.resize(options.antialias(node.flag("antialias")?).exclude_outside(node.flag("exclude_outside")?));
    }
    let outside: f64 = node.or("extrapolation_value", 0.0)?;
    Ok(inside.map_or(x, |inside| inside.select(x, outside)))
}

fn grid_sample<'n, T: Float>(node: &Node<'n>, x: Tensor<'n, T>, mut grid: Tensor<'n, T>) -> Result<Tensor<'n, T>> {
    let (mode, align_corners) = (node.text("mode", "linear")?, node.flag("align_corners")?);
    let options = match &*mode {
        "nearest" => GridSample::nearest(),
        "linear" | "bilinear" => GridSample::linear(),
        "cubic" | "bicubic" => GridSample::cubic(),
        other => bail!("there is no mode `{other}`"),
    };
    let outside = match &*node.text("padding_mode", "zeros")? {
        "zeros" => Outside::Zeros,
        "border" => Outside::Border,
        "reflection" => Outside::Reflection,
        other => bail!("there is no padding mode `{other}`"),
    };
    if outside == Outside::Border && mode.ends_with("cubic") {
        // Unlike PyTorch, ONNX first moves a point outside the image to the centre of the edge pixel.
        let centres =
            node.shape(0)?[2..].iter().rev().map(|&length| if align_corners { 1.0 } else { 1.0 - 1.0 / length as f32 });
        grid = grid.abs().gt(1).select(grid.sign() * node.net.constant(Array1::from_iter(centres)).cast::<T>(), grid);
    }
    Ok(x.grid_sample(grid, options.outside(outside).align_corners(align_corners)))
}
