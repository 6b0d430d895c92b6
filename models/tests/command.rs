//! The command, as a user runs it.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use tempfile::TempDir;
use trtsmith::ndarray::ArrayD;
use trtsmith::{NamedTensors, Plan, TensorRt};

/// A folder with a small ESPCN checkpoint and an input for it.
fn workplace() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let layers = [("conv1", [4, 1, 5, 5]), ("conv2", [2, 4, 3, 3]), ("conv3", [4, 2, 3, 3])].into_iter().flat_map(
        |(name, shape)| {
            [("weight", &shape[..]), ("bias", &shape[..1])]
                .map(|(key, shape)| (format!("module.{name}.{key}"), ArrayD::from_elem(shape, 0.1f32)))
        },
    );
    NamedTensors::from_iter(layers).save(folder.path().join("w.safetensors")).unwrap();
    NamedTensors::new()
        .with("x", ArrayD::<f32>::ones(&[2, 1, 3, 5][..]))
        .save(folder.path().join("x.safetensors"))
        .unwrap();
    folder
}

fn command(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_trtsmith"));
    command.current_dir(folder).args(line.split(' '));
    command
}

/// Checks the status, and that each part is on stdout after a success or on stderr after a failure.
#[track_caller]
fn expect(mut command: impl std::borrow::BorrowMut<Command>, status: i32, parts: &[&str]) {
    let output = command.borrow_mut().output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert_eq!(output.status.code(), Some(status), "{stdout}{stderr}");
    for part in parts {
        assert!(if status == 0 { &stdout } else { &stderr }.contains(part), "`{part}` is not in: {stdout}{stderr}");
    }
}

#[test]
fn a_built_plan_can_be_inspected() {
    let folder = workplace();
    let line = "build espcn --weights w.safetensors --precision f16 --dim batch=1:2:4 --dim width=5 -o m.plan";
    expect(command(folder.path(), line), 0, &["wrote m.plan"]);
    let facts = [
        "x: f32 [batch, 1, height, width]",
        "[batch, 1, 2*height, 2*width]",
        "batch=1:2:4",
        "width=5",
        "f16",
        "TensorRT",
    ];
    expect(command(folder.path(), "inspect m.plan"), 0, &facts);
}

