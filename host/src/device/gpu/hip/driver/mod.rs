//! The GPU's runtime and compiler, loaded at run time: AMD's HIP or, as HIP's own NVIDIA platform
//! does it, CUDA. Everything exported here behaves alike on both.
//!
//! A [`Device`] of a [`Driver`] gives memory, [`Stream`]s, [`Event`]s and [`Module`]s.
//! The [`Compiler`] stands apart and needs no GPU. Any of them may be used from any thread, and
//! every failure names the call and carries the library's own text.
//!
//! AMD's optional [`MathLibrary`]s are reached through [`Miopen`] and [`Rocblas`].
//!
//! Depends only on `chip`, `system` and on the core's errors, addresses and element types; knows nothing
//! of models.

#![allow(unsafe_code)]

#[macro_use]
mod table;

mod api;
mod compiler;
#[cfg(test)]
mod conformance;
mod device;
mod event;
mod external;
mod graph;
mod math;
mod math_api;
mod memory;
mod miopen;
mod module;
mod probe;
mod properties;
mod resource;
mod rocblas;
mod runtime;
mod search;
mod stream;
mod teardown;

pub use compiler::{Compiler, TranslationUnit};
pub use device::Device;
pub use event::Event;
pub use graph::Graph;
pub use math::{MathLibrary, MathType, Operands};
pub use memory::Allocation;
pub use miopen::{Geometry, Miopen, MiopenConvolution};
pub use module::{Function, LaunchConfig, Module};
pub use properties::Properties;
pub use resource::MemoryKind;
pub use rocblas::{Matrices, Rocblas, RocblasGemm};
pub use runtime::{Driver, Version};
pub use stream::Stream;

pub use crate::device::gpu::chip::{MatrixUnit, Platform, Target};
