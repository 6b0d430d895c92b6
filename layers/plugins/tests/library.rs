//! The shared library, as C++ programs that know nothing of trtsmith see it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use trtsmith::{BuildOptions, DType, Dim, Network, Profile, TensorRt};
use trtsmith_layers::{PixelShuffle, pixel_shuffle};

const SHUFFLED: &str = "0 4 1 5 8 12 9 13 2 6 3 7 10 14 11 15 16 20 17 21 24 28 25 29 18 22 19 23 26 30 27 31 ";
const LEAN_RUNTIME: &str = "tensorrt-lean-cu13-libs==11.4.0.106";

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Cargo tells a test nothing of where its package's shared library is, so this asks for a build of it.
fn library() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts watch the variables that describe this package, and would run again.
    for (name, _) in env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST"))
    {
        cargo.env_remove(name);
    }
    let report = output_of(cargo.args(["build", "--workspace", "--lib", "--message-format=json"]));
    report.split('"').find(|text| text.ends_with("/libtrtsmith_plugins.so")).unwrap().into()
}

/// Compiles a program with the headers of a major version.
fn compile(source: &str, major: u32, folder: &Path) -> Command {
    let is_of_major = |headers: &PathBuf| {
        let text = fs::read_to_string(headers.join("NvInferVersion.h")).unwrap_or_default();
        ["NV_TENSORRT_MAJOR", "TRT_MAJOR_ENTERPRISE"].iter().any(|name| text.contains(&format!("{name} {major}")))
    };
    let lists = [env::var("TENSORRT_INCLUDE_DIR").unwrap_or_default(), trtsmith_sys::HEADER_FOLDERS.unwrap().into()];
    let headers = lists.iter().flat_map(env::split_paths).find(is_of_major).expect("there are headers for it");
    let handles =
        "struct CUstream_st; struct CUevent_st; using cudaStream_t = CUstream_st*; using cudaEvent_t = CUevent_st*;";
    for (name, text) in
        [("main.cpp", source), ("support.h", include_str!("support.h")), ("cuda_runtime_api.h", handles)]
    {
        fs::write(folder.join(name), text).unwrap();
    }
    let flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-I.", "main.cpp", "-ldl", "-o", "main", "-isystem"];
    output_of(Command::new("c++").args(flags).arg(headers).current_dir(folder));
    Command::new(folder.join("main"))
}

/// TensorRT 11's lean runtime: `TRTSMITH_LEAN_RUNTIME`, or else NVIDIA's wheel, installed with pip.
fn lean_runtime() -> PathBuf {
    env::var_os("TRTSMITH_LEAN_RUNTIME").map(PathBuf::from).unwrap_or_else(|| {
        static INSTALLING: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let (_turn, folder) = (INSTALLING.lock(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("lean"));
        let library = folder.join("tensorrt_lean_libs/libnvinfer_lean.so.11");
        if !library.is_file() {
            let pip =
                ["-m", "pip", "install", "--no-deps", "--no-user", "--only-binary=:all:", LEAN_RUNTIME, "--target"];
            output_of(Command::new("python3").args(pip).arg(folder));
        }
        library
    })
}

fn drive_v3(arguments: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let shape = (Dim::named("batch"), 8, Dim::named("side") / 2, 2 * Dim::named("width")).into();
    let state = trtsmith::plugin::state_for(&PixelShuffle { factor: 2, is_inverse: false }, &[(DType::F32, shape)]);
    fs::write(folder.path().join("state"), state.unwrap()).unwrap();
    let mut program = compile(include_str!("drive_v3.cpp"), 11, folder.path());
    output_of(program.args([lean_runtime(), library(), folder.path().join("state")]).args(arguments))
}

#[test]
fn the_v3_creator_registers_and_its_plugin_goes_through_a_build() {
    assert_eq!(drive_v3(&[]), "");
}

#[test]
#[ignore = "needs a GPU"]
fn the_v3_plugin_runs_its_kernel() {
    assert_eq!(drive_v3(&["gpu"]), SHUFFLED);
}

#[test]
#[ignore = "needs a GPU, and a TensorRT with plugins"]
fn with_plugins_a_cpp_program_runs_a_fused_plan() {
    let (net, batch, folder) = (Network::new(), Dim::named("batch"), tempfile::tempdir().unwrap());
    net.output("y", pixel_shuffle(net.input::<f32>("x", (batch, 8, 2, 2)), 2));
    let (trt, plan) = (TensorRt::load().unwrap(), folder.path().join("fused.plan"));
    let options = BuildOptions::from(Profile::new().dim(batch, 1..=4, 2)).fused(true);
    assert!(trt.build_file(&net.finish().unwrap(), options, &plan).unwrap().to_string().contains("PixelShuffle"));
    let mut program = compile(include_str!("run_plan.cpp"), trt.release().major, folder.path());
    assert_eq!(output_of(program.args([trt.path(), &library(), &plan])), SHUFFLED);
}
