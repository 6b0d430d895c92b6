//! Products, norms and the other layers of neural networks.

use trtsmith::{Float, Rotary, Shape, Tensor};

use super::{Mapped, Node};

pub fn map<T: Float>(node: &Node) -> Mapped {
    let (input, eps) = (|index| node.input::<T>(index), node.or("epsilon", 1e-5)?);
    node.result(match node.op {
        "MatMul" => input(0)?.matmul(input(1)?),
        "Einsum" => node.net.einsum(&node.required::<String>("equation")?, node.inputs()?),
        "Gemm" => {
            let operand =
                |index, flag| anyhow::Ok(if node.flag(flag)? { input(index)?.transpose(0, 1) } else { input(index)? });
            let (product, beta) =
                (operand(0, "transA")?.matmul(operand(1, "transB")?) * node.or("alpha", 1.0)?, node.or("beta", 1.0)?);
            node.input_if_any::<T>(2)?.map_or(product, |bias| product + bias * beta)
        }
        "Softmax" | "LogSoftmax" => {
            // Before opset 13, everything from the axis on was one row.
            let (x, is_old) = (input(0)?, node.opset()? < 13);
            let (rows, axis) =
                if is_old { (x.flatten(node.or("axis", 1)?, -1), -1) } else { (x, node.or("axis", -1)?) };
            if node.op == "Softmax" { rows.softmax(axis) } else { rows.log_softmax(axis) }.reshape(x.shape())
        }
        "BatchNormalization" => {
            let (x, mut mean, mut variance) = (input(0)?, input(3)?, input(4)?);
            if node.flag("training_mode")? {
                let (axes, momentum) =
                    (Vec::from_iter((0..x.rank() as isize).filter(|&axis| axis != 1)), node.or("momentum", 0.9)?);
                let running = [mean, variance];
                (mean, variance) = (x.mean(&axes[..]), x.var(&axes[..], 0));
                node.output(1, running[0] * momentum + mean * (1.0 - momentum))?;
                node.output(2, running[1] * momentum + variance * (1.0 - momentum))?;
            }
            x.batch_norm_with(input(1)?, input(2)?, mean, variance, eps)
        }
        "InstanceNormalization" => input(0)?.instance_norm(eps).per_channel(input(1)?, input(2)?),
        "GroupNormalization" => {
            // Before opset 21, the parameters were per group.
            let (x, groups) = (input(0)?, node.required::<usize>("num_groups")?);
            let [scale, bias] =
                [input(1)?, input(2)?].map(|p| p.unsqueeze(1).expand((-1, x.size(1) / p.size(0))).flatten(0, 1));
            x.group_norm_with(scale, bias, groups, eps)
        }
        "LayerNormalization" | "RMSNormalization" => trailing_norm(node, input(0)?, eps)?,
        "LRN" => {
            // An even window leans the other way than PyTorch's.
            let (size, alpha, beta) = (node.required("size")?, node.or("alpha", 1e-4)?, node.or("beta", 0.75)?);
            input(0)?.flip(1).local_response_norm(size, alpha, beta, node.or("bias", 1.0)?).flip(1)
        }
        "RotaryEmbedding" => {
            let (x, positions) = (input(0)?, node.input_if_any::<i64>(3)?);
            let heads = if x.rank() == 3 {
                x.unflatten(2, (node.required::<usize>("num_heads")?, -1))
            } else {
                x.transpose(1, 2)
            };
            let turned = node
                .optional::<usize>("rotary_embedding_dim")?
                .filter(|&size| size > 0)
                .map_or(heads.size(3), Into::into);
            let [cos, sin] = [input(1)?, input(2)?]
                .map(|cache| positions.map_or(cache, |ids| cache.gather(0, ids)).slice(-1, ..turned / 2).unsqueeze(2));
            let y =
                heads.rotary(cos, sin, if node.flag("interleaved")? { Rotary::Interleaved } else { Rotary::Halves });
            if x.rank() == 3 { y.flatten(2, 3) } else { y.transpose(1, 2) }
        }
        _ => return Ok(None),
    })
}

fn trailing_norm<'n, T: Float>(node: &Node<'n>, x: Tensor<'n, T>, eps: f64) -> anyhow::Result<Tensor<'n, T>> {
    let first = node.position(node.or("axis", -1)?)?;
    let (trailing, axes) = (Shape::from(&x.shape()[first..]), Vec::from_iter(first as isize..x.rank() as isize));
    let (scale, bias) = (node.input::<T>(1)?, node.input_if_any::<T>(2)?.unwrap_or_else(|| node.net.scalar(0)));
    let norm = |scale: Tensor<'n, T>, bias: Tensor<'n, T>| match node.op {
        "RMSNormalization" => x.rms_norm_with(scale.expand(&trailing), eps),
        _ => x.layer_norm_with(scale.expand(&trailing), bias.expand(&trailing), eps),
    };
    let real = x.cast::<f32>();
    node.output(1, real.mean_keepdim(&axes[..]))?;
    node.output(2, (real.var(&axes[..], 0) + eps).rsqrt().unsqueeze(&axes[..]))?;
    // ONNX's parameters may also vary along the leading axes.
    let varies = scale.rank().max(bias.rank()) > trailing.len();
    Ok(if varies { norm(node.net.scalar(1), node.net.scalar(0)) * scale + bias } else { norm(scale, bias) })
}
