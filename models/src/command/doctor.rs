//! `trtsmith doctor`.

use std::io::Write;

use anyhow::{Context, Result, bail};
use trtsmith::ndarray::array;
use trtsmith::{Gpu, Inputs, Network, Profile, TensorRt};

use crate::Library;

pub fn run(library: &Library, out: &mut impl Write) -> Result<()> {
    let (trt, gpu) = (library.load(), Gpu::first());
    writeln!(out, "trtsmith   {}", env!("CARGO_PKG_VERSION"))?;
    writeln!(out, "in use     {}", trt.as_ref().map_or("no TensorRT".into(), |trt| format!("{trt:?}")))?;
    let installed =
        TensorRt::install_folder().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    for other in installed.filter_map(|entry| TensorRt::load_from(entry.path()).ok()) {
        writeln!(out, "installed  {other:?}")?;
    }
    match &gpu {
        Ok(gpu) => {
            writeln!(out, "driver     for CUDA {}.{}\nGPU        {gpu}", gpu.cuda_version().0, gpu.cuda_version().1)?
        }
        Err(reason) => writeln!(out, "GPU        {reason}")?,
    }

    let trt = trt?;
    if let Some(reason) = gpu.as_ref().ok().and_then(|gpu| trt.release().refuses(gpu)) {
        bail!(reason);
    }
    // Trying is the only sure way to know.
    let net = Network::new();
    net.output("y", net.input::<f32>("x", [1]) + 1);
    let plan = trt.build(&net.finish()?, Profile::new()).context("a small plan does not build")?;
    if gpu.is_err() {
        return Ok(writeln!(out, "verdict    plans build here, but running them needs a GPU")?);
    }
    let run = trt.engine(&plan).and_then(|engine| engine.session()?.run(&Inputs::new().with("x", array![1f32])));
    run.context("a small plan builds but does not run")?;
    Ok(writeln!(out, "verdict    plans build and run here")?)
}
