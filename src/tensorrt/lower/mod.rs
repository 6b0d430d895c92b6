//! Turning a graph into an `INetworkDefinition`, node by node.

mod emit;
mod precision;
mod sizes;

use std::cell::RefCell;
use std::collections::HashMap;
use std::pin::Pin;

use cxx::UniquePtr;
use trtsmith_sys as sys;

use super::{BuildOptions, Capabilities, Release};
use crate::dim::{Bindings, list};
use crate::element::Scalar;
use crate::graph::{Block, Node, TensorType, ValueId};
use crate::{DType, Dim, Error, Graph, HostTensor, Profile, Result, Shape};

/// A tensor in TensorRT's network.
#[derive(Clone, Copy)]
pub(crate) struct Wire {
    pub id: u32,
    pub dtype: DType,
    pub rank: usize,
}

/// What a primitive sees while it is lowered. Symbols that every profile fixes are already numbers here.
pub(crate) struct Site<'g> {
    pub inputs: Vec<Wire>,
    pub input_types: Vec<TensorType>,
    pub constants: Vec<Option<&'g HostTensor>>,
    pub output_types: Vec<TensorType>,
    pub blocks: &'g [Block],
}

impl Site<'_> {
    pub fn shape(&self, input: usize) -> &Shape {
        &self.input_types[input].shape
    }

    pub fn output(&self) -> &TensorType {
        &self.output_types[0]
    }
}

pub(crate) struct Lowering<'g> {
    /// Declared before `kept`, so that it is dropped before the weights that it points to.
    network: RefCell<UniquePtr<sys::Network>>,
    kept: RefCell<Vec<HostTensor>>,
    graph: &'g Graph,
    options: &'g BuildOptions,
    pub release: Release,
    pub capabilities: Capabilities,
    fixed: Bindings,
    wires: RefCell<Vec<Option<Wire>>>,
    /// Sizes and shapes that already have a tensor.
    shapes: RefCell<HashMap<Shape, Wire>>,
}

/// Marks a node's number in TensorRT's layer names, so that its errors can be traced back.
const NODE_MARK: char = '#';
const MAX_LAYER_NAME: usize = 200;

impl<'g> Lowering<'g> {
    pub(super) fn new(
        network: UniquePtr<sys::Network>,
        graph: &'g Graph,
        options: &'g BuildOptions,
        release: Release,
        fixed: Bindings,
    ) -> Result<Self> {
        let lowering = Lowering {
            network: network.into(),
            kept: RefCell::default(),
            graph,
            options,
            release,
            capabilities: release.capabilities(),
            fixed,
            wires: vec![None; graph.values.len()].into(),
            shapes: RefCell::default(),
        };
        let inputs = lowering.inputs()?;
        let results = lowering.block(&graph.body, &inputs)?;
        lowering.assert_guards(&inputs)?;
        for (port, result) in graph.outputs().iter().zip(results) {
            // A layer of its own lets an input, a constant or another output be an output. TensorRT allows u8 only
            // at the edges, so there the cast must be that layer.
            let output = match port.dtype {
                DType::U8 => lowering.cast(lowering.widen_bytes(result)?, DType::U8)?,
                dtype => lowering.cast(result, dtype).and_then(|result| lowering.add(|net| net.add_identity(result.id)))?,
            };
            lowering.call(|net| net.mark_output(output.id, &port.name))?;
        }
        Ok(lowering)
    }

    pub fn call<R>(&self, call: impl FnOnce(Pin<&mut sys::Network>) -> Result<R, cxx::Exception>) -> Result<R> {
        Ok(call(self.network.borrow_mut().pin_mut())?)
    }

    /// Adds a layer. Its shape is asked for only now, because an earlier query would see unset attributes.
    pub fn add(&self, add: impl FnOnce(Pin<&mut sys::Network>) -> Result<u32, cxx::Exception>) -> Result<Wire> {
        self.wire(self.call(add)?)
    }