#[test]
fn a_model_runs_on_the_cpu_with_no_tensorrt() {
    let folder = workplace();
    let mut run = command(folder.path(), "run espcn --cpu -w w.safetensors -i x.safetensors -o y.safetensors");
    expect(run.env("TRTSMITH_TENSORRT", "nowhere"), 0, &["y: f32 [2, 1, 6, 10]"]);
    assert!(
        NamedTensors::load(folder.path().join("y.safetensors"))
            .unwrap()
            .take::<f32>("y")
            .unwrap()
            .iter()
            .all(|&y| y > 0.1)
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_plan_gives_what_the_cpu_does() {
    let folder = workplace();
    for line in [
        "build espcn -w w.safetensors -o m.plan",
        "run m.plan -i x.safetensors -o gpu",
        "run espcn --cpu -w w.safetensors -i x.safetensors -o cpu",
    ] {
        expect(command(folder.path(), line), 0, &[]);
    }
    let [gpu, cpu] =
        ["gpu", "cpu"].map(|name| NamedTensors::load(folder.path().join(name)).unwrap().take::<f32>("y").unwrap());
    assert!(gpu.abs_diff_eq(&cpu, 1e-5), "{gpu} is not {cpu}");
}

#[test]
fn mistakes_go_to_stderr_with_status_1_and_lose_nothing() {
    let folder = workplace();
    fs::write(folder.path().join("m.plan"), "old").unwrap();
    for (line, part) in [
        ("build espcn -w w.safetensors --dim batch=4:2:1 -o m.plan", "min <= opt <= max"),
        ("build espcn -w w.safetensors --dim seq=8 -o m.plan", "no dim `seq`"),
        ("build espcn -w w.safetensors --dim batch -o m.plan", "NAME=MIN:OPT:MAX"),
        ("build resnet18 -w w.safetensors -o m.plan", "has no `bn1.weight` [64]"),
        ("build espcn -w missing -o m.plan", "missing: No such file"),
        ("build espcn -w w.safetensors -o w.safetensors", "being read"),
        ("build espcn -w w.safetensors -o no/m.plan", "cannot write in its folder"),
        ("build vgg -w w.safetensors -o m.plan", "resnet18"),
        ("run espcn --cpu -w w.safetensors -i w.safetensors", "x: f32 [batch, 1, height, width]"),
        ("run espcn -i x.safetensors", "is a model, not a plan"),
        ("inspect m.plan", "no companion"),
    ] {
        expect(command(folder.path(), line), 1, &[part]);
    }
    assert_eq!(fs::read(folder.path().join("m.plan")).unwrap(), b"old");
    assert_eq!(folder.path().read_dir().unwrap().count(), 3);
}

#[test]
fn tensorrts_log_is_shown_on_request() {
    let folder = workplace();
    let output = command(folder.path(), "-vv build espcn -w w.safetensors -o m.plan").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("TRACE tensorrt"));
}

#[test]
fn tensorrt_is_found_in_each_place_and_a_failure_lists_them() {
    let (folder, trt) = (tempfile::tempdir().unwrap(), TensorRt::load().unwrap());
    let doctor = || {
        let mut doctor = command(folder.path(), "doctor");
        doctor.env_clear().env("PATH", "").env("XDG_CACHE_HOME", folder.path());
        doctor
    };
    // A system-wide installation is always found first, and leaves nothing to test.
    if trt.path().is_relative() {
        return expect(command(folder.path(), "doctor"), 0, &[&trt.release().to_string()]);
    }
    expect(doctor(), 1, &["TRTSMITH_TENSORRT: not set", "the system loader", "Python environment", "trtsmith setup"]);
    expect(doctor().env("TRTSMITH_TENSORRT", folder.path()), 1, &["TRTSMITH_TENSORRT: no TensorRT library in"]);
    expect(doctor().env("TRTSMITH_TENSORRT", trt.path()), 0, &[&trt.release().to_string(), "plans build"]);

    let link = |to: &str| {
        fs::create_dir_all(folder.path().join(to)).unwrap();
        std::os::unix::fs::symlink(trt.path(), folder.path().join(to).join("libtensorrt_rtx.so.1")).unwrap();
    };
    link("venv/lib/python3.12/site-packages/tensorrt_rtx_libs");
    expect(doctor().env("VIRTUAL_ENV", folder.path().join("venv")), 0, &["site-packages"]);
    link("trtsmith/rtx-1.6/tensorrt_rtx_libs");
    expect(doctor(), 0, &["trtsmith/rtx-1.6"]);
    expect(
        command(folder.path(), "setup").env("XDG_CACHE_HOME", folder.path()).env("PATH", ""),
        0,
        &["already installed", "licence"],
    );
}

#[test]
fn the_hubs_cache_is_read_offline() {
    let folder = workplace();
    let repository = folder.path().join("hub/models--someone--espcn");
    ["refs", "snapshots/abc"].iter().for_each(|sub| fs::create_dir_all(repository.join(sub)).unwrap());
    fs::write(repository.join("refs/main"), "abc").unwrap();
    fs::copy(folder.path().join("w.safetensors"), repository.join("snapshots/abc/model.safetensors")).unwrap();
    for (name, status, part) in [("espcn", 0, "y: f32"), ("other", 1, "HF_HUB_OFFLINE")] {
        let mut run = command(folder.path(), &format!("run espcn --cpu -w hf:someone/{name} -i x.safetensors"));
        expect(run.env("HF_HUB_CACHE", folder.path().join("hub")).env("HF_HUB_OFFLINE", "1"), status, &[part]);
    }
}

#[test]
fn scales_are_calibrated_saved_and_reused() {
    let folder = workplace();
    let run = |line: &str, status, parts: &[&str]| expect(command(folder.path(), line), status, parts);
    run("build espcn -w w.safetensors -p int8 --calibrate x.safetensors --save-scales s.json -o m.plan", 0, &["wrote"]);
    run("inspect m.plan", 0, &["int8"]);
    run("draw espcn -w w.safetensors -p fp8 --scales s.json --keep conv3", 0, &["conv (fp8)", "conv3", "Total"]);
    run("draw espcn -w w.safetensors -p int8 --scales s.json --keep conv2,conv3 --quantize-stem", 0, &["conv (int8)"]);
    for (options, output) in [("--scales s.json", "reused"), ("--calibrate x.safetensors", "fresh")] {
        run(&format!("run espcn --cpu -w w.safetensors -i x.safetensors -p int8 {options} -o {output}"), 0, &[]);
    }
    let [reused, fresh] = ["reused", "fresh"].map(|name| fs::read(folder.path().join(name)).unwrap());
    assert_eq!(reused, fresh);
    for (options, part) in [
        ("-p int8 -o m.plan", "needs --calibrate"),
        ("-p f16 --scales s.json -o m.plan", "are for --precision int8"),
        ("-p f16 --quantize-stem -o m.plan", "is for --precision int8"),
        ("--keep conv1 -o m.plan", "are for a quantized"),
        ("-p int8 --scales s.json -o s.json", "being read"),
        ("-p int8 --calibrate w.safetensors -o m.plan", "no tensor `x`"),
        ("-p int8 --calibrate x.safetensors --save-scales m.plan.json -o n.plan", "holds no scales"),
    ] {
        run(&format!("build espcn -w w.safetensors {options}"), 1, &[part]);
    }
}

/// They would overflow. TensorRT-RTX's log has each kernel's types, so this needs no GPU.
#[test]
fn the_sums_of_a_quantized_product_are_not_stored_in_f16() {
    let folder = workplace();
    let ones = |shape: &[usize]| ArrayD::<f32>::ones(shape);
    let mut tensors = NamedTensors::new().with("emb_l.0.weight", ones(&[4, 64]));
    for (name, inputs, outputs) in [("bot_l.0", 32, 64), ("top_l.0", 65, 1)] {
        tensors = tensors.with(format!("{name}.weight"), ones(&[outputs, inputs]));
        tensors = tensors.with(format!("{name}.bias"), ones(&[outputs]));
    }
    let samples = tensors.with("numerical_input", ones(&[1, 32])).with("index_input", ArrayD::<i32>::ones(&[1, 1][..]));
    samples.save(folder.path().join("all.safetensors")).unwrap();
    let rtx = TensorRt::install_folder().unwrap().join("rtx-1.6");
    for (precision, codes) in [("int8", "Datatype: Int8"), ("fp8", "Datatype: FP8")] {
        let line = format!("-vv build dlrm -w all.safetensors -p {precision} --calibrate all.safetensors -o m.plan");
        let output = command(folder.path(), &line).env("TRTSMITH_TENSORRT", &rtx).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        let product = log.lines().find(|line| line.contains("LayerType: gemm") && line.contains(codes)).expect(&log);
        assert!(!product.contains("Datatype: Half"), "{product}");
    }
}

#[test]
fn compare_fails_where_the_two_sides_part() {
    let folder = workplace();
    let compare =
        |options: &str| command(folder.path(), &format!("compare espcn -w w.safetensors -i x.safetensors {options}"));
    expect(compare("--on cpu -p f16 --all"), 0, &["conv (conv2)", "agree within"]);
    expect(compare("--on cpu"), 1, &["both sides are the same"]);
    NamedTensors::new().with("conv2", ArrayD::<f32>::ones(&[2, 2, 3, 5][..])).save(folder.path().join("dump")).unwrap();
    let output = compare("--on cpu --dump dump").output().unwrap();
    let verdict = String::from_utf8_lossy(&output.stdout);
    assert!(
        !output.status.success() && verdict.contains("espcn.rs:") && verdict.contains("conv (conv2): diverges"),
        "{verdict}"
    );
}

#[test]
fn huge_claims_are_refused_within_a_memory_cap() {
    let folder = workplace();
    let capped = |line: &str| {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", "ulimit -d 262144 && exec \"$0\" \"$@\"", env!("CARGO_BIN_EXE_trtsmith")])
            .args(line.split(' '));
        // Each thread's stack counts against the cap.
        shell.current_dir(folder.path()).env("RAYON_NUM_THREADS", "2");
        shell
    };
    for (config, part) in [
        (r#"{"num_hidden_layers": 1000000000}"#, "more than 1000 layers"),
        (r#"{"num_hidden_layers": 1, "vocab_size": 1000000000}"#, "has no `embeddings.word_embeddings.weight`"),
        (r#"{"num_hidden_layers": 1, "hidden_size": 1200000000000}"#, "2^40"),
    ] {
        fs::write(folder.path().join("config.json"), config).unwrap();
        expect(capped("draw bert -w w.safetensors"), 1, &[part]);
    }
    fs::File::create(folder.path().join("config.json")).unwrap().set_len(1 << 34).unwrap();
    expect(capped("draw bert -w w.safetensors"), 1, &["32 MiB"]);
}

#[test]
fn a_build_that_is_killed_at_any_moment_leaves_the_cache_usable() {
    let folder = workplace();
    let build = |line: &str| {
        let mut build = command(folder.path(), &format!("build espcn -w w.safetensors --cache c {line}"));
        build.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    // Eight run at once in each round, because TensorRT 8.6 takes many seconds to start.
    let round = |output: &str, first_batch: u32| {
        Vec::from_iter(
            (first_batch..first_batch + 8).map(|batch| build(&format!("--dim batch={batch} -o {output}{batch}"))),
        )
    };
    let finish = |builds: &mut [Child]| builds.iter_mut().for_each(|build| assert!(build.wait().unwrap().success()));
    let start = Instant::now();
    finish(&mut round("timed", 11));
    let whole = start.elapsed();
    for mut killed in round("killed", 1) {
        std::thread::sleep(whole / 8);
        killed.kill().and_then(|()| killed.wait()).unwrap();
    }
    [round("a", 1), round("b", 1)].iter_mut().for_each(|builds| finish(builds));
    for batch in 1..=8 {
        let [a, b] = ["a", "b"].map(|name| Plan::load(folder.path().join(format!("{name}{batch}"))).unwrap());
        assert!(a.bytes() == b.bytes() && a.info().unwrap().to_string().contains(&format!("batch={batch} ")));
    }
    let names = folder.path().join("c").read_dir().unwrap().map(|file| file.unwrap().file_name());
    assert_eq!(names.filter(|name| name != ".locks").count(), 16);
}

#[test]
fn a_repository_is_written_with_no_tensorrt_and_says_what_triton_needs() {
    let folder = workplace();
    expect(command(folder.path(), "build espcn -w w.safetensors -o sr.plan"), 0, &[]);
    let output = command(folder.path(), "triton sr.plan -o out").env("TRTSMITH_TENSORRT", "nowhere").output().unwrap();
    let (plan, stderr) = (Plan::load(folder.path().join("sr.plan")).unwrap(), String::from_utf8_lossy(&output.stderr));
    assert!(
        output.status.success() && stderr.contains(&plan.info().unwrap().origin().tensorrt.to_string()),
        "{stderr}"
    );
    assert_eq!(fs::read(folder.path().join("out/sr/1/model.plan")).unwrap(), plan.bytes());
    let config = |name: &str| fs::read_to_string(folder.path().join("out").join(name).join("config.pbtxt")).unwrap();
    assert!(config("sr").contains("max_batch_size: 4"));

    expect(command(folder.path(), "triton sr.plan -o out --name one --no-batching"), 0, &["out/one"]);
    assert!(config("one").contains("max_batch_size: 0"));
    expect(command(folder.path(), "triton sr.plan -o w.safetensors"), 1, &["Not a directory"]);
    fs::remove_file(folder.path().join("sr.plan.json")).unwrap();
    expect(command(folder.path(), "triton sr.plan -o out"), 1, &["no companion"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_plan_is_timed_at_the_sizes_asked_for() {
    let folder = workplace();
    expect(command(folder.path(), "build espcn -w w.safetensors -o m.plan"), 0, &[]);
    let parts = ["x: f32 [2, 1, 9, 640]", "p99", "calls/s", "conv"];
    expect(command(folder.path(), "bench m.plan --dim batch=2 --dim height=9 --seconds 0 --cuda-graph"), 0, &parts);
    expect(command(folder.path(), "bench m.plan --dim batch=9"), 1, &["batch=1:1:4"]);
}
