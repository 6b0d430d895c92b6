//! From a graph to a plan's bytes.

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};

use trtsmith_sys as sys;

use super::profile::fixed_symbols;
use super::{BuildOptions, Lowering, Progress, Refit, TensorRt, on_deep_stack};
use crate::atomic::Replacement;
use crate::dim::Bindings;
use crate::plan::Origin;
use crate::{DType, Error, Gpu, Graph, Plan, PlanInfo, Port, Profile, Result};

thread_local! {
    /// TensorRT only warns when shapes are invalid at one end of a profile. Each build has a thread of its own.
    static BAD_PROFILE: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub(super) fn note_warning(message: String) {
    if message.contains("not self-consistent") {
        BAD_PROFILE.set(Some(message));
    }
}

impl TensorRt {
    /// Builds a plan in memory. TensorRT-RTX needs no GPU for this.
    pub fn build(&self, graph: &Graph, options: impl Into<BuildOptions>) -> Result<Plan> {
        let mut bytes = Vec::new();
        let info = self.build_into(graph, options, &mut bytes)?;
        Ok(Plan::new(bytes, info))
    }

    /// Builds a plan straight into a file, with its companion, as [`Plan::save`] would write them.
    ///
    /// This holds one copy of the weights less than [`build`](TensorRt::build).
    pub fn build_file(
        &self,
        graph: &Graph,
        options: impl Into<BuildOptions>,
        path: impl AsRef<Path>,
    ) -> Result<PlanInfo> {
        let mut file = Replacement::of(path.as_ref())?;
        let info = self.build_into(graph, options, &mut file)?;
        info.commit_with(file, path.as_ref())?;
        Ok(info)
    }

    /// Builds a plan into any writer. After an error, what was written is not a plan.
    pub fn build_into(
        &self,
        graph: &Graph,
        options: impl Into<BuildOptions>,
        writer: &mut (dyn Write + Send),
    ) -> Result<PlanInfo> {
        let mut options = options.into();
        if options.profiles.is_empty() {
            options.profiles.push(Profile::new());
        }
        let mut settings = options.settings(self.release, graph)?;
        let timings = options.timing_cache.as_deref().map(Replacement::of).transpose()?;
        options.profiles.iter().try_for_each(|profile| profile.check(graph))?;
        let fixed = fixed_symbols(&options.profiles);
        let dynamic = Vec::from_iter(graph.inputs().iter().filter(|port| port.shape.with(&fixed).fixed().is_none()));
        if dynamic.is_empty() {
            options.profiles.truncate(1);
        }
        let is_portable = self.release.capabilities().portable_plans;
        let gpu =
            (!is_portable || options.refittable).then(Gpu::first).transpose().map_err(|error| match is_portable {
                true => Error::Gpu(format!("{} builds a refittable plan only on a GPU, and {error}", self.release)),
                false => error,
            })?;
        gpu.iter().find_map(|gpu| self.release.refuses(gpu)).map_or(Ok(()), |reason| Err(Error::Gpu(reason)))?;

        let state = State { writer, hasher: blake3::Hasher::new(), totals: HashMap::new(), stop: None };
        let observer = Observer { options: &options, state: Mutex::new(state) };
        let built = on_deep_stack(graph.values.len(), || {
            // TensorRT-RTX keeps one list of target architectures for the whole process. The others time kernels, and
            // two builds would spoil each other's timings and stream captures.
            static BUILDS: RwLock<()> = RwLock::new(());
            let _turn = if options.architectures.is_empty() && gpu.is_none() {
                (Some(BUILDS.read()), None)
            } else {
                (None, Some(BUILDS.write()))
            };
            gpu.iter().try_for_each(|gpu| gpu.context().bind_to_thread())?;
            let lowering = Lowering::new(self, graph, &options, fixed)?;
            // TensorRT 8.6 makes no context for a size that depends on data without a profile, even an empty one.
            for profile in
                options.profiles.iter().filter(|_| !dynamic.is_empty() || !lowering.capabilities.strong_typing)
            {
                let ranges = Vec::from_iter(dynamic.iter().map(|port| shape_range(port, &profile.points())));
                lowering.call(|net| net.add_profile(&ranges))?;
            }
            let refit = options.refittable.then(|| Refit::prepare(&lowering, graph, &options)).transpose()?;
            (settings.tf32, settings.has_non_zero) = (lowering.tf32_flag(), lowering.has_non_zero.get());
            let built = lowering.call(|net| net.build(&settings, &sys::Callbacks(&observer)));
            let built = built
                .map_err(|error| error.to_string())
                .and_then(|measured| BAD_PROFILE.take().map_or(Ok(measured), Err));
            let measured = built.map_err(|message| lowering.trace_back(with_advice(message)))?;
            if let Some((mut file, path)) = timings.zip(options.timing_cache.as_ref()) {
                file.write_all(&measured).map_err(|error| Error::file(path, error))?;
                crate::atomic::commit([file])?;
            }
            Ok((refit, Vec::from_iter(lowering.plugins.take())))
        });

        let State { hasher, stop, .. } = observer.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        let (refit, plugins) = match stop {
            Some(Stop::Panic(panic)) => resume_unwind(panic),
            Some(Stop::Error(error)) => return Err(error),
            None => built?,
        };
        let BuildOptions {
            profiles,
            tf32,
            fast_math,
            architectures,
            labels,
            fused,
            version_compatible,
            hardware_compatible,
            dla,
            ..
        } = options;
        let (trtsmith, gpu) =
            (env!("CARGO_PKG_VERSION").into(), gpu.filter(|_| !is_portable).map(|gpu| gpu.to_string()));
        // Lowering cannot split the products inside an imported model.
        let has_import = graph.body.nodes.iter().any(|node| node.primitive.imports().is_some());
        let tf32 = tf32 || (has_import && self.release.capabilities().always_rounds_to_tf32);
        let origin = Origin {
            trtsmith,
            tensorrt: self.release,
            gpu,
            architectures,
            tf32,
            fast_math,
            labels,
            fused,
            version_compatible,
            hardware_compatible,
            dla_core: dla.map(|(core, _)| core),
        };
        let mut signature = graph.signature.clone();
        for port in signature.inputs.iter_mut().chain(&mut signature.outputs) {
            if port.dtype == DType::I64 && !self.release.capabilities().strong_typing {
                port.dtype = DType::I32;
                signature.narrowed.push(port.name.clone());
            }
        }
        let mut info = PlanInfo::new(origin, signature, profiles, &hasher);
        (info.refit, info.plugins) = (refit, plugins);
        Ok(info)
    }
}

/// Adds the way out to those of TensorRT's errors that do not name their cause.
fn with_advice(message: String) -> String {
    // A refittable TensorRT-RTX plan is the one kind whose kernels the driver compiles, from PTX that it may not know.
    let advice = if message.contains("CUDA error 222") {
        "The driver is older than the CUDA that this library was built with. Update the driver, or install the CUDA 12 \
         build of TensorRT-RTX with `trtsmith setup --cuda 12`."
    } else if message.contains("myelinCache.h") {
        "TensorRT 8.6 needs cuDNN 8 to read a timing cache. Put it and cuBLAS on the library path, or build without \
         the timing cache."
    } else {
        return message;
    };
    format!("{message}\n{advice}")
}

fn shape_range(port: &Port, points: &[Bindings; 3]) -> sys::ShapeRange {
    let [min, opt, max] =
        points.each_ref().map(|point| port.shape.with(point).iter().map(|dim| dim.value().unwrap_or(-1)).collect());
    sys::ShapeRange { input: port.name.clone(), min, opt, max }
}

enum Stop {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

struct State<'a> {
    writer: &'a mut (dyn Write + Send),
    hasher: blake3::Hasher,
    totals: HashMap<String, usize>,
    stop: Option<Stop>,
}

struct Observer<'a, 'w> {
    options: &'a BuildOptions,
    state: Mutex<State<'w>>,
}

impl<'w> Observer<'_, 'w> {
    fn state(&self) -> MutexGuard<'_, State<'w>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs the user's code, whose panic must not unwind through C++. Returns whether the build may go on.
    fn guarded(&self, work: impl FnOnce(&mut State) -> Result<()>) -> bool {
        let mut state = self.state();
        if state.stop.is_none() {
            state.stop = catch_unwind(AssertUnwindSafe(|| work(&mut state)))
                .map_or_else(|panic| Some(Stop::Panic(panic)), |outcome| outcome.err().map(Stop::Error));
        }
        state.stop.is_none()
    }

    fn report(&self, phase: &str, done: usize) -> bool {
        self.guarded(|state| {
            let total = state.totals.get(phase).copied().unwrap_or(0);
            let progress = Progress { phase, done: done.min(total), total };
            let cancels = self.options.monitor.as_ref().is_some_and(|monitor| monitor(progress).is_break());
            if cancels { Err(Error::Cancelled) } else { Ok(()) }
        })
    }
}

impl sys::Observer for Observer<'_, '_> {
    fn phase_started(&self, phase: &str, steps: i32) {
        self.state().totals.insert(phase.to_owned(), steps.max(0) as usize);
        self.report(phase, 0);
    }

    fn step_finished(&self, phase: &str, step: i32) -> bool {
        self.report(phase, step.max(0) as usize + 1)
    }

    fn phase_finished(&self, phase: &str) {
        self.report(phase, usize::MAX);
    }

    fn write(&self, bytes: &[u8]) -> bool {
        self.guarded(|state| {
            let (_, written) = rayon::join(|| state.hasher.update(bytes), || state.writer.write_all(bytes));
            written.map_err(|error| Error::TensorRt(format!("cannot write the plan: {error}")))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::with_advice;

    #[test]
    fn an_unreadable_timing_cache_names_the_missing_libraries() {
        let message = "[myelinCache.h::deserializeFromBuffer::52] Error Code 1: Myelin";
        let advised = with_advice(message.into());
        assert!(advised.starts_with(message) && advised.contains("cuDNN 8"), "{advised}");
        assert_eq!(with_advice("out of memory".into()), "out of memory");
    }
}
