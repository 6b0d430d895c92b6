//! Applying a policy to each layer as it is recorded.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Quantization;
use super::format::{BLOCK, Format, Stored, largest};
use super::layer::{Quantized, Rounded, WEIGHTS};
use crate::error::nearest;
use crate::graph::{Block, Node, Role, Value, ValueId, module_of};
use crate::{DType, Diagnostic, Graph, HostTensor};

/// As many as an image has, with transparency.
const STEM_CHANNELS: i64 = 4;

/// A tensor whose range calibration measures, under the name of the layer that is quantized with it.
#[derive(Clone)]
pub(crate) struct Watched {
    pub name: String,
    pub value: ValueId,
}

/// A convolution, as seen from the tensors that are computed from its result alone.
#[derive(Clone, Copy)]
struct Source {
    result: ValueId,
    is_quantized: bool,
}

/// It runs with no policy too, so that a plain graph knows what to calibrate, and under the same names.
#[derive(Default)]
pub(crate) struct Quantizer {
    pub policy: Option<Quantization>,
    pub is_paused: bool,
    sources: HashMap<ValueId, Source>,
    /// The results of the nodes that stay wide.
    wide: HashSet<ValueId>,
    uses_of_names: HashMap<String, usize>,
    matched: BTreeSet<String>,
    /// By the layer's result. They count only if an output needs that, as calibration sees no other layer.
    problems: HashMap<ValueId, String>,
}

/// What could be quantized of one node.
struct Candidate {
    operand: usize,
    watched: ValueId,
    /// The convolution that a pool or an addition would be fused with.
    follows: Option<Source>,
}

impl Quantizer {
    /// Sees a node of the outermost block, and quantizes it if the policy says so.
    pub fn visit(&mut self, node: &mut Node, so_far: &Graph) {
        self.apply_policy(node, so_far);
        let values = &so_far.values;
        let mut variables = node.inputs.iter().filter(|&&input| !values[input].is_fixed).peekable();
        node.stays_wide = match node.primitive.role() {
            Role::Quantized(layer) => {
                layer.rounded.is_some_and(|rounded| rounded.format == Format::Int8)
                    && !matches!(layer.inner.role(), Role::Linear)
            }
            // TensorRT fuses these into an INT8 convolution, provided that no change of type comes between.
            Role::Sum | Role::Cast | Role::Epilogue => {
                variables.peek().is_some()
                    && variables.all(|input| self.wide.contains(input))
                    && values[node.outputs[0]].ty.dtype.is_float()
            }
            _ => false,
        };
        self.wide.extend(node.outputs.iter().filter(|_| node.stays_wide));
    }

    fn apply_policy(&mut self, node: &mut Node, so_far: &Graph) {
        let (result, values) = (node.outputs[0], &so_far.values);
        let variables = Vec::from_iter(node.inputs.iter().copied().filter(|&input| !values[input].is_fixed));
        let Some(candidate) = self.candidate(node, values, &variables) else {
            let mut sources = variables.iter().map(|input| self.sources.get(input).copied());
            if let Some(Some(source)) = sources.next()
                && sources.all(|other| other.is_some_and(|other| other.result == source.result))
                && values[result].ty.shape == values[source.result].ty.shape
            {
                self.sources.insert(result, source);
            }
            return;
        };
        let key = candidate.follows.is_none().then(|| values[node.inputs[WEIGHTS]].key.clone()).flatten();
        let name = self.unique(key.as_deref().map_or(&node.name, module_of));
        let (is_convolution, channels) = (node.primitive.role().is_convolution(), |id: ValueId| values[id].ty.shape[1]);
        let is_stem = is_convolution
            && self.sources.is_empty()
            && channels(candidate.watched).value().is_some_and(|channels| channels <= STEM_CHANNELS);
        // TensorRT-RTX dies running a depthwise convolution in FP8.
        let has_groups = is_convolution && channels(node.inputs[WEIGHTS]) != channels(candidate.watched);
        let is_exempt =
            |policy: &Quantization| (is_stem && policy.keeps_stem) || (has_groups && policy.format == Format::Fp8);
        let is_kept = self.is_kept(&name, &node.name) || self.policy.as_ref().is_some_and(is_exempt);
        let is_wanted = !is_kept && !self.is_paused && candidate.follows.is_none_or(|source| source.is_quantized);
        if is_convolution {
            self.sources.insert(result, Source { result, is_quantized: is_wanted });
        }
        if let Some(policy) = self.policy.as_ref().filter(|_| is_wanted)
            && let Err(problem) = quantize(policy, node, so_far, &name, &candidate)
        {
            self.problems.insert(result, problem);
        }
        node.watched = Some(Watched { name, value: candidate.watched });
    }

    fn candidate(&self, node: &Node, values: &[Value], variables: &[ValueId]) -> Option<Candidate> {
        let (result, source) = (node.outputs[0], |operand: usize| self.sources.get(&node.inputs[operand]).copied());
        if node.forbids_tf32 || !values[result].ty.dtype.is_float() || values[result].ty.shape.has_no_elements() {
            return None;
        }
        match node.primitive.role() {
            role @ (Role::Convolution | Role::Linear | Role::MatMul) => {
                let weights = &values[node.inputs[WEIGHTS]];
                let shape = weights.key.as_ref().and(weights.ty.shape.fixed())?;
                // With one input there is no sum, and the layer is lowered as a plain multiplication.
                let has_sum = match role {
                    Role::Convolution => true,
                    Role::Linear => shape.len() == 2 && shape[1] > 1,
                    _ => shape.len() == 2 && shape[0] > 1,
                };
                let watched = node.inputs[0];
                (has_sum && variables.contains(&watched)).then_some(Candidate { operand: 0, watched, follows: None })
            }
            // Rounding commutes with a maximum, so with its result's range this changes nothing for the next layer.
            Role::MaxPool => Some(Candidate { operand: 0, watched: result, follows: Some(source(0)?) }),
            Role::Sum if variables.len() == 2 => {
                let (follows, operand) = source(0).map(|branch| (branch, 1)).or(source(1).map(|branch| (branch, 0)))?;
                let is_residual = source(operand).is_none_or(|other| other.result != follows.result)
                    && variables.iter().all(|&input| values[input].ty.shape == values[result].ty.shape);
                is_residual.then_some(Candidate { operand, watched: node.inputs[operand], follows: Some(follows) })
            }
            _ => None,
        }
    }

