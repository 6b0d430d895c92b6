//! An f16 MLP, with one kernel for each layer's product, bias and ReLU.

use serde::{Deserialize, Serialize};
use trtsmith::plugin::{Buffer, Card, Kernel, Launch, Plugin};
use trtsmith::{AnyTensor, DType, Result, f16};

use super::{WARP, narrow};
use crate::dlrm::chain;

const HOPPER: u32 = 90;
/// Up to this batch the time goes to launches and latency. Beyond it, only Hopper's kernel keeps tensor cores busy.
const SMALL_BATCH: usize = 512;

/// Linear layers with a ReLU between them. The inputs are f16: `[batch, features]`, then each weight and bias.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LinearLayers {
    /// Whether a ReLU follows the last layer too.
    pub ends_in_relu: bool,
}

/// [`LinearLayers`] with no last ReLU, and a second output: the sigmoid of the first, in f32.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LogisticLayers;

#[derive(Clone, Copy)]
struct Layer {
    batch: usize,
    inputs: usize,
    outputs: usize,
    relu: bool,
    sigmoid: bool,
    is_first: bool,
}

/// The macros of `linear_direct.cu`.
#[derive(Clone, Copy)]
struct Tiling {
    down: usize,
    across: usize,
    warps_down: usize,
    warps_across: usize,
    split: usize,
}

/// From 16 × 32 results a block to 64 × 128. A larger tile reads less in all, but fills fewer multiprocessors.
const TILINGS: [Tiling; 5] = [
    Tiling { down: 1, across: 1, warps_down: 1, warps_across: 1, split: 8 },
    Tiling { down: 1, across: 1, warps_down: 2, warps_across: 1, split: 8 },
    Tiling { down: 2, across: 1, warps_down: 1, warps_across: 2, split: 4 },
    Tiling { down: 2, across: 1, warps_down: 2, warps_across: 2, split: 1 },
    Tiling { down: 2, across: 2, warps_down: 2, warps_across: 2, split: 1 },
];

impl Layer {
    fn kernel<'l>(self, launch: &'l Launch) -> Result<Kernel<'l>> {
        const STAGES: usize = 4;
        let (tiles, room) =
            (self.batch.div_ceil(128) * self.outputs.div_ceil(256), launch.card.multiprocessors as usize);
        if launch.card.compute_capability != HOPPER || self.inputs.min(self.outputs) < 64 || 4 * tiles <= room {
            return self.direct_kernel(launch);
        }
        let defines = defines![
            INPUTS = self.inputs,
            OUTPUTS = self.outputs,
            RELU = self.relu,
            SIGMOID = self.sigmoid,
            STAGES = STAGES
        ];
        let kernel = launch.kernel(source!("tensor_cores.cu", "linear.cu", "linear_hopper.cu"), "linear", defines)?;
        // The ring is aligned to 1,024 bytes.
        let ring_bytes = STAGES * (128 + 256) * 128 + 1024;
        Ok(kernel.block([384, 1, 1]).grid([tiles.div_ceil(tiles.div_ceil(room)), 1, 1]).shared_bytes(ring_bytes))
    }

    fn direct_kernel<'l>(self, launch: &'l Launch) -> Result<Kernel<'l>> {
        let blocks = |tiling: &Tiling| {
            self.batch.div_ceil(16 * tiling.down * tiling.warps_down)
                * self.outputs.div_ceil(32 * tiling.across * tiling.warps_across)
        };
        let fits = |tiling: &Tiling| blocks(tiling) <= launch.card.multiprocessors as usize;
        // A tile wider than the layer would only waste its warps.
        let widest = if self.outputs <= 32 { 1 } else { TILINGS.len() - 1 };
        let tiling = TILINGS[..widest].iter().copied().find(fits).unwrap_or(TILINGS[widest]);
        let split = tiling.split.min(self.inputs.div_ceil(32));
        let defines = defines![
            INPUTS = self.inputs,
            OUTPUTS = self.outputs,
            RELU = self.relu,
            SIGMOID = self.sigmoid,
            IS_FIRST = self.is_first,
            DOWN = tiling.down,
            ACROSS = tiling.across,
            WARPS_DOWN = tiling.warps_down,
            WARPS_ACROSS = tiling.warps_across,
            SPLIT = split,
            IN_FLIGHT = 4 / tiling.across,
        ];
        let kernel = launch.kernel(source!("tensor_cores.cu", "linear.cu", "linear_direct.cu"), "linear", defines)?;
        let threads = WARP * tiling.warps_down * tiling.warps_across * split;
        Ok(kernel.block([threads as u32, 1, 1]).grid([blocks(&tiling), 1, 1]).overlapping())
    }
}

