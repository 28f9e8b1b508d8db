//! The seam between the neutral part and a GPU API. With [`Function`], this is all that one implements.

use std::{sync::Arc, time::Duration};

use pumice_core::{
    Error, Result,
    compiled::Store,
    device::{Device, Queue, Step},
    memory::Address,
    tensor::DType,
};

use super::{
    VendorOptions,
    chip::Hardware,
    guard::Guard,
    kernels::{GpuKernel, KernelBuilder},
    launch::{Function, Recipe},
    notes::Notes,
    queue::SharedMemory,
    results::Machine,
};
use crate::system::{ForeignFile, ForeignMemory};

/// What kernels can be prepared for. All models share it, and it holds nothing of any one.
pub trait Backend: Device {
    fn state(&self) -> &BackendState;

    /// The kernel of each recipe: as it was built before, as `store` has it, or compiled now. The
    /// store is given all of them.
    fn build(
        &self,
        recipes: &[Recipe],
        store: Option<&dyn Store>,
    ) -> Result<Vec<Arc<dyn Function>>>;

    /// Everything that has been compiled so far.
    fn code_objects(&self) -> Vec<Arc<CodeObject>>;

    /// Tests the matrix unit on operands of these `types`, and gives how it fails, if it does.
    fn test_matrix_unit(&self, types: [DType; 2], store: &dyn Store) -> Result<Option<Error>>;

    /// The vendor's own math libraries, if they can be called.
    fn vendor(&self) -> Option<&dyn Vendor> {
        None
    }
}

/// What the neutral part knows and remembers of one [`Backend`].
pub struct BackendState {
    pub hardware: Hardware,
    pub guard: Guard,
    pub notes: Arc<Notes>,
}

impl BackendState {
    pub fn new(hardware: Hardware) -> Self {
        Self { hardware, guard: Guard::default(), notes: Arc::default() }
    }
}

/// Libraries that can do a convolution or a product in place of Pumice's kernel.
pub trait Vendor {
    /// What tells the library for `step` from any other build of it, if one applies and works.
    /// Where it `is_expected` and does not work, a note says why.
    fn version(&self, step: &Step, is_expected: bool) -> Option<String>;

    /// A library's kernel for `step`, backed by Pumice's `own`, if one applies and works.
    fn prepare(
        &self,
        builder: &mut KernelBuilder,
        step: &Step,
        own: &GpuKernel,
        options: VendorOptions,
    ) -> Result<Option<GpuKernel>>;
}

/// A GPU on which launches can be timed.
pub trait Tunable: Backend {
    /// What its tuning results are filed under.
    fn machine(&self) -> Machine;

    /// A queue that is like those of runs, but never on the application's stream.
    fn open_timed_queue(&self) -> Result<Box<dyn TimedQueue>>;
}

/// A GPU that is there, and whose memory the application can use.
pub trait Accelerator: Tunable {
    /// Memory that the host can reach too, holding anything.
    fn allocate_shared(&self, bytes: usize) -> Result<SharedMemory>;

    /// Another device's buffer, as its kernels read it.
    fn import(&self, file: &ForeignFile) -> Result<Box<dyn ForeignMemory>>;

    /// Fails with `BadInput` unless its kernels can reach `place`.
    fn check_owns(&self, place: Address) -> Result<()>;

    /// Whether it reaches shared memory as quickly as its own.
    fn is_integrated(&self) -> bool;

    /// Whether work that missed its deadline is still running.
    fn is_stalled(&self) -> bool;
}

/// A queue that can read the GPU's clock.
pub trait TimedQueue: Queue {
    /// The GPU's time for the work of `enqueue`, which has been waited for on return.
    fn time(&mut self, enqueue: &mut dyn FnMut(&mut dyn Queue) -> Result<()>) -> Result<Duration>;
}

/// Some kernels, compiled together.
#[derive(Debug)]
#[non_exhaustive]
pub struct CodeObject {
    /// The names of the kernels.
    pub kernels: Vec<String>,
    /// A translation unit that includes nothing.
    pub source: String,
    /// The `.hsaco`, or on NVIDIA the cubin.
    pub code: Vec<u8>,
}
