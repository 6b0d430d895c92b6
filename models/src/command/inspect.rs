//! `trtsmith inspect`.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use trtsmith::Plan;

use crate::Library;

pub fn run(path: &Path, library: &Library, out: &mut impl Write) -> Result<()> {
    let plan = Plan::load(path)?;
    if let Some(info) = plan.info() {
        return Ok(write!(out, "{info}")?);
    }
    let engine = library.load().and_then(|trt| trt.engine(&plan));
    let engine = engine
        .with_context(|| format!("there is no companion {}.json, so the plan itself must be opened", path.display()))?;
    engine.inputs().iter().try_for_each(|port| writeln!(out, "input      {port}"))?;
    engine.outputs().iter().try_for_each(|port| writeln!(out, "output     {port}"))?;
    Ok(engine
        .profiles()
        .iter()
        .enumerate()
        .try_for_each(|(index, profile)| writeln!(out, "profile {index}  {profile}"))?)
}
