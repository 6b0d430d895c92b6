//! Activations beyond `relu`, `sigmoid`, `tanh` and `gelu`.

use crate::{Float, Operand, Tensor};

/// Below this, two terms of a series beat `1 + x`, which drops most of `x`'s digits.
const SMALL: f64 = 4e-3;

/// # Activations
///
/// ```
/// # use trtsmith::{*, ndarray::array};
/// let net = Network::new();
/// net.output("y", net.input::<f32>("x", [2]).leaky_relu(0.25));
/// let mut out = net.finish()?.eval(&Inputs::new().with("x", array![-4f32, 4.0]))?;
/// assert_eq!(out.take::<f32>("y")?, array![-1.0, 4.0].into_dyn());
/// # Ok::<(), Error>(())
/// ```
impl<'n, T: Float> Tensor<'n, T> {
    /// `x` where it is positive, and `slope * x` elsewhere. The slope may be a tensor, which broadcasts.
    #[track_caller]
    pub fn leaky_relu(self, slope: impl Operand<'n, T>) -> Self {
        self.compose("leaky_relu", &[], || Ok(self.lt(0).select(self * slope, self)))
    }

    /// PyTorch's `prelu`: a leaky ReLU with one slope for each channel of axis 1, or one for all.
    #[track_caller]
    pub fn prelu(self, slopes: Self) -> Self {
        self.compose("prelu", &[&slopes], || {
            Ok(self.leaky_relu(if self.rank() > 1 { slopes.along(1, self.rank()) } else { slopes.reshape(()) }))
        })
    }

    /// `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.
    #[track_caller]
    pub fn elu(self, alpha: f64) -> Self {
        self.in_f32("elu", |x| x.gt(0).select(x, x.gt(-SMALL).select(x * (1.0 + 0.5 * x), x.exp() - 1) * alpha))
    }

    /// The scaled ELU of self-normalising networks.
    #[track_caller]
    pub fn selu(self) -> Self {
        self.in_f32("selu", |x| x.elu(1.673_263_242_354_377) * 1.050_700_987_355_480_5)
    }

    /// `log(1 + exp(x))`, without overflow.
    #[track_caller]
    pub fn softplus(self) -> Self {
        self.in_f32("softplus", |x| {
            let decay = (-x.abs()).exp();
            x.relu() + decay.lt(SMALL).select(decay * (1.0 - 0.5 * decay), (decay + 1).log())
        })
    }

    /// `x / (1 + |x|)`.
    #[track_caller]
    pub fn softsign(self) -> Self {
        self.in_f32("softsign", |x| x / (x.abs() + 1))
    }

    /// `x * sigmoid(x)`, also called swish.
    #[track_caller]
    pub fn silu(self) -> Self {
        self.in_f32("silu", |x| x * x.sigmoid())
    }

    /// `x * tanh(softplus(x))`.
    #[track_caller]
    pub fn mish(self) -> Self {
        self.in_f32("mish", |x| x * x.softplus().tanh())
    }

    /// `clamp(x / 6 + 1/2, 0, 1)`.
    #[track_caller]
    pub fn hard_sigmoid(self) -> Self {
        self.in_f32("hard_sigmoid", |x| (x + 3).clamp(0, 6) / 6)
    }

    /// `x * hard_sigmoid(x)`.
    #[track_caller]
    pub fn hard_swish(self) -> Self {
        self.in_f32("hard_swish", |x| x * x.hard_sigmoid())
    }

    /// `x` where it exceeds `threshold`, and `value` elsewhere.
    #[track_caller]
    pub fn threshold(self, threshold: f64, value: f64) -> Self {
        self.compose("threshold", &[], || Ok(self.le(threshold).select(value, self)))
    }
}
