//! What serving costs: a call, the pool, a stream, a cache hit and a refit.
//!
//! `cargo bench --bench serving -- call` picks by name. All but `cache/hit` and `cache/miss` need a GPU.

use std::cell::{LazyCell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::{BatchSize, Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use tempfile::TempDir;
use trtsmith::cudarc::driver::{CudaSlice, CudaStream};
use trtsmith::ndarray::Array2;
use trtsmith::*;
use trtsmith_models::bbhnet::Bbhnet;
use trtsmith_models::resnet1d::ResNet1d;
use trtsmith_models::{Model, Precision, Recorded};

/// Few enough calls for CUDA's queue to take them without making the host wait.
const BURST: u64 = 20;

fn trt() -> TensorRt {
    TensorRt::load().unwrap()
}

/// From the plan cache that `TRTSMITH_PLANS` names, if any.
fn engine(graph: &Graph, options: impl Into<BuildOptions>) -> Engine {
    let plan = match std::env::var_os("TRTSMITH_PLANS") {
        Some(folder) => PlanCache::open(folder).unwrap().build(&trt(), graph, options),
        None => trt().build(graph, options),
    };
    trt().engine(&plan.unwrap()).unwrap()
}

fn eager() -> SessionOptions {
    SessionOptions::new().specialize_eagerly()
}

fn noise(rows: usize, columns: usize) -> Array2<f32> {
    let mut random = fastrand::Rng::with_seed(0);
    Array2::from_shape_simple_fn((rows, columns), || 2.0 * random.f32() - 1.0)
}

/// Small enough that the host's work is all there is to see.
fn small_engine(layers: usize) -> Engine {
    let (net, w, batch) = (Network::new(), Weights::random(0), Dim::named("batch"));
    let x = net.input::<f32>("x", (batch, 64)).cast::<f16>();
    net.output("y", (0..layers).fold(x, |x, layer| x.fully_connected(w.at(layer), 64).relu()).cast::<f32>());
    engine(&net.finish().unwrap(), Profile::new().dim(batch, 1..=64, 8))
}

fn in_bursts(calls: u64, burst: impl FnMut(u64) -> Duration) -> Duration {
    (0..calls).step_by(BURST as usize).map(|done| BURST.min(calls - done)).map(burst).sum()
}

/// A session with one input and one output on the GPU.
struct Rig {
    session: Session,
    stream: Arc<CudaStream>,
    inputs: Inputs,
    buffers: [CudaSlice<f32>; 2],
}

impl Rig {
    fn new(layers: usize, graphs: usize) -> RefCell<Rig> {
        let (engine, x) = (small_engine(layers), noise(8, 64));
        let stream = engine.gpu().context().new_stream().unwrap();
        let buffers = [stream.clone_htod(x.as_slice().unwrap()).unwrap(), stream.alloc_zeros(x.len()).unwrap()];
        let session = engine.session_with(eager().cuda_graphs(graphs)).unwrap();
        let mut rig = Rig { session, stream, inputs: Inputs::new().with("x", x), buffers };
        rig.launch(3);
        let expected = rig.session.run(&rig.inputs).unwrap().take::<f32>("y").unwrap();
        assert_eq!(rig.stream.clone_dtoh(&rig.buffers[1]).unwrap(), expected.as_slice().unwrap());
        rig.into()
    }

    fn bare(&mut self, calls: u64) -> Duration {
        let mut call = self.session.prepare(&self.inputs).unwrap();
        call.time(1).and_then(|_| call.time_enqueue(calls)).unwrap()
    }

    fn launch(&mut self, calls: u64) -> Duration {
        let Rig { session, stream, buffers: [x, y], .. } = self;
        let mut launch = || {
            session.launch(stream, &mut [Buffer::input("x", &*x, &[8, 64]), Buffer::output("y", y)]).unwrap();
        };
        launch();
        stream.synchronize().unwrap();
        let start = Instant::now();
        (0..calls).for_each(|_| launch());
        start.elapsed()
    }

    /// `enqueueV3` drifts by more than the difference, so this is the median of bursts taken in turn.
    fn overhead(&mut self) -> String {
        let difference = |_| (self.launch(BURST).as_secs_f64() - self.bare(BURST).as_secs_f64()) * 1e6 / BURST as f64;
        let mut differences: [f64; 1001] = std::array::from_fn(difference);
        differences.sort_by(f64::total_cmp);
        let [low, median, high] = [250, 500, 750].map(|at| differences[at]);
        format!("{median:.2} µs (quartiles {low:.2} and {high:.2})")
    }

    /// Without the events that cudarc waits for and records for each buffer.
    fn untracked_overhead(&mut self) -> String {
        let context = Arc::clone(self.stream.context());
        // SAFETY: until the tracking is back, the only buffers in use are these two, on one stream.
        unsafe { context.disable_event_tracking() };
        let overhead = self.overhead();
        self.stream.synchronize().unwrap();
        // SAFETY: no buffer was made meanwhile, so each has its events.
        unsafe { context.enable_event_tracking() };
        overhead
    }
}

/// The host's time for one call, without waiting for the GPU.
fn call(criterion: &mut Criterion) {
    for layers in [1, 8] {
        let name = format!("call/{layers} layers");
        let plain = LazyCell::new(|| {
            let mut rig = Rig::new(layers, 0);
            let (tracked, untracked) = (rig.get_mut().overhead(), rig.get_mut().untracked_overhead());
            eprintln!("{name}: launch adds {tracked} to a bare enqueueV3, or {untracked} without cudarc's events");
            rig
        });
        let replaying = LazyCell::new(|| Rig::new(layers, 1));
        let mut group = criterion.benchmark_group(&name);
        let mut measure = |name, burst: &dyn Fn(u64) -> Duration| {
            group.bench_function(name, |bencher| {
                burst(1);
                bencher.iter_custom(|calls| in_bursts(calls, burst));
            });
        };
        measure("bare enqueueV3", &|calls| plain.borrow_mut().bare(calls));
        measure("launch", &|calls| plain.borrow_mut().launch(calls));
        measure("launch as a graph", &|calls| replaying.borrow_mut().launch(calls));
    }
}

/// Wall time while each of `workers` does its share of `calls`, on a thread of its own.
fn shared_out<W: Send>(calls: u64, workers: &mut [W], call: impl Fn(&mut W) + Sync) -> Duration {
    let (start, each, call) = (Instant::now(), calls.div_ceil(workers.len() as u64), &call);
    std::thread::scope(|scope| {
        workers.iter_mut().for_each(|worker| _ = scope.spawn(move || (0..each).for_each(|_| call(worker))));
    });
    start.elapsed().mul_f64(calls as f64 / (each * workers.len() as u64) as f64)
}

/// Whole calls on host arrays.
fn pool(criterion: &mut Criterion) {
    let (engine, inputs) = (LazyCell::new(|| small_engine(8)), Inputs::new().with("x", noise(8, 64)));
    let session = LazyCell::new(|| RefCell::new(engine.session_with(eager().cuda_graphs(1)).unwrap()));
    let options = PoolOptions::new().sessions_per_profile(4).session(eager().cuda_graphs(1));
    let pool = LazyCell::new(|| {
        let pool = engine.pool(options).unwrap();
        shared_out(800, &mut [(); 8], |()| drop(pool.run(&inputs).unwrap()));
        pool
    });
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let mut group = criterion.benchmark_group("pool");
    group.bench_function("a session alone", |bencher| {
        let mut session = session.borrow_mut();
        (0..3).for_each(|_| drop(session.run(&inputs).unwrap()));
        bencher.iter(|| session.run(&inputs).unwrap());
    });
    for threads in [1, 16] {
        group.bench_function(format!("run, {threads} threads"), |bencher| {
            let pool = &*pool;
            bencher
                .iter_custom(|calls| shared_out(calls, &mut vec![(); threads], |()| drop(pool.run(&inputs).unwrap())));
        });
    }
    group.bench_function("submit and await", |bencher| {
        let pool = &*pool;
        bencher.iter(|| runtime.block_on(pool.submit(inputs.clone()).unwrap()).unwrap());
    });
}

/// An element is one second of two-detector strain, from host arrays to host arrays.
fn stream(criterion: &mut Criterion) {
    const WINDOWS: usize = 128;
    let (bbhnet, resnet) = (Bbhnet::default(), ResNet1d { depths: vec![3, 3, 3], kernel: 3, groups: None });
    let inputs = Inputs::new().with("update", noise(2, WINDOWS * bbhnet.stride));
    let mut group = criterion.benchmark_group("bbhnet");
    group.sampling_mode(SamplingMode::Flat);
    group.throughput(Throughput::Elements(((WINDOWS * bbhnet.stride) as f64 / bbhnet.sample_rate) as u64));
    for (precision, record) in
        [("f32", Bbhnet::record_resnet::<f32> as fn(_, &_, _, &_)), ("f16", Bbhnet::record_resnet::<f16>)]
    {
        let pool = LazyCell::new(|| {
            let net = Network::new();
            record(bbhnet, &net, Weights::random(0), &resnet);
            let engine = engine(&net.finish().unwrap(), Profile::new().fixed(Dim::named("batch"), WINDOWS));
            let pool = engine.pool(PoolOptions::new().session(eager())).unwrap();
            shared_out(8, &mut [(); 4], |()| drop(pool.sequence().unwrap().run(&inputs).unwrap()));
            pool
        });
        for count in [1, 8] {
            group.bench_function(format!("{precision}, {count} sequences"), |bencher| {
                let mut sequences = Vec::from_iter((0..count).map(|_| pool.sequence().unwrap()));
                bencher.iter_custom(|steps| shared_out(steps, &mut sequences, |one| drop(one.run(&inputs).unwrap())));
            });
        }
    }
}

/// ResNet-18 in f16, from a recorded graph.
fn rebuilding(criterion: &mut Criterion) {
    let recorded = LazyCell::new(|| Model::Resnet18.record(&Weights::random(0), Precision::F16).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let cache = PlanCache::open(folder.path()).unwrap();
    let cached = |Recorded { graph, profile }: &Recorded| cache.build(&trt(), graph, profile.clone()).unwrap();
    let mut group = criterion.benchmark_group("cache");
    group.sampling_mode(SamplingMode::Flat);
    group.bench_function("miss", |bencher| bencher.iter(|| trt().build(&recorded.graph, recorded.profile.clone())));
    group.bench_function("hit", |bencher| {
        cached(&recorded);
        bencher.iter(|| cached(&recorded));
    });
    let Ok(gpu) = Gpu::first() else { return };
    let plan = LazyCell::new(|| cached(&recorded));
    group.bench_function("first session, compiling kernels", |bencher| {
        bencher.iter(|| trt().engine(&plan).unwrap().session().unwrap());
    });
    let primed = LazyCell::new(|| {
        drop(cache.engine(&trt(), &plan, &gpu).unwrap().session().unwrap());
        let mut paths = folder.path().read_dir().unwrap().map(|file| file.unwrap().path());
        paths.find(|path| path.extension().is_some_and(|extension| extension == "kernels"))
    });
    group.bench_function("first session, cached kernels", |bencher| {
        // A process reads each file only once, so each start has a folder of its own.
        let copy = || {
            let copy = tempfile::tempdir().unwrap();
            primed
                .iter()
                .for_each(|path| _ = std::fs::copy(path, copy.path().join(path.file_name().unwrap())).unwrap());
            copy
        };
        let start =
            |copy: &mut TempDir| PlanCache::open(copy).unwrap().engine(&trt(), &plan, &gpu).unwrap().session().unwrap();
        bencher.iter_batched_ref(copy, |copy| drop(start(copy)), BatchSize::PerIteration);
    });
    group.finish();

    let refittable = LazyCell::new(|| {
        let engine = engine(&recorded.graph, BuildOptions::from(recorded.profile.clone()).refittable(true));
        let other = Model::Resnet18.record(&Weights::random(1), Precision::F16).unwrap().graph;
        // The first one may have to load TensorRT's builder.
        engine.refit(&other).unwrap();
        (engine, other)
    });
    criterion.benchmark_group("refit").sampling_mode(SamplingMode::Flat).bench_function("resnet18", |bencher| {
        let (engine, other) = &*refittable;
        bencher.iter(|| engine.refit(other).unwrap());
    });
}

fn serving(criterion: &mut Criterion) {
    match Gpu::first() {
        Ok(_) => [call, pool, stream].iter().for_each(|group| group(criterion)),
        Err(reason) => eprintln!("the GPU benchmarks are not run: {reason}"),
    }
    rebuilding(criterion);
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    targets = serving
}
criterion_main!(benches);
