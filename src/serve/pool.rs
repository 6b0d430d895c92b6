//! Sessions that are shared between threads, over one engine's weights.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cudarc::driver::CudaStream;

use super::lender::{Lender, Loan};
use super::pending::{Pending, Promise};
use crate::graph::TensorType;
use crate::runtime::narrowed;
use crate::{Buffer, DeviceTensor, Engine, Error, Inputs, Launched, Outputs, Result, Session, SessionOptions};

/// Each has a thread, and a GPU runs no more kernels at once than this.
const MAX_SESSIONS: usize = 128;

pub(super) type Types<'a> = BTreeMap<&'a str, TensorType>;

/// How a [`SessionPool`] is set up.
#[derive(Clone, Debug)]
pub struct PoolOptions {
    sessions: usize,
    queue: usize,
    session: SessionOptions,
    bound: BTreeMap<String, DeviceTensor>,
}

impl Default for PoolOptions {
    fn default() -> PoolOptions {
        PoolOptions { sessions: 2, queue: 1024, session: SessionOptions::new(), bound: BTreeMap::new() }
    }
}

impl PoolOptions {
    /// Two sessions for each profile, so that one copies while the other computes, and a queue of 1,024.
    pub fn new() -> PoolOptions {
        PoolOptions::default()
    }

    /// From 1 to 128.
    pub fn sessions_per_profile(self, sessions: usize) -> Self {
        PoolOptions { sessions, ..self }
    }

    /// How many calls may wait for one profile's sessions. Any more get [`Error::Busy`] at once.
    pub fn queue(self, queue: usize) -> Self {
        PoolOptions { queue, ..self }
    }

    /// The options of each session. If they name a profile, the pool serves only that one.
    pub fn session(self, session: SessionOptions) -> Self {
        PoolOptions { session, ..self }
    }

    /// Gives every session this tensor for one input, as [`Session::bind`] does. They share its memory.
    pub fn bind(mut self, name: &str, tensor: DeviceTensor) -> Self {
        self.bound.insert(name.to_owned(), tensor);
        self
    }
}

/// Sessions for each of an engine's profiles. It is cheap to clone, and any thread or task may call it.
///
/// A call goes to the tightest profile that fits it, and waits there in order of arrival. A session keeps its profile
/// for life.
///
/// ```no_run
/// # use trtsmith::*;
/// # async fn serve(engine: Engine, inputs: Inputs) -> Result<()> {
/// let pool = engine.pool(PoolOptions::new().sessions_per_profile(4))?;
/// let outputs = pool.run(&inputs)?;
/// let outputs = pool.submit(inputs)?.await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SessionPool(Arc<Shared>);

struct Shared {
    /// By profile.
    lanes: BTreeMap<usize, Lane>,
    tightest_first: Vec<usize>,
    /// One for each session, so that a submitted call that has a session never waits for a thread.
    threads: rayon::ThreadPool,
    engine: Engine,
    options: PoolOptions,
}

struct Lane {
    sessions: Lender<Session>,
    /// The calls that are waiting or running.
    admitted: AtomicUsize,
}

/// A call's place in one profile's queue.
pub(super) struct Ticket {
    pool: SessionPool,
    profile: usize,
}

impl Engine {
    /// Makes all of a pool's sessions, on the engine's GPU.
    pub fn pool(&self, options: PoolOptions) -> Result<SessionPool> {
        if !(1..=MAX_SESSIONS).contains(&options.sessions) {
            let message = format!("a pool has 1 to {MAX_SESSIONS} sessions for each profile, not {}", options.sessions);
            return Err(Error::Options(message));
        }
        let mut profiles = options.session.profile.map_or(Vec::from_iter(0..self.profiles().len()), |only| vec![only]);
        let mut lanes = BTreeMap::new();
        for &profile in &profiles {
            let session = |_| {
                let mut session = self.session_with(options.session.profile(profile))?;
                options.bound.iter().try_for_each(|(name, tensor)| session.bind(name, tensor.clone()))?;
                Ok(session)
            };
            let sessions = Lender::new((0..options.sessions).map(session).collect::<Result<_>>()?);
            lanes.insert(profile, Lane { sessions, admitted: 0.into() });
        }
        profiles.sort_by_key(|&profile| self.looseness(profile));
        let threads = rayon::ThreadPoolBuilder::new().num_threads(lanes.len() * options.sessions);
        let threads = threads.thread_name(|_| "trtsmith-pool".into()).build();
        let threads = threads.map_err(|error| Error::TensorRt(format!("cannot start the pool's threads: {error}")))?;
        Ok(SessionPool(Arc::new(Shared { lanes, tightest_first: profiles, threads, engine: self.clone(), options })))
    }

