//! Choosing between two tensors, element by element.

use std::hint::select_unpredictable;

use super::prelude::*;
use crate::with_element;

impl<'n> Tensor<'n, bool> {
    /// `torch.where`: `yes` where this is true and `no` elsewhere. All three broadcast.
    #[track_caller]
    pub fn select<T: Element>(self, yes: impl Operand<'n, T>, no: impl Operand<'n, T>) -> Tensor<'n, T> {
        let net = self.network();
        net.add(Select, &[self.handle, yes.into_tensor(net).handle, no.into_tensor(net).handle])
    }
}

fn replace<T: Copy>(values: &mut [T], condition: &[bool], others: impl Iterator<Item = T>) {
    let each = values.iter_mut().zip(condition).zip(others);
    cpu::vectorized!(each.for_each(|((value, &holds), other)| *value = select_unpredictable(holds, other, *value)));
}

#[derive(Hash)]
struct Select;

impl Primitive for Select {
    fn name(&self) -> &'static str {
        "select"
    }

    fn infer(&self, net: &Network, inputs: &[TensorType]) -> Rule {
        Ok(vec![
            inputs[1].with_shape(net.broadcast(&inputs[0].shape, &net.broadcast(&inputs[1].shape, &inputs[2].shape)?)?),
        ])
    }

    fn separable_axes(&self, _: &[Vec<usize>], output: &[usize]) -> usize {
        output.len()
    }

    fn only_copies(&self) -> bool {
        true
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let ([condition, yes, no], shape) = (step.take(), step.output_shape(0)?);
        let (walk, condition) = (cpu::Walk::broadcasting(&shape, [&condition, &yes, &no]), condition.values::<bool>());
        with_element!(yes.dtype(), T => {
            let (yes, no, mut output) = (yes.values::<T>(), no.values::<T>(), zeroed::<T>(&shape)?);
            walk.run(&mut output, &|run, first, steps| {
                let [c, y, n] = first.map(isize::unsigned_abs);
                // Along the innermost axis, a broadcast operand is either contiguous or constant.
                if steps[2] == 0 { run.fill(no[n]) } else { run.copy_from_slice(&no[n..][..run.len()]) }
                match steps {
                    [0, ..] if !condition[c] => {}
                    [0, 0, _] => run.fill(yes[y]),
                    [0, ..] => run.copy_from_slice(&yes[y..][..run.len()]),
                    [_, 0, _] => replace(run, &condition[c..], condition[c..].iter().map(|_| yes[y])),
                    _ => replace(run, &condition[c..], yes[y..].iter().copied()),
                }
            });
            Ok(vec![HostTensor::new(shape, output)])
        })
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        Ok(vec![cx.select(site.inputs[0], site.inputs[1], site.inputs[2])?])
    }
}
