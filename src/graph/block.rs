//! Nodes in running order, and the lifetimes of their values.

use std::collections::BTreeSet;
use std::panic::Location;
use std::sync::Arc;

use super::{Primitive, Value, ValueId};
use crate::quantization::Watched;

/// One call in the user's code. The nodes that it added share this, and stand next to each other.
pub(crate) struct UserCall {
    pub scopes: Vec<String>,
    pub name: String,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub primitive: Arc<dyn Primitive>,
    pub call: Arc<UserCall>,
    /// The scopes and the primitive's name, joined by slashes.
    pub name: String,
    pub location: &'static Location<'static>,
    pub forbids_tf32: bool,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    /// Branches, a loop's body, or a definition in other layers.
    pub blocks: Vec<Block>,
    /// The values that no later node of the block needs.
    pub last_uses: Vec<ValueId>,
    /// Present if a policy could quantize it.
    pub watched: Option<Watched>,
    /// Whether it is an INT8 convolution or can be fused with one. It is then lowered in f32, whatever its type.
    pub stays_wide: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Block {
    pub serial: usize,
    pub parameters: Vec<ValueId>,
    pub nodes: Vec<Node>,
    pub results: Vec<ValueId>,
    /// The values of enclosing blocks that it reads, other than constants.
    pub captures: Vec<ValueId>,
}

impl Block {
    /// Drops the nodes that no result needs, and fills in `last_uses` and `captures`.
    pub fn prune(&mut self, values: &[Value]) {
        let mut needed: BTreeSet<ValueId> = self.results.iter().copied().collect();
        let mut kept = Vec::new();
        while let Some(mut node) = self.nodes.pop() {
            if !node.primitive.finds_size() && !node.outputs.iter().any(|output| needed.contains(output)) {
                continue;
            }
            node.blocks.iter_mut().for_each(|block| block.prune(values));
            node.last_uses.clear();
            let captures = node.blocks.iter().flat_map(|block| &block.captures);
            for &value in node.inputs.iter().chain(captures) {
                if needed.insert(value) && values[value].block == self.serial {
                    node.last_uses.push(value);
                }
            }
            kept.push(node);
        }
        kept.reverse();
        self.nodes = kept;
        needed.retain(|&value| values[value].block != self.serial && values[value].constant.is_none());
        self.captures = needed.into_iter().collect();
    }

    /// Every node, with those of inner blocks.
    pub fn all_nodes(&self) -> Vec<&Node> {
        let inner = self.nodes.iter().flat_map(|node| &node.blocks).flat_map(Block::all_nodes);
        self.nodes.iter().chain(inner).collect()
    }

    /// Whether a while loop in it holds another.
    pub fn nests_while_loops(&self) -> bool {
        let while_loops = |block| Block::all_nodes(block).into_iter().filter(|node| node.primitive.is_while_loop());
        while_loops(self).any(|outer| outer.blocks.iter().flat_map(while_loops).next().is_some())
    }
}
