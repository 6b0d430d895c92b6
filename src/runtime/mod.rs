//! Running plans on the GPU.

mod device_tensor;
mod engine;
mod gpu;
mod session;

pub use device_tensor::DeviceTensor;
pub use engine::Engine;
pub use gpu::Gpu;
pub use session::{Call, Session, SessionOptions};
