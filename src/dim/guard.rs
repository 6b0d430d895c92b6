//! Conditions on sizes that could not be proved, and so are checked once the sizes are known.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Bindings, Dim, Symbol};

/// How many recent guards a proof may draw on, so that recording stays linear.
const REMEMBERED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fact {
    Zero(Dim),
    NotNegative(Dim),
}

impl Fact {
    pub fn equal(a: impl Into<Dim>, b: impl Into<Dim>) -> Fact {
        Fact::Zero(a.into() - b)
    }

    pub fn at_most(a: impl Into<Dim>, b: impl Into<Dim>) -> Fact {
        Fact::NotNegative(b.into() - a)
    }

    pub fn dim(self) -> Dim {
        let (Fact::Zero(dim) | Fact::NotNegative(dim)) = self;
        dim
    }

    pub fn with(self, bindings: &Bindings) -> Fact {
        match self {
            Fact::Zero(dim) => Fact::Zero(dim.with(bindings)),
            Fact::NotNegative(dim) => Fact::NotNegative(dim.with(bindings)),
        }
    }

    /// Whether it holds, if that is the same for all values of the symbols.
    pub fn decide(self) -> Option<bool> {
        let negative = |dim: Dim| dim.fault().is_some() || (-dim - 1).is_never_negative();
        match self {
            Fact::Zero(dim) if dim == 0 => Some(true),
            Fact::Zero(dim) if negative(dim) || negative(-dim) => Some(false),
            Fact::NotNegative(dim) if dim.is_never_negative() => Some(true),
            Fact::NotNegative(dim) if negative(dim) => Some(false),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Guard {
    pub fact: Fact,
    /// What must hold, and the line that needs it.
    pub message: String,
}

impl Guard {
    /// Passes while the fact still has unbound symbols.
    pub fn check(&self, bindings: &Bindings) -> Result<(), String> {
        if self.fact.with(bindings).decide() != Some(false) {
            return Ok(());
        }
        let bound = |symbol: Symbol| Some(format!("{} = {}", symbol.name, bindings.get(&symbol)?));
        let values: Vec<String> = self.fact.dim().symbols().into_iter().filter_map(bound).collect();
        Err(format!("{}, but {}", self.message, values.join(", ")))
    }
}

/// A network's guards, which later layers may rely on.
#[derive(Default)]
pub(crate) struct Guards {
    pub list: Vec<Guard>,
    facts: HashSet<Fact>,
}

impl Guards {
    pub fn proves(&self, fact: Fact) -> bool {
        let mut recent = self.list.iter().rev().take(REMEMBERED);
        fact.decide().unwrap_or_else(|| {
            self.facts.contains(&fact)
                || recent.any(|guard| match (guard.fact, fact) {
                    (Fact::NotNegative(known), Fact::NotNegative(dim)) => (dim - known).is_never_negative(),
                    (Fact::Zero(known), Fact::Zero(dim)) => dim % known == 0,
                    _ => false,
                })
        })
    }

    pub fn push(&mut self, guard: Guard) {
        self.facts.insert(guard.fact);
        self.list.push(guard);
    }
}
