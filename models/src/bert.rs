//! BERT and its classification heads, under Hugging Face's key names.

use serde::Deserialize;
use trtsmith::{Attention, Float, Result, Tensor, Weights};

use crate::stored_size;

/// Added to the scores of padding. It is finite, even in f16, so that a row of nothing but padding gives no NaN.
const MASKED: f64 = -30_000.0;

/// What BERT reads of a `config.json`. The defaults are BERT-base's.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct Bert {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub intermediate_size: usize,
    pub max_position_embeddings: usize,
    pub type_vocab_size: usize,
    pub layer_norm_eps: f64,
    pub hidden_act: Activation,
    pub architectures: Option<Vec<String>>,
    pub model_type: String,
    pub position_embedding_type: Option<String>,
    pub is_decoder: bool,
}

/// The feed-forward layers' activation.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Activation {
    Gelu,
    #[serde(alias = "gelu_pytorch_tanh", alias = "gelu_fast")]
    GeluNew,
    Relu,
    #[serde(alias = "swish")]
    Silu,
}

/// What follows the encoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Head {
    /// `classifier` on every position.
    Tokens,
    /// The pooler and `classifier` on the first position.
    Sequence,
    /// Nothing.
    None,
}

/// A batch of token sequences. Each tensor is `[batch, seq]`.
#[derive(Clone, Copy)]
pub struct Tokens<'n> {
    /// Rows of the vocabulary.
    pub ids: Tensor<'n, i32>,
    /// Which sentence each token is in.
    pub types: Tensor<'n, i32>,
    /// 0 for padding, and 1 elsewhere.
    pub mask: Tensor<'n, i32>,
}

impl Default for Bert {
    fn default() -> Bert {
        Bert {
            vocab_size: 30522,
            hidden_size: 768,
            num_hidden_layers: 12,
            num_attention_heads: 12,
            intermediate_size: 3072,
            max_position_embeddings: 512,
            type_vocab_size: 2,
            layer_norm_eps: 1e-12,
            hidden_act: Activation::Gelu,
            architectures: None,
            model_type: "bert".into(),
            position_embedding_type: None,
            is_decoder: false,
        }
    }
}

/// Checkpoints of the bare encoder have no `bert.` prefix.
fn encoder_of(w: &Weights) -> Weights {
    if w.at("bert").exists() { w.at("bert") } else { w.clone() }
}

impl Bert {
    /// Reads the `config.json` beside a checkpoint, and refuses the relatives of BERT that compute something else.
    pub fn of(w: &Weights) -> Result<Bert> {
        const MAX_LAYERS: usize = 1000;
        let bert: Bert = w.read_json("config.json")?;
        let reason = match bert.position_embedding_type.as_deref() {
            _ if bert.model_type != "bert" => format!("its model_type is `{}`, not `bert`", bert.model_type),
            _ if bert.is_decoder => "it is a decoder, and only the encoder is supported".into(),
            _ if bert.num_hidden_layers > MAX_LAYERS => format!("it has more than {MAX_LAYERS} layers"),
            Some(kind) if kind != "absolute" => format!("its positions are `{kind}`, and only `absolute` is supported"),
            _ if bert.num_attention_heads == 0 || !bert.hidden_size.is_multiple_of(bert.num_attention_heads) => {
                "its hidden_size is not a multiple of its num_attention_heads".into()
            }
            _ if encoder_of(w).at("encoder.layer").at(bert.num_hidden_layers).exists() => {
                format!("it has {} layers, but the checkpoint has more", bert.num_hidden_layers)
            }
            _ => return Ok(bert),
        };
        Err(trtsmith::Error::File { path: "config.json".into(), reason })
    }

