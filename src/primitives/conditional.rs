//! Running one of two branches.

use super::prelude::*;
use crate::Tensors;

impl Network {
    /// Runs `yes` if `condition`, which has no axes, is true, and `no` otherwise. Both must give the same shapes.
    ///
    /// Each closure is called once, now, to record its branch, and may use any tensor made before it.
    ///
    /// ```
    /// # use trtsmith::{*, ndarray::array};
    /// let net = Network::new();
    /// let x = net.input::<f32>("x", [2]);
    /// net.output("y", net.if_else(x.sum(..).gt(0), || x * 2, || -x));
    /// let mut out = net.finish()?.eval(&Inputs::new().with("x", array![-3f32, 1.0]))?;
    /// assert_eq!(out.take::<f32>("y")?, array![3.0, -1.0].into_dyn());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn if_else<'n, R: Tensors<'n>>(
        &'n self,
        condition: Tensor<'n, bool>,
        yes: impl FnOnce() -> R,
        no: impl FnOnce() -> R,
    ) -> R {
        match (self.record_block(&[], |_| yes().handles()), self.record_block(&[], |_| no().handles())) {
            (Some((yes, yes_types)), Some((no, no_types))) => {
                self.add_with_blocks(Conditional { yes_types, no_types }, &[condition.handle], vec![yes, no])
            }
            _ => self.poisoned(),
        }
    }
}

pub(super) fn check_condition(condition: &TensorType) -> Result<(), String> {
    match condition.shape.len() {
        0 => Ok(()),
        _ => Err(format!("the condition must have no axes, but it is {condition}; reduce it with `any` or `all`")),
    }
}

struct Conditional {
    yes_types: Vec<TensorType>,
    no_types: Vec<TensorType>,
}

impl Primitive for Conditional {
    fn name(&self) -> &'static str {
        "if_else"
    }

    fn infer(&self, net: &Network, inputs: &[TensorType]) -> Rule {
        check_condition(&inputs[0])?;
        for (yes, no) in self.yes_types.iter().zip(&self.no_types) {
            net.same_shape(&yes.shape, &no.shape, "the branches' shapes")?;
        }
        Ok(self.yes_types.clone())
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let [condition] = step.take();
        step.run_block(usize::from(!condition.values::<bool>()[0]), Vec::new())
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let conditional = cx.call(|net| net.add_conditional(site.inputs[0].id))?;
        let enter = |wire: Wire| cx.add(|net| net.add_branch_input(conditional, wire.id));
        let branch = |index: usize| -> Result<Vec<Wire>> {
            cx.block(&site.blocks[index], &[])?.into_iter().map(|wire| cx.boundary(wire)).collect()
        };
        let (yes, no) = cx.capturing(site.blocks, enter, || Ok((branch(0)?, branch(1)?)))?;
        yes.iter().zip(no).map(|(yes, no)| cx.add(|net| net.add_branch_output(conditional, yes.id, no.id))).collect()
    }
}
