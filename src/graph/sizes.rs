//! What layers ask of sizes: proofs where possible, guards otherwise.

use std::fmt::Display;

use super::Network;
use crate::dim::{Fact, Guard};
use crate::{Dim, Shape};

impl Network {
    /// Asserts that two sizes are equal, and lets later layers rely on it.
    ///
    /// What cannot be decided now is checked against each profile and each run's inputs, and by the plan itself.
    /// `message` says what must hold. An assertion inside a branch applies whichever branch runs.
    #[track_caller]
    pub fn assert_equal(&self, a: impl Into<Dim>, b: impl Into<Dim>, message: impl Display) {
        self.assert(Fact::equal(a, b), &message);
    }

    /// Asserts that `a <= b`, as [`assert_equal`](Network::assert_equal) does equality.
    #[track_caller]
    pub fn assert_at_most(&self, a: impl Into<Dim>, b: impl Into<Dim>, message: impl Display) {
        self.assert(Fact::at_most(a, b), &message);
    }

    #[track_caller]
    fn assert(&self, fact: Fact, message: &dyn Display) {
        self.layer("assert", &[&fact.dim()], || self.require(fact, || message.to_string()))
    }

    /// Fails if `fact` is false, and adds a guard if it may be. Must be called inside `layer`.
    pub(crate) fn require(&self, fact: Fact, message: impl FnOnce() -> String) -> Result<(), String> {
        if self.proves(fact) {
            return Ok(());
        }
        if let Some(fault) = fact.dim().fault() {
            return Err(fault.to_string());
        }
        if fact.decide() == Some(false) {
            return Err(message());
        }
        let mut state = self.state.borrow_mut();
        let message = format!("{}:{}: {}: {}", state.line().file(), state.line().line(), state.path(), message());
        state.guards.push(Guard { fact, message });
        Ok(())
    }

    pub(crate) fn proves(&self, fact: Fact) -> bool {
        self.state.borrow().guards.proves(fact)
    }

    pub(crate) fn check_size(&self, size: Dim) -> Result<(), String> {
        self.require(Fact::NotNegative(size), || format!("the size {size} must not be negative"))
    }

    /// `max(size, 0)`, simplified by what the guards say.
    pub(crate) fn at_least_zero(&self, size: Dim) -> Dim {
        if self.proves(Fact::NotNegative(size)) { size } else { size.at_least_zero() }
    }

    /// Fails unless the sizes are provably equal. `what` names them, in the plural.
    pub(crate) fn same_size(&self, a: Dim, b: Dim, what: impl Display) -> Result<(), String> {
        let fact = Fact::equal(a, b);
        match fact.decide() {
            _ if self.proves(fact) => Ok(()),
            Some(_) => Err(format!("{what} differ: {a} against {b}")),
            None => Err(format!("{what} may differ: {a} against {b}; if they are equal, say so with `assert_shape`")),
        }
    }

    pub(crate) fn same_shape(&self, a: &[Dim], b: &[Dim], what: impl Display) -> Result<(), String> {
        let (shape_a, shape_b) = (Shape::from(a), Shape::from(b));
        if a.len() != b.len() {
            return Err(format!("{what} differ: {shape_a} against {shape_b}"));
        }
        let sizes = format_args!("{what} are {shape_a} and {shape_b}, whose sizes");
        a.iter().zip(b).try_for_each(|(&a, &b)| self.same_size(a, b, sizes))
    }

    /// NumPy's broadcasting. Only a size that is provably 1 stretches.
    pub(crate) fn broadcast(&self, a: &[Dim], b: &[Dim]) -> Result<Shape, String> {
        let mut shape = Shape::from(if a.len() >= b.len() { a } else { b });
        for (back, (&x, &y)) in a.iter().rev().zip(b.iter().rev()).enumerate() {
            if x != 1 && y != 1 {
                self.same_size(x, y, format_args!("cannot broadcast: the sizes of axis -{}", back + 1))?;
            }
            let axis = shape.len() - 1 - back;
            shape[axis] = if x == 1 || (y != 1 && y.value().is_some()) { y } else { x };
        }
        Ok(shape)
    }
}
