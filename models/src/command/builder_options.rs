//! The options of `build` that go to TensorRT's builder.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use trtsmith::{BuildOptions, Format, Release};

const FORMATS: [Format; 6] = [Format::Chw2, Format::Chw4, Format::Chw16, Format::Chw32, Format::Hwc8, Format::Hwc16];

#[derive(clap::Args)]
#[command(next_help_heading = "builder")]
pub struct BuilderOptions {
    /// Use trtsmith's CUDA kernels; the plan then needs its plugins wherever it is loaded
    #[arg(long)]
    fused: bool,
    /// Let TensorRT keep f16 sums in f16 and skip NaN in max pooling, which is faster
    #[arg(long)]
    fast_math: bool,
    /// TensorRT-RTX's target compute capabilities, such as 86,89 [default: 8.0 and later]
    #[arg(long = "arch", value_delimiter = ',', value_name = "LIST")]
    architectures: Vec<u32>,
    /// The most scratch memory that a layer may use, in MiB
    #[arg(long, value_name = "MIB")]
    workspace: Option<u32>,
    /// From 0 to 5 [default: 3]
    #[arg(long, value_name = "LEVEL")]
    optimization_level: Option<u8>,
    /// Keep the timings of kernels here, for faster builds
    #[arg(long, value_name = "FILE")]
    timing_cache: Option<PathBuf>,
    /// Let later releases load the plan
    #[arg(long)]
    version_compatible: bool,
    /// Let any GPU from compute capability 8.0 run the plan
    #[arg(long)]
    hardware_compatible: bool,
    /// The layout of an input or output, such as x=chw32
    #[arg(long = "format", value_name = "NAME=FORMAT", value_parser = parse_format)]
    formats: Vec<(String, Format)>,
    /// Run the layers on this core of Jetson's deep learning accelerator
    #[arg(long, value_name = "CORE")]
    dla_core: Option<u32>,
    /// Run the layers that the accelerator cannot on the GPU
    #[arg(long, requires = "dla_core")]
    gpu_fallback: bool,
}

fn parse_format(text: &str) -> Result<(String, Format)> {
    let (name, wanted) = text.rsplit_once('=').context("write NAME=FORMAT")?;
    let format = FORMATS.into_iter().find(|format| format!("{format:?}").eq_ignore_ascii_case(wanted.trim()));
    Ok((name.trim().into(), format.with_context(|| format!("the formats are {FORMATS:?}").to_lowercase())?))
}

impl BuilderOptions {
    pub fn apply(self, options: BuildOptions, release: Release) -> Result<BuildOptions> {
        ensure!(
            !self.fused || release.has_plugins(),
            "{release} has no plugins, and so no fused kernels; leave --fused out"
        );
        let mut options = (options.fused(self.fused).fast_math(self.fast_math).architectures(self.architectures))
            .version_compatible(self.version_compatible)
            .hardware_compatible(self.hardware_compatible);
        if let Some(mebibytes) = self.workspace {
            options = options.workspace_bytes((mebibytes as usize) << 20);
        }
        if let Some(level) = self.optimization_level {
            options = options.optimization_level(level);
        }
        if let Some(path) = self.timing_cache {
            options = options.timing_cache(path);
        }
        if let Some(core) = self.dla_core {
            options = options.dla(core, self.gpu_fallback);
        }
        Ok(self.formats.into_iter().fold(options, |options, (name, format)| options.format(name, format)))
    }
}
