//! The canonical form of a size, in which equal expressions usually look the same.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::sync::{LazyLock, Mutex, PoisonError};

use super::Dim;

/// Bounds the work done on one expression, which could otherwise double with every layer.
const MAX_WEIGHT: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Repr {
    Number(i64),
    Poly(&'static Poly),
    Invalid(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum Fault {
    #[error("a size comes from a layer that failed in another network")]
    Poisoned,
    #[error("a size overflows 64 bits")]
    Overflow,
    #[error("a size is divided by zero")]
    DivisionByZero,
    #[error("a size's expression has grown too complex; restate it more simply with `assert_shape`")]
    TooComplex,
}

/// A product of atoms in sorted order, and its factor.
pub(crate) type Term = (Vec<Atom>, i64);

/// A sum of terms in sorted order, with no zero factor.
#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Poly {
    pub(super) terms: Vec<Term>,
    /// The number of terms and atoms when written out in full.
    weight: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Atom {
    Symbol(Symbol),
    /// Rounded down. A divisor below 1 counts as 1, so that evaluating a size never fails.
    Quotient(Repr, Repr),
    /// `max(x, 0)`. Every min and max is written with it, so that they can be compared.
    AtLeastZero(Repr),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Symbol {
    pub name: &'static str,
    /// Present when the size depends on data and not on the inputs' shapes.
    pub upper_bound: Option<Repr>,
}

impl Symbol {
    pub fn named(name: &str) -> Symbol {
        static NAMES: Interner<String> = LazyLock::new(Mutex::default);
        Symbol { name: intern(&NAMES, name.to_owned()).as_str(), upper_bound: None }
    }
}

type Interner<T> = LazyLock<Mutex<HashSet<&'static T>>>;

/// Leaks each distinct value once, which is what lets a size be `Copy`.
fn intern<T: Eq + Hash>(interner: &Interner<T>, value: T) -> &'static T {
    let mut known = interner.lock().unwrap_or_else(PoisonError::into_inner);
    known.get(&value).copied().unwrap_or_else(|| {
        let leaked = &*Box::leak(Box::new(value));
        known.insert(leaked);
        leaked
    })
}

fn invalid(fault: Fault) -> Dim {
    Dim(Repr::Invalid(fault))
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Repr {
    fn weight(self) -> usize {
        if let Repr::Poly(poly) = self { poly.weight } else { 1 }
    }
}

impl Dim {
    pub(crate) fn atom(atom: Atom) -> Dim {
        Dim::from_terms([(vec![atom], 1)])
    }

    pub(crate) fn terms(self) -> Cow<'static, [Term]> {
        match self.0 {
            Repr::Poly(poly) => Cow::Borrowed(&poly.terms),
            Repr::Number(0) | Repr::Invalid(_) => Cow::Borrowed(&[]),
            Repr::Number(value) => Cow::Owned(vec![(Vec::new(), value)]),
        }
    }

    fn from_terms(terms: impl IntoIterator<Item = (Vec<Atom>, i128)>) -> Dim {
        static POLYS: Interner<Poly> = LazyLock::new(Mutex::default);
        let mut sums = BTreeMap::<Vec<Atom>, i128>::new();
        for (mut atoms, factor) in terms {
            atoms.sort();
            let sum = sums.entry(atoms).or_default();
            *sum = sum.saturating_add(factor);
        }
        let narrow = |(atoms, factor)| i64::try_from(factor).map(|factor| (atoms, factor));
        let Ok(terms) = sums.into_iter().filter(|term| term.1 != 0).map(narrow).collect::<Result<Vec<Term>, _>>()
        else {
            return invalid(Fault::Overflow);
        };
        let weigh = |atom: &Atom| match *atom {
            Atom::Symbol(_) => 1,
            Atom::Quotient(a, b) => a.weight() + b.weight(),
            Atom::AtLeastZero(a) => a.weight(),
        };
        let weight = terms.iter().map(|(atoms, _)| 1 + atoms.iter().map(weigh).sum::<usize>()).sum();
        match &terms[..] {
            [] => 0.into(),
            [(atoms, value)] if atoms.is_empty() => value.into(),
            _ if weight > MAX_WEIGHT => invalid(Fault::TooComplex),
            _ => Dim(Repr::Poly(intern(&POLYS, Poly { terms, weight }))),
        }
    }

    /// The polynomial with each factor replaced.
    fn map_factors(self, map: impl Fn(&[Atom], i64) -> i64) -> Dim {
        Dim::from_terms(self.terms().iter().map(|(atoms, factor)| (atoms.clone(), map(atoms, *factor).into())))
    }

    /// Each term that is a multiple of a single atom: the atom, its factor, and the sum of the other terms.
    pub(super) fn linear_terms(self) -> impl Iterator<Item = (Atom, i64, Dim)> {
        let terms: &[Term] = if let Repr::Poly(poly) = self.0 { &poly.terms } else { &[] };
        terms.iter().filter_map(move |(atoms, factor)| match atoms[..] {
            [atom] if !matches!(atom, Atom::Symbol(_)) => Some((atom, *factor, self - Dim::atom(atom) * factor)),
            _ => None,
        })
    }

    /// Handles what every operation shares: faults spread, and numbers need no polynomial.
    fn combine(self, other: Dim, numbers: fn(i64, i64) -> Option<i64>, general: impl FnOnce() -> Dim) -> Dim {
        match (self.0, other.0) {
            (Repr::Invalid(_), _) => self,
            (_, Repr::Invalid(_)) => other,
            (Repr::Number(a), Repr::Number(b)) => numbers(a, b).map_or(invalid(Fault::Overflow), Dim::from),
            _ => general(),
        }
    }

    pub(super) fn plus(self, other: Dim) -> Dim {
        self.combine(other, i64::checked_add, || {
            let (a, b) = (self.terms(), other.terms());
            Dim::from_terms(a.iter().chain(b.iter()).map(|(atoms, factor)| (atoms.clone(), i128::from(*factor))))
        })
    }

    pub(super) fn times(self, other: Dim) -> Dim {
        self.combine(other, i64::checked_mul, || {
            let (a, b) = (self.terms(), other.terms());
            let product = |x: &Term, y: &Term| ([&x.0[..], &y.0].concat(), i128::from(x.1) * i128::from(y.1));
            Dim::from_terms(a.iter().flat_map(|x| b.iter().map(move |y| product(x, y))))
        })
    }

    pub(super) fn floor_div(self, divisor: Dim) -> Dim {
        match divisor.value() {
            Some(0) if self.fault().is_none() => invalid(Fault::DivisionByZero),
            Some(..0) if self.fault().is_none() => (-self).floor_div(-divisor),
            Some(number) => self.combine(divisor, i64::checked_div_euclid, || self.div_by_number(number)),
            None => self.combine(divisor, i64::checked_div_euclid, || {
                self.div_exactly(divisor).unwrap_or_else(|| Dim::atom(Atom::Quotient(self.0, divisor.0)))
            }),
        }
    }

    fn div_by_number(self, divisor: i64) -> Dim {
        let whole = self.map_factors(|_, factor| factor.div_euclid(divisor));
        let rest = self.map_factors(|_, factor| factor.rem_euclid(divisor));
        let common = rest.terms().iter().filter(|term| !term.0.is_empty()).fold(divisor, |all, term| gcd(all, term.1));
        let (rest, divisor) = (rest.map_factors(|_, factor| factor / common), divisor / common);
        if rest.is_never_negative() && (divisor - 1 - rest).is_never_negative() {
            return whole;
        }
        // (a / b + c) / d is (a + b c) / (b d).
        let nested = rest.linear_terms().find_map(|term| match term {
            (Atom::Quotient(a, Repr::Number(b)), 1, c) => Some((Dim(a) + c * b) / (Dim::from(b) * divisor)),
            _ => None,
        });
        whole + nested.unwrap_or_else(|| Dim::atom(Atom::Quotient(rest.0, Repr::Number(divisor))))
    }

    /// Polynomial long division, if it leaves no remainder.
    fn div_exactly(self, divisor: Dim) -> Option<Dim> {
        let leading = |dim: Dim| dim.terms().iter().max_by_key(|(atoms, _)| (atoms.len(), atoms)).cloned();
        let (divisor_atoms, divisor_factor) = leading(divisor)?;
        let (mut quotient, mut rest) = (Dim::from(0), self);
        while rest != 0 {
            let (mut atoms, factor) = leading(rest)?;
            for atom in &divisor_atoms {
                atoms.remove(atoms.iter().position(|other| other == atom)?);
            }
            if factor.checked_rem(divisor_factor)? != 0 {
                return None;
            }
            let step = Dim::from_terms([(atoms, (factor / divisor_factor).into())]);
            (quotient, rest) = (quotient + step, rest - step * divisor);
        }
        Some(quotient)
    }

    /// `max(self, 0)`.
    pub(crate) fn at_least_zero(self) -> Dim {
        let Repr::Poly(poly) = self.0 else { return self.value().map_or(self, |value| value.max(0).into()) };
        if self.is_never_negative() {
            return self;
        }
        if (-self).is_never_negative() {
            return 0.into();
        }
        // max(max(a, 0) - b, 0) is max(a - b, 0) when b is not negative.
        let nested = self.linear_terms().find_map(|term| match term {
            (Atom::AtLeastZero(a), 1.., rest) if (-rest).is_never_negative() => Some(Dim(a) * term.1 + rest),
            _ => None,
        });
        match nested {
            Some(simpler) => simpler.at_least_zero(),
            // Of x and -x, only the one whose last factor is positive becomes an atom.
            None if poly.terms.last().is_some_and(|term| term.1 < 0) => self + (-self).at_least_zero(),
            None => Dim::atom(Atom::AtLeastZero(self.0)),
        }
    }
}
