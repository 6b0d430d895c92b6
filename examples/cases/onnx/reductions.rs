//! Operators that combine elements along axes.

use trtsmith::{Dim, Number};

use super::movement::combine;
use super::{Mapped, Node};

pub fn map<T: Number>(node: &Node) -> Mapped {
    let x = || node.input::<T>(0);
    match (node.op, combine(node)?) {
        ("ScatterElements", Some(how)) => {
            node.result(x()?.scatter_reduce(node.or("axis", 0)?, node.input::<i64>(1)?, node.input(2)?, how))
        }
        ("ScatterND", Some(how)) => node.result(x()?.scatter_nd_reduce(node.input::<i64>(1)?, node.input(2)?, how)),
        ("ArgMax" | "ArgMin", _) => {
            let (x, axis, last) = (x()?, node.or("axis", 0)?, node.flag("select_last_index")?);
            let ordered = if last { x.flip(axis) } else { x };
            let position = if node.op == "ArgMax" { ordered.argmax(axis) } else { ordered.argmin(axis) };
            let position = if last { -position + (x.size(axis) - 1) } else { position };
            node.output(0, if node.or("keepdims", 1)? != 0 { position.unsqueeze(axis) } else { position })
        }
        ("TopK", _) => {
            let (axis, k) = (
                node.or("axis", -1)?,
                if node.has(1) { node.values::<i64>(1)?[0].try_into()? } else { node.required("k")? },
            );
            let (values, positions) =
                if node.or("largest", 1)? != 0 { x()?.top_k(axis, k) } else { x()?.bottom_k(axis, k) };
            node.output(0, values)?;
            node.output(1, positions)
        }
        ("CumSum", _) => {
            let (axis, reverse, shift) =
                (node.values::<i64>(1)?[0] as isize, node.flag("reverse")?, i64::from(node.flag("exclusive")?));
            let sums = if reverse { x()?.flip(axis) } else { x()? }.pad(axis, shift, -shift, 0).cumsum(axis);
            node.result(if reverse { sums.flip(axis) } else { sums })
        }
        (op, _) if op.starts_with("Reduce") => reduce::<T>(node),
        _ => Ok(None),
    }
}

fn reduce<T: Number>(node: &Node) -> Mapped {
    let x = node.input::<T>(0)?;
    let mut axes = node.integers(1, "axes")?.unwrap_or_default();
    if axes.is_empty() && !node.flag("noop_with_empty_axes")? {
        axes.extend(0..x.rank() as isize);
    }
    let (axes, real, is_bool) = (&axes[..], x.cast::<f32>(), node.tensor(0)?.dtype() == trtsmith::DType::Bool);
    let reduced = match node.op {
        "ReduceMax" if is_bool => x.cast::<bool>().any(axes).cast(),
        "ReduceMin" if is_bool => x.cast::<bool>().all(axes).cast(),
        "ReduceMax" => x.max(axes),
        "ReduceMin" => x.min(axes),
        "ReduceSum" => x.sum(axes),
        "ReduceProd" => x.prod(axes),
        "ReduceMean" if T::DTYPE.is_float() => real.mean(axes).cast(),
        "ReduceMean" => x.sum(axes).div_trunc(axes.iter().map(|&axis| x.size(axis)).product::<Dim>()),
        "ReduceL1" => x.abs().sum(axes),
        "ReduceL2" => real.l2_norm(axes).cast(),
        "ReduceSumSquare" => x.square().sum(axes),
        "ReduceLogSum" => real.sum(axes).log().cast(),
        "ReduceLogSumExp" => real.logsumexp(axes).cast(),
        _ => return Ok(None),
    };
    node.result(if node.or("keepdims", 1)? != 0 { reduced.unsqueeze(axes) } else { reduced })
}
