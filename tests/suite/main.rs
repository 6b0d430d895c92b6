//! The integration tests, in one binary so that they link once.

#[macro_use]
mod harness;
#[path = "../support/target.rs"]
mod target;

mod random;
mod building;
mod checkpoints;
mod errors;
mod plan_files;
mod precision;
mod reported_faults;
mod running;
mod semantics;
