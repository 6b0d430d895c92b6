//! The integration tests, in one binary so that they link once.

#[macro_use]
mod harness;
#[path = "../support/target.rs"]
mod target;

mod building;
mod checkpoints;
mod detection;
mod errors;
mod imports;
mod plan_files;
mod precision;
mod random;
mod recommender;
mod reported_faults;
mod running;
mod semantics;
mod strain;
