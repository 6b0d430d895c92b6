//! Element types, both as Rust types and as run-time values.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// An element type as a run-time value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum DType {
    F32,
    F16,
    Bf16,
    I32,
    I64,
    I8,
    U8,
    Bool,
}

/// Evaluates an expression with a type alias for the [`Element`] that a [`DType`] names.
///
/// ```
/// let dtype = trtsmith::DType::F16;
/// assert_eq!(trtsmith::with_element!(dtype, T => size_of::<T>()), 2);
/// ```
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@match $dtype, $T, $body,
            F32 f32, F16 $crate::f16, Bf16 $crate::bf16, I32 i32, I64 i64, I8 i8, U8 u8, Bool bool)
    };
    (@match $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })*
        }
    };
}

impl DType {
    /// Bytes per element.
    pub fn size(self) -> usize {
        with_element!(self, T => size_of::<T>())
    }

    /// Whether it is `f32`, `f16` or `bf16`.
    pub fn is_float(self) -> bool {
        matches!(self, DType::F32 | DType::F16 | DType::Bf16)
    }

    pub(crate) fn is_half(self) -> bool {
        matches!(self, DType::F16 | DType::Bf16)
    }

    pub(crate) fn is_byte(self) -> bool {
        matches!(self, DType::I8 | DType::U8)
    }

    /// The least and greatest values, which for floats are the infinities.
    pub(crate) fn extremes(self) -> (Scalar, Scalar) {
        let cast = |value: f64| with_element!(self, T => T::from_scalar(Scalar::Float(value)).to_scalar());
        if self == DType::Bool { (cast(0.0), cast(1.0)) } else { (cast(f64::NEG_INFINITY), cast(f64::INFINITY)) }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

pub(crate) use sealed::{Convert, Scalar};

mod sealed {
    /// Any element, without loss.
    #[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
    pub enum Scalar {
        Float(f64),
        Int(i64),
    }

    /// Casts: floats truncate and saturate into integers, integers wrap, and all but zero is true.
    pub trait Convert {
        fn to_scalar(self) -> Scalar;
        fn from_scalar(value: Scalar) -> Self;
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Scalar::Float(value) => write!(f, "{value:?}"),
            Scalar::Int(value) => write!(f, "{value}"),
        }
    }
}

/// A type that a tensor can hold: `f32`, [`f16`](struct@f16), [`bf16`], `i32`, `i64`, `i8`, `u8` or `bool`.
pub trait Element:
    Convert + bytemuck::NoUninit + bytemuck::Zeroable + Default + PartialOrd + fmt::Debug + Send + Sync + 'static
{
    /// This type as a run-time value.
    const DTYPE: DType;
}

/// An element type with arithmetic: all but `bool`.
#[diagnostic::on_unimplemented(message = "this layer needs numbers, not `{Self}`", label = "cast the tensor first")]
pub trait Number: Element {}

/// `f32`, [`f16`](struct@f16) or [`bf16`].
#[diagnostic::on_unimplemented(message = "this layer needs floats, not `{Self}`", label = "cast the tensor first")]
pub trait Float: Number {}

/// `i32` or `i64`.
#[diagnostic::on_unimplemented(message = "indices must be `i32` or `i64`, not `{Self}`")]
pub trait Index: Number {}

macro_rules! elements {
    ($($type:ty: $dtype:ident $(+ $marker:ident)*, $to:expr, $from_float:expr, $from_int:expr;)*) => {$(
        impl Convert for $type {
            #[inline]
            fn to_scalar(self) -> Scalar {
                $to(self.into())
            }
            #[inline]
            fn from_scalar(value: Scalar) -> Self {
                match value {
                    Scalar::Float(value) => $from_float(value),
                    Scalar::Int(value) => $from_int(value),
                }
            }
        }
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
        $(impl $marker for $type {})*
    )*};
}

elements! {
    f32: F32 + Number + Float, Scalar::Float, |x| x as f32, |x| x as f32;
    f16: F16 + Number + Float, Scalar::Float, |x| f16::from_f32(x as f32), |x| f16::from_f32(x as f32);
    bf16: Bf16 + Number + Float, Scalar::Float, |x| bf16::from_f32(x as f32), |x| bf16::from_f32(x as f32);
    i32: I32 + Number + Index, Scalar::Int, |x| x as i32, |x| x as i32;
    i64: I64 + Number + Index, Scalar::Int, |x| x as i64, |x| x;
    i8: I8 + Number, Scalar::Int, |x| x as i8, |x| x as i8;
    u8: U8 + Number, Scalar::Int, |x| x as u8, |x| x as u8;
    bool: Bool, Scalar::Int, |x| x != 0.0, |x| x != 0;
}
