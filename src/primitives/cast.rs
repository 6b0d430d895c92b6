//! Changing the element type.

use super::prelude::*;

/// # Types
impl<'n, T: Element> Tensor<'n, T> {
    /// Converts each element.
    ///
    /// Floats round to the nearest float. Into integers they truncate and saturate, and NaN gives 0. Integers wrap
    /// into narrower ones. Everything but zero is `true`. Casting a constant so that it becomes infinite, or a
    /// non-zero scalar so that it becomes zero, is an error.
    #[track_caller]
    pub fn cast<U: Element>(self) -> Tensor<'n, U> {
        match self.handle.constant() {
            _ if T::DTYPE == U::DTYPE => self.handle.typed(),
            Some(data) => self.compose("cast", &[], || {
                self.network().add_weight(data.cast_without_loss(U::DTYPE)?, self.network().key_of(self.handle))
            }),
            None => self.apply(Cast(U::DTYPE)),
        }
    }
}

#[derive(Hash)]
struct Cast(DType);

impl Primitive for Cast {
    fn name(&self) -> &'static str {
        "cast"
    }

    fn role(&self) -> Role<'_> {
        Role::Cast
    }

    fn infer(&self, _: &Network, inputs: &[TensorType]) -> Rule {
        Ok(vec![TensorType::new(self.0, &inputs[0].shape)])
    }

    fn separable_axes(&self, _: &[Vec<usize>], output: &[usize]) -> usize {
        output.len()
    }

    fn only_copies(&self) -> bool {
        true
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        Ok(vec![step.inputs[0].cast(self.0)])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let (mut x, to) = (site.inputs[0], self.0);
        // TensorRT 8 would drop a cast to f16 and back, and the rounding with it.
        if !cx.capabilities.strong_typing && cx.rounded.borrow().contains(&x.id) {
            x = cx.negated_twice(x)?;
        }
        let wire = match (x.dtype.is_float(), to) {
            (_, DType::Bool) => cx.unary(sys::Unary::Not, cx.binary(sys::ElementWise::Equal, x, cx.int(0, x)?)?)?,
            (true, DType::I8 | DType::U8 | DType::I32 | DType::I64) => {
                let mut x = cx.accumulating(x)?;
                x = cx.select(cx.is_nan(x)?, cx.int(0, x)?, x)?;
                if to.is_byte() {
                    let (least, greatest) = to.extremes();
                    x = cx.binary(sys::ElementWise::Max, x, cx.scalar(least, x)?)?;
                    x = cx.binary(sys::ElementWise::Min, x, cx.scalar(greatest, x)?)?;
                }
                cx.cast(x, if to.is_byte() { DType::I32 } else { to })?
            }
            (false, DType::I8 | DType::U8) => cx.wrap(cx.cast(x, DType::I32)?, to)?,
            (_, DType::F16 | DType::Bf16) => {
                let rounded = cx.cast(cx.cast(x, DType::F32)?, to)?;
                cx.rounded.borrow_mut().insert(rounded.id);
                rounded
            }
            _ => cx.cast(x, to)?,
        };
        Ok(vec![wire])
    }
}
