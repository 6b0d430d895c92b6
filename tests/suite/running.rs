//! Engines and sessions. Every test here needs a GPU.

use trtsmith::*;

use crate::building::{batches, build, mlp};
use crate::harness::*;

fn engine(plan: &Plan) -> Engine {
    TensorRt::load().unwrap().engine(plan).unwrap()
}

fn check_batch(session: &mut Session, batch: usize) {
    let inputs = tensors!(x = noise(&[batch, 16], batch as u64));
    F32.check(session.run(&inputs).unwrap().get("y").unwrap(), mlp().eval(&inputs).unwrap().get("y").unwrap()).unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn sessions_interleave_on_one_profile_and_on_two() {
    let engine = engine(&build(&mlp(), BuildOptions::from(batches(4)).profile(batches(64))).unwrap());
    let on = |profile| engine.session_with(SessionOptions::new().profile(profile)).unwrap();
    let mut sessions = [on(0), on(0), on(1), engine.session().unwrap()];
    drop(engine);
    for round in [[1, 4, 50, 2], [3, 2, 7, 64], [4, 1, 64, 3]] {
        sessions.iter_mut().zip(round).for_each(|(session, batch)| check_batch(session, batch));
    }
    std::thread::scope(|scope| {
        for mut session in sessions {
            scope.spawn(move || (0..50).for_each(|call| check_batch(&mut session, 1 + call % 4)));
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_batch_outside_the_profile_is_refused_and_the_next_call_works() {
    let plan = build(&mlp(), batches(4)).unwrap();
    for plan in [Plan::from_bytes(plan.bytes().to_vec()), plan] {
        let mut session = engine(&plan).session().unwrap();
        assert_fails(session.run(&tensors!(x = noise(&[10, 16], 0))), &["= 10 is outside the range 1..=4"]);
        assert_fails(session.run(&tensors!(x = noise(&[2, 17], 0))), &["16], but it is f32 [2, 17]"]);
        assert_fails(session.run(&tensors!(z = noise(&[2, 16], 0))), &["no input `z`", "x: f32"]);
        check_batch(&mut session, 2);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_plan_keeps_its_guards_without_its_companion() {
    let net = Network::new();
    net.assert_equal(n() % 2, 0, "n must be even");
    net.output("y", net.input::<f32>("x", [n()]) + 1);
    let plan = build(&net.finish().unwrap(), Profile::new().dim(n(), 2..=8, 4)).unwrap();
    for plan in [Plan::from_bytes(plan.bytes().to_vec()), plan] {
        let mut session = engine(&plan).session().unwrap();
        assert_fails(session.run(&tensors!(x = counting(&[3]))), &["n must be even"]);
        assert_eq!(session.run(&tensors!(x = counting(&[2]))).unwrap(), tensors!(y = ndarray::array![1f32, 2.]));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn half_a_plan_and_another_kind_of_file_are_errors() {
    let plan = build(&mlp(), batches(4)).unwrap();
    for bytes in [plan.bytes()[..plan.bytes().len() / 2].to_vec(), b"\x08\x07\x12\x07pytorch".repeat(100), vec![0]] {
        assert_fails(TensorRt::load().unwrap().engine(&Plan::from_bytes(bytes)), &["cannot load the plan"]);
    }
}
