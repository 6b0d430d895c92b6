//! DLRM's tables.

use std::io::Write;
use std::os::unix::fs::FileExt;

use trtsmith::ndarray::{Array2, Array3, array};
use trtsmith::*;
use trtsmith_layers::dlrm::{Placement, TableType, Tables, interact};

use crate::harness::*;

fn lookup(tables: &Tables, placement: Placement) -> Graph {
    let net = Network::new();
    let found = tables.lookup::<f32>(net.input("indices", (n(), tables.count())), placement);
    net.output("rows", found.embeddings);
    net.output("out_of_range", found.out_of_range);
    net.finish().unwrap()
}

everywhere! {
    fn the_interaction_orders_its_pairs_alike_at_any_width(on) {
        for width in [3, 8] {
            let net = Network::new();
            let (dense, embeddings) = (net.input::<f32>("dense", (n(), width)), net.input::<f32>("embeddings", (n(), 2, width)));
            net.output("y", interact::<f16>(dense.cast(), embeddings.cast(), 4).cast::<f32>());
            let embeddings = Array3::from_shape_fn((1, 2, width), |(_, table, _)| [2f32, 5.][table]);
            let mut y = [vec![1.; width], [2., 5., 10.].map(|product| product * width as f32).to_vec()].concat();
            y.resize(y.len().next_multiple_of(4), 0.);
            let inputs = tensors!(dense = Array2::<f32>::ones((1, width)), embeddings = embeddings);
            on.expect(net, EXACT, [(inputs, tensors!(y = Array2::from_shape_vec((1, y.len()), y).unwrap()))]);
        }
    }

    fn an_index_outside_its_table_reads_zeros_and_is_reported(on) {
        // The second table is all zeros, which has no natural int8 scale.
        let stored = [("0.weight", array![[1f32, -1., 0.5], [0.25, 1., -0.5]]), ("1.weight", Array2::zeros((1, 3))), ("2.weight", array![[-1f32, 1., 1.]])];
        let weights = Weights::from(NamedTensors::from_iter(stored));
        let mut rows = Array3::<f32>::zeros((2, 3, 3));
        rows.slice_mut(ndarray::s![0, .., ..]).assign(&array![[0.25, 1., -0.5], [0., 0., 0.], [-1., 1., 1.]]);
        let expected = tensors!(rows = rows, out_of_range = array![[false, false, false], [true, true, true]]);
        for stored_as in [TableType::F32, TableType::F16, TableType::Int8] {
            let tables = Tables::of(&weights, stored_as).unwrap();
            for (placement, inputs) in [(Placement::Baked, Inputs::new()), (Placement::Bound, tables.inputs().unwrap())] {
                let runs = [(inputs.with("indices", array![[1, 0, 0], [3, -1, i32::MAX]]), expected.clone())];
                on.expect_with(&lookup(&tables, placement), Profile::new().dim(n(), 1..=4, 2), Tolerance { absolute: 4e-3, relative: 0.0 }, runs);
            }
        }
    }
}

fn peak_mebibytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<usize>().unwrap() / 1024
}

/// `TRTSMITH_TABLE_ROWS=42000000` makes the table 21.5 GB. The file is sparse.
#[test]
#[ignore = "needs a GPU"]
fn bound_tables_stream_from_their_file() {
    let rows: usize = std::env::var("TRTSMITH_TABLE_ROWS").map_or(100_000, |rows| rows.parse().unwrap());
    let header = format!(
        "{:<248}",
        format!(r#"{{"0.weight":{{"dtype":"F32","shape":[{rows},128],"data_offsets":[0,{}]}}}}"#, rows * 512)
    );
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&[&248u64.to_le_bytes(), header.as_bytes()].concat()).unwrap();
    file.as_file().set_len(256 + 512 * rows as u64).unwrap();
    let marked = [0, rows / 5, rows / 2, rows - rows / 8, rows - 1];
    let expected = Array3::from_shape_fn((5, 1, 128), |(mark, _, column)| (1 + mark * 128 + column) as f32);
    for (row, values) in marked.iter().zip(expected.outer_iter()) {
        file.as_file().write_all_at(HostTensor::from(values).bytes(), 256 + 512 * *row as u64).unwrap();
    }

    let (trt, tables) =
        (TensorRt::load().unwrap(), Tables::of(&Weights::open(file.path()).unwrap(), TableType::F32).unwrap());
    let engine =
        trt.engine(&trt.build(&lookup(&tables, Placement::Bound), Profile::new().dim(n(), 1..=8, 5)).unwrap()).unwrap();
    let (mut session, before) = (engine.session().unwrap(), peak_mebibytes());
    tables.upload(engine.gpu()).unwrap().into_iter().for_each(|(name, tensor)| session.bind(name, tensor).unwrap());
    println!("{} bytes of tables took peak memory from {before} to {} MiB", rows * 512, peak_mebibytes());
    let outputs =
        session.run(&tensors!(indices = Array2::from_shape_fn((5, 1), |(mark, _)| marked[mark] as i32))).unwrap();
    EXACT.check(outputs.get("rows").unwrap(), &expected.into()).unwrap();
}

#[test]
fn the_plan_of_bound_tables_stays_small_at_ten_times_the_rows_and_the_tables() {
    let tables = Tables::sized(&Weights::random(0), vec![400_000; 260], 128, TableType::F16);
    let net = Network::new();
    let found = tables.lookup::<f16>(net.input("indices", (n(), 260)), Placement::Bound);
    net.output("features", trtsmith_layers::dlrm::interact(net.input("dense", (n(), 128)), found.embeddings, 32));
    let profile = Profile::new().dim(n(), 1..=16_384, 2048);
    let plan = TensorRt::load().unwrap().build(&net.finish().unwrap(), profile).unwrap();
    assert!(plan.bytes().len() < 1 << 20, "{}", plan.bytes().len());
}
