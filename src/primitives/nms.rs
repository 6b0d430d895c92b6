//! TensorRT's own NMS layer.

use super::prelude::*;
use crate::Error;

/// TensorRT's limit on the candidates of an image.
const MAX_CANDIDATES: usize = 5000;

/// The options of TensorRT's NMS layer, which TensorRT-RTX cannot build. `trtsmith-layers` has the whole head.
#[derive(Clone, Copy, Debug)]
pub struct NmsLayer {
    /// A candidate's score must exceed this.
    pub score_threshold: f32,
    /// An overlap above this suppresses.
    pub iou_threshold: f32,
    /// How many of each image's best candidates are considered, up to 5,000.
    pub candidates: usize,
    /// How many boxes are kept for each class of each image.
    pub max_per_class: usize,
}

impl NmsLayer {
    /// The rows (image, class, box) of the kept boxes, by image and then by falling score, padded with -1 to the most
    /// that there can be. Ties go in no stated order.
    ///
    /// `corners` is `[batch, boxes, 4]` or `[batch, boxes, classes, 4]`, and `scores` is `[batch, boxes, classes]`. The
    /// CPU cannot evaluate it, unless it is inside [`Network::with_reference`].
    #[track_caller]
    pub fn select<'n>(self, corners: Tensor<'n, f32>, scores: Tensor<'n, f32>) -> Tensor<'n, i32> {
        corners.network().add(self, &[corners.handle, scores.handle])
    }
}

impl std::hash::Hash for NmsLayer {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        ([self.score_threshold, self.iou_threshold].map(f32::to_bits), self.candidates, self.max_per_class).hash(state);
    }
}

impl Primitive for NmsLayer {
    fn name(&self) -> &'static str {
        "nms_layer"
    }

    fn needs_tensorrt(&self) -> bool {
        true
    }

    fn infer(&self, net: &Network, inputs: &[TensorType]) -> Rule {
        let (corners, &[batch, boxes, classes]) = (&inputs[0].shape, &inputs[1].shape[..]) else {
            return Err("the scores must be [batch, boxes, classes]".into());
        };
        let expected =
            if corners.len() == 4 { (batch, boxes, classes, 4).into() } else { Shape::from((batch, boxes, 4)) };
        net.same_shape(corners, &expected, "the corners and what the scores need")?;
        if !(1..=MAX_CANDIDATES).contains(&self.candidates) {
            return Err(format!("the layer takes 1 to {MAX_CANDIDATES} candidates, not {}", self.candidates));
        }
        Ok(vec![TensorType::new(DType::I32, (batch * (classes * self.max_per_class).min(self.candidates), 3))])
    }

    fn eval(&self, _: &mut Step) -> Result<Vec<HostTensor>> {
        Err(Error::Tensor(
            "the CPU cannot evaluate TensorRT's NMS layer; give it a reference with `with_reference`".into(),
        ))
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        if !cx.capabilities.data_dependent_layers {
            return Err(cx.unsupported("its own NMS layer; use the portable head"));
        }
        let most = cx.constant(HostTensor::new([], vec![self.max_per_class.min(MAX_CANDIDATES) as i32]))?;
        let [iou, score] =
            [self.iou_threshold, self.score_threshold].map(|x| cx.constant(HostTensor::new([], vec![x])));
        let inputs = [site.inputs[0], site.inputs[1], most, iou?, score?].map(|input| input.id);
        let kept = cx.add(|net| net.add_nms(&inputs, self.candidates as i32))?;
        // Appending whole padding and cutting is right even if nothing was kept.
        let shape = &site.output().shape;
        Ok(vec![cx.narrow(cx.concat(&[kept, cx.fill(site.output(), Scalar::Int(-1))?], 0)?, shape, 0, 0, shape[0])?])
    }
}
