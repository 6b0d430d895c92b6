//! Running plans on the GPU.

mod engine;
mod gpu;
mod session;

pub use engine::Engine;
pub use gpu::Gpu;
pub use session::{Call, Session, SessionOptions};
