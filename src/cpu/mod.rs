//! Evaluating a graph on the CPU.

mod functions;
mod gemm;
mod halves;
mod strided;
mod tiles;
mod window;

use std::collections::HashMap;

pub(crate) use functions::{Erf, Gelu, GeluTanh, Tanh};
pub(crate) use gemm::{Matrix, multiply_into};
pub(crate) use halves::{round_to_f16, widen_f16};
use rayon::prelude::*;
pub(crate) use strided::{Walk, broadcast_strides, copy_strided, permuted, strides, update, zip};
use tiles::Chain;
pub(crate) use window::Patches;

use crate::dim::Bindings;
use crate::graph::{Block, Node, ValueId};
use crate::{Dim, Error, Graph, HostTensor, Inputs, Outputs, Result, Shape};

/// The fewest elements worth handing to another thread.
pub(crate) const GRAIN: usize = 1 << 15;

/// Calls `work` with the position and contents of each chunk, in parallel if there are several.
pub(crate) fn for_chunks<T: Send>(values: &mut [T], size: usize, work: &(dyn Fn(usize, &mut [T]) + Sync)) {
    match values.len() {
        0 => {}
        count if count <= size => work(0, values),
        _ => {
            let chunks = values.par_chunks_mut(size).with_min_len(GRAIN.div_ceil(size));
            chunks.enumerate().for_each(|(index, chunk)| work(index * size, chunk));
        }
    }
}

#[multiversion::multiversion(targets("x86_64+avx2"))]
pub(crate) fn with_wide_vectors<R, F: FnOnce() -> R>(work: F) -> R {
    work()
}

/// Compiles an expression a second time, for processors with wider vectors. Only what is inlined into it gains.
macro_rules! vectorized {
    ($work:expr) => {
        $crate::cpu::with_wide_vectors(
            #[inline(always)]
            || $work,
        )
    };
}
pub(crate) use vectorized;

/// Combines `term` of each value in any order. Several totals run side by side, so no step waits for the one before.
#[inline(always)]
pub(crate) fn combine<T: Copy, A: Copy>(
    values: &[T],
    identity: A,
    term: impl Fn(T) -> A,
    add: impl Fn(A, A) -> A,
) -> A {
    const LANES: usize = 16;
    let (groups, rest) = values.as_chunks::<LANES>();
    let total = rest.iter().fold(identity, |total, &value| add(total, term(value)));
    if groups.is_empty() {
        return total;
    }
    let mut totals = [identity; LANES];
    for group in groups {
        totals = std::array::from_fn(|at| add(totals[at], term(group[at])));
    }
    totals.into_iter().fold(total, &add)
}

/// A shape as three sizes: the axes before `axis` together, that axis, and those after it together.
pub(crate) fn around(shape: &[usize], axis: usize) -> [usize; 3] {
    [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
}

pub(crate) fn evaluate(graph: &Graph, inputs: &Inputs) -> Result<Outputs> {
    let sizes = graph.signature.bind(&inputs.types())?;
    let arguments = graph.inputs().iter().map(|port| inputs.get(&port.name).cloned()).collect::<Result<_>>()?;
    let mut evaluator = Evaluator { graph, sizes, values: HashMap::new() };
    let results = evaluator.run(&graph.body, arguments)?;
    Ok(graph.outputs().iter().map(|port| port.name.as_str()).zip(results).collect())
}

/// Runs one node that needs no blocks.
pub(crate) fn evaluate_node(
    graph: &Graph,
    node: &Node,
    inputs: Vec<HostTensor>,
    sizes: &Bindings,
) -> Result<Vec<HostTensor>> {
    let mut evaluator =
        Evaluator { graph, sizes: sizes.clone(), values: node.inputs.iter().copied().zip(inputs).collect() };
    evaluator.run_node(node)?;
    Ok(node.outputs.iter().map(|&id| evaluator.get(id)).collect())
}

struct Evaluator<'g> {
    graph: &'g Graph,
    sizes: Bindings,
    values: HashMap<ValueId, HostTensor>,
}

impl<'g> Evaluator<'g> {
    fn get(&self, id: ValueId) -> HostTensor {
        let value = self.values.get(&id).or(self.graph.values[id].constant.as_ref());
        value.expect("a value lives until its last use").clone()
    }

    fn operands(&self, node: &Node) -> Vec<HostTensor> {
        node.inputs.iter().map(|&id| self.get(id)).collect()
    }

