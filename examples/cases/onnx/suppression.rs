//! NonMaxSuppression, whose rows of (image, class, box) are put together from the head's padded outputs.

use anyhow::Result;
use trtsmith::ndarray::Array2;
use trtsmith::{Network, Shape};
use trtsmith_layers::detection::{BoxFormat, CandidateLimit, Nms};

use super::Node;

pub fn run(node: &Node) -> Result<()> {
    let &[images, classes, rows] = node.shape(1)? else { anyhow::bail!("the scores must have three axes") };
    let threshold =
        |index, default| if node.has(index) { node.values::<f32>(index).map(|values| values[0]) } else { Ok(default) };
    let most = node.integers(2, "")?.map_or(0, |most| most[0].clamp(0, rows as isize) as usize);
    let nms = Nms {
        iou_threshold: threshold(3, 0.0)?,
        score_threshold: threshold(4, f32::NEG_INFINITY)?,
        candidates: CandidateLimit::PerImage(rows.max(1)),
        max_detections: most.max(1),
        box_format: if node.flag("center_point_box")? { BoxFormat::Centres } else { BoxFormat::Corners },
        ..Nms::default()
    };
    // ONNX limits each class separately, so each is an image of its own.
    let net = Network::new();
    let boxes = net.input::<f32>("0", Shape::from(node.shape(0)?)).unsqueeze(1).expand((images, classes, rows, 4));
    let scores = net.input::<f32>("1", (images, classes, rows)).reshape((images * classes, rows, 1));
    net.output("kept", nms.apply(boxes.flatten(0, 1), scores).indices);
    let inputs = [("0", node.tensor(0)?.clone()), ("1", node.tensor(1)?.clone())].into_iter().collect();
    let Some(mut outputs) = node.case.run(&net.finish()?, &inputs)? else { return Ok(()) };

    let kept = outputs.take::<i32>("kept")?;
    let kept = kept.indexed_iter().filter(|(at, row)| **row >= 0 && at[1] < most);
    let rows = Vec::from_iter(kept.map(|(at, &row)| [(at[0] / classes) as i64, (at[0] % classes) as i64, row.into()]));
    node.case.tolerance()?.check(&Array2::from(rows).into(), node.case.tensors.get("output.0")?)
}
