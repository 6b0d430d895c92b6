//! Symbolic sizes.

mod bounds;
mod guard;
mod poly;
mod shape;
mod text;

use std::collections::BTreeMap;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

pub(crate) use guard::{Fact, Guard, Guards};
pub(crate) use poly::{Atom, Fault, Repr, Symbol};
pub use shape::{Axes, PerAxis, Shape};
pub(crate) use shape::{list, resolve_axis};

/// The most elements that a tensor can have, and so the largest size.
pub(crate) const MAX_ELEMENTS: i64 = 1 << 40;

/// The size of an axis: a number, or an expression over named symbols, which are never negative.
///
/// Sizes combine with `+`, `-`, `*`, `/` (rounding down), `%`, [`min`](Dim::min) and [`max`](Dim::max). `==` says
/// whether two sizes are provably equal. Overflow and division by zero are reported by the layer that gets the result.
///
/// ```
/// use trtsmith::Dim;
///
/// let (h, w) = (Dim::named("h"), Dim::named("w"));
/// assert_eq!((h + 1) * (w + 1), h * w + h + w + 1);
/// assert_eq!((4 * h + 1) / 2, 2 * h);
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dim(pub(crate) Repr);

/// The values of symbols.
pub(crate) type Bindings = BTreeMap<Symbol, i64>;

impl Dim {
    pub(crate) const POISONED: Dim = Dim(Repr::Invalid(Fault::Poisoned));

    /// A symbol. Symbols with the same name are the same size.
    pub fn named(name: &str) -> Dim {
        Dim::atom(Atom::Symbol(Symbol::named(name)))
    }

    /// The number, if this size has no symbols.
    pub fn value(self) -> Option<i64> {
        match self.0 {
            Repr::Number(value) => Some(value),
            _ => None,
        }
    }

    /// The larger of two sizes.
    pub fn max(self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        other + (self - other).at_least_zero()
    }

    /// The smaller of two sizes.
    pub fn min(self, other: impl Into<Dim>) -> Dim {
        self - (self - other).at_least_zero()
    }

    /// Division by a positive size, rounding up.
    pub fn div_ceil(self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        (self + divisor - 1) / divisor
    }

    pub(crate) fn as_usize(self) -> Option<usize> {
        usize::try_from(self.value()?).ok()
    }

    pub(crate) fn fault(self) -> Option<Fault> {
        match self.0 {
            Repr::Invalid(fault) => Some(fault),
            _ => None,
        }
    }

    pub(crate) fn as_symbol(self) -> Option<Symbol> {
        self.as_linear().filter(|&(_, factor, offset)| factor == 1 && offset == 0).map(|(symbol, ..)| symbol)
    }

    /// Each symbol in this size, once, in name order.
    pub(crate) fn symbols(self) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        for atom in self.terms().iter().flat_map(|(atoms, _)| atoms) {
            match *atom {
                Atom::Symbol(symbol) => symbols.push(symbol),
                Atom::Quotient(a, b) => symbols.extend([a, b].into_iter().flat_map(|part| Dim(part).symbols())),
                Atom::AtLeastZero(a) => symbols.extend(Dim(a).symbols()),
            }
        }
        symbols.sort();
        symbols.dedup();
        symbols
    }

    /// This size with the bound symbols replaced by their values.
    pub(crate) fn with(self, bindings: &Bindings) -> Dim {
        let Repr::Poly(poly) = self.0 else { return self };
        if bindings.is_empty() {
            return self;
        }
        let replace = |atom: &Atom| match *atom {
            Atom::Symbol(symbol) => bindings.get(&symbol).map_or_else(|| Dim::atom(*atom), Dim::from),
            Atom::Quotient(a, b) => Dim(a).with(bindings) / Dim(b).with(bindings).max(1),
            Atom::AtLeastZero(a) => Dim(a).with(bindings).at_least_zero(),
        };
        poly.terms.iter().map(|(atoms, factor)| atoms.iter().map(replace).product::<Dim>() * *factor).sum()
    }

    /// The value of the symbol in `k * symbol + c` that makes this size `target`, rounded down.
    pub(crate) fn solve(self, target: Dim) -> Option<Dim> {
        let (_, factor, offset) = self.as_linear()?;
        Some((target - offset) / factor)
    }

    /// The parts of `k * symbol + c`.
    pub(crate) fn as_linear(self) -> Option<(Symbol, i64, i64)> {
        let (atoms, factor, offset) = match self.0 {
            Repr::Poly(poly) => match &poly.terms[..] {
                [(atoms, factor)] => (atoms, *factor, 0),
                [(none, offset), (atoms, factor)] if none.is_empty() => (atoms, *factor, *offset),
                _ => return None,
            },
            _ => return None,
        };
        match atoms[..] {
            [Atom::Symbol(symbol)] => Some((symbol, factor, offset)),
            _ => None,
        }
    }
}

