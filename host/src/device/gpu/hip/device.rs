//! An open GPU.

#![allow(unsafe_code, reason = "loading code objects")]

use std::sync::Arc;

use pumice_core::{
    Error, Interrupt, Result, bail,
    compiled::Store,
    device::{Capabilities, Device, Preparation, Queue},
    memory::{Address, Arena, Budget, ExtendStrategy},
    tensor::DType,
};

use super::{
    CompileTarget, GpuOptions,
    code::CodeCache,
    driver::{self, Module},
    memory::{GpuMemory, pinned},
    queue::GpuQueue,
    vendor::Libraries,
};
use crate::device::gpu::{
    Accelerator, Backend, CodeObject, GpuPreparation, ModelSettings, ProductTest, Tunable,
    backend::{BackendState, TimedQueue, Vendor},
    chip::{Hardware, Target},
    features,
    kernels::CAPABILITIES,
    launch::{Function, Recipe},
    queue::{STAGING_BYTES, SharedMemory},
    results::Machine,
};
use crate::system::{ForeignFile, ForeignMemory};

/// A GPU, which any number of models may share and be prepared on at once.
pub struct Gpu {
    name: String,
    device: driver::Device,
    options: GpuOptions,
    state: BackendState,
    libraries: Arc<Libraries>,
    arena: Arc<Arena>,
    code: CodeCache,
}

impl Gpu {
    /// Opens a GPU, with an arena that grows by `strategy` within `budget`.
    pub fn open(
        options: GpuOptions,
        strategy: ExtendStrategy,
        budget: Arc<Budget>,
    ) -> Result<Self> {
        features::require_hip()?;
        let device = driver::Device::open(options.platform, options.index)?;
        let driver::Properties { target, compute_units, .. } = device.properties();
        let state = BackendState::new(Hardware::new(target, Some(*compute_units as usize)));
        let memory = Box::new(GpuMemory { device, allocator: options.allocator });
        Ok(Self {
            name: device.to_string(),
            device,
            libraries: Libraries::new(device, state.notes.clone()),
            arena: Arena::new(memory, strategy, budget),
            code: CodeCache::new(target, options.toolchain.clone()),
            state,
            options,
        })
    }

    /// What compiles for `target` where there is no GPU: see [`CompileTarget::new`].
    pub fn for_target(
        target: &Target,
        strategy: ExtendStrategy,
        budget: Arc<Budget>,
    ) -> CompileTarget {
        CompileTarget::new(target, strategy, budget)
    }

    /// As [`Device::begin`], for a model that has its own `settings`.
    pub fn begin_with<'a>(
        &'a self,
        settings: ModelSettings,
        store: Option<&'a dyn Store>,
    ) -> GpuPreparation<'a> {
        GpuPreparation::new(self, settings, store)
    }

    /// Runs `test` with the matrix unit taken on trust, and fails with the first element that
    /// differs from the CPU's. `interrupt` ends a wait for the GPU.
    pub fn check(&self, test: &ProductTest, interrupt: &dyn Fn() -> Result<()>) -> Result<()> {
        test.find_mismatch(self, None, &Interrupt::new(Some(interrupt)))?.map_or(Ok(()), Err)
    }

    /// The driver's handle.
    pub fn driver_device(&self) -> driver::Device {
        self.device
    }

    /// Each reason, so far, for which a step was not done as the options asked.
    pub fn notes(&self) -> Vec<String> {
        self.state.notes.all()
    }

    fn options_for_own_stream(&self) -> GpuOptions {
        GpuOptions { stream: None, ..self.options.clone() }
    }
}

impl Device for Gpu {
    fn name(&self) -> &str {
        &self.name
    }

    fn arena(&self) -> &Arc<Arena> {
        &self.arena
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = CAPABILITIES;
        capabilities.set(Capabilities::RECORDING, self.options.capture_graphs);
        capabilities
    }

    fn begin<'a>(&'a self, store: Option<&'a dyn Store>) -> Box<dyn Preparation + 'a> {
        Box::new(self.begin_with(ModelSettings::default(), store))
    }

    fn open_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(GpuQueue::new(self.device, &self.options, self.arena.budget())?))
    }

    fn queue_bytes(&self) -> usize {
        STAGING_BYTES
    }
}

impl Backend for Gpu {
    fn state(&self) -> &BackendState {
        &self.state
    }

    fn build(
        &self,
        recipes: &[Recipe],
        store: Option<&dyn Store>,
    ) -> Result<Vec<Arc<dyn Function>>> {
        self.code.build(recipes, store, &|code, names| {
            // SAFETY: the cache gives a loader only code that is as a compiler made it.
            let module = unsafe { Module::load(self.device, code) }?;
            names.iter().map(|name| Ok(Arc::new(module.function(name)?) as _)).collect()
        })
    }

    fn code_objects(&self) -> Vec<Arc<CodeObject>> {
        self.code.code_objects()
    }

    fn test_matrix_unit(&self, types: [DType; 2], store: &dyn Store) -> Result<Option<Error>> {
        // The test takes nothing of the models' budget, and stays off the application's stream.
        let (options, strategy) = (self.options_for_own_stream(), ExtendStrategy::SameAsRequested);
        let tester = Self::open(options, strategy, Budget::new(None))?;
        ProductTest::of(types, true).find_mismatch(&tester, Some(store), &Interrupt::default())
    }

    fn vendor(&self) -> Option<&dyn Vendor> {
        Some(&self.libraries)
    }
}

impl Tunable for Gpu {
    fn machine(&self) -> Machine {
        let (properties, version) = (self.device.properties(), self.device.driver().version());
        Machine {
            device: properties.name.clone(),
            target: properties.target.to_string(),
            compute_units: properties.compute_units.into(),
            pumice: env!("CARGO_PKG_VERSION").into(),
            runtime: version.map_or("unknown".into(), |version| version.to_string()),
        }
    }

    fn open_timed_queue(&self) -> Result<Box<dyn TimedQueue>> {
        let options = self.options_for_own_stream();
        Ok(Box::new(GpuQueue::new(self.device, &options, self.arena.budget())?))
    }
}

impl Accelerator for Gpu {
    fn allocate_shared(&self, bytes: usize) -> Result<SharedMemory> {
        pinned(self.device, bytes)
    }

    fn import(&self, file: &ForeignFile) -> Result<Box<dyn ForeignMemory>> {
        self.device.import(file)
    }

    fn check_owns(&self, place: Address) -> Result<()> {
        let (device, number) = (self.device, place.0);
        match device.owner_of(place)? {
            Some(owner) if owner == device.ordinal() => Ok(()),
            Some(owner) => bail!(BadInput, "{number:#x} is memory of GPU {owner}, not {device}"),
            None => bail!(BadInput, "{number:#x} is not memory of {device}"),
        }
    }

    fn is_integrated(&self) -> bool {
        self.device.properties().integrated
    }

    fn is_stalled(&self) -> bool {
        self.device.is_stalled()
    }
}
