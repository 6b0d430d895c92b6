//! Scaled dot-product attention and rotary position embedding.

use trtsmith_sys::{ElementWise, SampleMode};

use crate::dim::Fact;
use crate::graph::Shortcut;
use crate::tensorrt::{Lowering, Site, Wire};
use crate::{Float, Result, Shape, Tensor};

/// The options of [`Tensor::attention`]. Masks broadcast against `[batch, heads, queries, keys]`.
#[derive(Clone, Copy)]
pub struct Attention<'n, T> {
    mask: Option<Tensor<'n, bool>>,
    bias: Option<Tensor<'n, T>>,
    causal: bool,
    scale: Option<f64>,
}

impl<T> Default for Attention<'_, T> {
    fn default() -> Self {
        Attention { mask: None, bias: None, causal: false, scale: None }
    }
}

impl<'n, T> Attention<'n, T> {
    /// Every query sees every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// A query sees the keys where `mask` is true. One that sees none gives zeros.
    pub fn mask(self, mask: Tensor<'n, bool>) -> Self {
        Attention { mask: Some(mask), ..self }
    }

    /// Added to the scaled scores.
    pub fn bias(self, bias: Tensor<'n, T>) -> Self {
        Attention { bias: Some(bias), ..self }
    }

    /// Query `i` sees no key after `i`.
    pub fn causal(self) -> Self {
        Attention { causal: true, ..self }
    }

    /// Multiplies the scores, in place of `1 / sqrt(width)`.
    pub fn scale(self, scale: f64) -> Self {
        Attention { scale: Some(scale), ..self }
    }
}

/// Which features [`Tensor::rotary`] pairs up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rotary {
    /// The first half with the second, as in Llama.
    Halves,
    /// Each even feature with the next, as in GPT-J.
    Interleaved,
}

/// # Attention
impl<'n, T: Float> Tensor<'n, T> {
    /// PyTorch's `scaled_dot_product_attention`, with this tensor as the queries.
    ///
    /// All three are `[batch, heads, length, width]`. Keys and values may have fewer heads, each serving a group of
    /// the queries'. In f16 and bf16 this is TensorRT's fused attention, where the widths allow it.
    ///
    /// ```
    /// # use trtsmith::*;
    /// let (net, seq) = (Network::new(), Dim::named("seq"));
    /// let (q, kv) = (net.input::<f16>("q", (1, 8, seq, 64)), net.input("kv", (1, 2, seq, 64)));
    /// assert_eq!(q.attention(kv, kv, Attention::new().causal()).shape(), q.shape());
    /// ```
    #[track_caller]
    pub fn attention(self, keys: Self, values: Self, options: Attention<'n, T>) -> Self {
        let net = self.network();
        self.compose("attention", &[&keys, &values, &options.mask, &options.bias], || {
            let ([batch, heads, queries, width], [_, groups, length, _]) = (self.dims(), keys.dims());
            let [_, _, _, value_width] = values.dims();
            net.same_shape(&keys.shape(), &[batch, groups, length, width], "the keys and the queries")?;
            net.same_shape(&values.shape(), &[batch, groups, length, value_width], "the values and the keys")?;
            let message = || format!("the {heads} query heads must be a multiple of the {groups} key heads");
            net.require(Fact::Zero(heads % groups), message)?;
            let scores = Shape::from((batch, heads, queries, length));
            for shape in options.mask.map(Tensor::shape).into_iter().chain(options.bias.map(Tensor::shape)) {
                net.same_shape(&net.broadcast(&scores, &shape)?, &scores, "the mask and the scores")?;
            }

            let earlier = || net.full((queries, length), true).tril(0);
            let (mut bias, mut causal, mut sees_any) = (options.bias, options.causal, None);
            if let Some(mask) = options.mask {
                let mask = if std::mem::take(&mut causal) {
                    mask & earlier()
                } else {
                    mask.expand(net.broadcast(&mask.shape(), &[length])?)
                };
                // A row that hides every key would be NaN, so it is left open here and zeroed afterwards.
                let open = *sees_any.insert(mask.any(-1).unsqueeze(-1));
                bias = Some((mask | !open).select(bias.unwrap_or_else(|| net.scalar(0)), f64::NEG_INFINITY));
            }
            // TensorRT's layer takes a mask or is causal, but not both.
            let bias = bias
                .map(|bias| if std::mem::take(&mut causal) { earlier().select(bias, f64::NEG_INFINITY) } else { bias });

            let scale = options.scale.map_or_else(|| net.scalar::<f32>(width).rsqrt(), |scale| net.scalar(scale));
            let scaled = (self.cast::<f32>() * scale).cast::<T>();
            let inputs = Vec::from_iter([scaled, keys, values].into_iter().chain(bias).map(|input| input.handle));
            let output = net.define(Fused { causal }, &inputs, || {
                // The heads of a group become more rows against the same keys.
                let rows = heads / groups * queries;
                let grouped = self.cast::<f32>().reshape((batch, groups, rows, width));
                let mut logits = grouped.linear(keys.cast(), None).reshape(&scores) * scale;
                logits = bias.map_or(logits, |bias| logits + bias.cast::<f32>());
                if causal {
                    logits = earlier().select(logits, f64::NEG_INFINITY);
                }
                let weights = logits.softmax(-1).cast::<T>().reshape((batch, groups, rows, length));
                weights.matmul(values).reshape((batch, heads, queries, value_width))
            });
            Ok(sees_any.map_or(output, |sees_any| sees_any.select(output, 0)))
        })
    }

