//! The models as whole graphs, with their inputs, outputs and default ranges.

use clap::ValueEnum;
use trtsmith::{Dim, Float, Graph, Network, Profile, Result, Weights, bf16, f16};

use crate::bert::{Bert, Head, Tokens};
use crate::espcn::Espcn;
use crate::resnet::ResNet;

/// A model that the command can build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Model {
    /// `x` (batch, 3, 224, 224) to `logits`
    Resnet18,
    /// As resnet18
    Resnet34,
    /// As resnet18
    Resnet50,
    /// `x` (batch, channels, height, width) to the larger image `y`
    Espcn,
    /// `input_ids`, `token_type_ids` and `attention_mask` (batch, seq) to `logits` or `last_hidden_state`
    Bert,
}

/// The arithmetic inside a model. Its inputs and outputs stay f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Precision {
    /// Full accuracy
    #[default]
    F32,
    /// f32, with the operands of products rounded to 11 bits
    Tf32,
    /// Half precision, accumulating in f32
    F16,
    /// bfloat16, accumulating in f32
    Bf16,
}

/// A model's graph, and the ranges to build it for unless others are wanted.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Recorded {
    pub graph: Graph,
    pub profile: Profile,
}

impl Model {
    /// Records the model. TF32 is a build option, so it gives the same graph as f32.
    pub fn record(self, weights: &Weights, precision: Precision) -> Result<Recorded> {
        let net = Network::new();
        let record = match precision {
            Precision::F32 | Precision::Tf32 => Model::record_in::<f32>,
            Precision::F16 => Model::record_in::<f16>,
            Precision::Bf16 => Model::record_in::<bf16>,
        };
        let profile = record(self, &net, weights.clone())?;
        Ok(Recorded { graph: net.finish()?, profile })
    }

    fn record_in<T: Float>(self, net: &Network, w: Weights) -> Result<Profile> {
        let [batch, height, width, seq] = ["batch", "height", "width", "seq"].map(Dim::named);
        let batches = Profile::new().dim(batch, 1..=32, 8);
        let resnet = |resnet: ResNet| {
            let x = net.input::<f32>("x", (batch, 3, 224, 224));
            net.output("logits", resnet.logits(x.cast::<T>(), w.clone()).cast::<f32>());
            batches.clone()
        };
        Ok(match self {
            Model::Resnet18 => resnet(ResNet::R18),
            Model::Resnet34 => resnet(ResNet::R34),
            Model::Resnet50 => resnet(ResNet::R50),
            Model::Espcn => {
                let espcn = Espcn::of(&w);
                let x = net.input::<f32>("x", (batch, espcn.channels, height, width));
                net.output("y", espcn.upscale(x.cast::<T>(), w).cast::<f32>());
                Profile::new().dim(batch, 1..=4, 1).dim(height, 1..=1080, 360).dim(width, 1..=1920, 640)
            }
            Model::Bert => {
                let bert = Bert::of(&w)?;
                let [ids, types, mask] =
                    ["input_ids", "token_type_ids", "attention_mask"].map(|name| net.input(name, (batch, seq)));
                let hidden = bert.hidden_states::<T>(Tokens { ids, types, mask }, w.clone())[bert.num_hidden_layers];
                let name = if bert.head(&w) == Head::None { "last_hidden_state" } else { "logits" };
                net.output(name, bert.classify(hidden, w).cast::<f32>());
                let longest = bert.max_position_embeddings.min(512);
                batches.dim(seq, 1..=longest, longest.min(128))
            }
        })
    }
}
