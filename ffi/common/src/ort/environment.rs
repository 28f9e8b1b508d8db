//! The process's log, its default number of threads, and what sessions may share.

use std::{
    any::Any,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use log::LevelFilter;
use pumice::{Options, Result, Runtime};
use pumice_core::{ensure, error};

use super::{Allocate, Location, MemoryInfo, Settings, Value};
use crate::{
    fork::ProcessLock,
    logging::{self, Sink},
};

/// As in ONNX Runtime, the first of the live environments decides where the log goes.
static LIVE: AtomicUsize = AtomicUsize::new(0);
/// Keeps that count and the log in step.
static TURN: ProcessLock = ProcessLock::new();

pub struct Environment {
    /// For sessions that ask for the global ones. Zero or less leaves it to Pumice.
    pub(super) threads: i32,
    shared: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    /// One for each set of a runtime's options that a session has asked to share.
    runtimes: Vec<Runtime>,
    arenas: Vec<SharedArena>,
}

/// What is registered for the sessions that ask for the environment's allocators.
#[derive(Clone)]
pub struct SharedArena {
    pub memory: MemoryInfo,
    /// The limit and the strategy of those whose device has that memory.
    pub settings: Settings,
    /// Where their outputs in that memory come from.
    pub allocator: Option<Arc<dyn Allocate>>,
    /// What an API lends its callers for it.
    pub handle: Option<Arc<dyn Any + Send + Sync>>,
}

impl SharedArena {
    /// Pumice's options for ONNX Runtime's `named` settings of an arena. A limit of 0, and any other
    /// setting of -1, ask for the default.
    pub fn settings(named: impl IntoIterator<Item = (impl AsRef<str>, isize)>) -> Settings {
        let mut settings = Settings::new();
        for (key, value) in named {
            match (key.as_ref(), value) {
                ("max_mem", 0) | (_, -1) => {}
                ("max_mem", _) => {
                    settings.push(("mem_limit".into(), value.cast_unsigned().to_string()))
                }
                (key @ "arena_extend_strategy", _) => {
                    settings.push((key.into(), value.to_string()))
                }
                (key, _) => log::warn!("the arena setting `{key}` has no effect in Pumice"),
            }
        }
        settings
    }
}

impl Environment {
    pub fn new(sink: Sink, level: LevelFilter, threads: i32) -> Self {
        let _turn = TURN.exclusive();
        if LIVE.fetch_add(1, Relaxed) == 0 {
            logging::set_sink(Some(sink), level);
        }
        Self { threads, shared: Mutex::default() }
    }

    /// The devices and the budget of the earlier sessions whose `options` asked for the same runtime.
    pub(super) fn shared_runtime(&self, options: &Options) -> Result<Runtime> {
        self.with_shared(|Shared { runtimes, .. }| {
            // Options that are wrong in another way fail again below.
            if let Some(shared) = runtimes.iter().find_map(|runtime| runtime.share(options).ok()) {
                return Ok(shared);
            }
            Runtime::new(options).inspect(|runtime| runtimes.push(runtime.clone()))
        })
    }

    /// What reaches `memory` without a session. The host's needs nothing.
    pub fn runtime_for(&self, memory: &MemoryInfo) -> Result<Option<Runtime>> {
        let index = usize::try_from(memory.device_id).unwrap_or(usize::MAX);
        let options = Options::new().device_id(index).cpu_fallback(false).threads(1);
        memory.memory()?;
        (memory.location != Location::Host).then(|| self.shared_runtime(&options)).transpose()
    }

    /// Copies the tensor `source` into `target`, wherever each is.
    pub fn copy(&self, source: &Value, target: &Value) -> Result<()> {
        let on_gpu =
            [source, target].into_iter().filter_map(Value::as_numbers).find(|it| it.is_on_device());
        let runtime = on_gpu.map(|tensor| self.runtime_for(&tensor.memory)).transpose()?;
        target.copy_from(source, runtime.flatten().as_ref())
    }

    pub fn register(&self, arena: SharedArena) -> Result<()> {
        arena.memory.memory()?;
        self.with_shared(|Shared { arenas, .. }| {
            let is_new = arenas.iter().all(|known| !known.memory.is_same_as(&arena.memory));
            ensure!(is_new, BadInput, "an allocator for this device is registered already");
            arenas.push(arena);
            Ok(())
        })
    }

    pub fn unregister(&self, memory: &MemoryInfo) -> Result<()> {
        self.with_shared(|Shared { arenas, .. }| {
            let known = arenas.iter().position(|known| known.memory.is_same_as(memory));
            let missing = || error!(BadInput, "no allocator for this device is registered");
            known.map(|at| drop(arenas.remove(at))).ok_or_else(missing)
        })
    }

    pub fn arenas(&self) -> Result<Vec<SharedArena>> {
        self.with_shared(|shared| Ok(shared.arenas.clone()))
    }

    /// One thread at a time does its `work`, so that sessions which are created at once share a
    /// device too.
    fn with_shared<T>(&self, work: impl FnOnce(&mut Shared) -> Result<T>) -> Result<T> {
        static SHARING: ProcessLock = ProcessLock::new();
        let _turn = SHARING.exclusive();
        let forked = "this process was forked while another thread was creating a session";
        work(&mut *self.shared.try_lock().map_err(|_| error!(DeviceLost, "{forked}"))?)
    }
}

impl Drop for Environment {
    fn drop(&mut self) {
        let _turn = TURN.exclusive();
        if LIVE.fetch_sub(1, Relaxed) == 1 {
            logging::set_sink(None, LevelFilter::Off);
        }
    }
}
