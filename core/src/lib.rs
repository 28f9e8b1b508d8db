//! The part of Pumice that needs no operating system.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod compiled;
pub mod composite;
pub mod device;
mod error;
pub mod facts;
pub mod fork;
pub mod graph;
mod interrupt;
mod limits;
pub mod memory;
pub mod model;
pub mod onnx;
pub mod operators;
mod passes;
pub mod portable;
pub mod primitive;
pub mod program;
mod signature;
mod store;
pub mod tensor;

pub use error::{Error, ErrorKind, Result};
pub use interrupt::Interrupt;
pub use limits::Limits;
