//! Measures what each precision does to a model: its plan's size, its time on the GPU, and its answers.
//!
//! Answers are held against f32 on the CPU. `samples.py` beside this file makes the inputs. The plans are built side by
//! side, and timed one at a time.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use trtsmith::ndarray::{Array2, ArrayView1, Axis, concatenate};
use trtsmith::{
    BuildOptions, Calibration, Call, Gpu, Graph, Inputs, Outputs, PlanCache, Profile, Scales, SessionOptions, TensorRt,
    Weights,
};
use trtsmith_models::{Model, Precision, Settings};

/// f32 is confident where it gives one class at least this probability.
const CONFIDENT: f32 = 0.5;

#[derive(Parser)]
struct Arguments {
    model: Model,
    #[arg(long)]
    weights: PathBuf,
    /// The samples to calibrate on
    #[arg(long)]
    calibrate: PathBuf,
    /// The samples to judge by
    #[arg(long)]
    judge: PathBuf,
    #[arg(long, default_value_t = 32)]
    batch: usize,
    #[arg(long, value_delimiter = ',', default_value = "f16,int8,fp8,int8-weights,int4-weights")]
    precisions: Vec<Precision>,
    /// Where the scales, the plans and f32's answers are kept for later runs, which take turns on the GPU if they share it
    #[arg(long)]
    folder: PathBuf,
    /// Only the answers, from the CPU evaluator
    #[arg(long)]
    cpu: bool,
    /// As in `trtsmith build`
    #[arg(long)]
    fast_math: bool,
    /// As in `trtsmith build`
    #[arg(long)]
    quantize_stem: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let weights = Weights::open(&arguments.weights)?;
    let plain = arguments.model.record(&weights, Precision::F32)?.graph;
    let judged = plain.batches(&Inputs::load(&arguments.judge)?, arguments.batch)?;
    let (scales, reference) = baseline(&arguments, &plain, &judged)?;
    let trt = (!arguments.cpu).then(TensorRt::load).transpose()?;

    let measure = |precision: Precision| {
        let policy = precision.policy(Some(scales.clone()))?;
        let policy = policy.map(|policy| if arguments.quantize_stem { policy.quantize_stem() } else { policy });
        let graph = arguments.model.record_on(policy, &weights, precision, Settings::default())?.graph;
        let Some(trt) = &trt else { return Ok(agreement(&answers(&graph, &judged, |x| graph.eval(x))?, &reference)) };
        let options = BuildOptions::from(fixed_to(&graph, &judged[0])?).fast_math(arguments.fast_math);
        let cache = PlanCache::open(arguments.folder.join("plans"))?;
        let plan = cache.build(trt, &graph, options.tf32(precision == Precision::Tf32))?;
        let engine = cache.engine(trt, &plan, &Gpu::first()?)?;
        let mut session = engine.session_with(SessionOptions::new().specialize_eagerly())?;
        session.run(&judged[0])?;
        let turn = File::create(arguments.folder.join("lock"))?;
        turn.lock()?;
        let agreement = agreement(&answers(&graph, &judged, |batch| session.run(batch))?, &reference);
        let (megabytes, time) = (plan.bytes().len() as f64 / 1e6, median_time(session.prepare(&judged[0])?)?);
        anyhow::Ok(format!("{megabytes:6.1} MB {:6} µs  {agreement}", time.as_micros()))
    };
    let report = |precision: Precision| {
        let name = precision.to_possible_value().expect("none is hidden");
        let line = measure(precision).with_context(|| format!("in {}", name.get_name()))?;
        println!("{:<13}{line}", name.get_name());
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(arguments.precisions.iter().map(|&each| scope.spawn(move || report(each))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
    })
}

/// The scales and f32's answers, both from the CPU.
fn baseline(arguments: &Arguments, plain: &Graph, judged: &[Inputs]) -> Result<(Scales, Array2<f32>)> {
    let [scales, reference] = ["scales.json", "f32.safetensors"].map(|name| arguments.folder.join(name));
    std::fs::create_dir_all(&arguments.folder)?;
    if !scales.exists() {
        let batches = plain.batches(&Inputs::load(&arguments.calibrate)?, arguments.batch)?;
        Calibration::new().run(plain, &batches)?.save(&scales)?;
    }
    if !reference.exists() {
        Outputs::new().with("answers", answers(plain, judged, |batch| plain.eval(batch))?).save(&reference)?;
    }
    Ok((Scales::load(scales)?, Outputs::load(reference)?.take::<f32>("answers")?.into_dimensionality()?))
}

fn fixed_to(graph: &Graph, batch: &Inputs) -> Result<Profile> {
    let port = &graph.inputs()[0];
    let symbols = port.shape.iter().zip(batch.get(&port.name)?.shape()).filter(|(dim, _)| dim.value().is_none());
    Ok(symbols.fold(Profile::new(), |profile, (&dim, &size)| profile.fixed(dim, size)))
}

fn median_time(mut call: Call) -> Result<Duration> {
    const RUNS: u32 = 10;
    let mut times = (0..15).map(|_| call.time(RUNS.into())).collect::<Result<Vec<_>, _>>()?;
    times.sort();
    Ok(times[times.len() / 2] / RUNS)
}

/// The first output, with one row for each sample.
fn answers(
    graph: &Graph,
    batches: &[Inputs],
    mut run: impl FnMut(&Inputs) -> trtsmith::Result<Outputs>,
) -> Result<Array2<f32>> {
    let name = &graph.outputs()[0].name;
    let batches = batches.iter().map(|batch| run(batch)?.take::<f32>(name)).collect::<Result<Vec<_>, _>>()?;
    let all = concatenate(Axis(0), &Vec::from_iter(batches.iter().map(|batch| batch.view())))?;
    let count = all.shape()[0];
    Ok(all.to_shape((count, all.len() / count))?.into_owned())
}

/// The relative error, and how often the best class is kept or, for a single score, the order of two samples among
/// the first 1,024.
fn agreement(answers: &Array2<f32>, reference: &Array2<f32>) -> String {
    let error = ((answers - reference).pow2().sum() / reference.pow2().sum()).sqrt();
    let (kind, agreed): (_, Vec<bool>) = if reference.ncols() == 1 {
        let pairs = (0..reference.nrows().min(1024)).flat_map(|i| (0..i).map(move |j| ([i, 0], [j, 0])));
        (
            "pairs keep their order",
            pairs.map(|(i, j)| (answers[i] > answers[j]) == (reference[i] > reference[j])).collect(),
        )
    } else {
        let best = |row: ArrayView1<f32>| (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap_or(0);
        let is_confident = |row: ArrayView1<f32>| (&row - row[best(row)]).exp().sum().recip() >= CONFIDENT;
        let confident = answers.rows().into_iter().zip(reference.rows()).filter(|(_, row)| is_confident(*row));
        ("confident answers are kept", confident.map(|(answer, reference)| best(answer) == best(reference)).collect())
    };
    let share = 100.0 * agreed.iter().filter(|&&agrees| agrees).count() as f64 / agreed.len() as f64;
    format!("error {error:.2e}; {share:.1}% of {} {kind}", agreed.len())
}
