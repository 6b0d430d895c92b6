//! TensorRT's loops, which both loops and branches lower to.

use trtsmith_sys::{LoopOutput, TripLimit};

use super::{Lowering, Wire};
use crate::Result;

pub(crate) struct Loop<'a, 'g> {
    cx: &'a Lowering<'g>,
    id: u32,
}

impl<'g> Lowering<'g> {
    pub fn new_loop(&self) -> Result<Loop<'_, 'g>> {
        Ok(Loop { cx: self, id: self.call(|net| net.add_loop())? })
    }

    /// Runs the lowering of a while loop, unless the builder would never finish it.
    pub fn within_while_loop<R>(&self, lower: impl FnOnce() -> Result<R>) -> Result<R> {
        let is_nested = self.is_in_while_loop.replace(true);
        if is_nested && !self.capabilities.nested_while_loops {
            return Err(self.unsupported("a while loop within another; unroll one of them"));
        }
        let result = lower();
        self.is_in_while_loop.set(is_nested);
        result
    }

    /// A tensor of its own, in the type that crosses the edge of a loop.
    pub fn own(&self, x: Wire) -> Result<Wire> {
        let x = self.widen_bytes(x)?;
        self.add(|net| net.add_identity(x.id))
    }
}

impl Loop<'_, '_> {
    /// A part of the state.
    pub fn carry(&self, initial: Wire) -> Result<Wire> {
        let initial = self.cx.widen_bytes(initial)?;
        self.cx.add(|net| net.add_recurrence(self.id, initial.id))
    }

    pub fn set_next(&self, state: Wire, next: Wire) -> Result<()> {
        self.cx.call(|net| net.set_input(state.id, 1, next.id))
    }

    pub fn limit(&self, limit: Wire, kind: TripLimit) -> Result<()> {
        self.cx.call(|net| net.add_trip_limit(self.id, limit.id, kind))
    }

    /// Sets the next value of `state`, and returns its value after the last trip.
    pub fn last(&self, state: Wire, next: Wire) -> Result<Wire> {
        self.set_next(state, self.cx.own(next)?)?;
        self.cx.add(|net| net.add_loop_output(self.id, state.id, LoopOutput::Last))
    }

    /// The values of `x` on each of `count` trips.
    pub fn stack(&self, x: Wire, count: Wire) -> Result<Wire> {
        let x = self.cx.own(x)?;
        let id = self.cx.call(|net| net.add_loop_output(self.id, x.id, LoopOutput::Stack))?;
        self.cx.with_inputs(id, [(1, Some(count))])
    }
}