    fn sizes(&self, shape: &Shape) -> Result<Vec<usize>> {
        let shape = shape.with(&self.sizes);
        let sizes = shape.fixed().filter(|_| shape.iter().map(|dim| dim.max(1)).product::<Dim>().fault().is_none());
        sizes.ok_or_else(|| Error::Tensor(format!("the shape {shape} is too large")))
    }

    fn run(&mut self, block: &'g Block, arguments: Vec<HostTensor>) -> Result<Vec<HostTensor>> {
        self.values.extend(block.parameters.iter().copied().zip(arguments));
        let mut rest = &block.nodes[..];
        while !rest.is_empty() {
            let chain = Chain::starting(rest, self);
            rest = &rest[chain.nodes.len()..];
            if chain.pays(self) {
                chain.run(self)?;
                continue;
            }
            for node in chain.nodes {
                self.run_node(node).map_err(|error| match error {
                    Error::Network(_) => error,
                    other => self.graph.blame(node, other),
                })?;
            }
        }
        let results = block.results.iter().map(|&id| self.get(id)).collect();
        let own = block.results.iter().filter(|&&id| self.graph.values[id].block == block.serial);
        own.for_each(|id| drop(self.values.remove(id)));
        Ok(results)
    }

    fn run_node(&mut self, node: &'g Node) -> Result<()> {
        let inputs = self.operands(node);
        // Letting go first allows a primitive to write over its input.
        if node.blocks.is_empty() {
            self.release(node);
        }
        let types: Vec<_> = node.outputs.iter().map(|&id| &self.graph.values[id].ty).collect();
        let mut step = Step { evaluator: self, node, inputs, tile: None };
        let outputs = if types.iter().all(|ty| ty.shape.with(&step.evaluator.sizes).has_no_elements())
            && !node.primitive.finds_size()
        {
            types
                .iter()
                .map(|ty| HostTensor::zeros(ty.dtype, &step.evaluator.sizes(&ty.shape)?))
                .collect::<Result<_>>()?
        } else {
            node.primitive.eval(&mut step)?
        };
        self.release(node);

        for ((&id, ty), output) in node.outputs.iter().zip(types).zip(outputs) {
            let (expected, actual) = (ty.shape.with(&self.sizes), Shape::from(output.shape()));
            if expected != actual {
                return Err(Error::Tensor(format!("trtsmith inferred the shape {expected} but computed {actual}")));
            }
            self.values.insert(id, output.cast(ty.dtype));
        }
        Ok(())
    }

    fn release(&mut self, node: &Node) {
        node.last_uses.iter().for_each(|id| drop(self.values.remove(id)));
    }
}

/// What a primitive sees while it is evaluated.
pub(crate) struct Step<'a, 'g> {
    evaluator: &'a mut Evaluator<'g>,
    node: &'g Node,
    pub inputs: Vec<HostTensor>,
    /// The output's shape, if only a part of it is wanted.
    tile: Option<Vec<usize>>,
}

impl Step<'_, '_> {
    /// Takes the first `N` inputs.
    pub fn take<const N: usize>(&mut self) -> [HostTensor; N] {
        std::array::from_fn(|_| self.inputs.remove(0))
    }

    /// Takes the first `N` inputs, as f32 or i64.
    pub fn widened<const N: usize>(&mut self) -> [HostTensor; N] {
        self.take().map(HostTensor::widened)
    }

    pub fn value(&self, dim: Dim) -> Result<i64> {
        dim.with(&self.evaluator.sizes).value().ok_or_else(|| Error::Tensor(format!("the size {dim} overflows")))
    }

    pub fn output_shape(&self, output: usize) -> Result<Vec<usize>> {
        let whole = &self.evaluator.graph.values[self.node.outputs[output]].ty.shape;
        self.tile.clone().map_or_else(|| self.evaluator.sizes(whole), Ok)
    }

    /// Gives a data-dependent size its value.
    pub fn found(&mut self, size: Dim, value: i64) -> Result<()> {
        self.evaluator.sizes.extend(size.as_symbol().map(|symbol| (symbol, value)));
        self.evaluator.graph.signature.check_guards(&self.evaluator.sizes).map_err(Error::Tensor)
    }

    pub fn run_block(&mut self, index: usize, arguments: Vec<HostTensor>) -> Result<Vec<HostTensor>> {
        self.evaluator.run(&self.node.blocks[index], arguments)
    }
}
