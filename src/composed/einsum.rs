//! Einstein summation, as a chain of matrix products, which gives it their accuracy.

use std::collections::BTreeMap;

use crate::graph::MAX_RANK;
use crate::{Axes, Dim, Float, Network, Shape, Tensor};

/// A letter, or an axis under the ellipsis as a digit, counted from the right.
type Label = char;

struct Term<'n, T> {
    tensor: Tensor<'n, T>,
    labels: Vec<Label>,
}

impl Network {
    /// `numpy.einsum`, with `...`, repeated letters and implicit outputs. Operands are contracted left to right.
    ///
    /// ```
    /// # use trtsmith::*;
    /// let (net, batch) = (Network::new(), Dim::named("batch"));
    /// let (a, b) = (net.input::<f32>("a", (batch, 2, 3)), net.input("b", (4, 3)));
    /// assert_eq!(net.einsum("...ik,jk->...ji", [a, b]).shape(), (batch, 4, 2).into());
    /// ```
    #[track_caller]
    pub fn einsum<'n, T: Float>(
        &'n self,
        equation: &str,
        operands: impl IntoIterator<Item = Tensor<'n, T>>,
    ) -> Tensor<'n, T> {
        let operands = Vec::from_iter(operands);
        self.layer("einsum", &[&operands], || {
            let shapes = Vec::from_iter(operands.iter().map(|operand| operand.shape()));
            let (inputs, output) = parse(equation, &shapes)?;
            let mut sizes = BTreeMap::<Label, Dim>::new();
            for (&label, &size) in inputs.iter().flatten().zip(shapes.iter().flat_map(|shape| shape.iter())) {
                let known = sizes.entry(label).or_insert(size);
                if *known == 1 {
                    *known = size;
                } else if size != 1 {
                    let shown = if label.is_ascii_digit() { "...".into() } else { label.to_string() };
                    self.same_size(*known, size, format_args!("the sizes of `{shown}`"))?;
                }
            }
            let term =
                |index: usize| Term { tensor: operands[index], labels: inputs[index].clone() }.simplified(&sizes);
            let needed = |from: usize| [&inputs[from..].concat()[..], &output].concat();
            let product =
                (1..operands.len()).fold(term(0), |left, index| left.contract(term(index), &needed(index + 1), &sizes));
            Ok(product.summed(&output).arranged(&output))
        })
    }
}

/// The labels of each operand's axes, and of the output's.
fn parse(equation: &str, shapes: &[Shape]) -> Result<(Vec<Vec<Label>>, Vec<Label>), String> {
    let text: String = equation.split_whitespace().collect();
    let (inputs, output) = text.split_once("->").map_or((&*text, None), |(inputs, output)| (inputs, Some(output)));
    if inputs.split(',').count() != shapes.len() {
        return Err(format!("`{equation}` does not have {} operands", shapes.len()));
    }
    let ellipsis = |axes: usize| (0..axes.min(MAX_RANK) as u8).rev().map(|axis| char::from(b'0' + axis));
    let expand = |term: &str, hidden: usize| -> Result<Vec<Label>, String> {
        let (before, hidden, after) =
            term.split_once("...").map_or((term, 0, ""), |(before, after)| (before, hidden, after));
        match before.chars().chain(after.chars()).find(|letter| !letter.is_ascii_alphabetic()) {
            Some(bad) => Err(format!("`{equation}` has `{bad}` where a letter should be")),
            None => Ok(before.chars().chain(ellipsis(hidden)).chain(after.chars()).collect()),
        }
    };
    let operand = |(term, shape): (&str, &Shape)| match expand(term, (shape.len() + 3).saturating_sub(term.len()))? {
        labels if labels.len() == shape.len() => Ok(labels),
        _ => Err(format!("`{term}` does not describe the shape {shape}")),
    };
    let inputs = inputs.split(',').zip(shapes).map(operand).collect::<Result<Vec<_>, String>>()?;

    let all = inputs.concat();
    let count = |labels: &[Label], label: Label| labels.iter().filter(|&&other| other == label).count();
    let hidden = ('0'..='9').filter(|digit| all.contains(digit)).count();
    let output = match output {
        Some(output) => expand(output, hidden)?,
        None => ellipsis(hidden).chain(('A'..='z').filter(|&letter| count(&all, letter) == 1)).collect(),
    };
    match output.iter().find(|&&label| count(&output, label) > 1 || !all.contains(&label)) {
        Some(bad) => Err(format!("the output's `{bad}` must appear once there, and in some operand")),
        None => Ok((inputs, output)),
    }
}

impl<'n, T: Float> Term<'n, T> {
    fn having(&self, wanted: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(wanted).collect()
    }

    /// Drops axes of size 1 that only broadcast, and takes the diagonal wherever a label repeats.
    fn simplified(mut self, sizes: &BTreeMap<Label, Dim>) -> Self {
        let shape = self.tensor.shape();
        for axis in (0..self.labels.len()).rev().filter(|&axis| shape[axis] == 1) {
            if sizes[&self.labels[axis]] != 1 {
                self.tensor = self.tensor.squeeze(axis as isize);
                self.labels.remove(axis);
            }
        }
        let repeat = |labels: &[Label]| {
            (0..labels.len()).find_map(|b| Some((labels[..b].iter().position(|&a| a == labels[b])?, b)))
        };
        while let Some((first, second)) = repeat(&self.labels) {
            let (axis, size) = (first as isize, sizes[&self.labels.remove(second)]);
            let square = self.tensor.move_axis(second as isize, axis + 1).flatten(axis, axis + 1);
            self.tensor = square.gather(axis, square.network().arange(size) * (size + 1));
        }
        self
    }

    fn summed(self, kept: &[Label]) -> Self {
        let axes = Vec::from_iter((0..self.labels.len()).filter(|&axis| !kept.contains(&self.labels[axis])));
        let tensor = if axes.is_empty() { self.tensor } else { self.tensor.sum(Axes::at(axes)) };
        Term { tensor, labels: self.having(|label| kept.contains(label)) }
    }

    fn arranged(&self, order: &[Label]) -> Tensor<'n, T> {
        self.tensor.permute(Axes::at(order.iter().filter_map(|label| self.labels.iter().position(|own| own == label))))
    }

    fn contract(self, other: Self, kept: &[Label], sizes: &BTreeMap<Label, Dim>) -> Self {
        let left = self.summed(&[kept, &other.labels].concat());
        let right = other.summed(&[kept, &left.labels].concat());
        let batch = left.having(|label| right.labels.contains(label) && kept.contains(label));
        let inner = left.having(|label| !kept.contains(label));
        let rows = left.having(|label| !right.labels.contains(label));
        let columns = right.having(|label| !left.labels.contains(label));

        let shape = |labels: &[Label]| Shape::from_iter(labels.iter().map(|label| sizes[label]));
        let matrices = |term: &Self, groups: [&[Label]; 3]| {
            term.arranged(&groups.concat()).reshape(groups.map(|group| shape(group).volume()))
        };
        let (a, b) = (matrices(&left, [&batch, &rows, &inner]), matrices(&right, [&batch, &inner, &columns]));
        let labels = [batch, rows, columns].concat();
        Term { tensor: if inner.is_empty() { a * b } else { a.matmul(b) }.reshape(shape(&labels)), labels }
    }
}
