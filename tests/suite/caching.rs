//! The plan cache.

use std::ffi::OsString;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use trtsmith::ndarray::{Array1, array};
use trtsmith::*;

use crate::building::{batches, mlp};
use crate::harness::*;

/// The plan, and whether TensorRT had to build it.
fn fetch(cache: &PlanCache, graph: &Graph, options: impl Into<BuildOptions>) -> (Plan, bool) {
    let built = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&built);
    let options = options.into().on_progress(move |_| {
        flag.store(true, Ordering::Relaxed);
        ControlFlow::Continue(())
    });
    (cache.build(&TensorRt::load().unwrap(), graph, options).unwrap(), built.load(Ordering::Relaxed))
}

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|file| file.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

fn scaled(last_weight: f32, finish: fn(Tensor<f32>) -> Tensor<f32>) -> Graph {
    let (net, mut weights) = (Network::new(), Array1::<f32>::ones(1000));
    weights[999] = last_weight;
    net.output("y", finish(net.input::<f32>("x", (n(), 1000)) * net.constant(weights)));
    net.finish().unwrap()
}

#[test]
fn any_change_builds_again_and_no_change_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let (cache, options) = (PlanCache::open(folder.path().join("new/folder")).unwrap(), BuildOptions::from(batches(4)));
    let variants = || {
        [
            (scaled(1.0, |x| x.softmax(0)), options.clone()),
            (scaled(1f32.next_up(), |x| x.softmax(0)), options.clone()),
            (scaled(1.0, |x| x.softmax(1)), options.clone()),
            (scaled(1.0, |x| x.sin()), options.clone()),
            (scaled(1.0, |x| x.cos()), options.clone()),
            (scaled(1.0, |x| x.cos()), options.clone().tf32(true)),
            (scaled(1.0, |x| x.cos()), batches(5).into()),
        ]
    };
    let first = variants().map(|(graph, options)| fetch(&cache, &graph, options));
    for ((graph, options), (plan, was_built)) in variants().into_iter().zip(first) {
        let (cached, is_built) = fetch(&cache, &graph, options);
        assert!(was_built && !is_built);
        assert!(cached.bytes() == plan.bytes() && cached.info() == plan.info());
    }
}

#[test]
fn a_damaged_entry_is_built_again() {
    let folder = tempfile::tempdir().unwrap();
    let cache = PlanCache::open(folder.path()).unwrap();
    fetch(&cache, &scaled(2.0, |x| x), batches(4));
    let other = files(folder.path(), "plan-entry").remove(0);
    let (foreign, _) = (fs::read(&other).unwrap(), fs::remove_file(other).unwrap());
    fetch(&cache, &mlp(), batches(4));
    let entry = files(folder.path(), "plan-entry").remove(0);
    let whole = fs::read(&entry).unwrap();
    let flipped =
        |at: usize| Vec::from_iter(whole.iter().enumerate().map(|(index, byte)| byte ^ u8::from(index == at)));
    for damaged in [Vec::new(), whole[..whole.len() / 2].to_vec(), flipped(100), flipped(whole.len() - 100), foreign] {
        fs::write(&entry, damaged).unwrap();
        assert_eq!([(); 2].map(|()| fetch(&cache, &mlp(), batches(4)).1), [true, false]);
    }
}

#[test]
fn the_entries_used_longest_ago_make_room_and_other_files_stay() {
    let folder = tempfile::tempdir().unwrap();
    let is_built = |cache: &PlanCache, weight| fetch(cache, &scaled(weight, |x| x), batches(4)).1;
    let cache = PlanCache::open(folder.path()).unwrap();
    assert!(is_built(&cache, 2.0));
    let entry = files(folder.path(), "plan-entry").remove(0);
    let (mine, abandoned) = (folder.path().join("mine.plan-entry"), format!("{}.partial", entry.display()));
    [&mine, Path::new(&abandoned)].iter().for_each(|path| fs::write(path, vec![0; 1 << 20]).unwrap());

    let cache = cache.max_bytes(entry.metadata().unwrap().len() * 5 / 2);
    assert_eq!(
        [3.0, 2.0, 4.0, 2.0, 4.0, 3.0].map(|weight| is_built(&cache, weight)),
        [true, false, true, false, false, true]
    );
    assert_eq!(files(folder.path(), "plan-entry").len(), 3);
    assert!(mine.exists() && !Path::new(&abandoned).exists());

    let cache = cache.max_bytes(10);
    assert_eq!([5.0, 5.0].map(|weight| is_built(&cache, weight)), [true, true]);
    assert_fails(PlanCache::open(mine), &["cannot be a cache's folder"]);
}

#[test]
fn users_of_one_folder_build_a_plan_once() {
    let folder = tempfile::tempdir().unwrap();
    let user = || fetch(&PlanCache::open(folder.path()).unwrap(), &mlp(), batches(4)).1;
    let built = std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(user)).map(|user| user.join().unwrap()));
    assert_eq!(built.iter().filter(|&&built| built).count(), 1);
}

#[test]
#[ignore = "needs a GPU"]
fn compiled_kernels_are_kept_and_damaged_ones_are_ignored() {
    let trt = TensorRt::load().unwrap();
    let plan = trt.build(&scaled(3.0, |x| x.sum(1)), batches(4)).unwrap();
    // A process reads each file only once, so each start has a folder of its own.
    let start = |before: &[(OsString, Vec<u8>)]| {
        let folder = tempfile::tempdir().unwrap();
        before.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        for _ in 0..2 {
            let engine = PlanCache::open(folder.path()).unwrap().engine(&trt, &plan, &Gpu::first().unwrap()).unwrap();
            let outputs = engine.session().unwrap().run(&tensors!(x = ndarray::Array2::<f32>::ones((1, 1000))));
            assert_eq!(outputs.unwrap(), tensors!(y = array![1002f32]));
        }
        let read = |path: PathBuf| (path.file_name().unwrap().to_owned(), fs::read(path).unwrap());
        let after = Vec::from_iter(files(folder.path(), "kernels").into_iter().map(read));
        assert_eq!(after.len(), usize::from(trt.release().major == 1));
        assert!(after.iter().all(|(_, bytes)| bytes.len() > 1000));
        after
    };
    let mut kept = start(&start(&[]));
    kept.iter_mut().for_each(|(_, bytes)| bytes.truncate(500));
    start(&kept);
}

#[test]
#[ignore = "needs a GPU"]
fn kernels_that_outlive_their_engine_make_way_for_those_of_later_plans() {
    let (trt, folder) = (TensorRt::load().unwrap(), tempfile::tempdir().unwrap());
    let (cache, gpu) = (PlanCache::open(folder.path()).unwrap(), Gpu::first().unwrap());
    for most in (2..13).chain([2, 12]) {
        let engine = cache.engine(&trt, &crate::affine::plan(&[most]), &gpu).unwrap();
        let (inputs, expected) = crate::affine::case(2, most);
        assert_eq!(engine.session().unwrap().run(&inputs).unwrap(), expected);
    }
}
