//! Rearranging axes: the two halves of TensorRT's shuffle layer.

use super::prelude::*;
use crate::Axes;

/// # Rearranging
impl<'n, T: Element> Tensor<'n, T> {
    /// The same elements in a new shape. One size may be `-1`, to be inferred; `0` means zero.
    ///
    /// ```
    /// # use trtsmith::*;
    /// let (net, batch) = (Network::new(), Dim::named("batch"));
    /// let x = net.input::<f32>("x", (batch, 6));
    /// assert_eq!(x.reshape((batch, 2, -1)).shape(), (batch, 2, 3).into());
    /// assert_eq!(x.reshape((-1, 3)).shape(), (2 * batch, 3).into());
    /// ```
    #[track_caller]
    pub fn reshape(self, shape: impl Into<Shape>) -> Self {
        let shape = shape.into();
        match self.handle.constant().filter(|_| shape.iter().all(|dim| dim.value().is_some())) {
            // It stays a constant, so that later layers can check its values.
            Some(data) => self.compose("reshape", &[], || {
                let ty = self.handle.ty().with_shape(complete(self.network(), &self.shape(), &shape)?);
                self.network().check_type(&ty)?;
                self.network().add_constant(data.reshaped(ty.shape.fixed().expect("the sizes are numbers")))
            }),
            None => self.apply(Reshape(shape)),
        }
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this tensor.
    #[track_caller]
    pub fn permute(self, order: impl Into<Axes>) -> Self {
        self.apply(Permute(order.into()))
    }

    /// Swaps two axes.
    #[track_caller]
    pub fn transpose(self, a: isize, b: isize) -> Self {
        self.compose("transpose", &[], || {
            let mut order: Vec<usize> = (0..self.rank()).collect();
            order.swap(self.axis(a)?, self.axis(b)?);
            Ok(self.permute(Axes::at(order)))
        })
    }

    /// Moves one axis to a new position and keeps the order of the others.
    #[track_caller]
    pub fn move_axis(self, from: isize, to: isize) -> Self {
        self.compose("move_axis", &[], || {
            let (from, to) = (self.axis(from)?, self.axis(to)?);
            let mut order: Vec<usize> = (0..self.rank()).filter(|&axis| axis != from).collect();
            order.insert(to, from);
            Ok(if from == to { self } else { self.permute(Axes::at(order)) })
        })
    }

    /// TensorRT's whole shuffle layer: permute, reshape, permute. Pass `..` to leave out a permutation.
    #[track_caller]
    pub fn shuffle(self, first: impl Into<Axes>, shape: impl Into<Shape>, second: impl Into<Axes>) -> Self {
        self.permute(first).reshape(shape).permute(second)
    }

    /// Removes axes of size 1. With `..`, it removes all those that are provably 1.
    #[track_caller]
    pub fn squeeze(self, axes: impl Into<Axes>) -> Self {
        let (axes, shape) = (axes.into(), self.shape());
        self.compose("squeeze", &[], || {
            let mut removed = axes.resolve(shape.len())?;
            removed.retain(|&axis| axes.count().is_some() || shape[axis] == 1);
            for &axis in &removed {
                let size = shape[axis];
                self.network()
                    .require(Fact::equal(size, 1), || format!("axis {axis} has size {size}, which must be 1"))?;
            }
            Ok(self.reshape(Shape::from_iter(
                (0..shape.len()).filter(|axis| !removed.contains(axis)).map(|axis| shape[axis]),
            )))
        })
    }

    /// Inserts axes of size 1, at these positions of the result.
    #[track_caller]
    pub fn unsqueeze(self, axes: impl Into<Axes>) -> Self {
        let (axes, mut shape) = (axes.into(), self.shape());
        self.compose("unsqueeze", &[], || {
            let mut added = axes.resolve(shape.len() + axes.count().ok_or("`..` names no new axes")?)?;
            added.sort_unstable();
            added.into_iter().for_each(|axis| shape.0.insert(axis, 1.into()));
            Ok(self.reshape(shape))
        })
    }

    /// Merges the axes from `first` to `last`, inclusive.
    #[track_caller]
    pub fn flatten(self, first: isize, last: isize) -> Self {
        self.compose("flatten", &[], || {
            let shape = if self.rank() == 0 { [1].into() } else { self.shape() };
            let (start, end) = (resolve_axis(first, shape.len())?, resolve_axis(last, shape.len())? + 1);
            if start >= end {
                return Err(format!("axis {first} comes after axis {last}"));
            }
            Ok(self.reshape(shape.splice(start..end, [shape[start..end].iter().product()])))
        })
    }

    /// Splits one axis into several. One size may be `-1`, to be inferred.
    #[track_caller]
    pub fn unflatten(self, axis: isize, sizes: impl Into<Shape>) -> Self {
        let sizes = sizes.into();
        self.compose("unflatten", &[&sizes], || {
            let (axis, shape) = (self.axis(axis)?, self.shape());
            let sizes = complete(self.network(), &[shape[axis]].into(), &sizes)?;
            Ok(self.reshape(shape.splice(axis..axis + 1, sizes.0)))
        })
    }

    /// Asserts that the tensor has this shape, and returns it so labelled.
    ///
    /// Use it where two sizes are equal but cannot be proved so. See [`Network::assert_equal`] for when it is checked.
    #[track_caller]
    pub fn assert_shape(self, shape: impl Into<Shape>) -> Self {
        let (wanted, actual) = (shape.into(), self.shape());
        self.compose("assert_shape", &[&wanted], || {
            let message = || format!("the shape {actual} must be {wanted}");
            if wanted.len() != actual.len() {
                return Err(message());
            }
            for (&a, &b) in actual.iter().zip(wanted.iter()) {
                self.network().require(Fact::equal(a, b), message)?;
            }
            Ok(if wanted == actual { self } else { self.reshape(&wanted) })
        })
    }

    /// A vector reshaped to lie along `axis` of a tensor with `rank` axes.
    pub(crate) fn along(self, axis: usize, rank: usize) -> Self {
        self.reshape(Shape::from(vec![1; rank]).with_size(axis, self.shape().volume()))
    }
}

/// `wanted` with its `-1` worked out, once it is known to have as many elements as `from`.
fn complete(net: &Network, from: &Shape, wanted: &Shape) -> Result<Shape, String> {
    let mut shape = wanted.clone();
    wanted.iter().filter(|&&size| size != -1).try_for_each(|&size| net.check_size(size))?;
    match Vec::from_iter((0..shape.len()).filter(|&axis| shape[axis] == -1))[..] {
        [] => {}
        [axis] => match shape.with_size(axis, 1).volume() {
            known if known == 0 => return Err(format!("the -1 in {wanted} could be any size, as another size is 0")),
            known => shape[axis] = from.volume() / known,
        },
        _ => return Err(format!("only one size can be inferred, but {wanted} has several of -1")),
    }
    let message = || format!("the shapes {from} and {wanted} must have the same number of elements");
    net.require(Fact::equal(from.volume(), shape.volume()), message)?;
    Ok(shape)
}

#[derive(Hash)]
struct Reshape(Shape);

impl Primitive for Reshape {
    fn name(&self) -> &'static str {
        "reshape"
    }

