//! Holding `i64` in 32 bits, on a release that has no wider integers.
//!
//! Inputs are checked as they are passed, and constants as they are lowered. What is left is arithmetic, so each `i64`
//! gets a bound, and one that may overflow can serve as an index but must not reach an output.

use std::collections::HashMap;

use super::Lowering;
use crate::graph::{Block, Growth, Node, ValueId};
use crate::{DType, HostTensor, Result};

const LIMIT: f64 = i32::MAX as f64;

#[derive(Clone, Copy)]
struct Bound<'g> {
    magnitude: f64,
    /// The first node on the way here that may have overflowed.
    overflow: Option<&'g Node>,
}

struct Analysis<'a, 'g> {
    cx: &'a Lowering<'g>,
    bounds: HashMap<ValueId, Bound<'g>>,
}

impl<'g> Lowering<'g> {
    pub(super) fn check_narrowing(&self) -> Result<()> {
        let results = Analysis { cx: self, bounds: HashMap::new() }.block(&self.graph.body);
        let what =
            "this i64 data: it holds only 32 bits, and the result may need more. Indices work; for data, use i32";
        let culprit = results.iter().find_map(|bound| bound.overflow);
        culprit.map_or(Ok(()), |node| Err(self.graph.blame(node, self.unsupported(what))))
    }

    pub(super) fn narrowed(&self, data: HostTensor) -> Result<HostTensor> {
        match data.values::<i64>().iter().find(|&&value| i32::try_from(value).is_err()) {
            Some(value) => Err(self.unsupported(format_args!("the i64 constant {value}: it holds only 32 bits"))),
            None => Ok(data.cast(DType::I32)),
        }
    }
}

fn magnitudes(data: &HostTensor) -> impl Iterator<Item = f64> {
    data.values::<i64>().iter().map(|value| value.unsigned_abs() as f64)
}

impl<'g> Analysis<'_, 'g> {
    fn get(&self, id: ValueId) -> Bound<'g> {
        // What was folded was computed in 64 bits.
        let (value, known) = (&self.cx.graph.values[id], self.cx.known(id));
        let magnitude = match (value.ty.dtype, &known) {
            (DType::I64, Some(data)) => magnitudes(data).fold(0.0, f64::max),
            (DType::I64 | DType::I32, _) => LIMIT,
            (DType::I8 | DType::U8, _) => u8::MAX.into(),
            (DType::Bool, _) => 1.0,
            _ => f64::INFINITY,
        };
        match self.bounds.get(&id).filter(|_| known.is_none()) {
            Some(&bound) if value.ty.dtype == DType::I64 => bound,
            bound => Bound { magnitude, overflow: bound.and_then(|bound| bound.overflow) },
        }
    }

    fn block(&mut self, block: &'g Block) -> Vec<Bound<'g>> {
        for node in &block.nodes {
            for (&id, mut bound) in node.outputs.iter().zip(self.node(node)) {
                if self.cx.graph.values[id].ty.dtype == DType::I64 && bound.magnitude > LIMIT {
                    bound.overflow.get_or_insert(node);
                }
                self.bounds.insert(id, bound);
            }
        }
        block.results.iter().map(|&id| self.get(id)).collect()
    }

    fn node(&mut self, node: &'g Node) -> Vec<Bound<'g>> {
        let (mut inputs, growth) =
            (Vec::from_iter(node.inputs.iter().map(|&id| self.get(id))), node.primitive.growth());
        if !node.blocks.is_empty() {
            return self.with_blocks(node, inputs);
        }
        if growth == Growth::Indexed {
            inputs.remove(1);
        }
        let values = &self.cx.graph.values;
        let volume = node.inputs.first().map_or(0.0, |&id| self.cx.greatest(values[id].ty.shape.volume()) as f64);
        let each = || inputs.iter().map(|input| input.magnitude);
        let magnitude = match growth {
            Growth::None | Growth::Indexed => each().fold(0.0, f64::max),
            Growth::Sum => each().sum(),
            Growth::Product => each().product(),
            Growth::Quotient => {
                let divisors = self.cx.known(node.inputs[1]).filter(|data| data.dtype() == DType::I64);
                inputs[0].magnitude / divisors.map_or(1.0, |data| magnitudes(&data).fold(LIMIT, f64::min).max(1.0))
            }
            Growth::Total => inputs[0].magnitude * volume,
            Growth::Power => inputs[0].magnitude.powf(volume),
            Growth::Position => self.greatest_size(node).unwrap_or(volume),
        };
        vec![Bound { magnitude, overflow: inputs.iter().find_map(|input| input.overflow) }; node.outputs.len()]
    }

    fn greatest_size(&self, node: &Node) -> Option<f64> {
        let sizes = node.primitive.sizes().into_iter();
        sizes.map(|size| self.cx.greatest(size).max(self.cx.greatest(-size)) as f64).reduce(f64::max)
    }

    fn with_blocks(&mut self, node: &'g Node, inputs: Vec<Bound<'g>>) -> Vec<Bound<'g>> {
        let merge = |a: Bound<'g>, b: Bound<'g>| Bound {
            magnitude: a.magnitude.max(b.magnitude),
            overflow: a.overflow.or(b.overflow),
        };
        if !node.primitive.loops() {
            return self.block(node.primitive.built_block(self.cx, &node.blocks));
        }
        let first = &node.blocks[0];
        if first.parameters.is_empty() {
            let (yes, no) = (self.block(first), self.block(&node.blocks[1]));
            let branch = |(yes, no): (Bound<'g>, Bound<'g>)| merge(merge(yes, no), inputs[0]);
            return yes.into_iter().zip(no).map(branch).collect();
        }
        // A state that grows by at most 1 is a counter, which the trips bound. Any other that grows has no bound.
        let (mut state, trips) = (inputs, self.greatest_size(node).unwrap_or(f64::INFINITY));
        self.bounds.extend(first.parameters.iter().copied().zip(state.clone()));
        for (state, next) in state.iter_mut().zip(self.block(first)) {
            let growth = match next.magnitude - state.magnitude {
                ..=0.0 => 0.0,
                ..=1.0 => trips,
                _ => f64::INFINITY,
            };
            *state = merge(Bound { magnitude: state.magnitude + growth, ..*state }, next);
        }
        self.bounds.extend(first.parameters.iter().copied().zip(state.clone()));
        let results = self.block(first).into_iter().enumerate();
        results.map(|(index, result)| state.get(index).map_or(result, |&state| merge(state, result))).collect()
    }
}
