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
pub mod heap;
mod interrupt;
mod limits;
mod load_options;
pub mod memory;
pub mod model;
pub mod onnx;
pub mod operators;
mod passes;
pub mod portable;
pub mod primitive;
pub mod program;
mod signature;
mod stack;
mod store;
mod sync;
pub mod tensor;

pub use error::{Error, ErrorKind, Result};
pub use interrupt::Interrupt;
pub use limits::Limits;
pub use load_options::LoadOptions;
pub use stack::Stack;

/// Whether strings, maps and the operators of `ai.onnx.ml` are built in.
const CLASSICAL: bool = cfg!(feature = "classical");
