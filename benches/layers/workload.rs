//! A workload, and the forms in which it is timed.

use std::rc::Rc;

use trtsmith::{Dim, Element, HostTensor, Network, Shape, Tensor, Weights};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// trtsmith's layer, from ordinary layers.
    Portable,
    /// The same with its kernels.
    Fused,
    /// The same with fast math.
    FastMath,
    /// The usual TensorRT formulation, which may leave a step out.
    ByHand,
    EfficientNms,
    BatchedNms,
    /// Through PyTorch's exporter and NVIDIA's parser.
    Onnx,
}

impl Kind {
    pub fn name(self) -> &'static str {
        ["portable", "fused", "fast_math", "by_hand", "efficient_nms", "batched_nms", "onnx"][self as usize]
    }

    pub fn needs_plugins(self) -> bool {
        matches!(self, Kind::Fused | Kind::EfficientNms | Kind::BatchedNms)
    }
}

pub struct Form {
    pub kind: Kind,
    pub record: Rc<dyn Fn(&Network)>,
}

#[derive(Default)]
pub struct Workload {
    pub name: String,
    /// The value of the dim `batch` that is timed, and the greatest that plans take.
    pub batch: usize,
    /// The portable one is first. All have its inputs.
    pub forms: Vec<Form>,
    /// Floating-point operations for each item of the batch.
    pub operations: Option<u64>,
    /// The bytes moved for each item of the batch, where they are not those of the inputs and outputs.
    pub bytes: Option<usize>,
    /// The name of an input that needs realistic values, and what makes them.
    pub special: Option<(&'static str, Maker)>,
    /// Whether one sample's result depends on the others.
    pub mixes_samples: bool,
    /// Whether the portable form has a loop, which a CUDA graph cannot hold.
    pub waits_for_host: bool,
    /// Whether TensorRT takes minutes over it, so that no plan is built.
    pub is_slow_to_build: bool,
}

type Maker = fn(&[usize], &mut fastrand::Rng) -> HostTensor;

pub fn batched(sizes: &[usize]) -> Shape {
    std::iter::once(Dim::named("batch")).chain(sizes.iter().map(Dim::from)).collect()
}

pub fn w() -> Weights {
    Weights::random(0).at("layer")
}

/// A workload whose input has this shape, the first size being the batch.
pub fn on<T: Element, U: Element>(
    name: impl Into<String>,
    shape: &[usize],
    layer: impl Fn(Tensor<T>) -> Tensor<U> + 'static,
) -> Workload {
    Workload { name: name.into(), batch: shape[0], ..Workload::default() }.also(Kind::Portable, shape, layer)
}

impl Workload {
    pub fn also<T: Element, U: Element>(
        mut self,
        kind: Kind,
        shape: &[usize],
        layer: impl Fn(Tensor<T>) -> Tensor<U> + 'static,
    ) -> Workload {
        let input = batched(&shape[1..]);
        self.forms.push(Form { kind, record: Rc::new(move |net| net.output("y", layer(net.input("x", &input)))) });
        self
    }

    /// Adds the portable form's graph, to be built in another way.
    pub fn also_as(mut self, kind: Kind) -> Workload {
        self.forms.push(Form { kind, record: Rc::clone(&self.forms[0].record) });
        self
    }

    pub fn given(self, input: &'static str, make: Maker) -> Workload {
        Workload { special: Some((input, make)), ..self }
    }

    pub fn doing(self, operations: u64) -> Workload {
        Workload { operations: Some(operations), ..self }
    }

    pub fn mixing_samples(self) -> Workload {
        Workload { mixes_samples: true, ..self }
    }

    pub fn waiting_for_host(self) -> Workload {
        Workload { waits_for_host: true, ..self }
    }
}