    /// Rotates pairs of features on the last axis by the angles whose `cos` and `sin` are given, one for each pair.
    ///
    /// The angles broadcast against the other axes. Features beyond the last pair pass through.
    #[track_caller]
    pub fn rotary(self, cos: Self, sin: Self, pairing: Rotary) -> Self {
        let net = self.network();
        self.compose("rotary", &[&cos, &sin], || {
            let (cos, sin, pairs) = (cos.cast::<f32>(), sin.cast::<f32>(), cos.size(-1));
            let [turned, rest] = self.split(-1, [pairs * 2, self.size(-1) - pairs * 2]);
            let (shape, axis) =
                if pairing == Rotary::Halves { ([2.into(), pairs], -2) } else { ([pairs, 2.into()], -1) };
            let [a, b] = [0, 1].map(|side| turned.cast::<f32>().unflatten(-1, shape).index(axis, side));
            let turned = net.stack([a * cos - b * sin, a * sin + b * cos], axis).flatten(-2, -1);
            Ok(net.concat([turned.cast(), rest], -1))
        })
    }
}

/// Its inputs are the scaled queries, the keys, the values and an optional bias.
#[derive(Hash)]
struct Fused {
    causal: bool,
}

impl Shortcut for Fused {
    fn name(&self) -> &'static str {
        "attend"
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Option<Wire>> {
        let (queries, keys) = (site.shape(0), site.shape(1));
        let fits =
            queries[3].value().is_some_and(|width| width % 16 == 0 && width <= 256) && queries[3] == site.shape(2)[3];
        let has_fixed_heads = queries[1].value().and(keys[1].value()).is_some();
        if !(site.output().dtype.is_half() && fits && has_fixed_heads) || keys.has_no_elements() {
            return Ok(None);
        }
        // TensorRT-RTX reads constant keys in the wrong layout, and can die running the layer in a plan that has loops.
        if site.is_constant[1] || cx.has_loops {
            return Ok(None);
        }
        // At other lengths, TensorRT-RTX is known to be sound only with its own layer.
        let has_whole_tiles = [queries[2], keys[2]].iter().all(|length| length.value().is_some_and(|n| n % 64 == 0));
        let is_plain = !self.causal && queries[1] == keys[1] && (has_whole_tiles || !cx.capabilities.latest_layers);
        if is_plain && cx.is_left_in_f16(site.inputs[0]) {
            return lower_as_exported(cx, site).map(Some);
        }
        if !cx.capabilities.latest_layers {
            return Ok(None);
        }
        let mut mask = Vec::new();
        if let Some(&bias) = site.inputs.get(3) {
            // The layer broadcasts a mask over the batch and the heads, but not over the two lengths.
            let own = site.shape(3).splice(0..0, vec![1.into(); 4 - bias.rank]);
            let steps = Vec::from_iter(own.iter().map(|&size| i64::from(size != 1)));
            let (bias, size) = (cx.insert_axes(bias, 0, 4 - bias.rank)?, own.splice(2..4, [queries[2], keys[2]]));
            mask.push(cx.slice(bias, &[0; 4].into(), &size, &steps, SampleMode::Strict, None)?.id);
        }
        let [q, k, v] = [0, 1, 2].map(|input| site.inputs[input].id);
        cx.add(|net| net.add_attention(q, k, v, &mask, self.causal)).map(Some)
    }
}

/// Every release knows this pattern, and TensorRT-RTX fuses the transpose that follows it, as it does not for its layer.
fn lower_as_exported(cx: &Lowering, site: &Site) -> Result<Wire> {
    let [q, k, v] = [0, 1, 2].map(|input| site.inputs[input].id);
    let scores = cx.add(|net| net.add_matmul(q, k, true))?;
    let scores = site.inputs.get(3).map_or(Ok(scores), |&bias| cx.binary(ElementWise::Sum, scores, bias))?;
    let weights = cx.add(|net| net.add_softmax(scores.id, 1 << 3))?;
    cx.add(|net| net.add_matmul(weights.id, v, false))
}
