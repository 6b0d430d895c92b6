//! Grows a graph from a seed, one random layer at a time.

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;

use trtsmith::ndarray::ArrayD;
use trtsmith::{DType, Dim, Element, Graph, HostTensor, Inputs, Network, Profile, Shape, Tensor, bf16, f16};

use super::layers;

const SYMBOLS: [&str; 3] = ["a", "b", "c"];
const MAX_VOLUME: usize = 20_000;

/// How closely two right implementations agree on a tensor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Accuracy {
    Exact,
    F32,
    F16,
    Bf16,
}

pub struct Sample {
    pub graph: trtsmith::Result<Graph>,
    pub profile: Profile,
    /// Inputs, and their sizes.
    pub runs: Vec<(Inputs, Profile)>,
    /// One for each output.
    pub accuracies: Vec<Accuracy>,
    pub trace: String,
}

pub struct Generator<'n> {
    pub net: &'n Network,
    random: RefCell<fastrand::Rng>,
    runs: RefCell<Vec<(Inputs, Profile)>>,
    /// Whether to make deliberate mistakes.
    is_wild: bool,
    is_static: bool,
    pub accuracy: Cell<Accuracy>,
    accuracies: RefCell<Vec<Accuracy>>,
    trace: RefCell<String>,
    steps_left: Cell<usize>,
}

pub fn sample(seed: u64) -> Sample {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut profile, mut runs) = (Profile::new(), vec![(Inputs::new(), Profile::new()); 2]);
    let least = usize::from(random.u8(..8) > 0);
    let sizes = SYMBOLS.map(|name| (Dim::named(name), [random.usize(least..8), random.usize(1..10)]));
    for (symbol, sizes) in sizes {
        runs.iter_mut().zip(sizes).for_each(|(run, size)| run.1 = run.1.clone().fixed(symbol, size));
    }

    let net = Network::new();
    let generator = Generator {
        net: &net,
        is_wild: random.u8(..8) == 0,
        is_static: random.u8(..5) == 0,
        steps_left: random
            .usize(1..7)
            .min(std::env::var("TRTSMITH_STEPS").map_or(usize::MAX, |most| most.parse().unwrap()))
            .into(),
        random: random.into(),
        runs: runs.into(),
        accuracy: Accuracy::Exact.into(),
        accuracies: RefCell::default(),
        trace: RefCell::default(),
    };
    let shape = Shape::from_iter((0..generator.pick(&[0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5])).map(|_| generator.size()));
    let x = generator.input::<f32>(&shape);
    generator.note(format_args!("{shape}"));
    generator.retype(x, true);

    let Generator { runs, accuracies, trace, .. } = generator;
    let (mut runs, accuracies, trace) = (runs.into_inner(), accuracies.into_inner(), trace.into_inner());
    let graph = net.finish();
    let is_used = |symbol: &Dim| graph.iter().flat_map(Graph::inputs).any(|port| port.shape.contains(symbol));
    runs.iter_mut().for_each(|run| run.1 = Profile::new());
    for (symbol, [first, second]) in sizes.into_iter().filter(|(symbol, _)| is_used(symbol)) {
        profile = profile.dim(symbol, first.min(second)..=first.max(second), second);
        runs.iter_mut().zip([first, second]).for_each(|(run, size)| run.1 = run.1.clone().fixed(symbol, size));
    }
    Sample { graph, trace: format!("{profile}: {trace}"), profile, runs, accuracies }
}

