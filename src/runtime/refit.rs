//! Replacing the weights of a loaded engine.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, Weak};

use cudarc::driver::CudaStream;
use trtsmith_sys as sys;

use super::{Engine, lock};
use crate::tensorrt::on_deep_stack;
use crate::{Error, Graph, Result};

/// Keeps calls and refits apart.
#[derive(Default)]
pub(super) struct WeightsLock {
    /// How many there have been.
    refits: RwLock<u64>,
    /// Where each session's work is.
    streams: Mutex<Vec<Weak<Mutex<Arc<CudaStream>>>>>,
}

impl WeightsLock {
    pub fn watch(&self, stream: &Arc<Mutex<Arc<CudaStream>>>) {
        let mut streams = lock(&self.streams);
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(stream));
    }

    /// To be held while a call is queued. It gives the number of refits so far.
    pub fn read(&self) -> RwLockReadGuard<'_, u64> {
        self.refits.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `change` while nothing of the engine's is on the GPU.
    fn write(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut refits = self.refits.write().unwrap_or_else(PoisonError::into_inner);
        let streams = Vec::from_iter(lock(&self.streams).iter().filter_map(Weak::upgrade));
        for stream in streams {
            let stream = Arc::clone(&lock(&stream));
            stream.synchronize()?;
        }
        *refits += 1;
        change()
    }
}

impl Engine {
    /// Takes the weights of `graph`: the same model, recorded from another checkpoint.
    ///
    /// The plan must have been built [`refittable`](crate::BuildOptions::refittable), and have its companion. Sessions
    /// and pools stay in service: each call sees all the old weights or all the new. A graph that differs in more than
    /// its weights is refused, and the engine is left as it was.
    pub fn refit(&self, graph: &Graph) -> Result<()> {
        let loaded = &*self.0;
        let refit = match &loaded.info {
            Some(info) => {
                info.refit.as_ref().zip(Some(info.origin())).ok_or("the plan was not built with `refittable`")
            }
            None => Err("the plan has no companion, which records its weights"),
        };
        let (refit, origin) = refit.map_err(|reason| Error::Options(format!("cannot refit: {reason}")))?;
        on_deep_stack(0, || {
            loaded.gpu.context.bind_to_thread()?;
            let replaceable = HashSet::<String>::from_iter(loaded.engine.refittable_weights()?);
            let weights = refit.weights(&loaded.trt, graph, &origin.trtsmith, |name| replaceable.contains(name))?;
            let named = Vec::from_iter(weights.iter().map(|(name, data)| sys::NamedWeights {
                name: name.clone(),
                dtype: data.dtype().into(),
                address: data.bytes().as_ptr().expose_provenance(),
                count: data.len(),
            }));
            // SAFETY: `weights` holds what the addresses point to, the context is current, and nothing is running.
            loaded.weights.write(|| Ok(unsafe { loaded.engine.refit(&named) }?))
        })
    }
}
