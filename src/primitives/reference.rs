//! Layers that not everything can run, with others that stand in for them.

use super::prelude::*;
use crate::Tensors;
use crate::graph::Block;

impl Network {
    /// Builds `in_plan`, but evaluates `reference` on the CPU. Both must give the same shapes and should give the same
    /// values, which [`Comparison`](crate::Comparison) can check.
    ///
    /// If `in_plan` has a while loop within another, which TensorRT 8.6 cannot build, that release gets `reference` too.
    #[track_caller]
    pub fn with_reference<'n, R: Tensors<'n>>(
        &'n self,
        reference: impl FnOnce() -> R,
        in_plan: impl FnOnce() -> R,
    ) -> R {
        match (self.record_block(&[], |_| in_plan().handles()), self.record_block(&[], |_| reference().handles())) {
            (Some((in_plan, types)), Some((reference, reference_types))) => {
                self.add_with_blocks(WithReference { types, reference_types }, &[], vec![in_plan, reference])
            }
            _ => self.poisoned(),
        }
    }
}

#[derive(Hash)]
struct WithReference {
    types: Vec<TensorType>,
    reference_types: Vec<TensorType>,
}

impl Primitive for WithReference {
    fn name(&self) -> &'static str {
        "with_reference"
    }

    fn built_block<'b>(&self, cx: &Lowering, blocks: &'b [Block]) -> &'b Block {
        &blocks[usize::from(!cx.capabilities.nested_while_loops && blocks[0].nests_while_loops())]
    }

    fn infer(&self, net: &Network, _: &[TensorType]) -> Rule {
        for (ours, reference) in self.types.iter().zip(&self.reference_types) {
            net.same_shape(&ours.shape, &reference.shape, "the shapes in the plan and in the reference")?;
        }
        Ok(self.types.clone())
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        step.run_block(1, Vec::new())
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        cx.block(self.built_block(cx, site.blocks), &[])
    }
}
