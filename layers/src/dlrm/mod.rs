//! The parts of a DLRM recommender: embedding tables, the dot interaction, and its MLPs.

mod tables;

pub use tables::{Interaction, Lookup, Placement, TableType, Tables};
pub(crate) use tables::{gather_rows, offsets};
use trtsmith::ndarray::Array1;
use trtsmith::plugin::Plugin;
use trtsmith::{Conv, DType, Float, Tensor, Tensors, Weights};

use crate::fixed;
use crate::fused::{LinearLayers, LogisticLayers};

/// The dense features, then the dot product of each pair of vectors, then zeros up to a multiple of `granularity`.
///
/// `dense` is `[batch, width]` and is vector 0; `embeddings` is `[batch, tables, width]`. The pairs run (1, 0),
/// (2, 0), (2, 1), (3, 0) and so on.
///
/// ```
/// let net = trtsmith::Network::new();
/// let (dense, embeddings) = (net.input::<f32>("dense", (8, 128)), net.input("embeddings", (8, 26, 128)));
/// assert_eq!(trtsmith_layers::dlrm::interact(dense, embeddings, 32).size(1), 480);
/// ```
#[track_caller]
pub fn interact<'n, T: Float>(dense: Tensor<'n, T>, embeddings: Tensor<'n, T>, granularity: usize) -> Tensor<'n, T> {
    let net = dense.network();
    net.layer("interact", &[&dense, &embeddings], || {
        let [batch, tables, width] = embeddings.dims();
        let dense = dense.assert_shape((batch, width));
        let (tables, width) = (fixed(tables, "number of tables")? as i32, fixed(width, "width")?);
        let (products, first_row) = if size_of::<T>() == 2 && !width.is_multiple_of(8) {
            // Tensor cores read such rows slowly, so a padded copy pays.
            let all = net.concat([dense.unsqueeze(1), embeddings], 1).pad(2, 0, width.next_multiple_of(8) - width, 0);
            (all.linear(all, None), 1)
        } else {
            // Joining the vectors first would copy every embedding, whereas this sum fuses with their lookup.
            let with_dense = (embeddings.cast::<f32>() * dense.cast::<f32>().unsqueeze(1)).sum_keepdim(2).cast();
            (net.concat([with_dense, embeddings.linear(embeddings, None)], 2), 0)
        };
        let pairs = (0..tables).flat_map(|i| (0..=i).map(move |j| (first_row + i) * (tables + 1) + j));
        let pairs = Array1::from_iter(pairs);
        let features = width + pairs.len();
        let padded = features.checked_next_multiple_of(granularity).ok_or("the granularity must be at least 1")?;
        let products = products.flatten(1, 2).gather(1, net.constant(pairs));
        Ok(net.concat([dense, products, net.full((batch, padded - features), 0)], 1))
    })
}

/// Pairs up samples: `[batch, features]` to `[ceil(batch / 2), features, 2, 1]`. An odd batch gets a zero sample.
#[track_caller]
pub fn interleave<T: Float>(x: Tensor<T>) -> Tensor<T> {
    x.network().layer("interleave", &[&x], || {
        let [batch, features] = x.dims();
        let pairs = batch.div_ceil(2);
        Ok(x.pad(0, 0, 2 * pairs - batch, 0).reshape((pairs, 2, features, 1)).transpose(1, 2))
    })
}

/// A `Sequential` of linear layers with a ReLU between them, so that its keys are `0`, `2`, `4` and so on.
#[derive(Clone, Debug)]
pub struct Mlp {
    /// The input features that the checkpoint has, then each layer's output features.
    pub widths: Vec<usize>,
    /// Runs the layers as 1×1 convolutions over pairs of samples, as NVIDIA's MLPerf entry does.
    pub interleaved: bool,
}

impl Mlp {
    /// `[batch, features]` to the last layer's output. Features beyond the checkpoint's are padding, and get zero weights.
    #[track_caller]
    pub fn apply<'n, T: Float>(&self, x: Tensor<'n, T>, weights: Weights) -> Tensor<'n, T> {
        self.record(x, weights, LinearLayers { ends_in_relu: false }, |y| y)
    }

    /// As [`apply`](Mlp::apply), with a ReLU after the last layer too, which a fused plan does in the same kernel.
    #[track_caller]
    pub fn apply_with_relu<'n, T: Float>(&self, x: Tensor<'n, T>, weights: Weights) -> Tensor<'n, T> {
        self.record(x, weights, LinearLayers { ends_in_relu: true }, |y| y.relu())
    }

    /// [`apply`](Mlp::apply)'s result and its sigmoid, which a fused plan computes in the same kernel.
    #[track_caller]
    pub fn apply_with_sigmoid<'n, T: Float>(
        &self,
        x: Tensor<'n, T>,
        weights: Weights,
    ) -> (Tensor<'n, T>, Tensor<'n, f32>) {
        self.record(x, weights, LogisticLayers, |y| (y, y.cast::<f32>().sigmoid()))
    }

    /// `plugin` does the layers and then what `finish` does.
    #[track_caller]
    fn record<'n, T: Float, R: Tensors<'n>>(
        &self,
        x: Tensor<'n, T>,
        weights: Weights,
        plugin: impl Plugin,
        finish: impl FnOnce(Tensor<'n, T>) -> R,
    ) -> R {
        let net = x.network();
        net.layer("mlp", &[&x], || {
            let ([batch, features], first) = (x.dims(), *self.widths.first().ok_or("there are no widths")?);
            net.assert_at_most(
                first,
                features,
                format!("the input's {features} features must be at least the first layer's {first}"),
            );
            let layers = Vec::from_iter(self.widths.array_windows().enumerate().map(|(index, &[from, to])| {
                let (w, padding) = (weights.at(2 * index), if index == 0 { features - first } else { 0.into() });
                let weight = net.weight::<T>(w.at("weight"), (to, from)).pad(1, 0, padding, 0);
                [weight, net.weight(w.at("bias"), [to])]
            }));
            // A quantizing policy does not reach into a plugin.
            let has_kernel = T::DTYPE == DType::F16 && !self.interleaved && !net.is_quantizing();
            if has_kernel && !layers.is_empty() && !self.widths.contains(&0) {
                let inputs = Vec::from_iter([x].iter().chain(layers.as_flattened()).map(|&input| input.into()));
                return Ok(net.plugin(plugin, &inputs));
            }
            if !self.interleaved {
                return Ok(finish(chain(x, &layers, |x, weight, bias| x.linear(weight, Some(bias)))));
            }
            let convolve = |x: Tensor<'n, T>, weight: Tensor<'n, T>, bias| {
                x.conv_with(weight.unsqueeze([2, 3]), Some(bias), Conv::new())
            };
            let y = chain(interleave(x), &layers, convolve);
            Ok(finish(y.squeeze(3).transpose(1, 2).flatten(0, 1).narrow(0, 0, batch)))
        })
    }
}

/// Applies `layer` with each weight and bias in turn, and a ReLU between them.
pub(crate) fn chain<'n, T: Float>(
    x: Tensor<'n, T>,
    layers: &[[Tensor<'n, T>; 2]],
    layer: impl Fn(Tensor<'n, T>, Tensor<'n, T>, Tensor<'n, T>) -> Tensor<'n, T>,
) -> Tensor<'n, T> {
    let next = |x: Tensor<'n, T>, (index, &[weight, bias]): (usize, &[_; 2])| {
        layer(if index == 0 { x } else { x.relu() }, weight, bias)
    };
    layers.iter().enumerate().fold(x, next)
}
