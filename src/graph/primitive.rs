//! What every kind of node provides.

use super::{Block, Handle, Network, Tensor, TensorType};
use crate::cpu::Step;
use crate::quantization::Quantized;
use crate::tensorrt::{Lowering, Site, Wire};
use crate::{Dim, Element, HostTensor, OnnxModel, Result};

/// The types of a node's outputs, or what is wrong with its operands.
pub(crate) type Rule = Result<Vec<TensorType>, String>;

/// What a layer is to a quantization policy.
pub(crate) enum Role<'p> {
    Convolution,
    /// A product whose second operand is `[out, in]`.
    Linear,
    /// A product whose second operand is `[in, out]`.
    MatMul,
    Sum,
    Cast,
    /// Another function of each element that TensorRT can fuse into the end of a convolution.
    Epilogue,
    MaxPool,
    /// It is never folded, as that would store its weights as floats.
    Dequantize,
    Quantized(&'p Quantized),
    Other,
}

impl Role<'_> {
    /// Whether it is a convolution, quantized or not.
    pub fn is_convolution(&self) -> bool {
        match self {
            Role::Quantized(layer) => layer.inner.role().is_convolution(),
            role => matches!(role, Role::Convolution),
        }
    }
}

/// How large a layer's integer results can be, in terms of its operands'.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Growth {
    /// No larger than the largest.
    None,
    /// As `None`, leaving out the second operand, which holds indices.
    Indexed,
    Sum,
    Product,
    Quotient,
    /// The sum of all the first operand's elements.
    Total,
    /// Their product.
    Power,
    /// A size among its attributes, or else a position in the first operand.
    Position,
}

/// A layer with its own shape rule, CPU evaluation and lowering.
///
/// `eval` and `lower` may return a wider type than `infer` declared; it is then cast down. Neither is called when
/// every output is known to be empty.
pub(crate) trait Primitive: super::fingerprint::Attributes + Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// Whether the CPU cannot evaluate it.
    fn needs_tensorrt(&self) -> bool {
        self.imports().is_some()
    }

    fn growth(&self) -> Growth {
        Growth::None
    }

    fn role(&self) -> Role<'_> {
        Role::Other
    }

    /// The sizes among its attributes, so that poison in them is noticed.
    fn sizes(&self) -> Vec<Dim> {
        Vec::new()
    }

    /// Whether it gives a data-dependent size its value, and so must run even if its output is unused.
    fn finds_size(&self) -> bool {
        false
    }

    /// Whether it takes `i8` and `u8` operands as they are. Others get `i32`, which every TensorRT layer supports.
    fn lowers_bytes(&self) -> bool {
        false
    }

    /// Along how many leading axes `eval` gives any part of the output from the same part of the operands, these being
    /// broadcast to one rank.
    fn separable_axes(&self, _operands: &[Vec<usize>], _output: &[usize]) -> usize {
        0
    }

    /// Whether `eval` does no arithmetic, and so makes one pass at most in any type.
    fn only_copies(&self) -> bool {
        false
    }

    /// Whether `eval` needs its operands alone although it has blocks, so that it can be folded.
    fn skips_blocks(&self) -> bool {
        false
    }

    /// Whether it lowers to a TensorRT loop.
    fn loops(&self) -> bool {
        false
    }

    /// Whether it is a loop that tests a condition.
    fn is_while_loop(&self) -> bool {
        false
    }

    /// For a layer that is no loop, which of its blocks goes into the plan.
    fn built_block<'b>(&self, _cx: &Lowering, blocks: &'b [Block]) -> &'b Block {
        &blocks[0]
    }

    /// The model that it stands for, which is parsed before anything else because the parser adds its own inputs.
    fn imports(&self) -> Option<&OnnxModel> {
        None
    }

    fn infer(&self, net: &Network, inputs: &[TensorType]) -> Rule;
    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>>;
    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>>;
}

/// A faster way to run a layer that is defined by other layers. Returning `None` uses the definition.
pub(crate) trait Shortcut: std::hash::Hash + Send + Sync + 'static {
    /// Set it only if `eval` never returns `None`.
    const FOLDS: bool = false;

    fn name(&self) -> &'static str;

    /// As [`Primitive::separable_axes`]. Give any only if `eval` never returns `None`.
    fn separable_axes(&self, _operands: &[Vec<usize>]) -> usize {
        0
    }

    fn eval(&self, _step: &mut Step) -> Result<Option<HostTensor>> {
        Ok(None)
    }

    fn lower(&self, _cx: &Lowering, _site: &Site) -> Result<Option<Wire>> {
        Ok(None)
    }
}

#[derive(Hash)]
struct Defined<S> {
    shortcut: S,
    output: TensorType,
}

impl<S: Shortcut> Primitive for Defined<S> {
    fn name(&self) -> &'static str {
        self.shortcut.name()
    }

    fn skips_blocks(&self) -> bool {
        S::FOLDS
    }

    fn separable_axes(&self, operands: &[Vec<usize>], _: &[usize]) -> usize {
        self.shortcut.separable_axes(operands)
    }

    fn infer(&self, _: &Network, _: &[TensorType]) -> Rule {
        Ok(vec![self.output.clone()])
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        self.shortcut.eval(step)?.map_or_else(|| step.run_block(0, Vec::new()), |output| Ok(vec![output]))
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        self.shortcut.lower(cx, site)?.map_or_else(|| cx.block(&site.blocks[0], &[]), |output| Ok(vec![output]))
    }
}

impl Network {
    /// Adds a layer that computes `definition`, and whose shortcut is given `inputs`.
    pub(crate) fn define<'n, T: Element>(
        &'n self,
        shortcut: impl Shortcut,
        inputs: &[Handle<'n>],
        definition: impl FnOnce() -> Tensor<'n, T>,
    ) -> Tensor<'n, T> {
        let Some((block, mut types)) = self.record_block(&[], |_| vec![definition().handle]) else {
            return self.poisoned();
        };
        self.add_with_blocks(Defined { shortcut, output: types.remove(0) }, inputs, vec![block])
    }
}
