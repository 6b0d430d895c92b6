//! Turning a graph into an `INetworkDefinition`, node by node.

mod emit;
mod looping;
mod narrowing;
mod plugins;
mod precision;
mod refit;
mod sizes;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::pin::Pin;

use cxx::UniquePtr;
use trtsmith_sys as sys;

use super::{BuildOptions, Capabilities, OnnxModel, TensorRt};
use crate::dim::{Bindings, list};
use crate::element::Scalar;
use crate::graph::{Block, Node, Role, TensorType, ValueId};
use crate::{DType, Dim, Error, Graph, HostTensor, PluginId, Profile, Result, Shape};

/// A tensor in TensorRT's network.
#[derive(Clone, Copy)]
pub(crate) struct Wire {
    pub id: u32,
    pub dtype: DType,
    pub rank: usize,
}

/// What a primitive sees while it is lowered. Symbols that every profile fixes are already numbers here.
#[derive(Clone)]
pub(crate) struct Site<'g> {
    pub inputs: Vec<Wire>,
    pub input_types: Vec<TensorType>,
    /// Whether each input is the same on every run.
    pub is_constant: Vec<bool>,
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
    kept: RefCell<HashMap<u32, HostTensor>>,
    /// Where the constants of a refittable plan lie.
    addresses: RefCell<HashSet<usize>>,
    parsed: Vec<(PathBuf, sys::Parsed)>,
    graph: &'g Graph,
    options: &'g BuildOptions,
    trt: &'g TensorRt,
    /// Whether the node being lowered may round to TF32.
    allows_tf32: Cell<bool>,
    dequantized: Cell<bool>,
    /// Whether some product is left to the builder's flag to keep from TF32.
    needs_true_f32: Cell<bool>,
    pub(super) plugins: RefCell<BTreeSet<PluginId>>,
    pub capabilities: Capabilities,
    pub has_loops: bool,
    pub has_non_zero: Cell<bool>,
    is_in_while_loop: Cell<bool>,
    has_convolutions: bool,
    /// The results of the graph's own casts to f16 and bf16.
    pub rounded: RefCell<HashSet<u32>>,
    fixed: Bindings,
    wires: RefCell<Vec<Option<Wire>>>,
    /// The results of the nodes that stay wide, before they were cast to their own type.
    unrounded: RefCell<HashMap<ValueId, Wire>>,
    /// The results of nodes that depend on constants alone.
    folded: RefCell<HashMap<ValueId, HostTensor>>,
    /// Those that were too large to fold.
    unfolded: RefCell<HashSet<ValueId>>,
    /// Sizes and shapes that already have a tensor.
    shapes: RefCell<HashMap<Shape, Wire>>,
}

/// Marks a node's number in TensorRT's layer names, so that its errors can be traced back.
const NODE_MARK: char = '#';
/// How many elements a folded node may have, however small its inputs.
const MAX_FOLDED_GROWTH: usize = 4096;
const MAX_LAYER_NAME: usize = 200;

