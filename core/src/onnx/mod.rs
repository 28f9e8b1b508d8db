//! The ONNX file format: protobuf bytes in, plain structs out, with no weight copied.
//!
//! Knows what a file says, not what its operators mean. Field numbers are those of `onnx.proto` and
//! `onnx-data.proto`. Depends on [`crate::tensor`] and [`crate::composite`].

#![forbid(unsafe_code)]

mod foreign;
mod model;
mod read;
mod split;
mod tensor;
mod test_data;
#[cfg(test)]
mod tests;
mod types;
mod wire;
#[cfg(any(test, feature = "write"))]
pub mod write;

pub use foreign::ensure_model;
pub use model::{Attribute, Dim, Function, Graph, Model, Node, Type, ValueInfo};
pub use read::read_model;
pub use split::move_tensors_out;
pub use tensor::{ExternalData, NoExternalData};
pub use test_data::{read_tensor, read_value};
pub use types::{STRING, dtype_code, dtype_from_code};
