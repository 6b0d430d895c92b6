//! Object detection: YOLO's decoding, and non-maximum suppression with fixed-size outputs.
//!
//! ```
//! use trtsmith::{Dim, Network};
//! use trtsmith_layers::detection::{BoxFormat, Nms};
//!
//! let net = Network::new();
//! let prediction = net.input::<f32>("prediction", (Dim::named("batch"), 25200, 85));
//! let nms = Nms { box_format: BoxFormat::Centres, ..Nms::default() };
//! nms.apply_to_yolo(prediction).declare_outputs();
//! assert_eq!(net.finish()?.outputs()[1].to_string(), "boxes: f32 [batch, 100, 4]");
//! # Ok::<(), trtsmith::Error>(())
//! ```

mod candidates;
mod greedy;
mod nms;
mod yolo;

pub use nms::{BoxFormat, CandidateLimit, Detections, Nms};
pub use yolo::yolo_decode;