    pub fn wire(&self, id: u32) -> Result<Wire> {
        let rank = self.call(|net| net.shape(id))?.len();
        Ok(Wire { id, dtype: self.call(|net| net.dtype(id))?.try_into()?, rank })
    }

    /// An error for a layer that this release cannot build.
    pub fn unsupported(&self, what: impl std::fmt::Display) -> Error {
        Error::TensorRt(format!("{} cannot build {what}", self.release))
    }

    pub fn resolve(&self, dim: Dim) -> Dim {
        dim.with(&self.fixed)
    }

    /// Whether a size is zero anywhere that TensorRT checks, or depends on data.
    pub fn may_be_zero(&self, dim: Dim) -> bool {
        let mut points = self.options.profiles.iter().flat_map(Profile::points);
        points.any(|point| !(dim.with(&point) - 1).is_never_negative())
    }

    fn type_of(&self, id: ValueId) -> TensorType {
        let ty = &self.graph.values[id].ty;
        ty.with_shape(ty.shape.with(&self.fixed))
    }

    fn inputs(&self) -> Result<Vec<Wire>> {
        let mut wires = Vec::new();
        for port in self.graph.inputs() {
            let shape = port.shape.with(&self.fixed);
            let sizes: Vec<i64> = shape.iter().map(|dim| dim.value().unwrap_or(-1)).collect();
            let wire = self.add(|net| net.add_input(&port.name, port.dtype.into(), &sizes))?;
            for (axis, symbol) in (0..).zip(shape.iter()).filter_map(|(axis, dim)| Some((axis, dim.as_symbol()?))) {
                self.call(|net| net.name_dimension(wire.id, axis, symbol.name))?;
            }
            wires.push(wire);
        }
        self.read_symbols(&wires)?;
        self.call(|net| net.name_new_layers("inputs"))?;
        Ok(wires)
    }

    fn get(&self, id: ValueId) -> Result<Wire> {
        if let Some(wire) = self.wires.borrow()[id] {
            return Ok(wire);
        }
        let wire = self.constant(self.graph.values[id].constant.clone().expect("nodes are in running order"))?;
        self.wires.borrow_mut()[id] = Some(wire);
        Ok(wire)
    }

    /// Lowers a block, and returns its results with `i8` and `u8` as they happen to be.
    pub fn block(&self, block: &Block, arguments: &[Wire]) -> Result<Vec<Wire>> {
        block.parameters.iter().zip(arguments).for_each(|(&id, &wire)| self.wires.borrow_mut()[id] = Some(wire));
        for node in &block.nodes {
            self.node(node).map_err(|error| match error {
                Error::Network(_) => error,
                other => self.graph.blame(node, other),
            })?;
        }
        block.results.iter().map(|&id| self.get(id)).collect()
    }

    /// Runs `lower` while the blocks' captured values pass through `enter`.
    pub fn capturing<R>(
        &self,
        blocks: &[Block],
        enter: impl Fn(Wire) -> Result<Wire>,
        lower: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let mut outer = Vec::new();
        for &id in blocks.iter().flat_map(|block| &block.captures) {
            if outer.iter().all(|&(seen, _)| seen != id) {
                outer.push((id, self.get(id)?));
                let inner = enter(self.widen_bytes(self.get(id)?)?)?;
                self.wires.borrow_mut()[id] = Some(inner);
            }
        }
        let result = lower();
        outer.into_iter().for_each(|(id, wire)| self.wires.borrow_mut()[id] = Some(wire));
        result
    }