    fn sizes(&self) -> Vec<Dim> {
        self.0.to_vec()
    }

    fn infer(&self, net: &Network, inputs: &[TensorType]) -> Rule {
        Ok(vec![inputs[0].with_shape(complete(net, &inputs[0].shape, &self.0)?)])
    }

    fn separable_axes(&self, operands: &[Vec<usize>], output: &[usize]) -> usize {
        operands[0].iter().zip(output).take_while(|(a, b)| a == b).count()
    }

    fn only_copies(&self) -> bool {
        true
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let [x] = step.take();
        Ok(vec![x.reshaped(step.output_shape(0)?)])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        let (x, shape) = (site.inputs[0], &site.output().shape);
        Ok(vec![if shape == site.shape(0) { x } else { cx.reshape(x, shape)? }])
    }
}

#[derive(Hash)]
struct Permute(Axes);

impl Permute {
    fn order(&self, rank: usize) -> Vec<usize> {
        self.0.resolve(rank).expect("`infer` accepted the axes")
    }
}

impl Primitive for Permute {
    fn name(&self) -> &'static str {
        "permute"
    }

    fn infer(&self, _: &Network, inputs: &[TensorType]) -> Rule {
        let shape = &inputs[0].shape;
        let order = self.0.resolve(shape.len())?;
        if order.len() != shape.len() {
            return Err(format!("the order {order:?} must name each of the {} axes", shape.len()));
        }
        Ok(vec![inputs[0].with_shape(Shape::from_iter(order.iter().map(|&axis| shape[axis])))])
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let [x] = step.take();
        let order = self.order(x.shape().len());
        Ok(vec![cpu::permuted(x, &order)?])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        Ok(vec![cx.transpose(site.inputs[0], &self.order(site.inputs[0].rank))?])
    }
}
