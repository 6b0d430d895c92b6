//! Reductions made of the basic five.

use crate::dim::Fact;
use crate::{Axes, Dim, Float, Number, Tensor};

impl Tensor<'_, bool> {
    /// Whether any element is true over some axes.
    #[track_caller]
    pub fn any(self, axes: impl Into<Axes>) -> Self {
        self.compose("any", &[], || Ok(self.cast::<i32>().max(axes).gt(0)))
    }

    /// Whether every element is true over some axes.
    #[track_caller]
    pub fn all(self, axes: impl Into<Axes>) -> Self {
        self.compose("all", &[], || Ok(self.cast::<i32>().min(axes).gt(0)))
    }
}

/// # Reductions
///
/// ```
/// # use trtsmith::{*, ndarray::array};
/// let net = Network::new();
/// let x = net.input::<f32>("x", (2, 3));
/// net.output("best", x.argmax(-1));
/// net.output("total", x.sum(..));
/// let mut out = net.finish()?.eval(&Inputs::new().with("x", array![[1f32, 5.0, 5.0], [7.0, 0.0, 2.0]]))?;
/// assert_eq!(out.take::<i64>("best")?, array![1, 0].into_dyn());
/// # Ok::<(), Error>(())
/// ```
impl<'n, T: Number> Tensor<'n, T> {
    /// The position of the first largest element along `axis`, which is removed. NaN counts as the largest.
    #[track_caller]
    pub fn argmax(self, axis: isize) -> Tensor<'n, i64> {
        self.compose("argmax", &[], || self.first_position(self.max_keepdim(axis), axis))
    }

    /// The position of the first smallest element along `axis`, which is removed. NaN counts as the smallest.
    #[track_caller]
    pub fn argmin(self, axis: isize) -> Tensor<'n, i64> {
        self.compose("argmin", &[], || self.first_position(self.min_keepdim(axis), axis))
    }

    fn first_position(self, extreme: Self, axis: isize) -> Result<Tensor<'n, i64>, String> {
        let (net, shape, position) = (self.network(), self.shape(), self.axis(axis)?);
        net.require(Fact::at_most(1, shape[position]), || format!("axis {axis} must not be empty"))?;
        let hits = if T::DTYPE.is_float() { self.eq(extreme) | self.cast::<f32>().is_nan() } else { self.eq(extreme) };
        Ok(hits.select(net.positions(&shape, position), shape[position]).min(axis))
    }
}

impl<T: Float> Tensor<'_, T> {
    /// The variance over some axes, dividing by their size less `correction`: 0 in NumPy, 1 in PyTorch.
    #[track_caller]
    pub fn var(self, axes: impl Into<Axes>, correction: usize) -> Self {
        let (axes, shape) = (axes.into(), self.shape());
        self.compose("var", &[], || {
            let count: Dim = axes.resolve(shape.len())?.into_iter().map(|axis| shape[axis]).product();
            let x = self.cast::<f32>();
            Ok(((x - x.mean_keepdim(axes.clone())).square().sum(axes) / (count - correction).max(0)).cast())
        })
    }

    /// The square root of the sum of squares over some axes.
    #[track_caller]
    pub fn l2_norm(self, axes: impl Into<Axes>) -> Self {
        self.in_f32("l2_norm", |x| x.square().sum(axes).sqrt())
    }

    /// `log(sum(exp(x)))` over some axes, without overflow.
    #[track_caller]
    pub fn logsumexp(self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        self.in_f32("logsumexp", |x| {
            let largest = x.max_keepdim(axes.clone());
            let shift = largest.is_inf().select(0, largest);
            let total = (x - shift).exp().sum(axes);
            total.log() + shift.reshape(total.shape())
        })
    }
}
