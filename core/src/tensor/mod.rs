//! Element types, shapes, strided layouts, and tensors in the host's memory.
//!
//! Depends on nothing else in the crate but its errors and `heap`.

mod bytes;
mod dtype;
mod host;
mod layout;
mod minifloat;
mod quantized;
mod shape;
mod strings;

pub use bytes::{Bytes, Storage, digest, zeroed_bytes};
pub use dtype::{DType, Element, Scalar};
pub use host::{Tensor, TensorRef};
pub use layout::{
    Layout, Order, Strides, coalesce, for_each_index, for_each_offset, try_for_each_index,
};
pub use quantized::{Codebook, Numbers, QuantizedRows, QuantizedTensor};
pub use shape::{MAX_RANK, PerAxis, Shape, is_stray_index, per_axis, resolve_axis, stray_index};
pub use strings::Strings;
