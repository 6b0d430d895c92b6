//! Pools, futures, sequences and refitting.

use std::ops::ControlFlow;
use std::sync::{Mutex, mpsc};

use trtsmith::ndarray::{Array2, ArrayD, array};
use trtsmith::*;
use trtsmith_models::bbhnet::Bbhnet;
use trtsmith_models::resnet1d::ResNet1d;

use crate::affine::{self, WIDTH, case};
use crate::building::{batches, build, mlp};
use crate::harness::*;

/// On one thread, so that a future that blocked would stop every other task.
fn on_tokio<R>(future: impl Future<Output = R>) -> R {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn load(graph: &Graph, options: impl Into<BuildOptions>) -> Engine {
    TensorRt::load().unwrap().engine(&build(graph, options).unwrap()).unwrap()
}

/// Runs `work` while the pool's only session is taken.
fn while_busy<R>(pool: &SessionPool, inputs: &[(&str, &[usize])], work: impl FnOnce() -> R) -> R {
    let stream = pool.engine().gpu().context().new_stream().unwrap();
    let zeros = stream.alloc_zeros::<f32>(64).unwrap();
    let mut buffers = Vec::from_iter(inputs.iter().map(|(name, shape)| Buffer::input(name, &zeros, shape)));
    pool.launch(&stream, &mut buffers, |_| Ok(work())).unwrap()
}

/// Options that hold a build at its first step until told, and that count its steps until it lets go of them.
fn held() -> (BuildOptions, mpsc::Sender<()>, mpsc::Receiver<()>) {
    let ((go, wait), (step, steps)) = (mpsc::channel(), mpsc::channel());
    let wait = Mutex::new(wait);
    let options = BuildOptions::from(batches(4)).on_progress(move |_| {
        let _ = (step.send(()), wait.lock().unwrap().recv());
        ControlFlow::Continue(())
    });
    (options, go, steps)
}

#[test]
fn a_build_leaves_the_executor_free_and_dropping_it_cancels_it() {
    let trt = TensorRt::load().unwrap();
    on_tokio(async {
        let (options, go, steps) = held();
        let build = tokio::spawn(trt.build_async(mlp(), options));
        tokio::spawn(async move { drop(go) });
        assert_eq!(build.await.unwrap().unwrap().info().unwrap().outputs()[0].name, "y");
        assert!(steps.iter().count() > 1);

        let (options, go, steps) = held();
        let build = trt.build_async(mlp(), options);
        steps.recv().unwrap();
        drop((build, go));
        assert_eq!(steps.iter().count(), 0);

        assert_fails(trt.build_async(mlp(), Profile::new()).await, &["no range for the dim `n`"]);
        assert_fails(trt.engine_async(Plan::from_bytes(Vec::new())).await, &["empty"]);
        assert!(tokio::spawn(Pending::<()>::spawn(|| panic!("in the work"))).await.unwrap_err().is_panic());
        trt.build_async(mlp(), batches(4)).await.unwrap();
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_call_goes_to_the_tightest_profile_from_any_task() {
    on_tokio(async {
        let engine = TensorRt::load().unwrap().engine_async(affine::plan(&[64, 4, 16])).await.unwrap();
        let pool = Pending::spawn(move || engine.pool(PoolOptions::new())).await.unwrap();
        assert_eq!([1, 4, 5, 17].map(|batch| pool.profile_for(&case(batch, 0).0).unwrap()), [1, 1, 2, 0]);
        assert_fails(pool.submit(case(65, 0).0), &["outside the range 1..=4", "1..=64"]);
        let task = |seed: usize| {
            let (pool, (inputs, expected)) = (pool.clone(), case(1 + seed * 7 % 64, seed));
            tokio::spawn(async move { assert_eq!(pool.submit(inputs).unwrap().await.unwrap(), expected) })
        };
        let tasks = Vec::from_iter((0..300).map(task));
        drop(pool);
        for task in tasks {
            task.await.unwrap();
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn the_queue_is_bounded_and_a_dropped_or_leaked_future_harms_nothing() {
    let engine = affine::engine(&[4]);
    assert_fails(engine.pool(PoolOptions::new().sessions_per_profile(0)), &["1 to 128"]);
    let pool = engine.pool(PoolOptions::new().sessions_per_profile(1).queue(3)).unwrap();
    let kept = while_busy(&pool, &[("x", &[1, WIDTH])], || {
        drop(pool.submit(case(1, 1).0).unwrap());
        std::mem::forget(pool.submit(case(2, 2).0).unwrap());
        let kept = pool.submit(case(3, 3).0).unwrap();
        std::assert_matches!(pool.submit(case(1, 0).0), Err(Error::Busy));
        std::assert_matches!(pool.run(&case(1, 0).0), Err(Error::Busy));
        kept
    });
    assert_eq!(on_tokio(kept).unwrap(), case(3, 3).1);
    assert_eq!(pool.run(&case(4, 4).0).unwrap(), case(4, 4).1);
}

#[test]
#[ignore = "needs a GPU"]
fn a_pools_sessions_share_a_bound_tensor() {
    let net = Network::new();
    net.output("y", net.input::<f32>("x", [n()]) + net.input::<f32>("table", [3]).sum(0));
    let engine = load(&net.finish().unwrap(), batches(4));
    let table = DeviceTensor::new(engine.gpu(), &counting(&[3])).unwrap();
    let pool = engine.pool(PoolOptions::new().bind("table", table)).unwrap();
    assert_eq!(pool.run(&tensors!(x = counting(&[2]))).unwrap(), tensors!(y = array![3f32, 4.]));
    assert_fails(pool.run(&tensors!(x = counting(&[2]), table = counting(&[3]))), &["both given and bound"]);
}

/// Appends a digit to each number, so that the result spells out the order of the steps.
fn digits() -> Graph {
    let net = Network::new();
    let number = net.input::<f32>("number", [n()]) * 10 + net.input::<f32>("digit", [n()]);
    net.output("spelled", number);
    net.output("next", number);
    net.state("number", "next");
    net.finish().unwrap()
}

#[test]
fn a_state_is_checked_and_recorded_in_the_companion() {
    let info = build(&digits(), batches(4)).unwrap().info().unwrap().to_string();
    assert!(info.contains("number, whose next value is next"), "{info}");
    let declare = |net: &Network| net.output("y", net.input::<f32>("x", [3]).sum(0));
    assert_refused(&["x: f32 [3]", "y: f32 []"], |net| (declare(net), net.state("x", "y")).1);
    assert_refused(&["no output `z`"], |net| (declare(net), net.state("x", "z")).1);
}

#[test]
#[ignore = "needs a GPU"]
fn sequences_interleave_each_in_order_and_reset() {
    let options = PoolOptions::new().sessions_per_profile(3).session(SessionOptions::new().cuda_graphs(2));
    let pool = load(&digits(), batches(4)).pool(options).unwrap();
    let filled = |name, length, value| NamedTensors::new().with(name, ArrayD::from_elem(&[length][..], value as f32));
    let mut sequences = Vec::from_iter((1..=8).map(|first| (first, 1 + first % 2, pool.sequence().unwrap())));
    for _ in 0..20 {
        for step in 0..5 {
            for (first, length, sequence) in &mut sequences {
                drop(sequence.submit(filled("digit", *length, if step == 0 { *first } else { step })).unwrap());
            }
        }
        for (first, length, sequence) in &mut sequences {
            let last = sequence.submit(filled("digit", *length, 5)).unwrap();
            sequence.reset();
            assert_eq!(on_tokio(last).unwrap(), filled("spelled", *length, *first * 100_000 + 12_345));
        }
    }

    let mut sequence = pool.sequence().unwrap();
    assert_eq!(sequence.run(&filled("digit", 2, 7)).unwrap(), filled("spelled", 2, 7));
    assert_fails(sequence.run(&filled("digit", 3, 1)), &["`number` is [2]", "reset"]);
    assert_fails(sequence.run(&filled("digit", 5, 1)), &["outside the range"]);
    assert_eq!(sequence.run(&filled("digit", 2, 8)).unwrap(), filled("spelled", 2, 78));
    assert_eq!(sequence.run(&tensors!(digit = array![1f32], number = array![4f32])).unwrap(), filled("spelled", 1, 41));
    assert_eq!(sequence.run(&filled("digit", 1, 2)).unwrap(), filled("spelled", 1, 412));
    assert_fails(affine::engine(&[4]).pool(PoolOptions::new()).unwrap().sequence(), &["no state"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_bbhnet_stream_gives_what_feeding_the_state_back_on_the_cpu_does() {
    let (net, bbhnet) = (Network::new(), Bbhnet { window: 2560, stride: 256, ..Bbhnet::default() });
    bbhnet.record_resnet::<f32>(&net, Weights::random(0), &ResNet1d { depths: vec![1], kernel: 3, groups: None });
    let graph = net.finish().unwrap();
    let pool = load(&graph, Profile::new().dim(Dim::named("batch"), 1..=4, 4))
        .pool(PoolOptions::new().sessions_per_profile(1));
    let (mut sequence, mut state) =
        (pool.unwrap().sequence().unwrap(), HostTensor::from(Array2::<f32>::zeros((2, 2304))));
    for (seed, batch) in [4, 1, 3].into_iter().enumerate() {
        let inputs = tensors!(update = noise(&[2, batch * 256], seed as u64));
        let expected = graph.eval(&inputs.clone().with("state", state)).unwrap();
        let (got, tolerance) = (sequence.run(&inputs).unwrap(), Tolerance { absolute: 1e-4, relative: 1e-4 });
        tolerance.check(got.get("discriminator").unwrap(), expected.get("discriminator").unwrap()).unwrap();
        state = expected.get("next_state").unwrap().clone();
    }
}

/// Its plan holds only derived weights: a folded norm, products that are split or cast, and one weight used twice.
fn derived(seed: u64, finish: fn(Tensor<f32>) -> Tensor<f32>) -> Graph {
    let (net, w) = (Network::new(), Weights::random(seed));
    let x = net.input::<f32>("x", (n(), 3, 6, 6)).conv(w.at("conv"), 8, 3, Conv::new()).batch_norm(w.at("norm"), 1e-5);
    let (x, tied) = (x.relu().mean([2, 3]), net.weight::<f32>(w.at("tied"), (8, 8)));
    let x = x.matmul(tied).matmul(tied.transpose(0, 1)) + tied.reshape((1, 64)).narrow(1, 0, 8);
    net.output("y", finish(x.fully_connected(w.at("head"), 4)));
    net.output("half", x.cast::<f16>().fully_connected(w.at("half"), 4).cast::<f32>());
    net.finish().unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn a_refit_gives_the_other_checkpoints_results_in_sessions_old_and_new() {
    let (folder, trt) = (tempfile::tempdir().unwrap(), TensorRt::load().unwrap());
    let (path, inputs) = (folder.path().join("m.plan"), tensors!(x = noise(&[3, 3, 6, 6], 0)));
    trt.build_file(&derived(0, |x| x), BuildOptions::from(batches(4)).refittable(true), &path).unwrap();
    let engine = trt.engine(&Plan::load(path).unwrap()).unwrap();
    let mut old = [0, 1].map(|graphs| engine.session_with(SessionOptions::new().cuda_graphs(graphs)).unwrap());
    let mut check = |seed| {
        let expected = derived(seed, |x| x).eval(&inputs).unwrap();
        for session in old.iter_mut().chain([&mut engine.session().unwrap()]) {
            for got in [(); 3].map(|()| session.run(&inputs).unwrap()) {
                F32.check(got.get("y").unwrap(), expected.get("y").unwrap()).unwrap();
                let half = Tolerance { absolute: 4e-3, relative: 2e-3 };
                half.check(got.get("half").unwrap(), expected.get("half").unwrap()).unwrap();
            }
        }
    };
    check(0);
    for seed in [1, 2] {
        engine.refit(&derived(seed, |x| x)).unwrap();
        check(seed);
    }
    for other in [derived(3, |x| x.relu()), mlp()] {
        assert_fails(engine.refit(&other), &["more than its weights"]);
    }
    check(2);
    assert_fails(affine::engine(&[4]).refit(&mlp()), &["not built with `refittable`"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_call_during_a_refit_sees_all_the_old_weights_or_all_the_new() {
    let graph = |value: f32| {
        let net = Network::new();
        let weight = || net.constant(Array2::<f32>::eye(64) * value);
        net.output("y", net.input::<f32>("x", (1, 64)).matmul(weight()).relu().matmul(weight()));
        net.finish().unwrap()
    };
    let engine = load(&graph(2.0), BuildOptions::new().refittable(true));
    let pool = engine.pool(PoolOptions::new()).unwrap();
    let call = || pool.run(&tensors!(x = Array2::<f32>::ones((1, 64)))).unwrap().take::<f32>("y").unwrap();
    std::thread::scope(|scope| {
        let refits = scope.spawn(|| [3.0, 2.0, 3.0, 2.0, 3.0].map(|value| engine.refit(&graph(value)).unwrap()));
        while !refits.is_finished() {
            let y = call();
            assert!([4.0, 9.0].iter().any(|square| y.iter().all(|y| y == square)), "{y}");
        }
    });
    assert!(call().iter().all(|&y| y == 9.0));
}
