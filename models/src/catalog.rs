//! The models as whole graphs, with their inputs, outputs and default ranges.

use clap::ValueEnum;
use trtsmith::{DType, Dim, Error, Float, Graph, Network, Profile, Quantization, Result, Scales, Weights, bf16, f16};

use trtsmith_layers::dlrm::{Placement, TableType};

use crate::bbhnet::Bbhnet;
use crate::bert::{Bert, Head, Tokens};
use crate::dlrm::Dlrm;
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
    /// `state` and `update` (channels, batch * stride) to `discriminator` and `next_state`
    Bbhnet,
    /// `numerical_input` and `index_input` to `sigmoid_output` and `index_out_of_range`
    Dlrm,
    /// An ONNX detector, followed by NMS
    YoloNms,
    /// An ONNX model as it is
    Onnx,
}

/// The choices that single models have.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Settings {
    /// BBHnet's.
    #[command(flatten)]
    pub bbhnet: Bbhnet,
    /// Store the tables as int8, and not in the model's precision
    #[arg(long, help_heading = "dlrm")]
    pub int8_tables: bool,
    /// Leave the tables out of the plan, to be bound at run time
    #[arg(long, help_heading = "dlrm")]
    pub bind_tables: bool,
    /// Run the top MLP on interleaved pairs of samples
    #[arg(long, help_heading = "dlrm")]
    pub interleave: bool,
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
    /// INT8 products, and f16 for the rest; needs calibration
    Int8,
    /// FP8 products, and f16 for the rest; needs calibration
    Fp8,
    /// f16, with the weights of products stored as INT8
    Int8Weights,
    /// f16, with the weights of products stored as INT4
    Int4Weights,
}

impl Precision {
    /// Whether it quantizes more than weights.
    pub fn needs_scales(self) -> bool {
        matches!(self, Precision::Int8 | Precision::Fp8)
    }

    /// Its policy, if it quantizes anything.
    pub fn policy(self, scales: Option<Scales>) -> Result<Option<Quantization>> {
        let scales = scales.ok_or_else(|| Error::Options("int8 and fp8 need scales from a calibration".into()));
        Ok(match self {
            Precision::F32 | Precision::Tf32 | Precision::F16 | Precision::Bf16 => None,
            Precision::Int8 => Some(Quantization::int8(scales?)),
            Precision::Fp8 => Some(Quantization::fp8(scales?)),
            Precision::Int8Weights => Some(Quantization::int8_weights()),
            Precision::Int4Weights => Some(Quantization::int4_weights()),
        })
    }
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
        self.record_with(weights, precision, Settings::default())
    }

    /// As [`record`](Model::record), with settings other than the defaults.
    pub fn record_with(self, weights: &Weights, precision: Precision, settings: Settings) -> Result<Recorded> {
        self.record_on(precision.policy(None)?, weights, precision, settings)
    }

    /// As [`record_with`](Model::record_with), under a policy. `precision` is for the layers that it leaves alone.
    pub fn record_on(
        self,
        policy: Option<Quantization>,
        weights: &Weights,
        precision: Precision,
        settings: Settings,
    ) -> Result<Recorded> {
        let net = policy.map_or_else(Network::new, Network::quantized);
        let record = match precision {
            Precision::F32 | Precision::Tf32 => Model::record_in::<f32>,
            Precision::Bf16 => Model::record_in::<bf16>,
            _ => Model::record_in::<f16>,
        };
        let profile = record(self, &net, weights.clone(), settings)?;
        Ok(Recorded { graph: net.finish()?, profile })
    }

    fn record_in<T: Float>(self, net: &Network, w: Weights, settings: Settings) -> Result<Profile> {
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
            Model::YoloNms | Model::Onnx => {
                return Err(Error::Options("this model is made from an ONNX file, not from weights".into()));
            }
            Model::Bbhnet => settings.bbhnet.record::<T>(net, w).map(|()| Profile::new().dim(batch, 1..=128, 128))?,
            Model::Dlrm => {
                let floats = if T::DTYPE == DType::F16 { TableType::F16 } else { TableType::F32 };
                let mut dlrm = Dlrm::of(&w, if settings.int8_tables { TableType::Int8 } else { floats })?;
                dlrm.placement = if settings.bind_tables { Placement::Bound } else { Placement::Baked };
                dlrm.top.interleaved = settings.interleave;
                let numerical = net.input::<f32>("numerical_input", (batch, dlrm.bottom.widths[0]));
                let prediction =
                    dlrm.predict(numerical.cast::<T>(), net.input("index_input", (batch, dlrm.tables.count())), w);
                net.output("sigmoid_output", prediction.probability);
                net.output("index_out_of_range", prediction.out_of_range);
                Profile::new().dim(batch, 1..=16384, 2048)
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
