//! ONNX's operator cases, mapped onto the public API. What only ONNX wants is composed here.

mod elementwise;
mod movement;
mod networks;
mod reductions;
mod sampling;
mod suppression;
mod windows;

use std::cell::RefCell;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use trtsmith::{DType, Element, Float, HostTensor, Inputs, Network, Number, Tensor, bf16, f16, with_element};

use crate::case::{Case, Skip};

/// The case's one node. Operators that a group does not know return `None`.
pub struct Node<'n> {
    pub net: &'n Network,
    pub op: &'n str,
    case: &'n Case,
    attributes: Map<String, Value>,
    /// The network's inputs, by their names there.
    fed: RefCell<Inputs>,
}

/// Whether a group knew the operator.
type Mapped = Result<Option<()>>;

pub fn run(case: &Case) -> Result<()> {
    let net = Network::new();
    let attributes = case.optional("attributes")?.unwrap_or_default();
    let node = Node { net: &net, op: case.text("op")?, case, attributes, fed: RefCell::default() };
    if node.op == "NonMaxSuppression" {
        return suppression::run(&node);
    }
    let dtype = node.tensor(usize::from(node.op == "Where"))?.dtype();
    let groups: Vec<fn(&Node) -> Mapped> = match dtype {
        DType::F32 => for_floats::<f32>(),
        DType::F16 => for_floats::<f16>(),
        DType::Bf16 => for_floats::<bf16>(),
        DType::I32 => for_numbers::<i32>(),
        DType::I64 => for_numbers::<i64>(),
        DType::I8 => for_numbers::<i8>(),
        DType::U8 => for_numbers::<u8>(),
        DType::Bool => vec![movement::map::<bool>, elementwise::logical, reductions::map::<i32>],
    };
    let mapped = groups.into_iter().find_map(|group| group(&node).transpose());
    mapped.ok_or_else(|| Skip(format!("{} on {dtype} is not mapped", node.op)))??;
    let inputs = node.fed.into_inner();
    case.check_against(&net.finish()?, &inputs, &case.under("output."), |_| Ok(()))
}

fn for_numbers<T: Number>() -> Vec<fn(&Node) -> Mapped> {
    let in_f32 = [windows::map::<f32>, networks::map::<f32>, sampling::map::<f32>];
    let own: [fn(&Node) -> Mapped; 3] = [movement::map::<T>, elementwise::numeric::<T>, reductions::map::<T>];
    own.into_iter().chain(in_f32).collect()
}

fn for_floats<T: Float>() -> Vec<fn(&Node) -> Mapped> {
    [
        vec![
            elementwise::floating::<T> as fn(&Node) -> Mapped,
            windows::map::<T>,
            networks::map::<T>,
            sampling::map::<T>,
        ],
        for_numbers::<T>(),
    ]
    .concat()
}

impl<'n> Node<'n> {
    pub fn opset(&self) -> Result<u32> {
        self.case.parameter("opset")
    }

    pub fn optional<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = self.attributes.get(name).map(|value| serde_json::from_value(value.clone()));
        value.transpose().with_context(|| format!("the attribute `{name}`"))
    }

    pub fn required<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.optional(name)?.with_context(|| format!("the attribute `{name}` is missing"))
    }

    pub fn or<T: DeserializeOwned>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or(default))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.or(name, 0)? != 0)
    }

    pub fn text(&self, name: &str, default: &str) -> Result<String> {
        self.or(name, default.to_owned())
    }

    pub fn tensor(&self, index: usize) -> Result<&'n HostTensor> {
        Ok(self.case.tensors.get(&format!("input.{index}"))?)
    }

    pub fn has(&self, index: usize) -> bool {
        self.tensor(index).is_ok()
    }

    pub fn shape(&self, index: usize) -> Result<&'n [usize]> {
        Ok(self.tensor(index)?.shape())
    }

    /// A position among the first input's axes.
    pub fn position(&self, axis: isize) -> Result<usize> {
        Ok((if axis < 0 { axis + self.shape(0)?.len() as isize } else { axis }).try_into()?)
    }

    /// An input of the network, cast to `T` if it has another type.
    pub fn input<T: Element>(&self, index: usize) -> Result<Tensor<'n, T>> {
        let (tensor, name) = (self.tensor(index)?, format!("input{}", self.fed.borrow().iter().count()));
        self.fed.replace(self.fed.take().with(&name, tensor.clone()));
        Ok(with_element!(tensor.dtype(), S => self.net.input::<S>(&name, tensor.shape()).cast()))
    }

    pub fn input_if_any<T: Element>(&self, index: usize) -> Result<Option<Tensor<'n, T>>> {
        self.has(index).then(|| self.input(index)).transpose()
    }

    pub fn inputs<T: Element>(&self) -> Result<Vec<Tensor<'n, T>>> {
        (0..).take_while(|&index| self.has(index)).map(|index| self.input(index)).collect()
    }

    /// An input that is a parameter in the DSL.
    pub fn values<T: Element>(&self, index: usize) -> Result<Vec<T>> {
        Ok(self.tensor(index)?.cast(T::DTYPE).view()?.iter().copied().collect())
    }

    /// Integers that are an input in later opsets and an attribute in earlier ones.
    pub fn integers(&self, index: usize, attribute: &str) -> Result<Option<Vec<isize>>> {
        match self.has(index) {
            true => Ok(Some(self.values::<i64>(index)?.into_iter().map(|value| value as isize).collect())),
            false => self.optional(attribute),
        }
    }

    pub fn expected(&self, index: usize) -> Option<&'n HostTensor> {
        self.case.tensors.get(&format!("output.{index}")).ok()
    }

    /// Declares an output, if the case has it.
    pub fn output<T: Element>(&self, index: usize, tensor: Tensor<'n, T>) -> Mapped {
        self.expected(index).inspect(|_| self.net.output(&index.to_string(), tensor));
        Ok(Some(()))
    }

    /// Declares an output that was computed in another type than its own, which is `dtype`.
    pub fn output_as<T: Element>(&self, index: usize, tensor: Tensor<'n, T>, dtype: DType) -> Mapped {
        with_element!(dtype, U => self.output(index, tensor.cast::<U>()))
    }

    /// Declares the only output, in the type of the first input.
    pub fn result<T: Element>(&self, tensor: Tensor<'n, T>) -> Mapped {
        self.output_as(0, tensor, self.tensor(0)?.dtype())
    }
}
