//! Scalars and sizes in the place of a tensor.

use super::{Network, Tensor};
use crate::element::{Convert, Scalar};
use crate::{Dim, Element, Float, Number};

/// What may stand where a tensor of `T` is wanted: such a tensor, a number, a `bool` or a [`Dim`].
///
/// A number that `T` cannot hold is an error, as is one that would become infinite or zero.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be combined with a tensor of `{T}`",
    label = "the element types must match; use `cast`"
)]
pub trait Operand<'n, T>: Copy {
    /// This value as a tensor; a scalar has no axes.
    #[track_caller]
    fn into_tensor(self, net: &'n Network) -> Tensor<'n, T>;
}

#[diagnostic::do_not_recommend]
impl<'n, T: Element> Operand<'n, T> for Tensor<'n, T> {
    fn into_tensor(self, _: &'n Network) -> Tensor<'n, T> {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<'n, T: Number> Operand<'n, T> for Dim {
    fn into_tensor(self, net: &'n Network) -> Tensor<'n, T> {
        match self.value() {
            Some(value) => value.into_tensor(net),
            None => net.size_as_tensor(self).cast(),
        }
    }
}

#[diagnostic::do_not_recommend]
impl<'n, T: Number> Operand<'n, T> for usize {
    fn into_tensor(self, net: &'n Network) -> Tensor<'n, T> {
        Dim::from(self).into_tensor(net)
    }
}

#[diagnostic::do_not_recommend]
impl<'n> Operand<'n, bool> for bool {
    fn into_tensor(self, net: &'n Network) -> Tensor<'n, bool> {
        net.checked_scalar(self.to_scalar())
    }
}

macro_rules! numbers {
    ($($type:ty: $bound:ident, $kind:ident;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<'n, T: $bound> Operand<'n, T> for $type {
            fn into_tensor(self, net: &'n Network) -> Tensor<'n, T> {
                net.checked_scalar(Scalar::$kind(self.into()))
            }
        }
    )*};
}

numbers! {
    f64: Float, Float;
    f32: Float, Float;
    i64: Number, Int;
    i32: Number, Int;
}
