//! Evaluating several layers a tile at a time, so that what passes between them stays in the processor's cache.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use super::{Evaluator, Step, broadcast_strides, evaluate_node};
use crate::graph::{Node, ValueId};
use crate::{HostTensor, Result, with_element};

/// The elements of a tile's largest tensor: as many as are wanted, and as are allowed where a row cannot be cut.
const TILE: usize = 1 << 14;
const LARGEST_TILE: usize = 1 << 18;
/// Smaller tensors fit the cache as they are.
const SMALLEST_TILED: usize = 4 * TILE;
/// Up to so many f32 computations are faster on whole tensors, which they write over.
const MOST_IN_PLACE: usize = 3;

/// A node that is evaluated in tiles.
struct Member<'g> {
    node: &'g Node,
    shape: Vec<usize>,
    /// That of its operands, once they are broadcast.
    rank: usize,
}

/// Consecutive nodes, of which the large ones can all be cut along the same leading axes.
#[derive(Default)]
pub(super) struct Chain<'g> {
    pub nodes: &'g [Node],
    members: Vec<Member<'g>>,
    /// Small nodes that need no member's result.
    preparations: Vec<&'g Node>,
    /// The sizes of those axes.
    leading: Vec<usize>,
    /// The elements of the largest tensor.
    largest: usize,
}

/// A position on each of the first few axes, and then `count` positions of the next.
struct Tile {
    start: Vec<usize>,
    count: usize,
}

type Sink<'a> = Box<dyn FnOnce(&HostTensor) + Send + 'a>;

fn volume(shape: &[usize]) -> usize {
    shape.iter().product()
}

impl<'g> Chain<'g> {
    /// The longest that `nodes` start with. It has the first in any case.
    pub fn starting(nodes: &'g [Node], evaluator: &Evaluator) -> Self {
        let (mut chain, mut made) = (Chain::default(), HashSet::new());
        let count = nodes.iter().take_while(|node| chain.admit(node, &mut made, evaluator).is_some()).count();
        Chain { nodes: &nodes[..count.max(1)], ..chain }
    }

    fn admit(&mut self, node: &'g Node, made: &mut HashSet<ValueId>, evaluator: &Evaluator) -> Option<()> {
        let sizes = |id: ValueId| evaluator.sizes(&evaluator.graph.values[id].ty.shape).ok();
        let ([output], false) = (&node.outputs[..], node.primitive.finds_size()) else { return None };
        let (shape, operands) = (sizes(*output)?, node.inputs.iter().map(|&id| sizes(id)).collect::<Option<Vec<_>>>()?);
        let volumes = operands.iter().chain([&shape]).map(|shape| volume(shape));
        let largest = volumes.clone().max().filter(|_| volumes.min() > Some(0))?;
        if largest < SMALLEST_TILED && !node.inputs.iter().any(|id| made.contains(id)) {
            return (!made.is_empty() && node.blocks.is_empty()).then(|| self.preparations.push(node));
        }

        let (rank, largest) = (operands.iter().map(Vec::len).max()?, largest.max(self.largest));
        let own = shape.iter().take(node.primitive.separable_axes(&operands, &shape));
        let shared = own.zip(if made.is_empty() { &shape } else { &self.leading }).take_while(|(a, b)| a == b);
        let leading = Vec::from_iter(shared.map(|(&size, _)| size));
        // Broadcasting to more axes would move a member's leading ones.
        let is_aligned = node.inputs.iter().zip(&operands).all(|(id, shape)| !made.contains(id) || shape.len() == rank);
        (is_aligned && volume(&leading) > 1 && largest / volume(&leading) <= LARGEST_TILE).then(|| {
            (self.leading, self.largest) = (leading, largest);
            self.members.push(Member { node, shape, rank });
            made.insert(*output);
        })
    }

    /// Whether tiles save more than copying into and out of them costs.
    pub fn pays(&self, evaluator: &Evaluator) -> bool {
        let reads_halves = |member: &Member| evaluator.graph.values[member.node.inputs[0]].ty.dtype.is_half();
        let computing = self.members.iter().filter(|member| !member.node.primitive.only_copies()).count();
        computing > if self.members.iter().any(reads_halves) { 0 } else { MOST_IN_PLACE }
    }