impl<'n> Generator<'n> {
    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.random.borrow_mut().usize(..choices.len())]
    }

    pub fn layer(&self, names: &[&'static str]) -> &'static str {
        let favourite =
            std::env::var("TRTSMITH_LAYER").ok().and_then(|wanted| names.iter().find(|name| **name == wanted));
        favourite.copied().filter(|_| self.coin()).unwrap_or_else(|| self.pick(names))
    }

    pub fn coin(&self) -> bool {
        self.random.borrow_mut().bool()
    }

    fn errs(&self) -> bool {
        self.is_wild && self.random.borrow_mut().u8(..6) == 0
    }

    pub fn int(&self, range: RangeInclusive<i64>) -> i64 {
        if self.errs() { self.pick(&[-9, -1, 0, 9]) } else { self.random.borrow_mut().i64(range) }
    }

    pub fn count(&self, least: usize, most: usize) -> usize {
        if self.errs() { self.pick(&[0, 9]) } else { self.random.borrow_mut().usize(least..=most.max(least)) }
    }

    pub fn axis(&self, rank: usize) -> isize {
        self.int(-(rank as i64)..=(rank as i64 - 1).max(0)) as isize
    }

    pub fn order(&self, rank: usize) -> Vec<isize> {
        let mut order = Vec::from_iter(0..rank as isize);
        self.random.borrow_mut().shuffle(&mut order);
        order
    }

    /// The size of an input's axis.
    pub fn size(&self) -> Dim {
        match self.pick(&[0, 0, 1, 1, 1]) {
            0 if !self.is_static => Dim::named(self.pick(&SYMBOLS)),
            _ => self.pick(&[1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 16]).into(),
        }
    }

    /// The least value of a size over the runs.
    pub fn least(&self, size: Dim) -> usize {
        let value = |(_, sizes): &(Inputs, Profile)| sizes.tuned(&[size].into()).map_or(0, |sizes| sizes[0]);
        self.runs.borrow().iter().map(value).min().unwrap()
    }

    pub fn note(&self, text: std::fmt::Arguments) {
        *self.trace.borrow_mut() += &format!("{text} ");
    }

    /// Small multiples of 1/4, which every float type holds exactly, or small integers.
    fn values(&self, dtype: DType, shape: Vec<usize>) -> HostTensor {
        let (reach, unit) = if dtype.is_float() { (8, 0.25) } else { (if dtype == DType::Bool { 1 } else { 6 }, 1.0) };
        let least = if matches!(dtype, DType::U8 | DType::Bool) { 0 } else { -reach };
        let values = ArrayD::from_shape_simple_fn(shape, || self.random.borrow_mut().i32(least..=reach) as f32 * unit);
        HostTensor::from(values).cast(dtype)
    }

    pub fn input<T: Element>(&self, shape: &Shape) -> Tensor<'n, T> {
        let name = format!("x{}", self.runs.borrow()[0].0.iter().count());
        for (inputs, sizes) in self.runs.borrow_mut().iter_mut() {
            *inputs = inputs.clone().with(&name, self.values(T::DTYPE, sizes.tuned(shape).unwrap_or_default()));
        }
        self.net.input(&name, shape)
    }

    /// Another operand: an input, or sometimes a constant.
    pub fn operand<T: Element>(&self, shape: impl Into<Shape>) -> Tensor<'n, T> {
        let shape = shape.into();
        if let Some(sizes) = shape.fixed().filter(|_| self.coin()) {
            self.note(format_args!("const{shape}"));
            return self.net.constant(self.values(T::DTYPE, sizes).into_array::<T>().unwrap());
        }
        self.note(format_args!("in{shape}"));
        // An input's sizes are plain symbols or numbers, so other expressions are broadcast to.
        let is_plain = |size: &Dim| size.value().is_some() || SYMBOLS.iter().any(|name| Dim::named(name) == *size);
        self.input::<T>(&shape.iter().map(|size| if is_plain(size) { *size } else { 1.into() }).collect()).expand(shape)
    }

    /// An operand that broadcasts against `shape`.
    pub fn partner<T: Element>(&self, shape: &Shape) -> Tensor<'n, T> {
        let skipped = self.pick(&[0, 0, 1, 2]);
        self.operand(Shape::from_iter(shape.iter().skip(skipped).map(|&size| self.pick(&[size, size, 1.into()]))))
    }

    /// Notes that the last layer rounds in `T`.
    pub fn rounds<T: Element>(&self) {
        let accuracy = match T::DTYPE {
            DType::F32 => Accuracy::F32,
            DType::F16 => Accuracy::F16,
            DType::Bf16 => Accuracy::Bf16,
            _ => Accuracy::Exact,
        };
        self.accuracy.set(self.accuracy.get().max(accuracy));
    }

    pub fn is_exact(&self) -> bool {
        self.accuracy.get() == Accuracy::Exact
    }

    /// Goes on from `x` in a random type. The first input is swapped for one of that type.
    pub fn retype<T: Element>(&self, x: Tensor<'n, T>, is_first: bool) {
        use DType::*;
        // Rounding differences must not reach a type in which they would be whole steps.
        let choices: &[DType] =
            if self.is_exact() { &[F32, F32, F32, F16, F16, Bf16, I32, I64, U8, I8, Bool] } else { &[F32, F16] };
        trtsmith::with_element!(self.pick(choices), U => {
            if !is_first && U::DTYPE.is_float() && U::DTYPE != F32 {
                self.rounds::<U>();
            }
            self.step(if is_first && U::DTYPE != F32 { self.input::<U>(&x.shape()) } else { x.cast::<U>() })
        });
    }

    /// Adds the next layer after `x`, or ends the graph there.
    pub fn step<T: Element>(&self, x: Tensor<'n, T>) {
        self.note(format_args!("-> {x:?};"));
        let volume = |(_, sizes): &(Inputs, Profile)| sizes.tuned(&[x.shape().volume()].into()).map(|sizes| sizes[0]);
        let is_last = self.steps_left.get() == 0
            || self.runs.borrow().iter().any(|run| volume(run).is_none_or(|volume| volume > MAX_VOLUME));
        if is_last || self.pick(&[true, false, false, false]) {
            self.net.output(&format!("y{}", self.accuracies.borrow().len()), x);
            self.accuracies.borrow_mut().push(self.accuracy.get());
        }
        if is_last {
            return;
        }
        self.steps_left.set(self.steps_left.get() - 1);
        // A family returns `None` if the layer that it drew does not suit the tensor. Each cast here changes nothing.
        while match (self.pick(&[0, 0, 0, 1, 1, 2, 2, 2]), T::DTYPE) {
            (0, _) => layers::movement(self, x),
            (_, DType::Bool) => layers::logical(self, x.cast()),
            (2, DType::F32) => layers::floating(self, x.cast::<f32>()),
            (2, DType::F16) => layers::floating(self, x.cast::<f16>()),
            (2, DType::Bf16) => layers::floating(self, x.cast::<bf16>()),
            (_, DType::F32) => layers::numeric(self, x.cast::<f32>()),
            (_, DType::F16) => layers::numeric(self, x.cast::<f16>()),
            (_, DType::Bf16) => layers::numeric(self, x.cast::<bf16>()),
            (_, DType::I32) => layers::numeric(self, x.cast::<i32>()),
            (_, DType::I64) => layers::numeric(self, x.cast::<i64>()),
            (_, DType::I8) => layers::numeric(self, x.cast::<i8>()),
            (_, DType::U8) => layers::numeric(self, x.cast::<u8>()),
        }
        .is_none()
        {}
    }
}
