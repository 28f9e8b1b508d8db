//! The back end for Vulkan, whose loader is opened at run time. Each part uses only those before it:
//!
//! 1. `instance` opens the loader, and an `adapter` says what one of its GPUs can do, `half_dot` included.
//! 2. `driver` opens that GPU for the rest of the process, and `memory` allocates on it.
//! 3. `spirv` specialises the modules that are built from `shaders`, and `pipelines` has the driver
//!    compile them.
//! 4. `commands` records launches and copies, with the barriers that `hazards` calls for, and a `queue`
//!    submits and replays them. A `foreign` buffer is a camera's.
//! 5. `device` puts those together as a [`VulkanGpu`].

#![allow(unsafe_code, reason = "calls of the driver")]

mod adapter;
mod commands;
mod device;
mod driver;
mod foreign;
mod half_dot;
mod hazards;
mod instance;
mod memory;
mod pipelines;
mod queue;
mod spirv;

pub use adapter::Adapter;
pub use device::{VulkanGpu, VulkanOptions};