    fn node(&self, node: &Node) -> Result<()> {
        let output_types: Vec<TensorType> = node.outputs.iter().map(|&id| self.type_of(id)).collect();
        let outputs = if output_types.iter().all(|ty| ty.shape.has_no_elements()) {
            output_types.iter().map(|ty| self.fill(ty, Scalar::Int(0))).collect::<Result<_>>()?
        } else {
            let input = |&id: &ValueId| match (node.primitive.lowers_bytes(), &self.graph.values[id].constant) {
                (true, Some(data)) if data.dtype() == DType::I8 => self.exact_constant(data.clone()),
                (true, _) => self.get(id),
                (false, _) => self.widen_bytes(self.get(id)?),
            };
            let site = Site {
                inputs: node.inputs.iter().map(input).collect::<Result<_>>()?,
                input_types: node.inputs.iter().map(|&id| self.type_of(id)).collect(),
                constants: node.inputs.iter().map(|&id| self.graph.values[id].constant.as_ref()).collect(),
                output_types: output_types.clone(),
                blocks: &node.blocks,
            };
            node.primitive.lower(self, &site)?
        };
        for ((&id, ty), wire) in node.outputs.iter().zip(&output_types).zip(outputs) {
            let wire = self.settle(wire, ty)?;
            self.wires.borrow_mut()[id] = Some(wire);
        }
        let name: String =
            node.name.chars().filter(|c| !c.is_control() && *c != NODE_MARK).take(MAX_LAYER_NAME).collect();
        self.call(|net| net.name_new_layers(&format!("{name}{NODE_MARK}{}", node.outputs[0])))
    }

    /// Brings a result to its declared type, and holds TensorRT's idea of its shape against ours.
    fn settle(&self, wire: Wire, ty: &TensorType) -> Result<Wire> {
        let is_held_wider = ty.dtype.is_byte() && wire.dtype == DType::I32;
        let wire = if ty.dtype.is_half() && wire.dtype == DType::F32 { self.cast(wire, ty.dtype)? } else { wire };
        let theirs = self.call(|net| net.shape(wire.id))?;
        let pairs = || ty.shape.iter().map(|dim| dim.value()).zip(theirs.iter().copied());
        let differs = pairs().any(|(ours, theirs)| theirs >= 0 && ours.is_some_and(|ours| ours != theirs));
        if differs || theirs.len() != ty.shape.len() || (wire.dtype != ty.dtype && !is_held_wider) {
            let message = format!("trtsmith inferred {ty}, but {} has {} {}", self.release, wire.dtype, list(&theirs));
            return Err(Error::TensorRt(message));
        }
        // Later layers may need a size that we know and TensorRT does not, such as a convolution's channels.
        let is_vaguer = pairs().any(|(ours, theirs)| ours.is_some() && theirs < 0);
        if is_vaguer { self.reshape(wire, &ty.shape) } else { Ok(wire) }
    }

    /// Points an error from the build at the first of our layers that it names.
    pub(super) fn trace_back(&self, message: String) -> Error {
        let nodes = self.graph.body.all_nodes();
        let number = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse::<ValueId>().ok();
        let mut named = message.split(NODE_MARK).skip(1).filter_map(number);
        let message = format!("{} could not build the plan: {message}", self.release);
        match named.find_map(|id| nodes.iter().find(|node| node.outputs[0] == id)) {
            Some(node) => self.graph.blame(node, message),
            None => Error::TensorRt(message),
        }
    }
}

const DTYPES: [(DType, sys::DataType); 8] = [
    (DType::F32, sys::DataType::F32),
    (DType::F16, sys::DataType::F16),
    (DType::Bf16, sys::DataType::Bf16),
    (DType::I32, sys::DataType::I32),
    (DType::I64, sys::DataType::I64),
    (DType::I8, sys::DataType::I8),
    (DType::U8, sys::DataType::U8),
    (DType::Bool, sys::DataType::Bool),
];

impl From<DType> for sys::DataType {
    fn from(dtype: DType) -> sys::DataType {
        DTYPES.iter().find(|pair| pair.0 == dtype).expect("the table has every type").1
    }
}

impl TryFrom<sys::DataType> for DType {
    type Error = Error;
    fn try_from(dtype: sys::DataType) -> Result<DType> {
        let pair = DTYPES.iter().find(|pair| pair.1 == dtype);
        pair.map(|pair| pair.0)
            .ok_or_else(|| Error::TensorRt(format!("TensorRT's type {} is not supported", dtype.repr)))
    }
}
