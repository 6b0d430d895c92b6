//! The typed handle that model code passes around.

use std::fmt;
use std::marker::PhantomData;

use super::{Argument, MAX_RANK, Network, Primitive, TensorType, Tensors, ValueId};
use crate::dim::resolve_axis;
use crate::{Dim, Element, HostTensor, Shape};

/// A tensor in a [`Network`]. Its element type is checked by the compiler, and its shape as each layer is added.
///
/// Layers mean what they do in NumPy and PyTorch. Axes may be negative, counting from the end.
#[must_use = "a layer has no effect unless its result reaches an output"]
pub struct Tensor<'n, T> {
    pub(crate) handle: Handle<'n>,
    element: PhantomData<T>,
}

/// A tensor of any element type.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Handle<'n> {
    pub(crate) net: &'n Network,
    /// `None` is poison.
    pub(crate) id: Option<ValueId>,
}

impl<'n> Handle<'n> {
    pub(crate) fn typed<T>(self) -> Tensor<'n, T> {
        Tensor { handle: self, element: PhantomData }
    }

    pub(crate) fn id(self) -> ValueId {
        self.id.expect("`layer` lets no poison through")
    }

    pub(crate) fn ty(self) -> TensorType {
        self.net.state.borrow().values[self.id()].ty.clone()
    }

    /// Poison has every axis there can be, so that indexing its shape never panics.
    pub(crate) fn shape(self) -> Shape {
        if self.id.is_some() { self.ty().shape } else { [Dim::POISONED; MAX_RANK].into() }
    }

    pub(crate) fn constant(self) -> Option<HostTensor> {
        self.net.state.borrow().values[self.id?].constant.clone()
    }
}

impl<T> Clone for Tensor<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Tensor<'_, T> {}

impl<T: Element> fmt::Debug for Tensor<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.handle.id {
            Some(_) => write!(f, "{}", self.handle.ty()),
            None => write!(f, "poisoned {}", T::DTYPE),
        }
    }
}

/// # Shape
impl<'n, T: Element> Tensor<'n, T> {
    /// The network that it belongs to.
    pub fn network(self) -> &'n Network {
        self.handle.net
    }

    /// The size of each axis.
    pub fn shape(self) -> Shape {
        self.handle.shape()
    }

    /// The number of axes.
    pub fn rank(self) -> usize {
        self.shape().len()
    }

    /// The sizes as an array, which checks the rank: `let [n, c, h, w] = x.dims();`.
    #[track_caller]
    pub fn dims<const N: usize>(self) -> [Dim; N] {
        let shape = self.shape();
        let dims = || shape[..].try_into().map_err(|_| format!("expected {N} axes, but the shape is {shape}"));
        self.network().try_layer("dims", &[&self], dims).unwrap_or([Dim::POISONED; N])
    }

    /// The size of one axis.
    #[track_caller]
    pub fn size(self, axis: isize) -> Dim {
        self.network().try_layer("size", &[&self], || Ok(self.shape()[self.axis(axis)?])).unwrap_or(Dim::POISONED)
    }

    pub(crate) fn axis(self, axis: isize) -> Result<usize, String> {
        resolve_axis(axis, self.rank())
    }

    /// [`Network::layer`] with this tensor as the first argument.
    #[track_caller]
    pub(crate) fn compose<R: Tensors<'n>>(
        self,
        name: &str,
        others: &[&dyn Argument<'n>],
        record: impl FnOnce() -> Result<R, String>,
    ) -> R {
        self.network().layer(name, &[&[&self as &dyn Argument], others].concat(), record)
    }

    /// Adds a node whose only input is this tensor.
    #[track_caller]
    pub(crate) fn apply<R: Tensors<'n>>(self, primitive: impl Primitive) -> R {
        self.network().add(primitive, &[self.handle])
    }
}
