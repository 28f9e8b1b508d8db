//! The GPU back end. All but `hip` and `vulkan` is neutral: it knows no GPU API, and reaches one only through
//! the traits of `backend`. Each part uses only those before it:
//!
//! 1. `chip` describes a GPU, `results` are what tuning found, `settings` what a model asks for, and
//!    `notes` why it did not get that.
//! 2. `launch` names a kernel variant, lays out its arguments and gives it a grid. `queue` has the
//!    parts that every API's queue needs.
//! 3. `tiles` chooses a GEMM's tile, and `kernels` the variants of each primitive and how weights
//!    are packed.
//! 4. `backend` is what an API implements, and its `guard` remembers how the matrix unit did.
//! 5. `preparation` makes one model's kernels, with the `choices` that tuning made.
//! 6. `tuner` times the ways to do a step, and `self_test` tries a matrix unit for the `guard`.
//! 7. `hip` implements `backend` for HIP and CUDA, as a [`Gpu`] or a [`CompileTarget`], and
//!    `vulkan` for Vulkan, as a [`VulkanGpu`]. Each is shut off unless `features` has it.

mod backend;
mod chip;
mod choices;
pub(crate) mod features;
mod guard;
mod hip;
mod kernels;
mod launch;
mod notes;
mod preparation;
mod queue;
mod results;
mod self_test;
mod settings;
mod tiles;
pub(crate) mod tuner;
mod vulkan;

pub use backend::CodeObject;
pub(crate) use backend::{Accelerator, Backend, Tunable};
pub use hip::{
    CallerAllocator, CallerStream, CompileTarget, Gpu, GpuOptions, ListedLaunch, Progress,
    Toolchain, driver,
};
pub use preparation::GpuPreparation;
pub(crate) use queue::SharedMemory;
pub use self_test::ProductTest;
pub use settings::{ModelSettings, VendorLibraries, VendorOptions};
pub use tiles::{Tile, Tiling};
pub use vulkan::{Adapter, VulkanGpu, VulkanOptions};
