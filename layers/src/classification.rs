//! NeMo's classification heads over an encoder's hidden states.

use trtsmith::{Float, Tensor, Weights};

/// What a classification head returns for each class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scores {
    /// The raw scores.
    Logits,
    /// Their softmax.
    Probabilities,
    /// Its logarithm.
    LogProbabilities,
}

/// Classifies every position, padding included: `[batch, seq, hidden]` to `[batch, seq, classes]`.
///
/// It reads the linear layers `mlp.layer0` and `mlp.layer2`, which have a ReLU between them.
///
/// ```
/// use trtsmith::{Network, Weights};
/// use trtsmith_layers::{Scores, classify_tokens};
///
/// let net = Network::new();
/// let hidden = net.input::<f32>("hidden", (2, 7, 32));
/// assert_eq!(classify_tokens(hidden, Weights::random(0), 5, Scores::Probabilities).shape(), [2, 7, 5].into());
/// ```
#[track_caller]
pub fn classify_tokens<T: Float>(hidden: Tensor<T>, weights: Weights, classes: usize, scores: Scores) -> Tensor<T> {
    hidden.network().layer("classify_tokens", &[&hidden], || {
        let [_, _, _] = hidden.dims();
        classify(hidden, weights, classes, scores)
    })
}

/// Classifies each sequence by its first position, with no pooler: `[batch, seq, hidden]` to `[batch, classes]`.
///
/// It reads the same keys as [`classify_tokens`].
#[track_caller]
pub fn classify_sequence<T: Float>(hidden: Tensor<T>, weights: Weights, classes: usize, scores: Scores) -> Tensor<T> {
    hidden.network().layer("classify_sequence", &[&hidden], || {
        let [_, _, _] = hidden.dims();
        classify(hidden.index(1, 0), weights, classes, scores)
    })
}

fn classify<T: Float>(x: Tensor<T>, weights: Weights, classes: usize, scores: Scores) -> Result<Tensor<T>, String> {
    let width = crate::fixed(x.size(-1), "hidden size")?;
    let x = x.fully_connected(weights.at("mlp.layer0"), width).relu();
    let logits = x.fully_connected(weights.at("mlp.layer2"), classes);
    Ok(match scores {
        Scores::Logits => logits,
        Scores::Probabilities => logits.softmax(-1),
        Scores::LogProbabilities => logits.log_softmax(-1),
    })
}
