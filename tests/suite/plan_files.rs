//! Plans and their companions on disk.

use std::fs;
use std::ops::ControlFlow;

use trtsmith::*;

use crate::building::{batches, build, mlp};
use crate::harness::*;

#[test]
fn a_plan_file_is_tensorrts_bytes_and_loads_with_or_without_its_companion() {
    let folder = tempfile::tempdir().unwrap();
    let (path, plan) = (folder.path().join("m.plan"), build(&mlp(), batches(4)).unwrap());
    plan.save(&path).unwrap();
    assert_eq!(fs::read(&path).unwrap(), plan.bytes());
    assert_eq!(Plan::load(&path).unwrap().info(), plan.info());
    assert_eq!(plan.info().unwrap().outputs()[0].to_string(), "y: f32 [n, 4]");

    let companion = folder.path().join("m.plan.json");
    fs::write(&companion, format!("\u{feff}{}", fs::read_to_string(&companion).unwrap().replace('\n', "\r\n")))
        .unwrap();
    assert_eq!(Plan::load(&path).unwrap().info(), plan.info());
    fs::remove_file(companion).unwrap();
    assert!(Plan::load(&path).unwrap().info().is_none());
}

#[test]
fn a_failed_build_leaves_the_old_files_whole() {
    let (folder, trt) = (tempfile::tempdir().unwrap(), TensorRt::load().unwrap());
    let path = folder.path().join("m.plan");
    let info = trt.build_file(&mlp(), batches(4), &path).unwrap();
    let cancelling = BuildOptions::from(batches(8)).on_progress(|_| ControlFlow::Break(()));
    assert!(trt.build_file(&mlp(), cancelling, &path).is_err());
    assert_eq!(Plan::load(&path).unwrap().info(), Some(&info));
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    assert_fails(trt.build_file(&mlp(), batches(4), folder.path()), &["not a regular file"]);
}

#[test]
fn a_damaged_plan_or_a_foreign_companion_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (path, plan) = (folder.path().join("m.plan"), build(&mlp(), batches(4)).unwrap());
    plan.save(&path).unwrap();
    fs::write(&path, &plan.bytes()[..plan.bytes().len() / 2]).unwrap();
    assert_fails(Plan::load(&path), &["bytes, not the", "m.plan.json"]);
    fs::write(&path, plan.bytes().iter().rev().copied().collect::<Vec<u8>>()).unwrap();
    assert_fails(Plan::load(&path), &["does not have the hash"]);

    plan.save(&path).unwrap();
    let companion = folder.path().join("m.plan.json");
    let mut json: serde_json::Value = serde_json::from_slice(&fs::read(&companion).unwrap()).unwrap();
    json["origin"]["tensorrt"] = serde_json::json!({"major": 1, "minor": 4, "patch": 0});
    fs::write(&companion, json.to_string()).unwrap();
    let trt = TensorRt::load().unwrap();
    assert_fails(trt.engine(&Plan::load(&path).unwrap()), &["TensorRT-RTX 1.4.0", &trt.release().to_string()]);
    json["format"] = 99.into();
    fs::write(&companion, json.to_string()).unwrap();
    assert_fails(Plan::load(&path), &["format 99"]);
    assert_fails(trt.engine(&Plan::from_bytes(Vec::new())), &["empty"]);
}

/// Every later release must still read this file as it is.
#[test]
fn a_format_1_companion_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("m.plan.json"), include_str!("companion-1.json")).unwrap();
    let info = PlanInfo::load(folder.path().join("m.plan")).unwrap();
    assert_eq!(info.inputs()[0].to_string(), "x: f16 [batch, 2*h + 1]");
    assert_eq!(info.outputs()[0].shape[..2], [Dim::named("h").min(4), Dim::named("batch") / 2]);
    assert_eq!(info.profiles()[0].to_string(), "batch=2:8:32 h=5");
    assert_eq!((info.origin().tensorrt.minor, &*info.origin().labels["model"]), (6, "example"));
}
