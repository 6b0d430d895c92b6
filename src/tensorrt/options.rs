//! How a plan is to be built.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use trtsmith_sys as sys;

use super::Release;
use crate::dim::list;
use crate::error::nearest;
use crate::{Error, Graph, Profile, Result};

const ARCHITECTURES: [u32; 6] = [75, 80, 86, 89, 120, 121];
const MAX_OPTIMIZATION_LEVEL: u8 = 5;

/// How far a build has come. Phases nest, and their names are TensorRT's.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The phase that has just moved on.
    pub phase: &'a str,
    /// Its finished steps.
    pub done: usize,
    /// All its steps.
    pub total: usize,
}

/// How an input or output `[..., channels, height, width]` lies in GPU memory, by TensorRT's names.
///
/// `ChwN` stores the channels in groups of N, innermost; `HwcN` stores them all innermost, padded to a multiple of N.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Format {
    Chw2 = 1,
    Hwc8 = 2,
    Chw4 = 3,
    Chw16 = 4,
    Chw32 = 5,
    Hwc16 = 11,
}

type Monitor = Arc<dyn Fn(Progress) -> ControlFlow<()> + Send + Sync>;

/// A build's profiles and settings. A single [`Profile`] converts into it.
// The serialized form is part of a plan cache's key, so it must hold all that can change a plan.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BuildOptions {
    pub(super) profiles: Vec<Profile>,
    pub(super) tf32: bool,
    pub(super) fast_math: bool,
    pub(super) architectures: Vec<u32>,
    workspace_bytes: Option<usize>,
    optimization_level: Option<u8>,
    pub(super) refittable: bool,
    pub(crate) fused: bool,
    pub(super) version_compatible: bool,
    pub(super) hardware_compatible: bool,
    /// The core, and whether the GPU takes the layers that it cannot.
    pub(super) dla: Option<(u32, bool)>,
    pub(super) formats: BTreeMap<String, Format>,
    cudnn_and_cublas: bool,
    #[serde(skip)]
    pub(super) timing_cache: Option<PathBuf>,
    #[serde(skip)]
    pub(crate) monitor: Option<Monitor>,
    pub(super) labels: BTreeMap<String, String>,
}

impl BuildOptions {
    /// No profiles, and TensorRT's defaults except that TF32 is off.
    pub fn new() -> BuildOptions {
        BuildOptions::default()
    }

