//! The host's side of each kernel: which variants a step needs, and for real sizes, which of them
//! to launch and with what arguments.
//!
//! `select` hands each step to its kernel's file, with a `builder`, and gets a [`GpuKernel`] back.
//! Arguments are written in the order of the fields of the kernel's `Arguments` struct. Depends on
//! `tiles`, `launch` and `chip`.

mod access;
mod append;
mod attention;
mod block_weights;
mod builder;
mod depthwise;
mod determinant;
mod epilogue;
mod fourier;
mod frame;
mod gemm;
mod generated;
mod gpu_kernel;
mod grouped;
mod indexed;
mod lines;
mod map;
mod pad;
mod pool;
mod quantized;
mod recurrent;
mod resampling;
mod select;
mod selection;
mod upload;
mod weights;

use access::{bits_of, has_runs_along};
pub use builder::KernelBuilder;
pub use gemm::{tiling_named, tilings};
pub use gpu_kernel::GpuKernel;
use gpu_kernel::{OutputGaps, as_first_operand, channels_last};
pub use select::{CAPABILITIES, has_quantized_weights, multiplied_types, prepare};
pub use upload::Uploader;
