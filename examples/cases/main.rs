//! Runs golden files: `cargo run --release --example cases -- --on cpu|build|gpu PATH...`.
//!
//! docs/architecture.md describes the two formats.

mod case;
mod onnx;
mod systems;
#[path = "../../tests/support/target.rs"]
mod target;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use case::{Case, Skip};
use clap::Parser;
use target::Target;

#[derive(Parser)]
struct Arguments {
    /// Where to run the cases
    #[arg(long)]
    on: Target,
    /// Golden files, or folders of them
    #[arg(required = true)]
    paths: Vec<PathBuf>,
}

fn collect(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.with_context(|| path.display().to_string())?;
    entries.retain(|entry| entry.is_dir() || entry.extension().is_some_and(|extension| extension == "safetensors"));
    entries.sort();
    entries.iter().try_for_each(|entry| collect(entry, files))
}

fn run(path: &Path, on: Target) -> Result<()> {
    let case = Case::open(path, on)?;
    if case.has("opset") {
        onnx::run(&case)
    } else {
        systems::run(&case, &path.file_stem().unwrap_or_default().to_string_lossy())
    }
}

fn main() -> Result<ExitCode> {
    let Arguments { on, paths } = Arguments::parse();
    let mut files = Vec::new();
    paths.iter().try_for_each(|path| collect(path, &mut files))?;
    let [mut passed, mut failed, mut skipped] = [0; 3];
    for file in files {
        // A malformed case may panic, and must not take the others with it.
        let outcome =
            std::panic::catch_unwind(|| run(&file, on)).unwrap_or_else(|_| Err(anyhow::anyhow!("it panicked")));
        let (count, verdict, reason) = match outcome {
            Ok(()) => (&mut passed, "pass", String::new()),
            Err(error) if error.is::<Skip>() => (&mut skipped, "skip", format!(": {error:#}")),
            Err(error) => (&mut failed, "FAIL", format!(": {error:#}")),
        };
        *count += 1;
        println!("{verdict} {}{}", file.display(), reason.replace('\n', " "));
    }
    println!("{passed} passed, {failed} failed, {skipped} skipped");
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
