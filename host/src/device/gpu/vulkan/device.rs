//! A GPU that Vulkan drives.

use std::sync::Arc;

use pumice_core::{
    Error, Interrupt, Result,
    compiled::Store,
    device::{Capabilities, Device, Preparation, Queue},
    memory::{Address, Arena, Budget, ExtendStrategy},
    tensor::DType,
};

use super::{
    Adapter,
    driver::Driver,
    foreign::Foreign,
    memory::{self, DeviceMemory},
    pipelines::Pipelines,
    queue::{QUEUE_BYTES, VulkanQueue},
};
use crate::device::gpu::{
    Accelerator, Backend, CodeObject, GpuPreparation, ModelSettings, ProductTest, Tunable,
    backend::{BackendState, TimedQueue},
    features,
    kernels::CAPABILITIES,
    launch::{Function, Recipe},
    queue::SharedMemory,
    results::Machine,
};
use crate::system::{ForeignFile, ForeignMemory, process};

/// Which GPU to open through Vulkan, and how to drive it.
#[derive(Clone, Copy, Debug)]
pub struct VulkanOptions {
    /// Its [number](Adapter::index).
    pub index: usize,
    /// Whether each static segment is recorded once, and then replayed.
    pub records: bool,
    /// Without them, a GPU that has cooperative matrices runs the shaders of one that has none.
    pub cooperative_matrices: bool,
    /// Whether the driver only builds pipelines, as on a machine that has a shim in the GPU's place.
    /// The matrix unit is then taken on trust.
    pub only_compiles: bool,
}

impl Default for VulkanOptions {
    fn default() -> Self {
        Self { index: 0, records: true, cooperative_matrices: true, only_compiles: false }
    }
}

/// A GPU that Vulkan drives, which any number of models may share and be prepared on at once.
pub struct VulkanGpu {
    name: String,
    driver: &'static Driver,
    options: VulkanOptions,
    /// The driver's, less what the options rule out.
    adapter: Adapter,
    state: BackendState,
    arena: Arc<Arena>,
    pipelines: Pipelines,
}

impl VulkanGpu {
    /// Opens a GPU, with an arena that grows by `strategy` within `budget`.
    pub fn open(
        options: VulkanOptions,
        strategy: ExtendStrategy,
        budget: Arc<Budget>,
    ) -> Result<Self> {
        features::require_vulkan()?;
        let mut adapter = Adapter::usable(options.index)?;
        let driver = process::open_devices(|| Driver::open(&adapter))?;
        if !options.cooperative_matrices {
            (adapter.matrix_unit, adapter.fragments) = (adapter.plain_unit, Vec::new());
        }
        Ok(Self {
            name: driver.to_string(),
            driver,
            options,
            state: BackendState::new(adapter.hardware()),
            arena: Arena::new(Box::new(DeviceMemory::new(driver)), strategy, budget),
            pipelines: Pipelines::new(driver, adapter.clone()),
            adapter,
        })
    }

    /// What Vulkan says of it.
    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// As [`Device::begin`], for a model that has its own `settings`.
    pub fn begin_with<'a>(
        &'a self,
        settings: ModelSettings,
        store: Option<&'a dyn Store>,
    ) -> GpuPreparation<'a> {
        GpuPreparation::new(self, settings, store)
    }

    /// As [`Gpu::check`](crate::gpu::Gpu::check).
    pub fn check(&self, test: &ProductTest, interrupt: &dyn Fn() -> Result<()>) -> Result<()> {
        test.find_mismatch(self, None, &Interrupt::new(Some(interrupt)))?.map_or(Ok(()), Err)
    }

    /// Whether it is neither lost, nor still at work that missed its deadline.
    pub fn works(&self) -> bool {
        !self.driver.is_stalled()
    }

    /// Each reason, so far, for which a step was not done as the options asked.
    pub fn notes(&self) -> Vec<String> {
        self.state.notes.all()
    }

    fn queue(&self) -> Result<Box<VulkanQueue>> {
        let (units, budget) = (self.state.hardware.actual.compute_units, self.arena.budget());
        let queue = VulkanQueue::new(self.driver, units, self.options.records, budget);
        queue.map(Box::new).map_err(|why| {
            let mebibytes = QUEUE_BYTES >> 20;
            why.at(format_args!("a Vulkan queue's {mebibytes} MiB for copies and arguments"))
        })
    }
}

impl Device for VulkanGpu {
    fn name(&self) -> &str {
        &self.name
    }

    fn arena(&self) -> &Arc<Arena> {
        &self.arena
    }

    fn capabilities(&self) -> Capabilities {
        if self.options.records { CAPABILITIES | Capabilities::RECORDING } else { CAPABILITIES }
    }

    fn overlaps_steps(&self) -> bool {
        true
    }

    fn begin<'a>(&'a self, store: Option<&'a dyn Store>) -> Box<dyn Preparation + 'a> {
        Box::new(self.begin_with(ModelSettings::default(), store))
    }

    fn open_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(self.queue()?)
    }

    fn queue_bytes(&self) -> usize {
        QUEUE_BYTES
    }
}

impl Backend for VulkanGpu {
    fn state(&self) -> &BackendState {
        &self.state
    }

    fn build(
        &self,
        recipes: &[Recipe],
        store: Option<&dyn Store>,
    ) -> Result<Vec<Arc<dyn Function>>> {
        Ok(self.pipelines.build(recipes, store)?.into_iter().map(|it| it as _).collect())
    }

    /// The driver keeps its machine code to itself.
    fn code_objects(&self) -> Vec<Arc<CodeObject>> {
        Vec::new()
    }

    fn test_matrix_unit(&self, types: [DType; 2], store: &dyn Store) -> Result<Option<Error>> {
        // The test takes nothing of the models' budget.
        let tester = Self::open(self.options, ExtendStrategy::SameAsRequested, Budget::new(None))?;
        let (test, never) = (ProductTest::of(types, true), &Interrupt::default());
        match self.options.only_compiles {
            true => test.prepare(&tester, Some(store), never).map(|_| None),
            false => test.find_mismatch(&tester, Some(store), never),
        }
    }
}

impl Tunable for VulkanGpu {
    fn machine(&self) -> Machine {
        let (adapter, hardware) = (self.adapter(), &self.state.hardware);
        Machine {
            device: adapter.name.clone(),
            target: hardware.name.clone(),
            compute_units: hardware.actual.compute_units as u64,
            pumice: env!("CARGO_PKG_VERSION").into(),
            runtime: adapter.driver.clone(),
        }
    }

    fn open_timed_queue(&self) -> Result<Box<dyn TimedQueue>> {
        Ok(self.queue()?)
    }
}

impl Accelerator for VulkanGpu {
    fn allocate_shared(&self, bytes: usize) -> Result<SharedMemory> {
        memory::shared(self.driver, bytes)
    }

    fn import(&self, file: &ForeignFile) -> Result<Box<dyn ForeignMemory>> {
        Ok(Box::new(Foreign::import(self.driver, file)?))
    }

    fn check_owns(&self, place: Address) -> Result<()> {
        memory::find(self.driver, place, 1).map(drop)
    }

    fn is_integrated(&self) -> bool {
        self.adapter().is_integrated
    }

    fn is_stalled(&self) -> bool {
        self.driver.is_stalled()
    }
}
