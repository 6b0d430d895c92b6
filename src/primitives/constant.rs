//! Values fixed when the network is written. They are not nodes, so each is stored and lowered once.

use ndarray::{ArrayBase, Data, Dimension};

use super::prelude::*;
use crate::host::check_float_cast;

impl Network {
    /// A constant from an ndarray array. The network keeps its own copy of a view.
    #[track_caller]
    pub fn constant<T: Element>(&self, array: ArrayBase<impl Data<Elem = T>, impl Dimension>) -> Tensor<'_, T> {
        self.layer("constant", &[], || self.add_constant(array.into()))
    }

    /// A tensor with no axes, from a number, a `bool` or a size.
    #[track_caller]
    pub fn scalar<'n, T: Element>(&'n self, value: impl Operand<'n, T>) -> Tensor<'n, T> {
        value.into_tensor(self)
    }

    /// A tensor filled with one value.
    #[track_caller]
    pub fn full<'n, T: Element>(&'n self, shape: impl Into<Shape>, value: impl Operand<'n, T>) -> Tensor<'n, T> {
        value.into_tensor(self).expand(shape)
    }

    #[track_caller]
    pub(crate) fn checked_scalar<T: Element>(&self, value: Scalar) -> Tensor<'_, T> {
        self.layer("scalar", &[], || {
            let held = T::from_scalar(value).to_scalar();
            if T::DTYPE.is_float() {
                check_float_cast(value, held, T::DTYPE)?;
            } else if held != value {
                return Err(format!("the constant {value} does not fit in {}", T::DTYPE));
            }
            self.add_constant(HostTensor::scalar(T::DTYPE, value))
        })
    }
}
