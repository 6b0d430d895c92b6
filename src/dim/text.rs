//! Sizes as people read them and as plan companions store them.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Atom, Dim, Repr, Symbol};

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let poly = match self.0 {
            Repr::Number(value) => return write!(f, "{value}"),
            Repr::Invalid(_) => return f.write_str("?"),
            Repr::Poly(poly) => poly,
        };
        if let Some((Atom::AtLeastZero(inner), sign @ (1 | -1), rest)) = self.linear_terms().last() {
            let (name, other) = (if sign > 0 { "max" } else { "min" }, rest + Dim(inner) * sign);
            let (a, b) = if other.value().is_some() { (rest, other) } else { (other, rest) };
            return write!(f, "{name}({a}, {b})");
        }
        let (constant, others): (Vec<_>, Vec<_>) = poly.terms.iter().partition(|term| term.0.is_empty());
        for (index, (atoms, factor)) in others.into_iter().chain(constant).enumerate() {
            f.write_str([["", "-"], [" + ", " - "]][index.min(1)][usize::from(*factor < 0)])?;
            let mut parts = Vec::new();
            if factor.unsigned_abs() != 1 || atoms.is_empty() {
                parts.push(factor.unsigned_abs().to_string());
            }
            let alone = parts.len() + atoms.len() == 1 && (index > 0 || *factor > 0);
            parts.extend(atoms.iter().map(|atom| match *atom {
                Atom::Symbol(symbol) => symbol.name.to_owned(),
                Atom::AtLeastZero(a) => format!("max({}, 0)", Dim(a)),
                Atom::Quotient(a, b) if alone => format!("{}/{}", bracketed(Dim(a)), bracketed(Dim(b))),
                Atom::Quotient(..) => format!("({})", Dim::atom(*atom)),
            }));
            f.write_str(&parts.join("*"))?;
        }
        Ok(())
    }
}

fn bracketed(dim: Dim) -> String {
    if dim.value().is_some() || dim.as_symbol().is_some() { dim.to_string() } else { format!("({dim})") }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a size: a number, a symbol's name or an operation")]
enum Stored {
    Number(i64),
    Symbol(String),
    Operation(Box<Operation>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Operation {
    Sum(Vec<Stored>),
    Product(Vec<Stored>),
    Div(Stored, Stored),
    Max(Stored, Stored),
    Found { name: String, at_most: Stored },
}

fn store(dim: Dim) -> Stored {
    let operation = |operation| Stored::Operation(Box::new(operation));
    let join = |mut parts: Vec<Stored>, all: fn(Vec<Stored>) -> Operation| match parts.len() {
        1 => parts.remove(0),
        _ => operation(all(parts)),
    };
    let atom = |atom: &Atom| match *atom {
        Atom::Symbol(Symbol { name, upper_bound: None }) => Stored::Symbol(name.to_owned()),
        Atom::Symbol(Symbol { name, upper_bound: Some(bound) }) => {
            operation(Operation::Found { name: name.to_owned(), at_most: store(Dim(bound)) })
        }
        Atom::Quotient(a, b) => operation(Operation::Div(store(Dim(a)), store(Dim(b)))),
        Atom::AtLeastZero(a) => operation(Operation::Max(store(Dim(a)), Stored::Number(0))),
    };
    let term = |(atoms, factor): &(Vec<Atom>, i64)| {
        let factor = (*factor != 1 || atoms.is_empty()).then_some(Stored::Number(*factor));
        join(factor.into_iter().chain(atoms.iter().map(atom)).collect(), Operation::Product)
    };
    dim.value().map_or_else(|| join(dim.terms().iter().map(term).collect(), Operation::Sum), Stored::Number)
}

fn restore(stored: Stored) -> Dim {
    match stored {
        Stored::Number(value) => value.into(),
        Stored::Symbol(name) => Dim::named(&name),
        Stored::Operation(operation) => match *operation {
            Operation::Sum(parts) => parts.into_iter().map(restore).sum(),
            Operation::Product(parts) => parts.into_iter().map(restore).product(),
            Operation::Div(a, b) => restore(a) / restore(b),
            Operation::Max(a, b) => restore(a).max(restore(b)),
            Operation::Found { name, at_most } => Dim::found(&name, restore(at_most)),
        },
    }
}

impl Dim {
    /// A size that depends on data.
    pub(crate) fn found(name: &str, at_most: Dim) -> Dim {
        Dim::atom(Atom::Symbol(Symbol { upper_bound: Some(at_most.0), ..Symbol::named(name) }))
    }
}

impl Serialize for Dim {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.fault() {
            Some(fault) => Err(serde::ser::Error::custom(fault)),
            None => store(*self).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Dim {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Dim, D::Error> {
        let dim = restore(Stored::deserialize(deserializer)?);
        dim.fault().map_or(Ok(dim), |fault| Err(serde::de::Error::custom(fault)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_written() {
        let (h, w) = (Dim::named("h"), Dim::named("w"));
        let sizes = [2 * h * w - 1, (h + 1) / 2, h / 2 * 3, h.min(4), (h - 2).max(0)];
        let texts = ["2*h*w - 1", "(h + 1)/2", "3*(h/2)", "min(h, 4)", "max(h - 2, 0)"];
        assert_eq!(sizes.map(|size| size.to_string()), texts);
    }
}