    pub fn run(&self, evaluator: &mut Evaluator<'g>) -> Result<()> {
        let graph = evaluator.graph;
        for node in &self.preparations {
            let outputs = evaluate_node(graph, node, evaluator.operands(node), &evaluator.sizes);
            evaluator.values.insert(node.outputs[0], outputs.map_err(|error| graph.blame(node, error))?.remove(0));
        }
        let used_up = HashSet::<ValueId>::from_iter(self.nodes.iter().flat_map(|node| node.last_uses.clone()));
        let mut results = Vec::new();
        for Member { node, shape, .. } in self.members.iter().filter(|each| !used_up.contains(&each.node.outputs[0])) {
            let zeros = HostTensor::zeros(graph.values[node.outputs[0]].ty.dtype, shape);
            results.push((node.outputs[0], zeros.map_err(|error| graph.blame(node, error))?));
        }

        let mut work = Vec::from_iter(self.tiles().map(|tile| (tile, Vec::<(ValueId, Sink)>::new())));
        for (id, result) in &mut results {
            let shape = result.shape().to_vec();
            with_element!(result.dtype(), T => {
                let mut rest = &mut result.values_mut::<T>().expect("it is new")[..];
                for (tile, sinks) in &mut work {
                    let part = rest.split_off_mut(..volume(&tile.of(&shape))).expect("the tiles fill it");
                    sinks.push((*id, Box::new(|values| part.copy_from_slice(values.values()))));
                }
            });
        }
        work.into_par_iter().try_for_each(|(tile, sinks)| {
            let values = self.run_tile(&tile, evaluator)?;
            sinks.into_iter().for_each(|(id, sink)| sink(&values[&id]));
            Result::<()>::Ok(())
        })?;
        evaluator.values.extend(results);
        self.nodes.iter().for_each(|node| evaluator.release(node));
        Ok(())
    }

    /// In row-major order.
    fn tiles(&self) -> impl Iterator<Item = Tile> {
        let within = |axis: usize| self.largest / volume(&self.leading[..=axis]);
        let axis = (0..self.leading.len()).find(|&axis| within(axis) <= TILE).unwrap_or(self.leading.len() - 1);
        let (length, most) = (self.leading[axis], (TILE / within(axis)).max(1));
        ndarray::indices(&self.leading[..axis]).into_iter().flat_map(move |outer| {
            let start = move |first| [ndarray::Dimension::slice(&outer), &[first]].concat();
            (0..length).step_by(most).map(move |first| Tile { start: start(first), count: most.min(length - first) })
        })
    }

    fn run_tile(&self, tile: &Tile, whole: &Evaluator<'g>) -> Result<HashMap<ValueId, HostTensor>> {
        let mut own = Evaluator { graph: whole.graph, sizes: Default::default(), values: HashMap::new() };
        for &Member { node, ref shape, rank } in &self.members {
            let operand = |id: &ValueId| own.values.get(id).cloned().unwrap_or_else(|| tile.cut(whole.get(*id), rank));
            let (inputs, id) = (node.inputs.iter().map(operand).collect(), node.outputs[0]);
            own.release(node);
            let outputs =
                node.primitive.eval(&mut Step { evaluator: &mut own, node, inputs, tile: Some(tile.of(shape)) });
            let output = outputs.map_err(|error| whole.graph.blame(node, error))?.remove(0);
            own.values.insert(id, output.cast(whole.graph.values[id].ty.dtype));
        }
        Ok(own.values)
    }
}

impl Tile {
    /// The shape of its part of a tensor.
    fn of(&self, shape: &[usize]) -> Vec<usize> {
        let (mut part, axis) = (shape.to_vec(), self.start.len() - 1);
        part[..axis].fill(1);
        part[axis] = self.count.min(shape[axis]);
        part
    }

    /// Its part of an operand that broadcasts to `rank` axes, which is always contiguous.
    fn cut(&self, operand: HostTensor, rank: usize) -> HostTensor {
        let (shape, added) = (operand.shape(), rank - operand.shape().len());
        let steps = self.start.iter().zip(broadcast_strides(shape, rank));
        let first = steps.map(|(position, stride)| position * stride.unsigned_abs()).sum();
        operand.part(first, &self.of(&[&vec![1; added], shape].concat())[added..])
    }
}
