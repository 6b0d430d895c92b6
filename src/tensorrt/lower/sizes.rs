//! Symbolic sizes as shape tensors, and guards as assertions.

use trtsmith_sys::{ElementWise, Unary};

use super::{Lowering, Wire};
use crate::dim::{Atom, Fact};
use crate::{Dim, Error, HostTensor, Result, Shape};

impl Lowering<'_> {
    /// One size of a tensor, as an i64 tensor of shape `[1]`.
    fn measure(&self, x: Wire, axis: usize) -> Result<Wire> {
        let shape = self.add(|net| net.add_shape(x.id))?;
        self.narrow(shape, &[x.rank].into(), 0, axis, 1.into())
    }

    /// Makes a symbol stand for the value of an i64 tensor of shape `[1]`.
    pub fn bind(&self, symbol: Dim, size: Wire) {
        self.shapes.borrow_mut().insert([symbol].into(), size);
    }

    /// Reads the new symbols in `shape` from a tensor, and asserts that it has the others.
    pub fn adopt_sizes(&self, x: Wire, shape: &Shape) -> Result<()> {
        for (axis, &dim) in shape.iter().enumerate().filter(|(_, dim)| dim.value().is_none()) {
            if dim.as_symbol().is_some_and(|symbol| symbol.upper_bound.is_some()) {
                self.bind(dim, self.measure(x, axis)?);
            } else {
                let holds = self.binary(ElementWise::Equal, self.measure(x, axis)?, self.size(dim)?)?;
                self.call(|net| net.add_assertion(holds.id, &format!("the shape must be {shape}")))?;
            }
        }
        Ok(())
    }

    pub(super) fn read_symbols(&self, inputs: &[Wire]) -> Result<()> {
        for (symbol, (input, axis)) in self.graph.signature.sources() {
            let Some((_, factor, offset)) = self.resolve(self.graph.inputs()[input].shape[axis]).as_linear() else {
                continue;
            };
            let mut size = self.measure(inputs[input], axis)?;
            if (factor, offset) != (1, 0) {
                size = self.binary(ElementWise::Sub, size, self.size(offset.into())?)?;
                size = self.binary(ElementWise::FloorDiv, size, self.size(factor.into())?)?;
            }
            self.bind(Dim::atom(Atom::Symbol(symbol)), size);
        }
        Ok(())
    }

    /// A size as an i64 tensor of shape `[1]`.
    pub fn size(&self, dim: Dim) -> Result<Wire> {
        self.shape_tensor(&[dim].into())
    }

    /// A size as a tensor that broadcasts against `like`.
    pub fn size_like(&self, dim: Dim, like: Wire) -> Result<Wire> {
        match self.resolve(dim).value() {
            Some(value) => self.int(value, like),
            None => self.reshape(self.cast(self.size(dim)?, like.dtype)?, &vec![1; like.rank].into()),
        }
    }

    pub fn shape_tensor(&self, shape: &Shape) -> Result<Wire> {
        let shape = shape.with(&self.fixed);
        if let Some(&known) = self.shapes.borrow().get(&shape) {
            return Ok(known);
        }
        let wire = match (numbers(&shape), &shape[..]) {
            (Some(numbers), _) => self.constant(HostTensor::new([numbers.len()], numbers))?,
            (None, &[dim]) => self.polynomial(dim)?,
            (None, dims) => self.concat(&dims.iter().map(|&dim| self.size(dim)).collect::<Result<Vec<_>>>()?, 0)?,
        };
        self.shapes.borrow_mut().insert(shape, wire);
        Ok(wire)
    }

    /// Sizes in the two forms that a layer takes: numbers, which a tensor overrides if there are symbols.
    pub fn extent(&self, shape: &Shape) -> Result<(Vec<i64>, Option<Wire>)> {
        match numbers(&shape.with(&self.fixed)) {
            Some(numbers) => Ok((numbers, None)),
            None => Ok((vec![1; shape.len()], Some(self.shape_tensor(shape)?))),
        }
    }

    fn polynomial(&self, dim: Dim) -> Result<Wire> {
        let fold = |op, parts: Vec<Dim>| {
            let first = self.size(parts[0])?;
            parts[1..].iter().try_fold(first, |all, &part| self.binary(op, all, self.size(part)?))
        };
        let factors = |(atoms, factor): &(Vec<Atom>, i64)| -> Vec<Dim> {
            atoms.iter().map(|&atom| Dim::atom(atom)).chain((*factor != 1).then(|| factor.into())).collect()
        };
        match &dim.terms()[..] {
            [(atoms, 1)] if atoms.len() == 1 => match atoms[0] {
                Atom::Quotient(a, b) => fold(ElementWise::FloorDiv, vec![Dim(a), Dim(b).max(1)]),
                Atom::AtLeastZero(a) => fold(ElementWise::Max, vec![Dim(a), 0.into()]),
                Atom::Symbol(symbol) => Err(Error::TensorRt(format!("the size `{}` is not known here", symbol.name))),
            },
            [] => Err(Error::Options("a size overflows with the values that the profiles fix".into())),
            [term] => fold(ElementWise::Prod, factors(term)),
            terms => fold(ElementWise::Sum, terms.iter().map(|term| factors(term).iter().product()).collect()),
        }
    }

    /// Makes the plan itself refuse shapes that break a guard, wherever it is loaded.
    pub(super) fn assert_guards(&self, inputs: &[Wire]) -> Result<()> {
        let assert =
            |holds: Wire, message: &str| self.call(|net| net.add_assertion(holds.id, &message.replace('\0', "")));
        for guard in &self.graph.signature.guards {
            let fact = guard.fact.with(&self.fixed);
            if fact.decide() == Some(true) {
                continue;
            }
            let (value, zero) = (self.size(fact.dim())?, self.size(0.into())?);
            let holds = match fact {
                Fact::Zero(_) => self.binary(ElementWise::Equal, value, zero)?,
                Fact::NotNegative(_) => self.unary(Unary::Not, self.binary(ElementWise::Less, value, zero)?)?,
            };
            assert(holds, &guard.message)?;
        }
        // TensorRT checks bare symbols itself, by their names.
        for (port, &input) in self.graph.inputs().iter().zip(inputs) {
            for (axis, &dim) in port.shape.with(&self.fixed).iter().enumerate() {
                if dim.value().is_none() && dim.as_symbol().is_none() {
                    let holds = self.binary(ElementWise::Equal, self.measure(input, axis)?, self.size(dim)?)?;
                    assert(holds, &format!("the input must be {port}"))?;
                }
            }
        }
        self.call(|net| net.name_new_layers("guards"))
    }
}

fn numbers(shape: &Shape) -> Option<Vec<i64>> {
    shape.iter().map(|dim| dim.value()).collect()
}
