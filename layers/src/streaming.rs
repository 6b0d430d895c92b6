//! Turning a stream into overlapping windows, and overlapping predictions back into a stream.
//!
//! Each layer takes its state and returns the next, which the caller feeds back. A stream starts from zeros.

use trtsmith::{Element, Float, Tensor};

use crate::fixed;

/// Cuts one window for each `stride` samples of an update, and returns the windows and the next state.
///
/// `state` is `[channels, window - stride]`, `update` is `[channels, batch * stride]`, and the windows are
/// `[batch, channels, window]`. A stream's first windows include its initial zeros.
///
/// ```
/// use trtsmith::{Dim, Network};
///
/// let (net, batch) = (Network::new(), Dim::named("batch"));
/// let (state, update) = (net.input::<f32>("state", (2, 28)), net.input("update", (2, 4 * batch)));
/// let (windows, next) = trtsmith_layers::streaming::snapshot(state, update, 4);
/// assert_eq!((windows.shape(), next.shape()), ((batch, 2, 32).into(), state.shape()));
/// ```
#[track_caller]
pub fn snapshot<'n, T: Element>(
    state: Tensor<'n, T>,
    update: Tensor<'n, T>,
    stride: usize,
) -> (Tensor<'n, T>, Tensor<'n, T>) {
    let net = state.network();
    net.layer("snapshot", &[&state, &update], || {
        if stride == 0 {
            return Err("the stride must be at least 1".into());
        }
        let ([_, kept], [_, fresh]) = (state.dims(), update.dims());
        net.assert_equal(
            fresh % stride,
            0,
            format!("the update's {fresh} samples must be a multiple of the stride {stride}"),
        );
        let stream = net.concat([state, update], 1);
        let places = net.arange(fresh / stride).unsqueeze(1) * stride + net.arange(kept + stride);
        Ok((stream.gather(1, places).transpose(0, 1), stream.narrow(1, fresh, kept)))
    })
}

/// Averages predictions that overlap in time.
#[derive(Clone, Copy, Debug)]
pub struct OnlineAverage {
    /// The samples between one prediction and the next.
    pub step: usize,
    /// How many predictions cover each sample.
    pub count: usize,
    /// The samples ignored at the end of each prediction.
    pub offset: usize,
}

impl OnlineAverage {
    /// Returns the `[channels, batch * step]` samples that are now complete, and the next state.
    ///
    /// `state` is `[channels, (count - 1) * step]`, and `predictions` is `[batch, channels, length]`. A stream's
    /// first outputs have fewer than `count` terms, and so are too small.
    #[track_caller]
    pub fn apply<'n, T: Float>(
        self,
        state: Tensor<'n, T>,
        predictions: Tensor<'n, T>,
    ) -> (Tensor<'n, T>, Tensor<'n, T>) {
        let OnlineAverage { step, count, offset } = self;
        state.network().layer("online_average", &[&state, &predictions], || {
            let [batch, channels, length] = predictions.dims();
            let (length, span) = (fixed(length, "predictions' length")?, step.saturating_mul(count));
            let start = length.checked_sub(span.saturating_add(offset)).filter(|_| span > 0);
            let start = start.ok_or(format!(
                "{count} steps of {step} and the offset {offset} must be a part of the length {length}"
            ))?;
            let parts =
                predictions.narrow(2, start, span).cast::<f32>().unflatten(2, (count, step)).permute([1, 2, 0, 3]);
            // Reading rows one shorter than they were written shifts row `j` right by `j`, to where its part belongs.
            let slots = batch + count - 1;
            let skewed = parts.pad(2, 0, count, 0).flatten(1, 2).narrow(1, 0, slots * count);
            let fresh = skewed.reshape((channels, count, slots * step)).sum(1) / count;
            let total = fresh + state.assert_shape((channels, span - step)).cast::<f32>().pad(1, 0, batch * step, 0);
            let [complete, next] = total.cast::<T>().split(1, [batch * step, (span - step).into()]);
            Ok((complete, next))
        })
    }
}