    /// The elements in a profile's largest inputs, and how many more those are than in its smallest.
    fn looseness(&self, profile: usize) -> (i128, i128) {
        let [least, _, most] = self.profiles()[profile].points().map(|sizes| {
            let volumes = self.inputs().iter().filter_map(|port| port.shape.with(&sizes).volume().value());
            volumes.map(i128::from).sum::<i128>()
        });
        (most, most - least)
    }
}

impl SessionPool {
    /// Waits for a session, and runs the call on this thread.
    pub fn run(&self, inputs: &Inputs) -> Result<Outputs> {
        let inputs = narrowed(self.engine(), inputs)?;
        let ticket = self.admit(inputs.types())?;
        ticket.wait().run(&inputs)
    }

    /// Checks and queues a call without blocking. It is skipped if the future is dropped before its turn.
    pub fn submit(&self, inputs: Inputs) -> Result<Pending<Outputs>> {
        let inputs = narrowed(self.engine(), &inputs)?.into_owned();
        let (promise, pending) = Promise::new();
        self.admit(inputs.types())?.when_free(move |ticket, mut session| {
            if promise.is_wanted() {
                promise.keep(move || {
                    let outputs = session.run(&inputs);
                    // Whoever is woken must find this place free.
                    drop((session, ticket));
                    outputs
                });
            }
        });
        Ok(pending)
    }

    /// Waits for a session, and does [`Session::launch`] on it. The session goes back once `finish` has returned.
    pub fn launch<R>(
        &self,
        stream: &Arc<CudaStream>,
        buffers: &mut [Buffer],
        finish: impl FnOnce(Launched) -> Result<R>,
    ) -> Result<R> {
        let inputs = buffers.iter().filter_map(Buffer::as_input);
        let ticket = self.admit(inputs.map(|(name, dtype, shape)| (name, TensorType::new(dtype, shape))).collect())?;
        finish(ticket.wait().launch(stream, buffers)?)
    }

    /// The profile that a call with these inputs goes to.
    pub fn profile_for(&self, inputs: &Inputs) -> Result<usize> {
        self.route(narrowed(self.engine(), inputs)?.types())
    }

    /// The engine that it runs.
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    pub(super) fn with_bound<'a>(&'a self, mut given: Types<'a>) -> Types<'a> {
        let bound = self.0.options.bound.iter();
        given.extend(bound.map(|(name, tensor)| (name.as_str(), TensorType::new(tensor.dtype, &*tensor.shape))));
        given
    }

    fn route(&self, given: Types) -> Result<usize> {
        let sizes = self.engine().0.signature.bind(&self.with_bound(given))?;
        self.engine().0.choose_profile(self.0.tightest_first.iter().copied(), &sizes)
    }

    pub(super) fn admit(&self, given: Types) -> Result<Ticket> {
        let (profile, PoolOptions { sessions, queue, .. }) = (self.route(given)?, &self.0.options);
        let one_more = |admitted: usize| (admitted < queue.saturating_add(*sessions)).then_some(admitted + 1);
        let admitted = self.0.lanes[&profile].admitted.try_update(Ordering::Relaxed, Ordering::Relaxed, one_more);
        admitted.map(|_| Ticket { pool: self.clone(), profile }).map_err(|_| Error::Busy)
    }
}

impl Ticket {
    fn lane(&self) -> &Lane {
        &self.pool.0.lanes[&self.profile]
    }

    pub fn wait(&self) -> Loan<Session> {
        self.lane().sessions.wait()
    }

    /// Runs `work`, which must not panic, on one of the pool's threads once a session is free.
    pub fn when_free(self, work: impl FnOnce(Ticket, Loan<Session>) + Send + 'static) {
        let (sessions, pool) = (self.lane().sessions.clone(), self.pool.clone());
        sessions.when_free(move |session| pool.0.threads.spawn(move || work(self, session)));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.lane().admitted.fetch_sub(1, Ordering::Relaxed);
    }
}

impl fmt::Debug for SessionPool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SessionPool").field("engine", self.engine()).field("options", &self.0.options).finish()
    }
}