/// The size of each of the two buffers that the hidden layers take turns to write.
fn hidden_bytes(inputs: &[Buffer]) -> usize {
    let widest = inputs.iter().skip(3).step_by(2).map(|weight| weight.shape[1]).max().unwrap_or(0);
    (size_of::<f16>() * inputs[0].shape[0] * widest).next_multiple_of(256)
}

impl Plugin for LinearLayers {
    const NAME: &str = "LinearLayers";

    fn define<'n>(&self, inputs: &[AnyTensor<'n>]) -> Result<Vec<AnyTensor<'n>>, String> {
        if inputs.len() < 3 || inputs.len().is_multiple_of(2) || inputs.iter().any(|input| input.dtype() != DType::F16)
        {
            return Err("it takes the samples and then each layer's weight and bias, all in f16".into());
        }
        let inputs = Vec::from_iter(inputs.iter().map(|input| input.cast::<f16>()));
        let y = chain(inputs[0], inputs[1..].as_chunks().0, |x, weight, bias| {
            let ([_, features], [outputs, _]) = (x.dims(), weight.dims());
            x.network().assert_at_most(1, features, "each layer must have an input");
            x.linear(weight, Some(bias.assert_shape([outputs])))
        });
        Ok(vec![if self.ends_in_relu { y.relu() } else { y }.into()])
    }

    fn is_faster(&self, inputs: &[Buffer], card: Card) -> bool {
        card.compute_capability == HOPPER || inputs[0].shape[0] <= SMALL_BATCH
    }

    fn workspace(&self, inputs: &[Buffer], _: &[Buffer]) -> usize {
        2 * hidden_bytes(inputs)
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        let (batch, count) = (launch.inputs[0].shape[0], launch.inputs.len() / 2);
        let mut x = launch.inputs[0].address;
        for (index, layer) in launch.inputs[1..].chunks(2).enumerate() {
            let (weight, bias, is_last) = (&layer[0], &layer[1], index + 1 == count);
            let hidden = launch.workspace + (index % 2 * hidden_bytes(launch.inputs)) as u64;
            let y = if is_last { launch.outputs[0].address } else { hidden };
            let (inputs, outputs, relu) = (weight.shape[1], weight.shape[0], !is_last || self.ends_in_relu);
            let sigmoids = launch.outputs.get(1).filter(|_| is_last).map(|sigmoids| sigmoids.address);
            let layer = Layer { batch, inputs, outputs, relu, sigmoid: sigmoids.is_some(), is_first: index == 0 };
            let kernel = layer.kernel(launch)?;
            // SAFETY: the arguments match the parameters, the definition has checked that the shapes chain, and a hidden
            // buffer holds the widest layer.
            unsafe { kernel.run(&[&x, weight, bias, &y, &sigmoids.unwrap_or(0), &narrow(batch, "samples")?]) }?;
            x = y;
        }
        Ok(())
    }
}

impl LogisticLayers {
    const LINEAR: LinearLayers = LinearLayers { ends_in_relu: false };
}

impl Plugin for LogisticLayers {
    const NAME: &str = "LogisticLayers";

    fn define<'n>(&self, inputs: &[AnyTensor<'n>]) -> Result<Vec<AnyTensor<'n>>, String> {
        let logits = Self::LINEAR.define(inputs)?[0];
        Ok(vec![logits, logits.cast::<f32>().sigmoid().into()])
    }

    fn is_faster(&self, inputs: &[Buffer], card: Card) -> bool {
        Self::LINEAR.is_faster(inputs, card)
    }

    fn workspace(&self, inputs: &[Buffer], outputs: &[Buffer]) -> usize {
        Self::LINEAR.workspace(inputs, outputs)
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        Self::LINEAR.launch(launch)
    }
}