impl From<i64> for Dim {
    fn from(value: i64) -> Dim {
        Dim(Repr::Number(value))
    }
}

impl From<i32> for Dim {
    fn from(value: i32) -> Dim {
        i64::from(value).into()
    }
}

impl From<usize> for Dim {
    fn from(value: usize) -> Dim {
        i64::try_from(value).map_or(Dim(Repr::Invalid(Fault::Overflow)), Dim::from)
    }
}

impl<T: Copy + Into<Dim>> From<&T> for Dim {
    fn from(value: &T) -> Dim {
        (*value).into()
    }
}

impl PartialEq<i64> for Dim {
    fn eq(&self, other: &i64) -> bool {
        self.value() == Some(*other)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident |$a:ident, $b:ident| $body:expr;)*) => {$(
        impl<R: Into<Dim>> $trait<R> for Dim {
            type Output = Dim;
            fn $method(self, other: R) -> Dim {
                let ($a, $b) = (self, other.into());
                $body
            }
        }
        // One integer type on the left, so that the type of `2 * n` is inferred.
        impl $trait<Dim> for i64 {
            type Output = Dim;
            fn $method(self, other: Dim) -> Dim {
                Dim::from(self).$method(other)
            }
        }
    )*};
}

operators! {
    Add add |a, b| a.plus(b);
    Sub sub |a, b| a.plus(-b);
    Mul mul |a, b| a.times(b);
    Div div |a, b| a.floor_div(b);
    Rem rem |a, b| a.plus(-a.floor_div(b).times(b));
}

impl Neg for Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self * -1
    }
}

impl<T: Into<Dim>> std::iter::Sum<T> for Dim {
    fn sum<I: Iterator<Item = T>>(sizes: I) -> Dim {
        sizes.fold(0.into(), Add::add)
    }
}

impl<T: Into<Dim>> std::iter::Product<T> for Dim {
    fn product<I: Iterator<Item = T>>(sizes: I) -> Dim {
        sizes.fold(1.into(), Mul::mul)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn different_routes_to_one_size_are_equal() {
        let (n, m) = (Dim::named("n"), Dim::named("m"));
        assert_eq!(n.max(m), m.max(n));
        assert_eq!(n - n.min(1), (n - 1).max(0));
        assert_eq!(n.min(4).min(4), n.min(4));
        assert_eq!(((n - 1).max(0) - 1).max(0), (n - 2).max(0));
        assert_eq!(n.div_ceil(2).div_ceil(2), n.div_ceil(4));
        assert_eq!((n * m + n) / (m + 1), n);
        assert_eq!((n - n / 2).max(0), n - n / 2);
        assert_ne!(n / 2 * 2, n);
    }

    #[test]
    fn bad_arithmetic_gives_a_fault_and_no_panic() {
        let n = Dim::named("n");
        assert_eq!((n / 0).fault(), Some(Fault::DivisionByZero));
        assert_eq!((n * i64::MAX * 2 + 1).fault(), Some(Fault::Overflow));
        assert_eq!((Dim::from(i64::MIN) / -1).fault(), Some(Fault::Overflow));
        let doubling = (0..64).fold(n, |size, step| size / 3 + size / 5 + step);
        assert_eq!(doubling.fault(), Some(Fault::TooComplex));
    }

    /// An expression beside its value, for the symbols `a` and `b` with the given values.
    fn expression(a: i64, b: i64) -> impl Strategy<Value = (Dim, i64)> {
        let number = (-9..10i64).prop_map(|value| (Dim::from(value), value));
        let leaf = prop_oneof![Just((Dim::named("a"), a)), Just((Dim::named("b"), b)), number];
        leaf.prop_recursive(4, 16, 2, |inner| {
            (inner.clone(), inner, 0..7, 1..7i64).prop_map(|((x, u), (y, v), op, k)| match op {
                0 => (x + y, u + v),
                1 => (x - y, u - v),
                2 => (x * y, u * v),
                3 => (x / k, u.div_euclid(k)),
                4 => (x / y.max(1), u.div_euclid(v.max(1))),
                5 => (x.min(y), u.min(v)),
                _ => (x.max(y), u.max(v)),
            })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, failure_persistence: None, ..Default::default() })]
        #[test]
        fn simplifying_and_storing_keep_the_value(
            (a, b, (dim, value)) in (0..12i64, 0..12i64).prop_flat_map(|(a, b)| (Just(a), Just(b), expression(a, b)))
        ) {
            prop_assume!(dim.fault().is_none());
            let bindings = Bindings::from([(Symbol::named("a"), a), (Symbol::named("b"), b)]);
            prop_assert_eq!(dim.with(&bindings).value(), Some(value), "{}", dim);
            prop_assert!(value >= 0 || !dim.is_never_negative());
            let stored: Dim = serde_json::from_str(&serde_json::to_string(&dim).unwrap()).unwrap();
            prop_assert_eq!(stored.with(&bindings).value(), Some(value));
        }
    }
}
