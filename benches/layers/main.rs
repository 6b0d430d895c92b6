//! Times each workload four ways: recording, CPU evaluation, building a plan, and the GPU by CUDA events.
//!
//! `cargo bench -- gpu/conv` picks by way and by name. Throughput counts operations where a workload gives them, and
//! the bytes of its inputs and outputs otherwise.

mod heads;
mod workloads;

use std::cell::LazyCell;
use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use trtsmith::ndarray::ArrayD;
use trtsmith::{BuildOptions, Dim, Gpu, Graph, HostTensor, Inputs, Network, Port, Profile, SessionOptions, TensorRt};
use workloads::Workload;

impl Workload {
    fn graph(&self) -> Graph {
        let net = Network::new();
        (self.record)(&net);
        net.finish().unwrap()
    }

    fn profile(&self) -> Profile {
        Profile::new().dim(Dim::named("batch"), 1..=self.batch, self.batch)
    }

    /// Floats from -1 to 1, and integers from 0 to 99.
    fn inputs(&self, graph: &Graph) -> Inputs {
        let mut random = fastrand::Rng::with_seed(0);
        let mut values = |port: &Port| {
            let shape = self.profile().tuned(&port.shape).unwrap();
            let (offset, range) = if port.dtype.is_float() { (-1.0, 2.0) } else { (0.0, 100.0) };
            match self.special.filter(|(name, _)| *name == port.name) {
                Some((_, make)) => make(&shape, &mut random),
                None => HostTensor::from(ArrayD::from_shape_simple_fn(shape, || offset + range * random.f32()))
                    .cast(port.dtype),
            }
        };
        graph.inputs().iter().map(|port| (&port.name, values(port))).collect()
    }

    fn throughput(&self, graph: &Graph) -> Throughput {
        let ports = graph.inputs().iter().chain(graph.outputs());
        let bytes = ports
            .filter_map(|port| Some(self.profile().tuned(&port.shape)?.iter().product::<usize>() * port.dtype.size()));
        self.operations.map_or_else(
            || Throughput::Bytes(bytes.sum::<usize>() as u64),
            |each| Throughput::Elements(each * self.batch as u64),
        )
    }

    fn options(&self) -> BuildOptions {
        BuildOptions::from(self.profile()).tf32(self.name.contains("tf32"))
    }
}

fn layers(criterion: &mut Criterion) {
    let (trt, gpu) = (LazyCell::new(|| TensorRt::load().unwrap()), Gpu::first());
    let ways = ["record", "cpu", "build", "gpu"];
    if let Err(reason) = &gpu {
        eprintln!("the gpu benchmarks are not run: {reason}");
    }
    for workload in workloads::all() {
        let graph = workload.graph();
        let inputs = LazyCell::new(|| workload.inputs(&graph));
        let mut session = None;
        for way in &ways[..if gpu.is_ok() { 4 } else { 3 }] {
            let mut group = criterion.benchmark_group(*way);
            group.sampling_mode(SamplingMode::Flat);
            if ["cpu", "gpu"].contains(way) {
                group.throughput(workload.throughput(&graph));
            }
            group.bench_function(&workload.name, |bencher| match *way {
                "record" => bencher.iter(|| workload.graph()),
                "cpu" => bencher.iter(|| graph.eval(&inputs).unwrap()),
                "build" => bencher.iter(|| trt.build(&graph, workload.options()).unwrap()),
                _ => {
                    let session = session.get_or_insert_with(|| {
                        let engine = trt.engine(&trt.build(&graph, workload.options()).unwrap()).unwrap();
                        let mut session = engine.session_with(SessionOptions::new().specialize_eagerly()).unwrap();
                        session.run(&inputs).unwrap();
                        session
                    });
                    let mut call = session.prepare(&inputs).unwrap();
                    bencher.iter_custom(|runs| call.time(runs).unwrap());
                }
            });
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    targets = layers
}
criterion_main!(benches);
