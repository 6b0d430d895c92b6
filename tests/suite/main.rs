//! The integration tests, in one binary so that they link once.

#[path = "../support/affine.rs"]
mod affine;
#[macro_use]
mod harness;
#[path = "../support/target.rs"]
mod target;

mod bad_input;
mod building;
mod caching;
mod checkpoints;
mod comparing;
mod detection;
mod drawing;
mod errors;
mod evaluation;
mod fused_plans;
mod imports;
mod kernels;
mod launching;
mod nms_routes;
mod plan_files;
mod plugins;
mod precision;
mod quantization;
mod random;
mod recommender;
mod releases;
mod reported_faults;
mod running;
mod semantics;
mod serving;
mod strain;
mod triton;
