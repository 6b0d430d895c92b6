//! Loops that run inside the plan.

use super::conditional::check_condition;
use super::prelude::*;
use crate::graph::Handle;
use crate::{Tensors, with_element};

fn assemble<'n, S: Tensors<'n>>(handles: Vec<Handle<'n>>) -> S {
    let mut handles = handles.into_iter();
    S::assemble(&mut || handles.next().expect("there is one handle for each tensor"))
}

/// # Loops
///
/// The state is a tensor, or a tuple or array of them, and must keep its shapes. Each closure is called once, now, to
/// record the loop, and may use any tensor made before it. To unroll a loop instead, write a Rust loop.
impl Network {
    /// Replaces the state by `body(state)` for as long as `condition(state)`, which has no axes, is true.
    ///
    /// ```
    /// # use trtsmith::{*, ndarray::array};
    /// let net = Network::new();
    /// net.output("y", net.while_loop(net.input::<i32>("x", [2]), |x| x.lt(100).all(..), |x| x * 2));
    /// let mut out = net.finish()?.eval(&Inputs::new().with("x", array![1, 3]))?;
    /// assert_eq!(out.take::<i32>("y")?, array![64, 192].into_dyn());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn while_loop<'n, S: Tensors<'n>>(
        &'n self,
        initial: S,
        condition: impl FnOnce(S) -> Tensor<'n, bool>,
        body: impl FnOnce(S) -> S,
    ) -> S {
        let Some(state) = self.state_types(initial) else { return self.poisoned() };
        let test = self.record_block(&state, |state| vec![condition(assemble(state)).handle]);
        match (self.record_block(&state, |state| body(assemble(state)).handles()), test) {
            (Some((body, results)), Some((test, mut condition))) => {
                let primitive = Loop { limit: Limit::While(condition.remove(0)), results };
                self.add_with_blocks(primitive, &initial.handles(), vec![body, test])
            }
            _ => self.poisoned(),
        }
    }

    /// Replaces the state by `body(i, state)` for `i` from 0 up to `count`.
    #[track_caller]
    pub fn repeat<'n, S: Tensors<'n>>(
        &'n self,
        count: impl Into<Dim>,
        initial: S,
        body: impl FnOnce(Tensor<'n, i64>, S) -> S,
    ) -> S {
        self.scan(count, initial, |step, state| (body(step, state), ())).0
    }

    /// As [`repeat`](Network::repeat), where `body` also returns tensors to be stacked along a new first axis.
    ///
    /// Read step `i` of a sequence with `sequence.gather(0, i)`.
    #[track_caller]
    pub fn scan<'n, S: Tensors<'n>, Y: Tensors<'n>>(
        &'n self,
        count: impl Into<Dim>,
        initial: S,
        body: impl FnOnce(Tensor<'n, i64>, S) -> (S, Y),
    ) -> (S, Y) {
        let initial = (self.scalar::<i64>(0), initial);
        let Some(state) = self.state_types(initial) else { return self.poisoned() };
        let Some((block, results)) = self.record_block(&state, |state| {
            let (step, state): (Tensor<i64>, S) = assemble(state);
            (step + 1, body(step, state)).handles()
        }) else {
            return self.poisoned();
        };
        let primitive = Loop { limit: Limit::Count(count.into()), results };
        self.add_with_blocks::<(Tensor<i64>, (S, Y))>(primitive, &initial.handles(), vec![block]).1
    }

    #[track_caller]
    fn state_types<'n>(&'n self, state: impl Tensors<'n>) -> Option<Vec<TensorType>> {
        let handles = state.handles();
        self.try_layer("loop", &[&handles], || Ok(handles.iter().map(|handle| handle.ty()).collect()))
    }
}

#[derive(Hash)]
enum Limit {
    Count(Dim),
    /// The type of the second block's result.
    While(TensorType),
}

/// Its inputs are the initial state. The first block gives the next state, then the tensors to stack.
#[derive(Hash)]
struct Loop {
    limit: Limit,
    results: Vec<TensorType>,
}

impl Primitive for Loop {
    fn name(&self) -> &'static str {
        "loop"
    }

    fn sizes(&self) -> Vec<Dim> {
        if let Limit::Count(count) = self.limit { vec![count] } else { Vec::new() }
    }

    fn loops(&self) -> bool {
        true
    }

    fn is_while_loop(&self) -> bool {
        matches!(self.limit, Limit::While(_))
    }

    fn infer(&self, net: &Network, inputs: &[TensorType]) -> Rule {
        for (before, after) in inputs.iter().zip(&self.results) {
            net.same_shape(&before.shape, &after.shape, "the state's shapes before and after the body")?;
        }
        match &self.limit {
            Limit::Count(count) => net.check_size(*count)?,
            Limit::While(condition) => check_condition(condition)?,
        }
        let stacked = self.results[inputs.len()..].iter().map(|ty| ty.with_shape(ty.shape.splice(0..0, self.sizes())));
        Ok(inputs.iter().cloned().chain(stacked).collect())
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let mut state = std::mem::take(&mut step.inputs);
        let carried = state.len();
        let stack = |output: usize| HostTensor::zeros(self.results[output].dtype, &step.output_shape(output)?);
        let mut stacks = (carried..self.results.len()).map(stack).collect::<Result<Vec<_>>>()?;
        for trip in 0.. {
            let goes_on = match self.limit {
                Limit::Count(count) => (trip as i64) < step.value(count)?,
                Limit::While(_) => step.run_block(1, state.clone())?[0].values::<bool>()[0],
            };
            if !goes_on {
                break;
            }
            state = step.run_block(0, state)?;
            for (stack, row) in stacks.iter_mut().zip(state.split_off(carried)) {
                with_element!(row.dtype(), T => {
                    let stack = stack.values_mut::<T>().expect("the stack is not shared");
                    stack[trip * row.len()..][..row.len()].copy_from_slice(row.values());
                });
            }
        }
        Ok([state, stacks].concat())
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let lower = || self.lower_trips(cx, site);
        if self.is_while_loop() { cx.within_while_loop(lower) } else { lower() }
    }
}

impl Loop {
    fn lower_trips(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let trips = cx.new_loop()?;
        let state = site.inputs.iter().map(|&initial| trips.carry(initial)).collect::<Result<Vec<_>>>()?;
        let (limit, kind) = match self.limit {
            Limit::Count(count) => {
                (cx.cast(cx.reshape(cx.size(count)?, &().into())?, DType::I32)?, sys::TripLimit::Count)
            }
            Limit::While(_) => (cx.own(cx.block(&site.blocks[1], &state)?[0])?, sys::TripLimit::While),
        };
        trips.limit(limit, kind)?;
        let results = cx.block(&site.blocks[0], &state)?.into_iter().enumerate();
        results
            .map(|(index, result)| {
                state.get(index).map_or_else(|| trips.stack(result, limit), |&current| trips.last(current, result))
            })
            .collect()
    }
}
