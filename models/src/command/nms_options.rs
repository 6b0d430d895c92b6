//! The options of `build yolo-nms`.

use trtsmith_layers::detection::{BoxFormat, CandidateLimit, Nms};

#[derive(clap::Args)]
#[command(next_help_heading = "yolo-nms")]
pub struct NmsOptions {
    /// A candidate's score must exceed this
    #[arg(long, default_value_t = Nms::default().score_threshold, value_name = "SCORE")]
    score_threshold: f32,
    /// An overlap above this suppresses
    #[arg(long, default_value_t = Nms::default().iou_threshold, value_name = "IOU")]
    iou_threshold: f32,
    /// How many of each image's best candidates are considered
    #[arg(long, default_value_t = 1024, value_name = "N")]
    candidates: usize,
    /// The length of the outputs
    #[arg(long, default_value_t = Nms::default().max_detections, value_name = "N")]
    max_detections: usize,
    /// The detector gives corners, and not centres and sizes as stock YOLOv5 does
    #[arg(long)]
    corners: bool,
    /// Let boxes of different classes suppress each other
    #[arg(long)]
    class_agnostic: bool,
}

impl NmsOptions {
    pub fn nms(&self) -> Nms {
        let NmsOptions { score_threshold, iou_threshold, candidates, max_detections, corners, class_agnostic } = *self;
        let (candidates, box_format) =
            (CandidateLimit::PerImage(candidates), if corners { BoxFormat::Corners } else { BoxFormat::Centres });
        Nms { score_threshold, iou_threshold, candidates, max_detections, box_format, class_agnostic, ..Nms::default() }
    }
}
