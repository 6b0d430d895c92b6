//! NMS against a plain greedy loop.

use trtsmith::ndarray::{Array1, Array2, Array3, ArrayView2, Axis, array, s};
use trtsmith::*;
use trtsmith_layers::detection::{CandidateLimit, Nms};

use crate::harness::*;

fn graph(nms: &Nms, rows: Dim, classes: usize) -> Graph {
    let net = Network::new();
    nms.apply(net.input::<f32>("all_boxes", (n(), rows, 4)), net.input("all_scores", (n(), rows, classes)))
        .declare_outputs();
    net.finish().unwrap()
}

/// The kept (score, class, row) of one image.
fn greedy(nms: &Nms, boxes: ArrayView2<f32>, scores: ArrayView2<f32>) -> Vec<(f32, usize, usize)> {
    let passes = |value, threshold| value > threshold || (nms.inclusive && value == threshold);
    let mut candidates = Vec::from_iter(scores.indexed_iter().map(|((row, class), &score)| (score, class, row)));
    candidates.retain(|&(score, class, _)| passes(score, nms.score_threshold) && Some(class) != nms.background_class);
    candidates.sort_by(|a, b| b.0.total_cmp(&a.0).then((a.1, a.2).cmp(&(b.1, b.2))));
    let (mut seen, mut kept) = (vec![0; scores.ncols()], Vec::<(f32, usize, usize)>::new());
    let extra = f32::from(u8::from(nms.plus_one));
    let iou = |a: usize, b: usize| {
        let side = |row: usize, axis: usize| {
            (boxes[[row, axis]].min(boxes[[row, axis + 2]]), boxes[[row, axis]].max(boxes[[row, axis + 2]]))
        };
        let area = |row| (side(row, 0).1 - side(row, 0).0 + extra) * (side(row, 1).1 - side(row, 1).0 + extra);
        let common: f32 = [0, 1]
            .map(|axis| (side(a, axis).1.min(side(b, axis).1) - side(a, axis).0.max(side(b, axis).0) + extra).max(0.0))
            .iter()
            .product();
        if common > 0.0 { common / (area(a) + area(b) - common) } else { 0.0 }
    };
    for (score, class, row) in candidates {
        let (counter, limit) = match nms.candidates {
            CandidateLimit::PerClass(limit) => (&mut seen[class], limit),
            CandidateLimit::PerImage(limit) => (&mut seen[0], limit),
        };
        *counter += 1;
        let is_free = kept
            .iter()
            .all(|other| !((nms.class_agnostic || other.1 == class) && passes(iou(row, other.2), nms.iou_threshold)));
        if *counter <= limit && is_free && kept.len() < nms.max_detections {
            kept.push((score, class, row));
        }
    }
    kept
}

fn run(nms: &Nms, boxes: Array3<f32>, scores: Array3<f32>) -> (Inputs, Outputs) {
    let kept =
        Vec::from_iter(boxes.outer_iter().zip(scores.outer_iter()).map(|(boxes, scores)| greedy(nms, boxes, scores)));
    let (shape, at) = ((kept.len(), nms.max_detections), |(image, slot): (usize, usize)| kept[image].get(slot));
    let expected = tensors!(
        num_detections = Array1::from_iter(kept.iter().map(|kept| kept.len() as i32)),
        boxes = Array3::from_shape_fn((shape.0, shape.1, 4), |(image, slot, side)| at((image, slot))
            .map_or(0.0, |kept| boxes[[image, kept.2, side]])),
        scores = Array2::from_shape_fn(shape, |place| at(place).map_or(0.0, |kept| kept.0)),
        classes = Array2::from_shape_fn(shape, |place| at(place).map_or(-1, |kept| kept.1 as i32)),
        indices = Array2::from_shape_fn(shape, |place| at(place).map_or(-1, |kept| kept.2 as i32)),
    );
    (tensors!(all_boxes = boxes, all_scores = scores), expected)
}

