//! Public checkpoints, which are downloaded on first use, and the forms that people store them in.

use std::fs;

use trtsmith::ndarray::{Array2, Array4, ArrayD, Axis, array};
use trtsmith::{Inputs, NamedTensors, TensorRt, Weights};
use trtsmith_models::{Model, Precision};

const RESNET: &str = "hf:timm/resnet18.a1_in1k";
const MINILM: &str = "hf:cross-encoder/ms-marco-MiniLM-L6-v2";

fn run(model: Model, weights: &Weights, precision: Precision, inputs: &Inputs, on_gpu: bool) -> ArrayD<f32> {
    let recorded = model.record(weights, precision).unwrap();
    let outputs = if on_gpu {
        let trt = TensorRt::load().unwrap();
        trt.engine(&trt.build(&recorded.graph, recorded.profile).unwrap()).unwrap().session().unwrap().run(inputs)
    } else {
        recorded.graph.eval(inputs)
    };
    outputs.unwrap().take(&recorded.graph.outputs()[0].name).unwrap()
}

fn ranking(scores: impl IntoIterator<Item = f32>) -> Vec<usize> {
    let mut ranked: Vec<(usize, f32)> = scores.into_iter().enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    ranked.into_iter().map(|entry| entry.0).collect()
}

/// Two passages for one query, and a row that is all padding.
fn sentences() -> Inputs {
    let ids: Array2<i32> = array![
        [101, 2054, 2003, 3000, 102, 3000, 2003, 1037, 2103, 102],
        [101, 2054, 2003, 3000, 102, 8870, 3637, 102, 0, 0],
        [0; 10]
    ];
    let types: Array2<i32> = array![[0, 0, 0, 0, 0, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 1, 1, 1, 0, 0], [0; 10]];
    Inputs::new()
        .with("attention_mask", ids.mapv(|id: i32| id.min(1)))
        .with("input_ids", ids)
        .with("token_type_ids", types)
}

fn half_precision_keeps_the_answers(on_gpu: bool) {
    let (mean, deviation) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
    let pixel = |(n, c, h, w): (usize, usize, usize, usize)| {
        (((3 * h + 5 * w + 67 * c + 101 * n + h * w / 16) % 256) as f32 / 255.0 - mean[c]) / deviation[c]
    };
    let (images, weights) =
        (Inputs::new().with("x", Array4::from_shape_fn((2, 3, 224, 224), pixel)), Weights::open(RESNET).unwrap());
    let top = |logits: ArrayD<f32>| logits.map_axis(Axis(1), |row| ranking(row.iter().copied())[0]);
    let expected = top(run(Model::Resnet18, &weights, Precision::F32, &images, false));
    assert_eq!(top(run(Model::Resnet18, &weights, Precision::F16, &images, on_gpu)), expected);

    let weights = Weights::open(MINILM).unwrap();
    let [single, half] = [(Precision::F32, false), (Precision::F16, on_gpu)]
        .map(|(precision, on_gpu)| run(Model::Bert, &weights, precision, &sentences(), on_gpu));
    assert!(half.iter().all(|score| score.is_finite()) && half[[0, 0]] > half[[1, 0]]);
    let [half, single] = [&half, &single].map(|scores| scores.slice_axis(Axis(0), (..2).into()));
    assert!(half.abs_diff_eq(&single, 0.05), "{half} is not {single}");
}

#[test]
fn half_precision_keeps_the_answers_on_the_cpu() {
    half_precision_keeps_the_answers(false);
}

#[test]
#[ignore = "needs a GPU"]
fn half_precision_keeps_the_answers_on_the_gpu() {
    half_precision_keeps_the_answers(true);
}