    /// The checkpoint's head. Token classifiers often keep an unused pooler, so `architectures` speaks first.
    pub fn head(&self, w: &Weights) -> Head {
        let is = |suffix| self.architectures.iter().flatten().any(|name| name.ends_with(suffix));
        match w.at("classifier").exists() {
            false => Head::None,
            true if is("ForTokenClassification") => Head::Tokens,
            true if is("ForSequenceClassification") || encoder_of(w).at("pooler").exists() => Head::Sequence,
            true => Head::Tokens,
        }
    }

    /// The `[batch, seq, hidden]` states after the embeddings and after each layer.
    pub fn hidden_states<'n, T: Float>(&self, tokens: Tokens<'n>, w: Weights) -> Vec<Tensor<'n, T>> {
        let (net, w) = (tokens.ids.network(), encoder_of(&w));
        let bias = tokens.mask.eq(0).select(MASKED, 0).unsqueeze([1, 2]);
        let mut states = vec![net.scope("embeddings", || self.embed(tokens, w.at("embeddings")))];
        for index in 0..self.num_hidden_layers {
            let w = w.at("encoder.layer").at(index);
            states.push(net.scope(format!("layer{index}"), || self.layer(states[index], bias, w)));
        }
        states
    }

    /// The head's logits for the last hidden states, or those states if there is no head.
    pub fn classify<'n, T: Float>(&self, hidden: Tensor<'n, T>, w: Weights) -> Tensor<'n, T> {
        let features = match self.head(&w) {
            Head::None => return hidden,
            Head::Tokens => hidden,
            Head::Sequence => {
                hidden.index(1, 0).fully_connected(encoder_of(&w).at("pooler.dense"), self.hidden_size).tanh()
            }
        };
        features.fully_connected(w.at("classifier"), stored_size(w.at("classifier.weight"), 0, 2))
    }

    fn embed<'n, T: Float>(&self, tokens: Tokens<'n>, w: Weights) -> Tensor<'n, T> {
        let (net, [_, seq], width) = (tokens.ids.network(), tokens.ids.dims(), self.hidden_size);
        let longest = self.max_position_embeddings;
        net.assert_at_most(seq, longest, format!("{seq} must not exceed the model's {longest} positions"));
        let positions = net.weight(w.at("position_embeddings.weight"), (longest, width)).narrow(0, 0, seq);
        let words = tokens.ids.embedding(w.at("word_embeddings"), self.vocab_size, width);
        let types = tokens.types.embedding(w.at("token_type_embeddings"), self.type_vocab_size, width);
        self.norm(words + types + positions, w)
    }

    fn layer<'n, T: Float>(&self, x: Tensor<'n, T>, bias: Tensor<'n, T>, w: Weights) -> Tensor<'n, T> {
        let (width, heads) = (self.hidden_size, self.num_attention_heads);
        let [q, k, v] = ["query", "key", "value"].map(|name| {
            x.fully_connected(w.at("attention.self").at(name), width).unflatten(2, (heads, -1)).transpose(1, 2)
        });
        let context = q.attention(k, v, Attention::new().bias(bias)).transpose(1, 2).flatten(2, 3);
        let x = self.norm(x + context.fully_connected(w.at("attention.output.dense"), width), w.at("attention.output"));

        let wide = x.fully_connected(w.at("intermediate.dense"), self.intermediate_size);
        let wide = match self.hidden_act {
            Activation::Gelu => wide.gelu(),
            Activation::GeluNew => wide.gelu_tanh(),
            Activation::Relu => wide.relu(),
            Activation::Silu => wide.silu(),
        };
        self.norm(x + wide.fully_connected(w.at("output.dense"), width), w.at("output"))
    }

    fn norm<'n, T: Float>(&self, x: Tensor<'n, T>, w: Weights) -> Tensor<'n, T> {
        let w = w.at("LayerNorm");
        let keys = if w.at("gamma").exists() { ["gamma", "beta"] } else { ["weight", "bias"] };
        let [scale, bias] = keys.map(|key| x.network().weight(w.at(key), [self.hidden_size]));
        x.layer_norm_with(scale, bias, self.layer_norm_eps)
    }
}