    fn unique(&mut self, name: &str) -> String {
        let uses = self.uses_of_names.entry(name.to_owned()).or_default();
        *uses += 1;
        match *uses {
            1 => name.to_owned(),
            // A key may itself end in such a number.
            count => self.unique(&format!("{name}#{count}")),
        }
    }

    fn is_kept(&mut self, name: &str, path: &str) -> bool {
        let kept = self.policy.iter().flat_map(|policy| &policy.kept);
        let matching = Vec::from_iter(kept.filter(|kept| is_under(name, kept) || is_under(path, kept)).cloned());
        self.matched.extend(matching.iter().cloned());
        !matching.is_empty()
    }

    /// What went wrong with the layers that survived pruning, and with the policy as a whole.
    #[track_caller]
    pub fn errors(mut self, body: &Block) -> Vec<Diagnostic> {
        let Some(policy) = self.policy else { return Vec::new() };
        let error = |location, layer: &str, message| Diagnostic {
            location,
            layer: layer.to_owned(),
            message,
            operands: Vec::new(),
        };
        let of_node = |node: &Node| Some(error(node.location, &node.name, self.problems.remove(&node.outputs[0])?));
        let mut errors = Vec::from_iter(body.nodes.iter().filter_map(of_node));
        let (here, names) = (std::panic::Location::caller(), || self.uses_of_names.keys().map(String::as_str));
        for kept in policy.kept.iter().filter(|kept| !self.matched.contains(*kept)) {
            let message = format!("`{kept}` is to be kept, but names no quantized layer{}", nearest(kept, names()));
            errors.push(error(here, "finish", message));
        }
        if self.uses_of_names.is_empty() {
            let message = "there is nothing to quantize: no convolution or matrix product reads from `Weights`";
            errors.push(error(here, "finish", message.into()));
        }
        errors
    }
}

/// Whether `name` is `pattern`, or lies under it.
fn is_under(name: &str, pattern: &str) -> bool {
    let is_boundary = |rest: &str| rest.is_empty() || rest.starts_with(['.', '/', '#']);
    let Some((first, rest)) = pattern.split_once('*') else {
        return name.strip_prefix(pattern).is_some_and(is_boundary);
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let after = name
        .strip_prefix(first)
        .and_then(|name| middle.split('*').try_fold(name, |name, part| name.split_once(part).map(|(_, after)| after)));
    after.is_some_and(|after| after.match_indices(last).any(|(at, _)| is_boundary(&after[at + last.len()..])))
}

/// Computes a value that depends on constants alone.
pub(super) fn fixed_value(graph: &Graph, id: ValueId) -> crate::Result<HostTensor> {
    if let Some(constant) = &graph.values[id].constant {
        return Ok(constant.clone());
    }
    let node = &graph.body.nodes[graph.body.nodes.partition_point(|node| node.outputs[0] <= id) - 1];
    let inputs = node.inputs.iter().map(|&input| fixed_value(graph, input)).collect::<crate::Result<_>>()?;
    Ok(crate::cpu::evaluate_node(graph, node, inputs, &Default::default())?.swap_remove(id - node.outputs[0]))
}

fn quantize(
    policy: &Quantization,
    node: &mut Node,
    so_far: &Graph,
    name: &str,
    candidate: &Candidate,
) -> Result<(), String> {
    let values = &so_far.values;
    let range = policy.scales.as_ref().map(|scales| scales.range_for(name)).transpose()?;
    // Weights that are quantized alone are dequantized to the layer's own type, so their scales must be exact in it.
    let carrier = if range.is_some() { DType::F32 } else { values[node.outputs[0]].ty.dtype };
    let (operand, format) = (candidate.operand, policy.format);
    let rounded = range.map(|range| Rounded { operand, format, scale: format.scale(range, carrier) });
    let (mut inner, mut stored, mut key) = (node.primitive.clone(), None, None);
    if candidate.follows.is_none() {
        let mut weights =
            fixed_value(so_far, node.inputs[WEIGHTS]).map_err(|error| error.to_string())?.cast(DType::F32);
        let peak = largest(weights.values());
        if !peak.is_finite() {
            return Err(format!("the weights of `{name}` are not all finite, so they cannot be quantized"));
        }
        policy.scales.iter().try_for_each(|scales| scales.check_weights(name, peak))?;
        if matches!(inner.role(), Role::MatMul) {
            weights = weights.view::<f32>().map_err(|error| error.to_string())?.t().into();
            inner = crate::primitives::linear();
        }
        let has_blocks = matches!(weights.shape(), &[outputs, inputs] if outputs > 1 && inputs % BLOCK == 0);
        let format = if format == Format::Int4 && !has_blocks { Format::Int8 } else { format };
        stored = Some(Stored::new(&weights, format, carrier));
        key = values[node.inputs.remove(WEIGHTS)].key.clone();
    } else if rounded.is_none() {
        return Ok(());
    }
    let name = node.primitive.name();
    node.primitive = std::sync::Arc::new(Quantized { name, inner, rounded, weights: stored, key });
    Ok(())
}