    /// Adds a profile. All of a plan's profiles share its weights.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.profiles.push(profile);
        self
    }

    /// Lets f32 products and convolutions round their operands to TF32's 11 bits, which is faster.
    pub fn tf32(self, tf32: bool) -> Self {
        BuildOptions { tf32, ..self }
    }

    /// Leaves f16 products, convolutions, batch norm, pooling and attention to TensorRT, as an ONNX import does. That is
    /// faster, but their sums may be kept in f16, and max pooling may skip NaN.
    pub fn fast_math(self, fast_math: bool) -> Self {
        BuildOptions { fast_math, ..self }
    }

    /// Builds a TensorRT-RTX plan for these compute capabilities only, such as 86. The default is 8.0 and later.
    pub fn architectures(self, architectures: impl Into<Vec<u32>>) -> Self {
        BuildOptions { architectures: architectures.into(), ..self }
    }

    /// Limits the scratch memory that a layer may use on the GPU.
    pub fn workspace_bytes(self, bytes: usize) -> Self {
        BuildOptions { workspace_bytes: Some(bytes), ..self }
    }

    /// From 0 to 5: more build time for a plan that may be faster. The default is 3.
    pub fn optimization_level(self, level: u8) -> Self {
        BuildOptions { optimization_level: Some(level), ..self }
    }

    /// Lets an engine of this plan take other weights. TensorRT can then fuse less, so the plan may be slower.
    pub fn refittable(self, refittable: bool) -> Self {
        BuildOptions { refittable, ..self }
    }

    /// Uses the kernels of [plugins](crate::plugin::Plugin) in place of their definitions. The plan then needs those
    /// plugins wherever it is loaded.
    pub fn fused(self, fused: bool) -> Self {
        BuildOptions { fused, ..self }
    }

    /// Keeps TensorRT's timings of its kernels in a file, which makes later builds on the same GPU faster.
    /// TensorRT 8.6 needs cuDNN 8 to read it, and perhaps cuBLAS.
    pub fn timing_cache(self, path: impl Into<PathBuf>) -> Self {
        BuildOptions { timing_cache: Some(path.into()), ..self }
    }

    /// Lets later releases load the plan, which then carries a runtime of its own.
    pub fn version_compatible(self, version_compatible: bool) -> Self {
        BuildOptions { version_compatible, ..self }
    }

    /// Lets any GPU from compute capability 8.0 run the plan, which may then be slower.
    pub fn hardware_compatible(self, hardware_compatible: bool) -> Self {
        BuildOptions { hardware_compatible, ..self }
    }

    /// Runs the layers on a core of Jetson's deep learning accelerator and, with `gpu_fallback`, the rest on the GPU.
    pub fn dla(self, core: u32, gpu_fallback: bool) -> Self {
        BuildOptions { dla: Some((core, gpu_fallback)), ..self }
    }

    /// Gives an input or output a format other than row-major. Each format suits only some element types.
    pub fn format(mut self, name: impl Into<String>, format: Format) -> Self {
        self.formats.insert(name.into(), format);
        self
    }

    /// Gives plugins the cuDNN and cuBLAS handles that some need. Those libraries must then be installed.
    pub fn cudnn_and_cublas(self, cudnn_and_cublas: bool) -> Self {
        BuildOptions { cudnn_and_cublas, ..self }
    }

    /// Calls `monitor`, from other threads, as the build moves on. Returning `Break` cancels the build.
    /// TensorRT 8.6 calls it only at the start and the end.
    pub fn on_progress(self, monitor: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        BuildOptions { monitor: Some(Arc::new(monitor)), ..self }
    }

    /// Records where the plan came from in its companion, such as the model's name.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    pub(super) fn settings(&self, release: Release, graph: &Graph) -> Result<sys::BuildSettings> {
        let refuse = |message: String| Err(Error::Options(message));
        if !self.architectures.is_empty() && !release.capabilities().portable_plans {
            return refuse(format!("{release} builds for the GPU at hand, and takes no target architectures"));
        }
        if let Some(unknown) = self.architectures.iter().find(|target| !ARCHITECTURES.contains(target)) {
            return refuse(format!("{release} has no target architecture {unknown}; it has {}", list(ARCHITECTURES)));
        }
        if let Some(level) = self.optimization_level.filter(|&level| level > MAX_OPTIMIZATION_LEVEL) {
            return refuse(format!("the optimization level must be from 0 to {MAX_OPTIMIZATION_LEVEL}, not {level}"));
        }
        if self.fused && !release.has_plugins() {
            return refuse(format!("{release} has no plugins, and so no fused kernels; leave `fused` out"));
        }
        let for_one_gpu = [
            (self.timing_cache.is_some(), "timing cache"),
            (self.version_compatible, "version-compatible plans"),
            (self.hardware_compatible, "hardware compatibility level; its plans are portable as they are"),
            (self.dla.is_some(), "DLA"),
            (!self.formats.is_empty(), "formats other than row-major"),
        ];
        let lacking = for_one_gpu.into_iter().filter(|_| release.capabilities().portable_plans);
        let handles = (self.cudnn_and_cublas && !release.capabilities().cudnn_and_cublas, "cuDNN or cuBLAS handles");
        if let Some((_, what)) = lacking.chain([handles]).find(|(is_asked, _)| *is_asked) {
            return refuse(format!("{release} has no {what}"));
        }
        let names = || graph.inputs().iter().chain(graph.outputs()).map(|port| &*port.name);
        if let Some(name) = self.formats.keys().find(|name| names().all(|other| other != *name)) {
            return refuse(format!(
                "a format is given for `{name}`, which is no input or output{}",
                nearest(name, names())
            ));
        }
        let targets = ARCHITECTURES.into_iter().filter(|target| self.architectures.contains(target));
        Ok(sys::BuildSettings {
            tf32: self.tf32,
            refittable: self.refittable,
            version_compatible: self.version_compatible,
            hardware_compatible: self.hardware_compatible,
            dla_core: self.dla.map_or(-1, |(core, _)| core.try_into().unwrap_or(i32::MAX)),
            gpu_fallback: self.dla.is_some_and(|(_, gpu_fallback)| gpu_fallback),
            cudnn_and_cublas: self.cudnn_and_cublas,
            has_non_zero: false,
            keeps_timings: self.timing_cache.is_some(),
            timings: self.timing_cache.as_deref().map(read_timings).transpose()?.unwrap_or_default(),
            workspace_bytes: self.workspace_bytes.map_or(0, |bytes| bytes.max(1)),
            optimization_level: self.optimization_level.map_or(-1, i32::from),
            compute_capabilities: targets.map(u32::cast_signed).collect(),
        })
    }
}

fn read_timings(path: &Path) -> Result<Vec<u8>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read.map_err(|error| Error::file(path, error)),
    }
}

impl From<Profile> for BuildOptions {
    fn from(profile: Profile) -> BuildOptions {
        BuildOptions::new().profile(profile)
    }
}
