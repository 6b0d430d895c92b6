//! The integration tests, in one binary so that they link once.

#[macro_use]
mod harness;
#[path = "../support/target.rs"]
mod target;

mod building;
mod checkpoints;
mod errors;
mod plan_files;
mod precision;
mod random;
mod reported_faults;
mod running;
mod semantics;