impl<'g> Lowering<'g> {
    pub(super) fn new(trt: &'g TensorRt, graph: &'g Graph, options: &'g BuildOptions, fixed: Bindings) -> Result<Self> {
        let (mut network, mut parsed) = (trt.api.create_network()?, Vec::new());
        for model in graph.body.nodes.iter().filter_map(|node| node.primitive.imports()) {
            let tensors = trt.parse(network.pin_mut(), model.path())?;
            parsed.extend(tensors.into_iter().map(|tensor| (model.path().to_owned(), tensor)));
        }
        let nodes = graph.body.all_nodes();
        let lowering = Lowering {
            network: network.into(),
            needs_true_f32: (!parsed.is_empty() && !options.tf32).into(),
            plugins: RefCell::default(),
            kept: RefCell::default(),
            addresses: RefCell::default(),
            graph,
            options,
            trt,
            allows_tf32: false.into(),
            dequantized: false.into(),
            capabilities: trt.release.capabilities(),
            has_loops: nodes.iter().any(|node| node.primitive.loops()),
            has_non_zero: false.into(),
            is_in_while_loop: false.into(),
            has_convolutions: !parsed.is_empty() || nodes.iter().any(|node| node.primitive.role().is_convolution()),
            parsed,
            fixed,
            wires: vec![None; graph.values.len()].into(),
            unrounded: RefCell::default(),
            rounded: RefCell::default(),
            folded: RefCell::default(),
            unfolded: RefCell::default(),
            shapes: RefCell::default(),
        };
        let inputs = lowering.inputs()?;
        let results = lowering.block(&graph.body, &inputs)?;
        if !lowering.capabilities.strong_typing {
            lowering.check_narrowing()?;
        }
        lowering.assert_guards(&inputs)?;
        for (port, result) in graph.outputs().iter().zip(results) {
            // A layer of its own lets an input, a constant or another output be an output. TensorRT allows u8 only
            // at the edges, so there the cast must be that layer.
            let output = match port.dtype {
                DType::U8 => lowering.cast(lowering.widen_bytes(result)?, DType::U8)?,
                dtype => {
                    lowering.cast(result, dtype).and_then(|result| lowering.add(|net| net.add_identity(result.id)))?
                }
            };
            lowering.call(|net| net.mark_output(output.id, &port.name))?;
            lowering.set_format(&port.name, output)?;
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
        Error::TensorRt(format!("{} cannot build {what}", self.trt.release))
    }

    /// The type that stands for `dtype` in this release's networks.
    pub fn held_as(&self, dtype: DType) -> Result<DType> {
        match dtype {
            _ if self.capabilities.strong_typing => Ok(dtype),
            DType::Bf16 => Err(self.no_bf16()),
            DType::I64 => Ok(DType::I32),
            _ => Ok(dtype),
        }
    }

    fn no_bf16(&self) -> Error {
        self.unsupported("bf16 tensors; use f16 or f32")
    }

    fn set_format(&self, name: &str, port: Wire) -> Result<()> {
        self.options.formats.get(name).map_or(Ok(()), |&format| self.call(|net| net.set_format(port.id, format as i32)))
    }

    /// The outputs of one of the graph's ONNX models.
    pub fn imported(&self, model: &OnnxModel) -> Result<Vec<Wire>> {
        let parsed = self.parsed.iter().filter(|(path, tensor)| path == model.path() && !tensor.is_input);
        let outputs = parsed.map(|(_, tensor)| tensor);
        if !outputs.clone().map(|tensor| &tensor.name).eq(model.outputs().iter().map(|port| &port.name)) {
            return Err(Error::file(model.path(), "it has changed since it was opened"));
        }
        outputs.map(|tensor| self.wire(tensor.id)).collect()
    }

    pub fn resolve(&self, dim: Dim) -> Dim {
        dim.with(&self.fixed)
    }

    /// Whether a size is zero anywhere that TensorRT checks, or depends on data.
    pub fn may_be_zero(&self, dim: Dim) -> bool {
        let mut points = self.options.profiles.iter().flat_map(Profile::points);
        points.any(|point| !(dim.with(&point) - 1).is_never_negative())
    }

    /// A number that a size never exceeds in any profile.
    pub fn greatest(&self, dim: Dim) -> i64 {
        let within = |[least, _, most]: [Bindings; 3]| dim.greatest(&least, &most);
        self.options.profiles.iter().map(Profile::points).map(within).max().unwrap_or(i64::MAX)
    }

    fn type_of(&self, id: ValueId) -> TensorType {
        let ty = &self.graph.values[id].ty;
        ty.with_shape(ty.shape.with(&self.fixed))
    }

    fn inputs(&self) -> Result<Vec<Wire>> {
        let mut wires = Vec::new();
        for (port, &id) in self.graph.inputs().iter().zip(&self.graph.body.parameters) {
            let dtype = self.held_as(port.dtype).map_err(|error| self.graph.blame_input(id, error))?;
            let shape = port.shape.with(&self.fixed);
            let sizes: Vec<i64> = shape.iter().map(|dim| dim.value().unwrap_or(-1)).collect();
            let wire = match self.parsed.iter().find(|(_, tensor)| tensor.is_input && tensor.name == port.name) {
                // TensorRT 8.6 fails on a parsed input whose new shape has a dynamic size. The profiles fix the others.
                Some((_, tensor)) if !self.capabilities.strong_typing && sizes.contains(&-1) => self.wire(tensor.id)?,
                Some((_, tensor)) => self.add(|net| net.set_shape(tensor.id, &sizes).map(|()| tensor.id))?,
                None => self.add(|net| net.add_input(&port.name, dtype.into(), &sizes))?,
            };
            for (axis, symbol) in (0..).zip(shape.iter()).filter_map(|(axis, dim)| Some((axis, dim.as_symbol()?))) {
                self.call(|net| net.name_dimension(wire.id, axis, symbol.name))?;
            }
            self.set_format(&port.name, wire)?;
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
        let wire = self.constant(self.known(id).expect("nodes are in running order"))?;
        self.wires.borrow_mut()[id] = Some(wire);
        Ok(wire)
    }

    /// A float value as f32, with no round trip through its own type if that can be avoided.
    fn wide(&self, id: ValueId) -> Result<Wire> {
        let unrounded = self.unrounded.borrow().get(&id).copied();
        self.cast(unrounded.map_or_else(|| self.get(id), Ok)?, DType::F32)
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

    /// Lowers a block that has no parameters, while its captured values pass through `enter`.
    pub fn block_entering(&self, block: &Block, enter: impl Fn(Wire) -> Result<Wire>) -> Result<Vec<Wire>> {
        let mut outer = Vec::new();
        for &id in block.captures.iter().filter(|&&id| self.known(id).is_none()) {
            let inner = enter(self.get(id)?)?;
            outer.push((id, self.wires.borrow_mut()[id].replace(inner)));
        }
        let results = self.block(block, &[]);
        outer.into_iter().for_each(|(id, wire)| self.wires.borrow_mut()[id] = wire);
        results
    }

    fn known(&self, id: ValueId) -> Option<HostTensor> {
        self.graph.values[id].constant.clone().or_else(|| self.folded.borrow().get(&id).cloned())
    }

    /// Evaluates a node of constants on the CPU, unless that would double their size. TensorRT's own folding is slow,
    /// it gets some layouts wrong and dies on some divisions, and 8.6 pads a weight anew on every call.
    fn fold(&self, node: &Node, outputs: &[TensorType]) -> Result<Option<Vec<HostTensor>>> {
        let Some(inputs) = node.inputs.iter().map(|&id| self.known(id)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let limit = (2 * inputs.iter().map(HostTensor::len).sum::<usize>()).max(MAX_FOLDED_GROWTH + 1);
        let is_small = outputs
            .iter()
            .all(|ty| ty.shape.fixed().is_some() && ty.shape.volume().as_usize().is_some_and(|volume| volume < limit));
        let is_fixed = node.primitive.sizes().into_iter().all(|size| self.resolve(size).value().is_some());
        let folds = is_small
            && is_fixed
            && (node.blocks.is_empty() || node.primitive.skips_blocks())
            && !node.primitive.finds_size()
            && !node.primitive.needs_tensorrt()
            && !matches!(node.primitive.role(), Role::Dequantize);
        folds.then(|| crate::cpu::evaluate_node(self.graph, node, inputs, &self.fixed)).transpose()
    }

    fn node(&self, node: &Node) -> Result<()> {
        let output_types: Vec<TensorType> = node.outputs.iter().map(|&id| self.type_of(id)).collect();
        if let Some(outputs) = self.fold(node, &output_types)? {
            self.folded.borrow_mut().extend(node.outputs.iter().copied().zip(outputs));
            return Ok(());
        }
        self.allows_tf32.set(self.options.tf32 && !node.forbids_tf32);
        let is_constant = Vec::from_iter(
            node.inputs.iter().map(|id| self.known(*id).is_some() || self.unfolded.borrow().contains(id)),
        );
        if !is_constant.contains(&false) {
            self.unfolded.borrow_mut().extend(&node.outputs);
        }
        let stays_wide = node.stays_wide && self.capabilities.int8_convolutions;
        let outputs = if output_types.iter().all(|ty| ty.shape.has_no_elements()) {
            output_types.iter().map(|ty| self.fill(ty, Scalar::Int(0))).collect::<Result<_>>()?
        } else {
            let input = |&id: &ValueId| match (node.primitive.lowers_bytes(), self.known(id)) {
                (_, Some(data)) if stays_wide => self.constant(data.cast(DType::F32)),
                _ if stays_wide => self.wide(id),
                (true, Some(data)) if data.dtype() == DType::I8 => self.exact_constant(data),
                (true, _) => self.get(id),
                (false, _) => self.widen_bytes(self.get(id)?),
            };
            let site = Site {
                inputs: node.inputs.iter().map(input).collect::<Result<_>>()?,
                input_types: node.inputs.iter().map(|&id| self.type_of(id)).collect(),
                is_constant,
                output_types: output_types.clone(),
                blocks: &node.blocks,
            };
            // Staying wide leaves a cast between floats with nothing to do.
            if stays_wide && matches!(node.primitive.role(), Role::Cast) {
                site.inputs
            } else {
                node.primitive.lower(self, &site)?
            }
        };
        for ((&id, ty), wire) in node.outputs.iter().zip(&output_types).zip(outputs) {
            self.unrounded.borrow_mut().extend(stays_wide.then_some((id, wire)));
            let wire = self.settle(wire, ty)?;
            self.wires.borrow_mut()[id] = Some(wire);
        }
        let name: String =
            node.name.chars().filter(|c| !c.is_control() && *c != NODE_MARK).take(MAX_LAYER_NAME).collect();
        self.call(|net| net.name_new_layers(&format!("{name}{NODE_MARK}{}", node.outputs[0])))
    }

    /// Brings a result to its declared type, and holds TensorRT's idea of its shape against ours.
    fn settle(&self, wire: Wire, ty: &TensorType) -> Result<Wire> {
        let is_held_so = wire.dtype == self.held_as(ty.dtype)? || (ty.dtype.is_byte() && wire.dtype == DType::I32);
        let wire = if ty.dtype.is_half() && wire.dtype == DType::F32 { self.cast(wire, ty.dtype)? } else { wire };
        let theirs = self.call(|net| net.shape(wire.id))?;
        let pairs = || ty.shape.iter().map(|dim| dim.value()).zip(theirs.iter().copied());
        let differs = pairs().any(|(ours, theirs)| theirs >= 0 && ours.is_some_and(|ours| ours != theirs));
        if differs || theirs.len() != ty.shape.len() || (wire.dtype != ty.dtype && !is_held_so) {
            let message =
                format!("trtsmith inferred {ty}, but {} has {} {}", self.trt.release, wire.dtype, list(&theirs));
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
        let message = format!("{} could not build the plan: {message}", self.trt.release);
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
