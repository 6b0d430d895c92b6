//! Profiles, options, and the ways in which TensorRT's builder fails quietly.

use std::io;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use trtsmith::*;

use crate::harness::*;

pub fn mlp() -> Graph {
    let (net, w) = (Network::new(), Weights::random(0));
    net.output(
        "y",
        net.input::<f32>("x", (n(), 16)).fully_connected(w.at("a"), 32).relu().fully_connected(w.at("b"), 4),
    );
    net.finish().unwrap()
}

pub fn batches(most: usize) -> Profile {
    Profile::new().dim(n(), 1..=most, 1)
}

pub fn build(graph: &Graph, options: impl Into<BuildOptions>) -> Result<Plan> {
    TensorRt::load().unwrap().build(graph, options)
}

#[test]
fn profiles_are_checked_before_the_build() {
    assert_fails(build(&mlp(), Profile::new()), &["no range for the dim `n`"]);
    assert_fails(build(&mlp(), batches(4).fixed(Dim::named("m"), 1)), &["no dim `m`", "[n]"]);
    assert_fails(build(&mlp(), Profile::new().dim(n(), 1..=4, 5)), &["1:5:4", "min <= opt <= max"]);
    assert_fails(build(&mlp(), batches(1 << 39)), &["more than 2^40 elements"]);
}

#[test]
fn a_guard_broken_at_one_end_of_a_profile_is_an_error() {
    let net = Network::new();
    net.output("y", net.input::<f32>("x", [n()]).reshape((-1, 2)));
    let graph = net.finish().unwrap();
    assert_fails(build(&graph, Profile::new().dim(n(), 2..=7, 4)), &[file!(), "same number of elements, but n = 7"]);
    build(&graph, Profile::new().dim(n(), 2..=8, 4)).unwrap();
}

#[test]
fn options_reach_the_plan_or_are_refused() {
    let options = || BuildOptions::from(batches(4));
    let plan = build(
        &mlp(),
        options().profile(batches(64)).architectures([89, 86]).workspace_bytes(1 << 28).optimization_level(0),
    )
    .unwrap();
    assert_eq!(plan.info().unwrap().profiles(), [batches(4), batches(64)]);
    let [plain, again, tf32, targeted] = [options(), options(), options().tf32(true), options().architectures([86])]
        .map(|options| build(&mlp(), options).unwrap());
    assert_eq!(plain.bytes(), again.bytes());
    assert!(plain.bytes() != tf32.bytes() && plain.bytes() != targeted.bytes());
    assert_fails(build(&mlp(), options().architectures([90])), &["no target architecture 90"]);
    assert_fails(build(&mlp(), options().optimization_level(6)), &["from 0 to 5"]);
}

#[test]
fn a_layer_beyond_the_release_names_the_line_and_the_release() {
    let net = Network::new();
    net.output("y", net.input::<f32>("x", [5000]).top_k(0, 4000).0);
    assert_fails(build(&net.finish().unwrap(), Profile::new()), &[file!(), "TensorRT", "k = 4000", "3840"]);
}

#[test]
fn progress_is_reported_and_can_cancel() {
    let phases = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&phases);
    let watching = BuildOptions::from(batches(4)).on_progress(move |progress| {
        seen.lock().unwrap().push(progress.done <= progress.total);
        ControlFlow::Continue(())
    });
    build(&mlp(), watching).unwrap();
    assert!(phases.lock().unwrap().len() > 2 && phases.lock().unwrap().iter().all(|&is_sane| is_sane));
    let cancelling = BuildOptions::from(batches(4)).on_progress(|_| ControlFlow::Break(()));
    std::assert_matches!(build(&mlp(), cancelling), Err(Error::Cancelled));
}

#[test]
#[should_panic(expected = "from the callback")]
fn a_panic_in_a_callback_reaches_the_caller_and_does_not_abort() {
    let _ = build(&mlp(), BuildOptions::from(batches(4)).on_progress(|_| panic!("from the callback")));
}

#[test]
fn a_failed_write_fails_the_build() {
    let mut too_small = io::Cursor::new([0u8; 1000]);
    assert_fails(TensorRt::load().unwrap().build_into(&mlp(), batches(4), &mut too_small), &["cannot write the plan"]);
}

#[test]
fn any_scope_name_builds() {
    let net = Network::new();
    let x = net.input::<f32>("x", [2]);
    let names = ["a\0b#1".to_owned(), "é".repeat(5000), "same".into(), "same".into()];
    net.output("y", names.iter().fold(x, |x, name| net.scope(name, || x.tanh())));
    assert!(!build(&net.finish().unwrap(), Profile::new()).unwrap().bytes().is_empty());
}

everywhere! {
    fn a_long_chain_does_not_overflow_the_stack(on) {
        // Test threads have 2 MiB, on which TensorRT dies at 700 layers.
        let net = Network::new();
        let step = net.input::<f32>("step", [n()]);
        net.output("y", (0..1000).fold(step, |total, _| total + step));
        on.expect(net, EXACT, [(tensors!(step = counting(&[2])), tensors!(y = ndarray::array![0f32, 1001.]))]);
    }
}

#[test]
fn a_library_that_is_not_tensorrt_is_named() {
    let folder = tempfile::tempdir().unwrap();
    assert_fails(TensorRt::load_from(folder.path()), &["no TensorRT library in", folder.path().to_str().unwrap()]);
    std::fs::write(folder.path().join("libnvinfer.so.11"), "text").unwrap();
    assert_fails(TensorRt::load_from(folder.path()), &["libnvinfer.so.11 cannot be opened"]);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let libc = maps.split_whitespace().find(|word| word.contains("/libc.so")).unwrap();
    assert_fails(TensorRt::load_from(libc), &["it has no getInferLibVersion"]);
}
