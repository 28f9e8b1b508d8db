//! An architecture to compile for, on a machine that needs only the compiler.

#![allow(unsafe_code, reason = "the methods that enqueue are unsafe, though these run nothing")]

use std::{
    any::Any,
    sync::{Arc, mpsc::Sender},
};

use pumice_core::{
    Error, Interrupt, Result,
    compiled::Store,
    device::{Buffers, Capabilities, Device, Preparation, Queue},
    error,
    memory::{Arena, Budget, Buffer, ExtendStrategy, HeapSource},
    tensor::{Bytes, DType},
};

use super::{Toolchain, code::CodeCache};
use crate::device::gpu::{
    Backend, CodeObject, GpuPreparation, ModelSettings, ProductTest,
    backend::BackendState,
    chip::{Hardware, Target},
    kernels::CAPABILITIES,
    launch::{Dispatch, Function, Recipe},
    queue::STAGING_BYTES,
};

/// Prepares, compiles and plans as a GPU of one architecture would, but runs nothing.
pub struct CompileTarget {
    state: BackendState,
    arena: Arc<Arena>,
    code: CodeCache,
    listener: Option<Sender<ListedLaunch>>,
}

/// A launch that was not made.
#[derive(Clone)]
#[non_exhaustive]
pub struct ListedLaunch {
    /// The kernel's name.
    pub kernel: String,
    /// The code object that holds it.
    pub code: Bytes,
    /// The blocks of its grid.
    pub blocks: usize,
    /// The threads of each.
    pub block_threads: usize,
    /// The scratch memory that it shares with the other launches of its step.
    pub workspace_bytes: usize,
}

impl CompileTarget {
    /// Its arena, on the host's heap, grows by `strategy` within `budget`.
    pub fn new(target: &Target, strategy: ExtendStrategy, budget: Arc<Budget>) -> Self {
        Self {
            state: BackendState::new(Hardware::new(target, None)),
            arena: Arena::new(Box::new(HeapSource), strategy, budget),
            code: CodeCache::new(target, Toolchain::default()),
            listener: None,
        }
    }

    /// Says how kernels are compiled.
    pub fn with_toolchain(mut self, toolchain: Toolchain) -> Self {
        self.code.toolchain = toolchain;
        self
    }

    /// Has each run send its launches to `listener`, where it would otherwise fail. Outputs mean
    /// nothing, and every size that depends on data is taken to be 1.
    pub fn with_dry_runs(self, listener: Sender<ListedLaunch>) -> Self {
        Self { listener: Some(listener), ..self }
    }

    /// As [`Device::begin`], for a model that has its own `settings`.
    pub fn begin_with<'a>(
        &'a self,
        settings: ModelSettings,
        store: Option<&'a dyn Store>,
    ) -> GpuPreparation<'a> {
        GpuPreparation::new(self, settings, store)
    }

    /// Everything that has been compiled so far.
    pub fn code_objects(&self) -> Vec<Arc<CodeObject>> {
        self.code.code_objects()
    }
}

impl Device for CompileTarget {
    fn name(&self) -> &str {
        &self.state.hardware.name
    }

    fn arena(&self) -> &Arc<Arena> {
        &self.arena
    }

    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    fn begin<'a>(&'a self, store: Option<&'a dyn Store>) -> Box<dyn Preparation + 'a> {
        Box::new(self.begin_with(ModelSettings::default(), store))
    }

    fn open_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(DryRun(self.listener.clone())))
    }

    fn queue_bytes(&self) -> usize {
        STAGING_BYTES
    }
}

impl Backend for CompileTarget {
    fn state(&self) -> &BackendState {
        &self.state
    }

    fn build(
        &self,
        recipes: &[Recipe],
        store: Option<&dyn Store>,
    ) -> Result<Vec<Arc<dyn Function>>> {
        self.code.build(recipes, store, &|code, names| {
            let unloaded = |&name: &&str| Arc::new(Unloaded(name.into(), code.clone())) as _;
            Ok(names.iter().map(unloaded).collect())
        })
    }

    fn code_objects(&self) -> Vec<Arc<CodeObject>> {
        self.code.code_objects()
    }

    /// Only compiles the test, for the GPU that loads the model to run.
    fn test_matrix_unit(&self, types: [DType; 2], store: &dyn Store) -> Result<Option<Error>> {
        let (target, strategy) = (self.code.target(), ExtendStrategy::SameAsRequested);
        let tester = Self::new(target, strategy, Budget::new(None));
        let tester = tester.with_toolchain(self.code.toolchain.clone());
        ProductTest::of(types, true).prepare(&tester, Some(store), &Interrupt::default())?;
        Ok(None)
    }
}

/// A kernel's name, and the code object that holds it.
struct Unloaded(String, Bytes);

impl Function for Unloaded {
    unsafe fn enqueue(
        &self,
        queue: &mut dyn Queue,
        dispatch: &Dispatch,
        buffers: &Buffers,
    ) -> Result<()> {
        let Some(DryRun(Some(listener))) = (queue as &dyn Any).downcast_ref() else {
            return Err(error!(
                DeviceUnavailable,
                "a program that was only compiled for a GPU cannot run"
            ));
        };
        // It is no error that the listener has gone.
        let _ = listener.send(ListedLaunch {
            kernel: self.0.clone(),
            code: self.1.clone(),
            blocks: dispatch.grid[0] as usize * dispatch.grid[1] as usize,
            block_threads: dispatch.block_threads() as usize,
            workspace_bytes: buffers.workspace.len(),
        });
        Ok(())
    }
}

/// A queue that copies nothing, and has launches listed.
struct DryRun(Option<Sender<ListedLaunch>>);

impl Queue for DryRun {
    unsafe fn copy(&mut self, _: Buffer, to: Buffer, _: &Interrupt) -> Result<()> {
        // A size comes back from a device as one `i64`.
        let one = 1_i64.to_le_bytes();
        if to.len() == one.len() {
            to.copy_from(Buffer::from_slice(&one));
        }
        Ok(())
    }

    fn wait(&mut self, _: &Interrupt) -> Result<()> {
        Ok(())
    }

    unsafe fn replay(
        &mut self,
        _: u64,
        enqueue: &mut dyn FnMut(&mut dyn Queue) -> Result<()>,
        _: &Interrupt,
    ) -> Result<()> {
        enqueue(self)
    }
}
