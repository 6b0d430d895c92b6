//! BERT and the classification heads.

use anyhow::Result;
use trtsmith::ndarray::{Axis, Zip};
use trtsmith::{Network, Outputs};
use trtsmith_layers::{Scores, classify_sequence, classify_tokens};
use trtsmith_models::bert::{Bert, Head, Tokens};

use crate::case::{Case, symbolic};

const BATCH_AND_SEQ: [(usize, &str); 2] = [(0, "batch"), (1, "seq")];

pub fn nemo(case: &Case) -> Result<()> {
    let (net, classes) = (Network::new(), case.shape("weight.mlp.layer2.bias")?[0]);
    let hidden = net.input::<f32>("hidden", symbolic(case.tensors.get("input.hidden")?, &BATCH_AND_SEQ));
    let head = if case.text("head")? == "token" { classify_tokens } else { classify_sequence };
    for (name, scores) in
        [("logits", Scores::Logits), ("probs", Scores::Probabilities), ("log_probs", Scores::LogProbabilities)]
    {
        net.output(name, head(hidden, case.weights()?, classes, scores));
    }
    case.check(net)
}

pub fn bert(case: &Case) -> Result<()> {
    let (net, weights, inputs) = (Network::new(), case.weights()?, case.under("input."));
    let (bert, shape) = (Bert::of(&weights)?, symbolic(inputs.get("input_ids")?, &BATCH_AND_SEQ));
    let [ids, types, mask] = ["input_ids", "token_type_ids", "attention_mask"].map(|name| net.input(name, &shape));
    let states = bert.hidden_states::<f32>(Tokens { ids, types, mask }, weights.clone());
    net.output("first_token", net.stack(states.iter().map(|state| state.index(1, 0)), 0));
    net.output("logits", bert.classify(states[states.len() - 1], weights.clone()));

    // The reference's logits at padding are not specified.
    let blank_padding = |outputs: &mut Outputs| {
        if bert.head(&weights) == Head::Tokens {
            let (mut logits, mask) = (outputs.take::<f32>("logits")?, inputs.get("attention_mask")?.view::<i32>()?);
            Zip::from(logits.lanes_mut(Axis(2)))
                .and(&mask)
                .for_each(|mut row, &kept| row.iter_mut().filter(|_| kept == 0).for_each(|x| *x = 0.0));
            *outputs = std::mem::take(outputs).with("logits", logits);
        }
        Ok(())
    };
    let mut expected = case.under("output.");
    blank_padding(&mut expected)?;
    case.check_against(&net.finish()?, &inputs, &expected, blank_padding)
}
