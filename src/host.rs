//! Arrays in host memory whose element type is known at run time.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use half::{bf16, f16};
use ndarray::{ArrayBase, ArrayD, ArrayViewD, Data, Dimension};
use rayon::prelude::*;

use crate::cpu::{GRAIN, for_chunks, round_to_f16, vectorized, widen_f16};
use crate::dim::list;
use crate::element::{Convert, Scalar};
use crate::{DType, Element, Error, Result, with_element};

const HUGE_PAGE: usize = 2 << 20;

/// A row-major array of any [`Element`] type. Cloning shares the data.
///
/// It converts from any ndarray array; an owned one in standard layout is not copied.
#[derive(Clone)]
pub struct HostTensor {
    dtype: DType,
    shape: Vec<usize>,
    /// Aligned for `dtype`, and holding exactly one valid value of it for each element.
    storage: Arc<dyn Storage>,
}

trait Storage: Any + Send + Sync {
    fn bytes(&self) -> &[u8];
}

impl<T: Element> Storage for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

impl Storage for (Arc<memmap2::Mmap>, Range<usize>) {
    fn bytes(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

impl Storage for (Arc<dyn Storage>, Range<usize>) {
    fn bytes(&self) -> &[u8] {
        &self.0.bytes()[self.1.clone()]
    }
}

impl HostTensor {
    pub(crate) fn new<T: Element>(shape: impl Into<Vec<usize>>, values: Vec<T>) -> HostTensor {
        let shape = shape.into();
        assert_eq!(values.len(), shape.iter().product::<usize>());
        HostTensor { dtype: T::DTYPE, shape, storage: Arc::new(values) }
    }

    pub(crate) fn scalar(dtype: DType, value: Scalar) -> HostTensor {
        with_element!(dtype, T => HostTensor::new([], vec![T::from_scalar(value)]))
    }

    /// A tensor of zeros, or an error if there is no memory for it.
    pub(crate) fn zeros(dtype: DType, shape: &[usize]) -> Result<HostTensor> {
        with_element!(dtype, T => Ok(HostTensor::new(shape, zeroed::<T>(shape)?)))
    }

    /// A tensor whose bytes `fill` writes.
    pub(crate) fn from_bytes(
        dtype: DType,
        shape: &[usize],
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<HostTensor> {
        fn filled<T: Element + bytemuck::Pod>(
            shape: &[usize],
            fill: impl FnOnce(&mut [u8]) -> Result<()>,
        ) -> Result<HostTensor> {
            let mut values = zeroed::<T>(shape)?;
            fill(bytemuck::cast_slice_mut(&mut values))?;
            Ok(HostTensor::new(shape, values))
        }
        match dtype {
            DType::F32 => filled::<f32>(shape, fill),
            DType::F16 => filled::<f16>(shape, fill),
            DType::Bf16 => filled::<bf16>(shape, fill),
            DType::I32 => filled::<i32>(shape, fill),
            DType::I64 => filled::<i64>(shape, fill),
            DType::I8 => filled::<i8>(shape, fill),
            // Not every byte is a valid bool, so those are converted.
            DType::U8 | DType::Bool => Ok(filled::<u8>(shape, fill)?.cast(dtype)),
        }
    }

    /// Part of a mapped file, copied only if it cannot be used in place.
    pub(crate) fn mapped(dtype: DType, shape: &[usize], map: &Arc<memmap2::Mmap>, at: Range<usize>) -> Result<Self> {
        let bytes = &map[at.clone()];
        assert_eq!(bytes.len(), shape.iter().product::<usize>() * dtype.size());
        if dtype == DType::Bool || !bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
            return HostTensor::from_bytes(dtype, shape, |target| {
                for_chunks(target, HUGE_PAGE, &|start, part| part.copy_from_slice(&bytes[start..][..part.len()]));
                Ok(())
            });
        }
        Ok(HostTensor { dtype, shape: shape.to_vec(), storage: Arc::new((Arc::clone(map), at)) })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements in row-major order, as bytes.
    pub fn bytes(&self) -> &[u8] {
        self.storage.bytes()
    }

    /// Borrows the elements, which must have type `T`.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        if T::DTYPE != self.dtype {
            return Err(Error::Tensor(format!("the tensor is {self}, but was asked for as {}", T::DTYPE)));
        }
        ArrayViewD::from_shape(&*self.shape, self.values()).map_err(|error| Error::Tensor(format!("{self}: {error}")))
    }

    /// Takes the elements, which must have type `T`. They are copied only if shared.
    pub fn into_array<T: Element>(self) -> Result<ArrayD<T>> {
        let shape = self.view::<T>()?.raw_dim();
        Ok(ArrayD::from_shape_vec(shape, self.into_values()).expect("the view had this shape"))
    }

    /// Converts as [`Tensor::cast`](crate::Tensor::cast) does.
    pub fn cast(&self, dtype: DType) -> HostTensor {
        match (self.dtype, dtype) {
            (from, to) if from == to => self.clone(),
            (DType::F32, DType::F16) => self.convert(round_to_f16),
            (DType::F16, DType::F32) => self.convert(widen_f16),
            (from, to) => {
                with_element!(from, A => with_element!(to, B => self.map(|x: A| B::from_scalar(x.to_scalar()))))
            }
        }
    }

    pub(crate) fn map<A: Element, B: Element>(&self, f: impl Fn(A) -> B + Sync) -> HostTensor {
        self.convert(|from: &[A], to: &mut [B]| {
            vectorized!(to.iter_mut().zip(from).for_each(|(to, from)| *to = f(*from)))
        })
    }

    fn convert<A: Element, B: Element>(&self, convert: impl Fn(&[A], &mut [B]) + Sync) -> HostTensor {
        let from = self.values::<A>();
        let mut to: Vec<B> = in_huge_pages(bytemuck::zeroed_vec(from.len()));
        for_chunks(&mut to, GRAIN, &|start, to| convert(&from[start..][..to.len()], to));
        HostTensor::new(self.shape(), to)
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes().len() / self.dtype.size()
    }

    pub(crate) fn values<T: Element>(&self) -> &[T] {
        assert_eq!(T::DTYPE, self.dtype);
        // SAFETY: the storage is aligned for `dtype` and holds valid values of it, and `T` is that type.
        unsafe { std::slice::from_raw_parts(self.bytes().as_ptr().cast(), self.len()) }
    }

    /// The elements to change in place, if no other tensor shares them.
    pub(crate) fn values_mut<T: Element>(&mut self) -> Option<&mut Vec<T>> {
        (Arc::get_mut(&mut self.storage)? as &mut dyn Any).downcast_mut()
    }

    pub(crate) fn into_values<T: Element>(mut self) -> Vec<T> {
        let copy = |shared: HostTensor| shared.convert(|from, to: &mut [T]| to.copy_from_slice(from)).into_values();
        self.values_mut().map(std::mem::take).unwrap_or_else(|| copy(self))
    }

    /// This tensor as f32 if it holds floats and as i64 if not: the two types that the CPU computes in.
    pub(crate) fn widened(self) -> HostTensor {
        self.cast(if self.dtype.is_float() { DType::F32 } else { DType::I64 })
    }

    pub(crate) fn reshaped(self, shape: impl Into<Vec<usize>>) -> HostTensor {
        let shape = shape.into();
        assert_eq!(self.len(), shape.iter().product::<usize>());
        HostTensor { shape, ..self }
    }

    /// Some positions of axis 0, sharing the data.
    pub(crate) fn rows(&self, rows: Range<usize>) -> HostTensor {
        self.part(rows.start * (self.len() / self.shape[0]), &[&[rows.len()], &self.shape[1..]].concat())
    }

    /// The elements from the `first` on that fill `shape`, sharing the data.
    pub(crate) fn part(&self, first: usize, shape: &[usize]) -> HostTensor {
        let [start, end] = [first, first + shape.iter().product::<usize>()].map(|at| at * self.dtype.size());
        let storage = Arc::new((Arc::clone(&self.storage), start..end));
        HostTensor { dtype: self.dtype, shape: shape.to_vec(), storage }
    }

    /// Casts a constant, unless a finite value would become infinite or a non-zero scalar would become zero.
    pub(crate) fn cast_without_loss(&self, dtype: DType) -> Result<HostTensor, String> {
        let cast = self.cast(dtype);
        if dtype == self.dtype || !dtype.is_float() {
            return Ok(cast);
        }
        let at = |tensor: &HostTensor, index: usize| with_element!(tensor.dtype, T => tensor.values::<T>()[index].to_scalar());
        let suspects = match dtype {
            _ if self.shape.is_empty() => vec![0],
            DType::F16 => positions(cast.values(), f16::is_infinite),
            DType::Bf16 => positions(cast.values(), bf16::is_infinite),
            _ => Vec::new(),
        };
        suspects.into_iter().try_for_each(|index| check_float_cast(at(self, index), at(&cast, index), dtype))?;
        Ok(cast)
    }
}

fn positions<T: Element>(values: &[T], wanted: impl Fn(T) -> bool + Sync) -> Vec<usize> {
    // Without early exit, the search for any at all is vectorised.
    let any = values.par_chunks(GRAIN).any(|chunk| chunk.iter().fold(false, |any, &value| any | wanted(value)));
    if any { (0..values.len()).filter(|&index| wanted(values[index])).collect() } else { Vec::new() }
}

/// Refuses a cast that made a finite value infinite or a non-zero one zero.
pub(crate) fn check_float_cast(from: Scalar, to: Scalar, dtype: DType) -> Result<(), String> {
    let wide = |value| match value {
        Scalar::Float(value) => value,
        Scalar::Int(value) => value as f64,
    };
    if wide(from).is_finite() && wide(to).is_infinite() {
        return Err(format!("the constant {from} would be infinite in {dtype}"));
    }
    if wide(from) != 0.0 && wide(to) == 0.0 {
        return Err(format!("the constant {from} would be zero in {dtype}"));
    }
    Ok(())
}

/// Zeros for a tensor of this shape, or an error if there is no memory for them.
pub(crate) fn zeroed<T: Element>(shape: &[usize]) -> Result<Vec<T>> {
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
    let values = count.and_then(|count| bytemuck::try_zeroed_vec(count).ok());
    let error = || Error::Tensor(format!("there is not enough memory for {} {}", T::DTYPE, list(shape)));
    values.map(in_huge_pages).ok_or_else(error)
}

/// Faulting in a new tensor's small pages takes longer than most layers do.
fn in_huge_pages<T>(mut values: Vec<T>) -> Vec<T> {
    let (start, bytes) = (values.as_mut_ptr().cast::<u8>(), size_of_val(&values[..]));
    let skipped = start.align_offset(HUGE_PAGE);
    if let Some(length) = bytes.checked_sub(skipped).filter(|&length| length >= HUGE_PAGE) {
        // SAFETY: the range lies inside the vector, and this advice changes none of its contents.
        unsafe { libc::madvise(start.add(skipped).cast(), length - length % HUGE_PAGE, libc::MADV_HUGEPAGE) };
    }
    values
}

impl<T: Element, S: Data<Elem = T>, D: Dimension> From<ArrayBase<S, D>> for HostTensor {
    fn from(array: ArrayBase<S, D>) -> HostTensor {
        let (shape, count) = (array.shape().to_vec(), array.len());
        if !array.is_standard_layout() {
            return HostTensor::new(shape, array.iter().copied().collect());
        }
        // An owned array may have been sliced, and then keeps elements on either side.
        let (mut values, offset) = array.into_owned().into_raw_vec_and_offset();
        values.drain(..offset.unwrap_or(0));
        values.truncate(count);
        HostTensor::new(shape, values)
    }
}

impl<T: Element, S: Data<Elem = T>, D: Dimension> From<&ArrayBase<S, D>> for HostTensor {
    fn from(array: &ArrayBase<S, D>) -> HostTensor {
        array.view().into()
    }
}

impl PartialEq for HostTensor {
    fn eq(&self, other: &HostTensor) -> bool {
        self.dtype == other.dtype
            && self.shape == other.shape
            && with_element!(self.dtype, T => self.values::<T>() == other.values::<T>())
    }
}

/// The type and shape: `f32 [2, 3]`.
impl fmt::Display for HostTensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.dtype, list(&self.shape))
    }
}

impl fmt::Debug for HostTensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        with_element!(self.dtype, T => write!(f, "{self} {:?}", &self.values::<T>()[..self.len().min(32)]))
    }
}