#[test]
fn resnet_builds_in_every_precision() {
    let (trt, weights) = (TensorRt::load().unwrap(), Weights::open(RESNET).unwrap());
    for precision in [Precision::F32, Precision::F16, Precision::Bf16] {
        let recorded = Model::Resnet18.record(&weights, precision).unwrap();
        assert_eq!(
            trt.build(&recorded.graph, recorded.profile).unwrap().info().unwrap().outputs()[0].to_string(),
            "logits: f32 [batch, 1000]"
        );
    }
    assert!(weights.unused().iter().all(|key| key.ends_with("num_batches_tracked")));
}

#[test]
fn a_deeper_checkpoint_is_not_taken_for_a_shallower_resnet() {
    let weights = Weights::from(NamedTensors::new().with("layer1.2.conv1.weight", array![0f32]));
    assert!(
        Model::Resnet18
            .record(&weights, Precision::F32)
            .unwrap_err()
            .to_string()
            .contains("`layer1.2`, so it is of a deeper ResNet")
    );
}

/// A one-layer BERT in a folder, with its keys renamed by `rename`.
fn tiny_bert(config: &str, rename: impl Fn(String) -> Option<String>) -> trtsmith::Result<ArrayD<f32>> {
    let tables = [("word", 9000), ("position", 16), ("token_type", 2)]
        .map(|(name, rows)| (format!("bert.embeddings.{name}_embeddings.weight"), vec![rows, 4]));
    let layer = |name| format!("bert.encoder.layer.0.{name}");
    let linears = [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "intermediate.dense",
        "output.dense",
    ];
    let linears = linears
        .map(layer)
        .into_iter()
        .chain(["bert.pooler.dense".into(), "classifier".into()])
        .map(|name| (name, vec![4, 4]));
    let norms = [layer("attention.output"), layer("output"), "bert.embeddings".into()]
        .map(|name| (name + ".LayerNorm", vec![4]));
    let parameters = linears
        .chain(norms)
        .flat_map(|(name, shape)| [(format!("{name}.weight"), shape), (format!("{name}.bias"), vec![4])]);
    let values = |seed: usize, shape: Vec<usize>| {
        ArrayD::from_shape_vec(
            &*shape,
            (0..shape.iter().product()).map(|at: usize| ((at * 7 + seed) as f32).sin()).collect(),
        )
        .unwrap()
    };
    let tensors = parameters
        .chain(tables)
        .enumerate()
        .filter_map(|(seed, (key, shape))| Some((rename(key)?, values(seed, shape))));

    let folder = tempfile::tempdir().unwrap();
    NamedTensors::from_iter(tensors).save(folder.path().join("model.safetensors"))?;
    let sizes = r#""vocab_size": 9000, "hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 4, "max_position_embeddings": 16"#;
    fs::write(folder.path().join("config.json"), format!("{{{sizes}{config}}}")).unwrap();
    let graph = Model::Bert.record(&Weights::open(folder.path())?, Precision::F32)?.graph;
    graph.eval(&sentences())?.take(&graph.outputs()[0].name)
}

#[test]
fn the_checkpoint_decides_berts_head_under_old_names_too() {
    let sequence = tiny_bert("", Some).unwrap();
    assert_eq!(sequence.shape(), [3, 4]);
    let old = |key: String| {
        Some(
            key.replace("LayerNorm.weight", "LayerNorm.gamma")
                .replace("LayerNorm.bias", "LayerNorm.beta")
                .replace("bert.", ""),
        )
    };
    assert_eq!(tiny_bert("", old).unwrap(), sequence);

    let tokens = tiny_bert(r#", "architectures": ["BertForTokenClassification"]"#, Some).unwrap();
    assert_eq!(tokens.shape(), [3, 10, 4]);
    assert_eq!(tiny_bert("", |key| Some(key).filter(|key| !key.contains("pooler"))).unwrap(), tokens);
    assert_ne!(tiny_bert("", |key| Some(key).filter(|key| !key.contains("classifier"))).unwrap(), tokens);
    assert!(tiny_bert(r#", "model_type": "roberta""#, Some).unwrap_err().to_string().contains("`roberta`, not `bert`"));
}
