//! NMS and YOLO.

use anyhow::Result;
use trtsmith::Network;
use trtsmith_layers::detection::{BoxFormat, CandidateLimit, Nms, yolo_decode};

use crate::case::{Case, symbolic};

const BATCH: [(usize, &str); 1] = [(0, "batch")];

pub fn nms(case: &Case) -> Result<()> {
    let (limit, flag) = (case.parameter("top_k")?, |key| anyhow::Ok(case.optional(key)?.unwrap_or(false)));
    let per_class = Nms {
        score_threshold: case.parameter("score_threshold")?,
        iou_threshold: case.parameter("iou_threshold")?,
        inclusive: false,
        candidates: CandidateLimit::PerClass(limit),
        max_detections: case.parameter("keep_top_k")?,
        box_format: if case.text("box_format").is_ok_and(|format| format == "cxcywh") {
            BoxFormat::Centres
        } else {
            BoxFormat::Corners
        },
        plus_one: case.optional::<f32>("pixel_offset")? == Some(1.0),
        background_class: case.optional::<i64>("background_class")?.and_then(|class| class.try_into().ok()),
        class_agnostic: flag("class_agnostic")?,
        clip: flag("clip_boxes")?,
    };
    let per_image = Nms { candidates: CandidateLimit::PerImage(limit), ..per_class };
    for (variant, nms) in
        [("", per_class), ("per_image.", per_image), ("inclusive.", Nms { inclusive: true, ..per_image })]
    {
        let (inputs, expected) = (case.under("input."), case.under(&format!("output.{variant}")));
        let expected: trtsmith::Outputs = expected
            .iter()
            .filter(|(name, _)| !name.contains('.'))
            .map(|(name, tensor)| (name, tensor.clone()))
            .collect();
        if expected.iter().count() == 0 {
            continue;
        }
        // The outputs take the inputs' names.
        let (net, inputs) = (
            Network::new(),
            trtsmith::Inputs::from_iter(inputs.iter().map(|(name, tensor)| (format!("all_{name}"), tensor.clone()))),
        );
        let input = |name| inputs.get(name).map(|tensor| net.input::<f32>(name, symbolic(tensor, &BATCH)));
        match input("all_prediction") {
            Ok(prediction) => nms.apply_to_yolo(prediction),
            Err(_) => nms.apply(input("all_boxes")?, input("all_scores")?),
        }
        .declare_outputs();
        case.check_against(&net.finish()?, &inputs, &expected, |_| Ok(()))
            .map_err(|error| error.context(format!("output.{variant}*")))?;
    }
    Ok(())
}

pub fn decode(case: &Case) -> Result<()> {
    let (net, strides, anchors) =
        (Network::new(), case.parameter::<Vec<f64>>("strides")?, case.parameter::<Vec<Vec<[f32; 2]>>>("anchors")?);
    let mut levels = Vec::new();
    for (level, (stride, anchors)) in strides.into_iter().zip(anchors).enumerate() {
        let shape = symbolic(case.tensors.get(&format!("input.level{level}"))?, &BATCH);
        levels.push(yolo_decode(net.input::<f32>(&format!("level{level}"), shape), stride, &anchors));
    }
    net.output("prediction", net.concat(levels, 1));
    case.check(net)
}
