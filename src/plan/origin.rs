//! Where a plan came from, and where it can run.

use std::collections::BTreeMap;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::dim::list;
use crate::{Error, Release, Result};

/// The oldest compute capability that portable and hardware-compatible plans cover.
const AMPERE: u32 = 80;

/// What built a plan, and for what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Origin {
    /// trtsmith's version.
    pub trtsmith: String,
    /// The release that built it, and the only one that loads it unless it is version-compatible.
    pub tensorrt: Release,
    /// The GPU that it was built on, unless it is portable.
    pub gpu: Option<String>,
    /// The compute capabilities that were asked for, if any.
    pub architectures: Vec<u32>,
    /// Whether any f32 product may round to TF32.
    pub tf32: bool,
    /// Whether it was built with [`BuildOptions::fast_math`](crate::BuildOptions::fast_math).
    #[serde(default, skip_serializing_if = "Not::not")]
    pub fast_math: bool,
    /// What [`BuildOptions::label`](crate::BuildOptions::label) was given.
    pub labels: BTreeMap<String, String>,
    /// Whether it runs fused kernels, and so needs their plugins wherever it is loaded.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub fused: bool,
    /// Whether later releases of the same major version load it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub version_compatible: bool,
    /// Whether it runs on any GPU of compute capability 8.0 or later.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub hardware_compatible: bool,
    /// The deep learning accelerator that it runs on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dla_core: Option<u32>,
}

impl Origin {
    /// The GPUs that the plan was built for, in words.
    pub(crate) fn target(&self) -> String {
        match &self.gpu {
            Some(gpu) => gpu.clone(),
            None if self.architectures.is_empty() => "compute capability 8.0 and later".into(),
            None => format!("the compute capabilities {}", list(&self.architectures)),
        }
    }

    pub(crate) fn check_release(&self, loaded: Release) -> Result<()> {
        let built = self.tensorrt;
        let is_later = loaded.major == built.major && (loaded.minor, loaded.patch) > (built.minor, built.patch);
        if loaded == built || (self.version_compatible && is_later) {
            return Ok(());
        }
        let advice = "rebuild it, or load that release";
        Err(Error::TensorRt(format!("the plan was built by {built}, but {loaded} is loaded; {advice}")))
    }

    pub(crate) fn check_gpu(&self, gpu: &str, capability: u32) -> Result<()> {
        let built_on = |gpu: &str| gpu.rsplit(' ').next()?.replace(['.', ')'], "").parse().ok();
        let (fits, advice) = match &self.gpu {
            Some(_) if self.hardware_compatible => (capability >= AMPERE, "rebuild it on this GPU".into()),
            Some(theirs) => {
                (built_on(theirs).is_none_or(|theirs: u32| theirs == capability), "rebuild it on this GPU".into())
            }
            None if self.architectures.is_empty() => {
                (capability >= AMPERE, format!("rebuild it for the architecture {capability}"))
            }
            None => (
                self.architectures.iter().any(|&target| target <= capability),
                "rebuild it for this architecture, or for the default ones".into(),
            ),
        };
        let target = self.target();
        let refusal = || Error::Gpu(format!("the plan was built for {target}, but the GPU is the {gpu}; {advice}"));
        fits.ok_or_else(refusal)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn origin(changes: serde_json::Value) -> Origin {
        let mut origin = json!({
            "trtsmith": "0.1.0", "tensorrt": {"major": 10, "minor": 3, "patch": 0},
            "gpu": null, "architectures": [], "tf32": false, "labels": {},
        });
        origin.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        serde_json::from_value(origin).unwrap()
    }

    #[test]
    fn only_a_version_compatible_plan_loads_on_a_later_release() {
        let release = |major, minor| Release { major, minor, patch: 0 };
        let releases = [release(10, 2), release(10, 3), release(10, 16), release(11, 4)];
        let loads = |origin: Origin| releases.map(|release| origin.check_release(release).is_ok());
        assert_eq!(loads(origin(json!({}))), [false, true, false, false]);
        assert_eq!(loads(origin(json!({"version_compatible": true}))), [false, true, true, false]);
    }

    #[test]
    fn a_plan_runs_only_on_the_gpus_that_it_was_built_for() {
        let a10 = "NVIDIA A10 (compute capability 8.6)";
        let runs = |origin: Origin| [75, 80, 86, 120].map(|capability| origin.check_gpu("", capability).is_ok());
        assert_eq!(runs(origin(json!({"gpu": a10}))), [false, false, true, false]);
        assert_eq!(runs(origin(json!({"gpu": a10, "hardware_compatible": true}))), [false, true, true, true]);
        assert_eq!(runs(origin(json!({}))), [false, true, true, true]);
        assert_eq!(runs(origin(json!({"architectures": [120]}))), [false, false, false, true]);
        let message = origin(json!({"gpu": a10})).check_gpu("Tesla T4", 75).unwrap_err().to_string();
        assert!([a10, "Tesla T4", "rebuild"].iter().all(|part| message.contains(part)), "{message}");
    }
}
