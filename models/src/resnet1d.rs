//! ml4gw's ResNet for time series.

use trtsmith::{Conv, Error, Float, Pool, Result, Tensor, Weights};

use crate::stored_size;

const EPS: f64 = 1e-5;

/// A 1-D ResNet's architecture.
#[derive(Clone, Debug)]
pub struct ResNet1d {
    /// The number of blocks in each stage.
    pub depths: Vec<usize>,
    /// The blocks' kernel size, which is odd.
    pub kernel: usize,
    /// The most groups in a group norm, or `None` for batch norm.
    pub groups: Option<usize>,
}

impl ResNet1d {
    /// The architecture of a checkpoint. One with group norm does not record its `groups`, so they must be given.
    pub fn of(w: &Weights, groups: Option<usize>) -> Result<ResNet1d> {
        let depth =
            |stage: usize| (0..).take_while(|block| w.at("residual_layers").at(stage).at(block).exists()).count();
        let depths = Vec::from_iter((0..16).map(depth).take_while(|&depth| depth > 0));
        match (w.at("bn1.running_mean").exists(), groups) {
            _ if depths.is_empty() => {
                Err(Error::Tensor(format!("the checkpoint has no `{}`", w.at("residual_layers.0.0").key())))
            }
            (true, Some(_)) => Err(Error::Options("the checkpoint uses batch norm, which has no groups".into())),
            (false, None) => Err(Error::Options(
                "the checkpoint uses group norm, so give the number of groups (--norm-groups)".into(),
            )),
            _ => Ok(ResNet1d { depths, kernel: stored_size(w.at("residual_layers.0.0.conv1.weight"), 2, 3), groups }),
        }
    }

    /// `[batch, channels, samples]` to the features that `fc` sees.
    pub fn pooled<'n, T: Float>(&self, x: Tensor<'n, T>, w: Weights) -> Tensor<'n, T> {
        let mut x = self
            .conv_norm(x, [w.at("conv1"), w.at("bn1")], 64, 7, 2)
            .relu()
            .max_pool(Pool::new(3).stride(2).padding(1));
        for (stage, index) in
            self.depths.iter().enumerate().flat_map(|(stage, &depth)| (0..depth).map(move |index| (stage, index)))
        {
            let (w, width, halves) =
                (w.at("residual_layers").at(stage).at(index), 64 << stage, stage > 0 && index == 0);
            x = x.network().scope(w.key(), || {
                let y = self
                    .conv_norm(x, [w.at("conv1"), w.at("bn1")], width, self.kernel, if halves { 2 } else { 1 })
                    .relu();
                let skip = if halves {
                    self.conv_norm(x, [w.at("downsample.0"), w.at("downsample.1")], width, 1, 2)
                } else {
                    x
                };
                (self.conv_norm(y, [w.at("conv2"), w.at("bn2")], width, self.kernel, 1) + skip).relu()
            });
        }
        x.mean(2)
    }

    /// Pooled features to logits.
    pub fn classify<T: Float>(pooled: Tensor<T>, w: Weights) -> Tensor<T> {
        pooled.fully_connected(w.at("fc"), stored_size(w.at("fc.weight"), 0, 1))
    }

    fn conv_norm<'n, T: Float>(
        &self,
        x: Tensor<'n, T>,
        [conv, norm]: [Weights; 2],
        width: usize,
        kernel: usize,
        stride: usize,
    ) -> Tensor<'n, T> {
        let x = x.conv(conv, width, kernel, Conv::new().stride(stride).padding(kernel / 2).no_bias());
        let Some(groups) = self.groups else { return x.batch_norm(norm, EPS) };
        let [scale, bias] = ["weight", "bias"].map(|key| x.network().weight(norm.at(key), (width, 1)).squeeze(1));
        x.group_norm_with(scale, bias, groups.min(width), EPS)
    }
}
