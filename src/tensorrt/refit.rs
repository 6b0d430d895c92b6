//! Matching another checkpoint's weights to a plan's.
//!
//! The model is recorded and lowered again, and the lowering's constants take the places of the plan's, in order. That
//! covers the weights that are derived on the way: cast, folded, split or transposed.

use std::hash::Hash;

use serde::{Deserialize, Serialize};

use super::profile::fixed_symbols;
use super::{BuildOptions, Lowering, TensorRt, on_deep_stack};
use crate::graph::Fingerprint;
use crate::{Error, Graph, HostTensor, Result};

/// What a refittable plan's companion records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Refit {
    options: serde_json::Value,
    /// A hash of the layers, without the values of their constants.
    structure: String,
    /// A hash of each constant, to notice a change in one that TensorRT has compiled in.
    constants: Vec<String>,
}

fn weight_name(index: usize) -> String {
    format!("trtsmith.{index}")
}

fn short_hash(data: &HostTensor) -> String {
    blake3::hash(data.bytes()).to_hex()[..16].to_owned()
}

fn structure(lowering: &Lowering, graph: &Graph, constants: &[(u32, HostTensor)]) -> Result<String> {
    let mut fingerprint = Fingerprint::of_layers(graph)?;
    lowering.tensor_ids().hash(&mut fingerprint);
    constants.iter().for_each(|(id, data)| (id, data.dtype(), data.shape()).hash(&mut fingerprint));
    Ok(fingerprint.to_hex())
}

impl Refit {
    /// Names the constants of a network that is about to be built.
    pub(super) fn prepare(lowering: &Lowering, graph: &Graph, options: &BuildOptions) -> Result<Refit> {
        let constants = lowering.constants()?;
        for (index, (id, _)) in constants.iter().enumerate() {
            lowering.call(|net| net.name_weights(*id, &weight_name(index)))?;
        }
        Ok(Refit {
            options: serde_json::to_value(options).map_err(|error| Error::Options(error.to_string()))?,
            structure: structure(lowering, graph, &constants)?,
            constants: constants.iter().map(|(_, data)| short_hash(data)).collect(),
        })
    }

    /// The values that `graph` gives to those weights of the plan that TensorRT can replace.
    pub fn weights(
        &self,
        trt: &TensorRt,
        graph: &Graph,
        built_by: &str,
        is_replaceable: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, HostTensor)>> {
        let refuse = |reason: &str| Error::Options(format!("cannot refit: {reason}; build a new plan"));
        let differs = || {
            let reason = "the graph differs from the plan's in more than its weights, or in quantized ones";
            match built_by {
                env!("CARGO_PKG_VERSION") => refuse(reason),
                _ => refuse(&format!("{reason}, or trtsmith {built_by}, which built it, had other layers")),
            }
        };
        let options = BuildOptions::deserialize(&self.options).map_err(|error| refuse(&error.to_string()))?;
        options.profiles.iter().try_for_each(|profile| profile.check(graph)).map_err(|_| differs())?;
        let constants = on_deep_stack(graph.values.len(), || {
            let lowering = Lowering::new(trt, graph, &options, fixed_symbols(&options.profiles))?;
            let constants = lowering.constants()?;
            let is_same = structure(&lowering, graph, &constants)? == self.structure;
            if is_same && constants.len() == self.constants.len() { Ok(constants) } else { Err(differs()) }
        })?;
        let mut weights = Vec::new();
        for (index, ((_, data), built_with)) in constants.into_iter().zip(&self.constants).enumerate() {
            if is_replaceable(&weight_name(index)) {
                weights.push((weight_name(index), data));
            } else if short_hash(&data) != *built_with {
                return Err(refuse(&format!(
                    "a constant of {data} has changed, which TensorRT compiled into the plan"
                )));
            }
        }
        Ok(weights)
    }
}
