//! Normalisation layers. All of them compute in f32.

use crate::dim::Fact;
use crate::{Axes, Dim, Float, Tensor, Weights};

/// # Normalisation
///
/// Those that take [`Weights`] read PyTorch's keys: `weight`, `bias`, `running_mean` and `running_var`. Their `_with`
/// forms take tensors. Channels are on axis 1.
///
/// ```
/// # use trtsmith::*;
/// let (net, w) = (Network::new(), Weights::random(0));
/// let x = net.input::<f16>("x", (Dim::named("batch"), 8, 32));
/// let y = x.group_norm(w.at("gn"), 4, 1e-5).layer_norm(w.at("ln"), 1e-5);
/// assert_eq!(y.shape(), x.shape());
/// ```
impl<'n, T: Float> Tensor<'n, T> {
    /// Batch norm with its running statistics.
    #[track_caller]
    pub fn batch_norm(self, weights: Weights, eps: f64) -> Self {
        self.compose("batch_norm", &[], || {
            let keys = ["weight", "bias", "running_mean", "running_var"];
            self.normalize_by(keys.map(|key| self.network().weight(weights.at(key), [self.size(1)])), eps)
        })
    }

    /// [`batch_norm`](Tensor::batch_norm) with one value for each channel in each tensor.
    #[track_caller]
    pub fn batch_norm_with(self, scale: Self, bias: Self, mean: Self, variance: Self, eps: f64) -> Self {
        self.compose("batch_norm", &[], || self.normalize_by([scale, bias, mean, variance].map(Tensor::cast), eps))
    }

    fn normalize_by(self, [scale, bias, mean, variance]: [Tensor<'n, f32>; 4], eps: f64) -> Result<Self, String> {
        let factor = scale / (variance + eps).sqrt();
        self.affine(factor, bias - mean * factor)
    }

    /// `x * scale + bias`, with one value of each for each channel: TensorRT's scale layer.
    #[track_caller]
    pub fn per_channel(self, scale: Self, bias: Self) -> Self {
        self.compose("per_channel", &[&scale, &bias], || self.affine(scale.cast(), bias.cast()))
    }

    /// Layer norm over the last axis.
    #[track_caller]
    pub fn layer_norm(self, weights: Weights, eps: f64) -> Self {
        self.compose("layer_norm", &[], || {
            let [scale, bias] = ["weight", "bias"].map(|key| self.network().weight(weights.at(key), [self.size(-1)]));
            Ok(self.layer_norm_with(scale, bias, eps))
        })
    }

    /// RMS norm over the last axis.
    #[track_caller]
    pub fn rms_norm(self, weights: Weights, eps: f64) -> Self {
        self.rms_norm_with(self.network().weight(weights.at("weight"), [self.size(-1)]), eps)
    }

    /// `x / sqrt(mean(x²) + eps) * scale`, over as many trailing axes as `scale` has.
    #[track_caller]
    pub fn rms_norm_with(self, scale: Self, eps: f64) -> Self {
        self.compose("rms_norm", &[&scale], || {
            let first = self.rank().saturating_sub(scale.rank());
            self.network().same_shape(&self.shape()[first..], &scale.shape(), "the trailing axes and the scale")?;
            let x = self.cast::<f32>();
            Ok((x * (x.square().mean_keepdim(Axes::at(first..self.rank())) + eps).rsqrt() * scale.cast::<f32>()).cast())
        })
    }

    /// Group norm.
    #[track_caller]
    pub fn group_norm(self, weights: Weights, groups: usize, eps: f64) -> Self {
        self.in_f32("group_norm", |x| {
            let [scale, bias] = ["weight", "bias"].map(|key| x.network().weight(weights.at(key), [x.size(1)]));
            x.group_norm_with(scale, bias, groups, eps)
        })
    }

    /// [`group_norm`](Tensor::group_norm) with one value for each channel in each tensor.
    #[track_caller]
    pub fn group_norm_with(self, scale: Self, bias: Self, groups: impl Into<Dim>, eps: f64) -> Self {
        let (groups, shape) = (groups.into(), self.shape());
        self.compose("group_norm", &[&scale, &bias, &groups], || {
            let channels = shape[self.axis(1)?];
            let message = || format!("the {channels} channels must be a multiple of the {groups} groups");
            self.network().require(Fact::at_most(1, groups), message)?;
            self.network().require(Fact::Zero(channels % groups), message)?;
            let grouped =
                self.cast::<f32>().reshape((shape[0], groups, channels / groups * shape[2..].iter().product::<Dim>()));
            Ok(grouped.standardize(-1, eps).reshape(&shape).per_channel(scale.cast(), bias.cast()).cast())
        })
    }

    /// Instance norm, which has no parameters by default; add them with [`per_channel`](Tensor::per_channel).
    #[track_caller]
    pub fn instance_norm(self, eps: f64) -> Self {
        self.compose("instance_norm", &[], || Ok(self.standardize(Axes::at(self.axis(2)?..self.rank()), eps)))
    }

    /// `(x - mean) / sqrt(variance + eps)` over some axes.
    #[track_caller]
    pub fn standardize(self, axes: impl Into<Axes>, eps: f64) -> Self {
        let axes = axes.into();
        self.in_f32("standardize", |x| {
            let centred = x - x.mean_keepdim(axes.clone());
            centred * (centred.square().mean_keepdim(axes) + eps).rsqrt()
        })
    }

    /// PyTorch's local response norm: `x / (k + alpha * mean(x²))^beta`, over `size` neighbouring channels.
    #[track_caller]
    pub fn local_response_norm(self, size: usize, alpha: f64, beta: f64, k: f64) -> Self {
        let net = self.network();
        self.compose("local_response_norm", &[], || {
            let (x, reach) = (self.cast::<f32>(), size.checked_sub(1).ok_or("the size must be at least 1")?);
            let neighbours = net.arange(x.size(1)).unsqueeze(1) + net.arange(size);
            let energy = x.square().pad(1, size / 2, reach / 2, 0).gather(1, neighbours).mean(2);
            Ok((x / (energy * alpha + k).pow(beta)).cast())
        })
    }
}
