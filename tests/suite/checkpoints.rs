//! Reading weights as people really store them.

use std::fs;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use trtsmith::ndarray::{ArrayD, array};
use trtsmith::*;

use crate::harness::*;

fn read<T: Element>(weights: Weights, shape: &[usize]) -> Result<ArrayD<T>> {
    let net = Network::new();
    net.output("w", net.weight::<T>(weights, shape));
    net.finish()?.eval(&Inputs::new())?.take("w")
}

fn write_raw(path: &Path, dtype: Dtype, count: usize, bytes: &[u8]) -> Weights {
    fs::write(
        path,
        safetensors::serialize([("w", TensorView::new(dtype, vec![count], bytes).unwrap())], None).unwrap(),
    )
    .unwrap();
    Weights::open(path).unwrap().at("w")
}

#[test]
fn a_file_a_folder_and_a_sharded_index_read_the_same() {
    let (whole, sharded) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (file, index) =
        (whole.path().join("any name.safetensors"), sharded.path().join("model.safetensors.index.json"));
    tensors!(a = array![1f32], b = array![2f32]).save(&file).unwrap();
    tensors!(a = array![1f32]).save(sharded.path().join("1.safetensors")).unwrap();
    tensors!(b = array![2f32]).save(sharded.path().join("2.safetensors")).unwrap();
    assert_fails(Weights::open(sharded.path()), &["no index", "1.safetensors, 2.safetensors"]);
    fs::write(&index, "\u{feff}{\"weight_map\": {\"a\": \"1.safetensors\",\r\n\"b\": \"2.safetensors\"}}").unwrap();
    for source in [&file, whole.path(), &index, sharded.path()] {
        let weights = Weights::open(source).unwrap();
        assert_eq!(read::<f32>(weights.at("b"), &[1]).unwrap()[0], 2.0);
        assert_eq!(weights.unused(), ["a"]);
    }
    fs::remove_file(sharded.path().join("2.safetensors")).unwrap();
    assert_fails(Weights::open(&index), &["2.safetensors", "No such file"]);
    fs::write(&index, r#"{"weight_map": {"a": "../a.safetensors"}}"#).unwrap();
    assert_fails(Weights::open(&index), &["outside the checkpoint's folder"]);
}

#[test]
fn every_float_storage_converts() {
    let folder = tempfile::tempdir().unwrap();
    let stored: [(Dtype, Vec<u8>); 7] = [
        (Dtype::F64, [1.5f64, -0.25].map(f64::to_le_bytes).concat()),
        (Dtype::F32, [1.5f32, -0.25].map(f32::to_le_bytes).concat()),
        (Dtype::F16, [1.5, -0.25].map(|x| f16::from_f32(x).to_le_bytes()).concat()),
        (Dtype::BF16, [1.5, -0.25].map(|x| bf16::from_f32(x).to_le_bytes()).concat()),
        (Dtype::F8_E4M3, vec![0x3c, 0xa8]),
        (Dtype::F8_E5M2, vec![0x3e, 0xb4]),
        (Dtype::F8_E4M3FNUZ, vec![0x44, 0xb0]),
    ];
    for (dtype, bytes) in stored {
        let weights = write_raw(&folder.path().join(dtype.to_string()), dtype, 2, &bytes);
        assert_eq!(read::<f32>(weights.clone(), &[2]).unwrap(), array![1.5, -0.25].into_dyn(), "{dtype}");
        assert_eq!(read::<f16>(weights, &[2]).unwrap()[1], f16::from_f32(-0.25));
    }
}

#[test]
fn a_conversion_that_would_change_the_meaning_is_refused() {
    let weights = Weights::from(tensors!(huge = array![1e21f32], bytes = array![3i8], long = array![1i64 << 40]));
    assert_fails(read::<f16>(weights.at("huge"), &[1]), &["`huge`", "infinite in f16"]);
    assert_fails(read::<f32>(weights.at("bytes"), &[1]), &["`bytes` is stored as i8"]);
    assert_fails(read::<i32>(weights.at("long"), &[1]), &["`long` is stored as i64"]);
}

#[test]
fn misaligned_data_reads_right() {
    let (folder, header) =
        (tempfile::tempdir().unwrap(), br#"{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}} "#);
    assert_ne!(header.len() % 4, 0);
    let path = folder.path().join("w.safetensors");
    fs::write(&path, [&(header.len() as u64).to_le_bytes()[..], header, &2.5f32.to_le_bytes()].concat()).unwrap();
    assert_eq!(read::<f32>(Weights::open(path).unwrap().at("w"), &[1]).unwrap()[0], 2.5);
}

#[test]
fn a_wrapper_on_every_key_makes_no_difference() {
    for wrapper in ["module.", "_orig_mod.", "module._orig_mod."] {
        let weights = Weights::from(NamedTensors::new().with(format!("{wrapper}fc.w"), array![4f32]));
        for key in ["fc.w".to_owned(), format!("{wrapper}fc.w")] {
            assert_eq!(read::<f32>(weights.at(key), &[1]).unwrap()[0], 4.0);
        }
        assert!(weights.at("fc").exists() && !weights.at("f").exists() && weights.unused().is_empty());
    }
}

#[test]
fn random_weights_depend_on_the_seed_and_the_key_alone() {
    let draw = |seed, key| read::<f32>(Weights::random(seed).at(key), &[4, 4]).unwrap();
    assert!(draw(1, "a") == draw(1, "a") && draw(1, "a") != draw(2, "a") && draw(1, "a") != draw(1, "b"));
}

#[test]
fn a_file_that_is_something_else_says_what() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    tensors!(w = counting(&[100])).save(&path).unwrap();
    let good = fs::read(&path).unwrap();
    let files: [(&[u8], &str); 8] = [
        (&good[..good.len() - 1], "truncated"),
        (&good[..20], "truncated"),
        (&good[..3], "truncated"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"PK\x03\x04\0\0\x08\x08\0\0archive/data.pkl", "PyTorch pickle"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch pickle"),
        (b"<!doctype html><html>", "not a safetensors file"),
    ];
    for (bytes, cause) in files {
        fs::write(&path, bytes).unwrap();
        assert_fails(Weights::open(folder.path()), &["model.safetensors", cause]);
    }
    assert_fails(Weights::open("hf:../etc"), &["hf:OWNER/NAME"]);
}