everywhere! {
    fn random_scenes_match_the_greedy_loop(on) {
        for seed in 0..[200, 6, 16][on as usize] {
            // Coarse coordinates and scores make ties, repeated boxes and empty boxes common.
            let mut random = fastrand::Rng::with_seed(seed);
            let (rows, classes, limit) = (random.usize(1..400), random.usize(1..9), [3, 20, 300][random.usize(..3)]);
            let nms = Nms {
                score_threshold: [0.0, 0.5][random.usize(..2)],
                iou_threshold: [0.0, 0.25, 0.5][random.usize(..3)],
                inclusive: random.bool(),
                candidates: if random.bool() { CandidateLimit::PerClass(limit) } else { CandidateLimit::PerImage(limit) },
                max_detections: [1, 30, 500][random.usize(..3)],
                plus_one: random.bool(),
                background_class: random.bool().then_some(0),
                class_agnostic: random.bool(),
                ..Nms::default()
            };
            let (is_dynamic, mut profile) = (random.bool(), Profile::new().dim(n(), 1..=3, 2));
            if is_dynamic {
                profile = profile.dim(Dim::named("rows"), 1..=400, rows);
            }
            let runs = [2, 3].map(|images| {
                let boxes = Array3::from_shape_simple_fn((images, rows, 4), || f32::from(random.u8(..16)));
                run(&nms, boxes, Array3::from_shape_simple_fn((images, rows, classes), || f32::from(random.u8(..32)) / 32.0))
            });
            println!("seed {seed}: {nms:?}");
            on.expect_with(&graph(&nms, if is_dynamic { Dim::named("rows") } else { rows.into() }, classes), profile, EXACT, runs);
        }
    }

    fn a_long_chain_of_overlaps_is_followed_to_its_end(on) {
        // Each box suppresses only the next, so no fixed number of rounds would do.
        for candidates in [CandidateLimit::PerImage(1024), CandidateLimit::PerClass(1024)] {
            let nms = Nms { iou_threshold: 0.3, candidates, ..Nms::default() };
            let boxes = Array3::from_shape_fn((1, 150, 4), |(_, row, side)| [row, 0, row + 2, 1][side] as f32);
            let chain = run(&nms, boxes, Array3::from_shape_fn((1, 150, 1), |(_, row, _)| 1.0 - row as f32 / 300.0));
            assert_eq!(chain.1.get("num_detections").unwrap(), &array![75].into());
            on.expect_with(&graph(&nms, 150.into(), 1), Profile::new().fixed(n(), 1), EXACT, [chain]);
        }
    }

    fn nothing_is_stale_after_a_run_that_found_boxes(on) {
        let (nms, boxes) = (Nms::default(), array![[[0f32, 0., 640., 480.], [700., 0., 800., 9.]]]);
        let runs = [0.9, 0.1].map(|score| run(&nms, boxes.clone(), Array3::from_elem((1, 2, 1), score)));
        // Pixel boxes are not clipped, and an empty result is all padding.
        assert_eq!(runs[0].1.get("boxes").unwrap().view::<f32>().unwrap().slice(s![.., ..2, ..]), boxes);
        assert_eq!(runs[1].1.get("classes").unwrap().view::<i32>().unwrap().sum_axis(Axis(1))[0], -100);
        on.expect_with(&graph(&nms, 2.into(), 1), Profile::new().fixed(n(), 1), EXACT, runs);
    }
}

#[test]
fn a_candidate_limit_beyond_tensorrts_is_an_error_and_not_a_cut() {
    let graph = graph(&Nms { candidates: CandidateLimit::PerImage(5000), ..Nms::default() }, 6000.into(), 1);
    assert_fails(TensorRt::load().unwrap().build(&graph, Profile::new().fixed(n(), 1)), &[file!(), "5000", "3840"]);
}

#[test]
fn options_are_checked_when_the_layer_is_added() {
    for (nms, part) in [
        (Nms { iou_threshold: 45.0, ..Nms::default() }, "from 0 to 1"),
        (Nms { background_class: Some(3), ..Nms::default() }, "3 classes"),
    ] {
        assert_refused(&[part], |net| {
            nms.apply(net.input::<f32>("b", (1, 9, 4)), net.input("s", (1, 9, 3))).declare_outputs()
        });
    }
}

everywhere! {
    fn yolo_rows_with_more_candidates_than_the_limit_match_the_greedy_loop(on) {
        let (nms, mut random) = (Nms { max_detections: 700, ..Nms::default() }, fastrand::Rng::with_seed(1));
        let field = |(_, _, field)| if field < 4 { f32::from(random.u8(..64)) } else { f32::from(random.u8(..9)) / 8.0 };
        let rows = Array3::from_shape_fn((1, 2999, 5 + 12), field);
        let scores = &rows.slice(s![.., .., 4..5]) * &rows.slice(s![.., .., 5..]);
        let (_, expected) = run(&nms, rows.slice(s![.., .., ..4]).to_owned(), scores);
        let net = Network::new();
        nms.apply_to_yolo(net.input::<f32>("rows", (n(), 2999, 17))).declare_outputs();
        on.expect(net, EXACT, [(tensors!(rows = rows), expected)]);
    }
}

#[test]
fn the_plan_hardly_grows_at_ten_times_yolos_rows() {
    let [usual, large] = [25_200, 252_000].map(|rows| {
        let net = Network::new();
        Nms::default().apply_to_yolo(net.input::<f32>("rows", (n(), rows, 85))).declare_outputs();
        let plan = TensorRt::load().unwrap().build(&net.finish().unwrap(), Profile::new().dim(n(), 1..=32, 8));
        plan.unwrap().bytes().len()
    });
    assert!(large < 2 * usual, "{usual} and {large}");
}

everywhere! {
    fn a_yolo_row_whose_objectness_fails_has_no_candidates(on) {
        let net = Network::new();
        Nms { max_detections: 2, ..Nms::default() }.apply_to_yolo(net.input::<f32>("rows", (1, 2, 6))).declare_outputs();
        let rows = array![[[0f32, 0., 1., 1., 0.125, 7.], [5., 5., 6., 6., 0.5, 1.5]]];
        on.expect(net, EXACT, [(tensors!(rows = rows), tensors!(scores = array![[0.75f32, 0.]], indices = array![[1, -1]]))]);
    }
}
