//! The `trtsmith` command.

mod arithmetic;
mod bench;
mod build;
mod builder_options;
mod compare;
mod doctor;
mod draw;
mod inspect;
mod model;
mod nms_options;
mod run;
mod setup;
mod triton;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::Level;
use trtsmith::TensorRt;

/// Build TensorRT plans from safetensors checkpoints, and run them.
#[derive(Parser)]
#[command(name = "trtsmith", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    library: Library,
    /// Show TensorRT's log; twice for all of it
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Install TensorRT-RTX into the user's cache folder, with pip
    Setup(setup::Setup),
    /// Report TensorRT, the driver and the GPU, and whether they fit together
    Doctor,
    /// Build a model into a plan
    Build(build::Build),
    /// Run a plan on the GPU, or a model on the CPU
    Run(run::Run),
    /// Run a model two ways, and name the first layer at which they part
    Compare(compare::Compare),
    /// Draw a model's graph, or print it as a table
    Draw(draw::Draw),
    /// Time a plan on the GPU: latency, throughput and each layer
    Bench(bench::Bench),
    /// Write a plan into a model repository for Triton Inference Server
    Triton(triton::Triton),
    /// Print a plan's inputs, outputs, profiles and origin
    Inspect {
        /// The plan's file
        plan: PathBuf,
    },
}

#[derive(clap::Args)]
struct Library {
    /// TensorRT's library or its folder [default: search, starting with TRTSMITH_TENSORRT]
    #[arg(long, global = true, value_name = "PATH")]
    tensorrt: Option<PathBuf>,
    /// A plugin library to load, or for `triton` to copy; trtsmith itself has its own plugins built in
    #[arg(long, global = true, value_name = "FILE")]
    plugins: Vec<PathBuf>,
}

impl Library {
    fn load(&self) -> trtsmith::Result<TensorRt> {
        let trt = self.tensorrt.as_ref().map_or_else(TensorRt::load, TensorRt::load_from)?;
        self.plugins.iter().try_for_each(|path| trt.load_plugins(path))?;
        trt.register(trtsmith_layers::plugins())?;
        Ok(trt)
    }
}

fn main() -> ExitCode {
    // Linking mimalloc replaces `malloc`, which speeds up TensorRT's builder. As Rust's global allocator too, it would
    // crash under valgrind. Holding on to freed memory would raise a build's peak by a sixth.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    let Arguments { command, library, verbose } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return u8::from(error.use_stderr()).into();
        }
    };
    let level = [Level::INFO, Level::DEBUG, Level::TRACE][usize::from(verbose).min(2)];
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(std::io::stderr)
        .without_time()
        .with_target(verbose > 0)
        .init();

    let out = &mut std::io::stdout();
    let outcome = match command {
        Command::Setup(setup) => setup.run(out),
        Command::Doctor => doctor::run(&library, out),
        Command::Build(build) => build.run(&library, out),
        Command::Run(run) => run.run(&library, out),
        Command::Compare(compare) => compare.run(&library, out),
        Command::Draw(draw) => draw.run(&library, out),
        Command::Bench(bench) => bench.run(&library, out),
        Command::Triton(triton) => triton.run(&library, out),
        Command::Inspect { plan } => inspect::run(&plan, &library, out),
    };
    outcome.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
