//! Choosing the candidates that suppression looks at.

use trtsmith::{Dim, Tensor};

use super::{CandidateLimit, Nms};
use crate::fixed;

/// The score of a slot with no candidate.
pub(super) const NONE: f64 = f64::NEG_INFINITY;

/// `[batch, slots]` each. Of candidates with equal scores, the one that goes first is in the earlier slot.
#[derive(Clone, Copy)]
pub(super) struct Candidates<'n> {
    pub scores: Tensor<'n, f32>,
    pub classes: Tensor<'n, i32>,
    pub rows: Tensor<'n, i32>,
}

/// The best `limit` along the last axis, or all of them if there are certainly fewer.
fn top(scores: Tensor<f32>, limit: usize) -> (Tensor<f32>, Tensor<i32>) {
    let length = scores.size(-1);
    let k = length.value().map_or(limit, |length| limit.min(length.max(1) as usize));
    let missing = (Dim::from(k) - length).max(0);
    let (best, places) = if missing == 0 { scores } else { scores.pad(-1, 0, missing, NONE) }.top_k(-1, k);
    (best, places.cast())
}

impl<'n> Candidates<'n> {
    pub fn best(nms: &Nms, scores: Tensor<'n, f32>) -> Result<Self, String> {
        let (net, [batch, rows, classes]) = (scores.network(), scores.dims());
        let class = net.arange(classes).cast::<i32>();
        let passes = nms.passes(scores, nms.score_threshold);
        let scores =
            nms.background_class.map_or(passes, |background| passes & class.ne(background)).select(scores, NONE);
        Ok(match nms.candidates {
            CandidateLimit::PerClass(limit) => {
                let (scores, rows) = top(scores.transpose(1, 2), limit);
                let classes = class.unsqueeze(1).expand(rows.shape());
                Candidates { scores: scores.flatten(1, 2), classes: classes.flatten(1, 2), rows: rows.flatten(1, 2) }
            }
            CandidateLimit::PerImage(limit) => {
                // Sorting every score is the slow part, so with many rows only the promising ones go on.
                let is_large = rows.value().is_none_or(|rows| rows as usize / 4 > limit)
                    && fixed(classes, "number of classes")? > 4;
                let shortlist = is_large.then(|| promising_rows(scores, limit));
                let scores = shortlist.map_or(scores, |rows| {
                    let picked = scores.gather_elements(1, rows.unsqueeze(2).expand((batch, limit, classes)));
                    rows.lt(scores.size(1)).unsqueeze(2).select(picked, NONE)
                });
                let ((best, places), per_class) =
                    (top(scores.transpose(1, 2).flatten(1, 2), limit), scores.size(1).max(1));
                let (classes, rows) = (places.div_trunc(per_class), places.fmod(per_class));
                Candidates {
                    scores: best,
                    classes,
                    rows: shortlist.map_or(rows, |shortlist| shortlist.gather_elements(1, rows)),
                }
            }
        })
    }

    pub fn is_real(self) -> Tensor<'n, bool> {
        self.scores.gt(NONE)
    }

    /// The candidates in these slots. A slot past the end holds none.
    pub fn at(self, slots: Tensor<'n, i32>) -> Self {
        let scores = slots.lt(self.scores.size(1)).select(self.scores.gather_elements(1, slots), NONE);
        Candidates {
            scores,
            classes: self.classes.gather_elements(1, slots),
            rows: self.rows.gather_elements(1, slots),
        }
    }
}

/// In ascending order, the `limit` rows whose own best candidates come first. They hold the best `limit` candidates.
fn promising_rows(scores: Tensor<f32>, limit: usize) -> Tensor<i32> {
    let (best, class) = (scores.max(2), scores.argmax(2).cast::<f32>());
    let cutoff = top(best, limit).0.narrow(1, -1, 1);
    // Rows that tie at the cut-off go by their best class, which a sort by score alone would ignore.
    let rows = top(best.gt(cutoff).select(1, best.eq(cutoff).select(-class, NONE)), limit).1;
    rows.bottom_k(1, limit).0
}
