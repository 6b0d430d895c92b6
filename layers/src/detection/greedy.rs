//! Greedy suppression in parallel.
//!
//! A candidate is kept if no kept one before it overlaps it. Applying that rule to all at once settles at least one
//! more candidate each round, and in practice all of them within a few, so it is repeated until nothing changes.

use trtsmith::Tensor;

use super::candidates::{Candidates, NONE};
use super::{CandidateLimit, Nms};
use crate::fixed;

/// How many candidates are compared with each other at once. The work grows with its square.
const GROUP: usize = 1024;
/// Testing for the end makes the host wait for the GPU, which costs more than a round.
const ROUNDS_PER_TEST: usize = 2;
/// Enough for most scenes. What is then unsettled goes into the next group.
const ROUNDS_PER_GROUP: usize = 4;

/// Some candidates, with their corners.
type Placed<'n> = (Candidates<'n>, Tensor<'n, f32>);

/// Returns the number kept and the first `max_detections` of them.
pub(super) fn suppress<'n>(
    nms: &Nms,
    all: Candidates<'n>,
    corners: impl Fn(Candidates<'n>) -> Tensor<'n, f32>,
) -> Result<(Tensor<'n, i32>, Candidates<'n>), String> {
    let (net, [batch, slots], most) = (all.scores.network(), all.scores.dims(), nms.max_detections);
    let (slots, place) = (fixed(slots, "number of candidates")?, |some| (some, corners(some)));
    let start = (net.full::<i32>((batch, 1), 0), net.full::<i32>((batch, most), slots));
    // Adds the survivors among the slots of `group` to the count and the slots kept so far.
    let append =
        |(count, kept): (Tensor<'n, i32>, Tensor<'n, i32>), group: Tensor<'n, i32>, survives: Tensor<'n, bool>| {
            let totals = count + survives.cast::<i32>().cumsum(1);
            (totals.narrow(1, -1, 1).minimum(most), kept.scatter(1, survives.select(totals - 1, most), group))
        };

    let in_groups = |nests_loops: bool| {
        // Take the best of those left, a group at a time, until the outputs are full.
        let goes_on =
            |(left, (count, _)): (Tensor<'n, f32>, (Tensor<'n, i32>, _))| (left.gt(NONE) & count.lt(most)).any(..);
        let next_group = |(left, state): (Tensor<'n, f32>, (Tensor<'n, i32>, Tensor<'n, i32>))| {
            let (scores, group) = left.top_k(1, GROUP.min(slots));
            let (some, earlier) = (place(Candidates { scores, ..all.at(group.cast()) }), all.at(state.1));
            let is_covered = (overlaps(nms, some, place(earlier)) & earlier.is_real().unsqueeze(1)).any(2);
            let contest = Contest::among(nms, some, some.0.is_real() & !is_covered);
            let (unsettled, survives) = if nests_loops {
                (net.full(group.shape(), NONE), contest.settle())
            } else {
                let (survives, is_settled) = contest.settle_the_first();
                ((contest.alive & !is_settled).select(scores, NONE), survives & is_settled)
            };
            (left.scatter(1, group, unsettled), append(state, group.cast(), survives))
        };
        net.while_loop((all.scores, start), goes_on, next_group).1
    };
    let (count, kept) = if slots <= GROUP && matches!(nms.candidates, CandidateLimit::PerImage(_)) {
        let group = net.arange(slots).cast().expand((batch, slots));
        append(start, group, Contest::among(nms, place(all), all.is_real()).settle())
    } else {
        // Not every release can nest loops. Doing without costs a new group for every few links of a chain of overlaps.
        net.with_reference(|| in_groups(false), || in_groups(true))
    };
    Ok((count.squeeze(1), all.at(kept)))
}

/// Candidates in order, of which those that are `alive` may suppress each other.
#[derive(Clone, Copy)]
struct Contest<'n> {
    alive: Tensor<'n, bool>,
    threats: Tensor<'n, bool>,
}

impl<'n> Contest<'n> {
    fn among(nms: &Nms, some: Placed<'n>, alive: Tensor<'n, bool>) -> Self {
        Contest { alive, threats: overlaps(nms, some, some).tril(-1) }
    }

    /// Those kept before and after the last of `count` more rounds.
    fn rounds(self, count: usize, kept: Tensor<'n, bool>) -> (Tensor<'n, bool>, Tensor<'n, bool>) {
        (0..count).fold((kept, kept), |(_, last), _| (last, self.alive & !(self.threats & last.unsqueeze(1)).any(2)))
    }

    /// The survivors.
    fn settle(self) -> Tensor<'n, bool> {
        let (net, rounds) = (self.alive.network(), |kept| self.rounds(ROUNDS_PER_TEST, kept));
        net.while_loop(rounds(self.alive), |(before, after)| (before ^ after).any(..), |(_, kept)| rounds(kept)).1
    }

    /// The survivors so far, and where that is final: before the first change of the last round.
    fn settle_the_first(self) -> (Tensor<'n, bool>, Tensor<'n, bool>) {
        let (before, after) = self.rounds(ROUNDS_PER_GROUP, self.alive);
        let place = after.network().arange(after.size(1)).cast::<i32>();
        (after, place.lt((before ^ after).select::<i32>(place, GROUP).min_keepdim(1)))
    }
}

/// `[batch, i, j]`: whether `a[i]` and `b[j]` are close enough for one to suppress the other.
fn overlaps<'n>(nms: &Nms, a: Placed<'n>, b: Placed<'n>) -> Tensor<'n, bool> {
    let extra = i32::from(nms.plus_one);
    let extent = |corners: Tensor<'n, f32>, side: usize, new_axis: isize| {
        let [first, second] = [side, side + 2].map(|at| corners.index(2, at).unsqueeze(new_axis));
        let is_ordered = first.lt(second);
        (is_ordered.select::<f32>(first, second), is_ordered.select::<f32>(second, first))
    };
    let [(common_x, a_x, b_x), (common_y, a_y, b_y)] = [0, 1].map(|side| {
        let ((a_low, a_high), (b_low, b_high)) = (extent(a.1, side, 2), extent(b.1, side, 1));
        // Cheaper than `minimum` and `maximum`, which look for NaN. A NaN corner still reaches the areas.
        let (low, high) =
            (a_low.gt(b_low).select::<f32>(a_low, b_low), a_high.lt(b_high).select::<f32>(a_high, b_high));
        ((high - low + extra).relu(), a_high - a_low + extra, b_high - b_low + extra)
    });
    let common = common_x * common_y;
    let is_close = nms.passes(common.gt(0).select(common / (a_x * a_y + b_x * b_y - common), 0), nms.iou_threshold);
    if nms.class_agnostic { is_close } else { is_close & a.0.classes.unsqueeze(2).eq(b.0.classes.unsqueeze(1)) }
}
