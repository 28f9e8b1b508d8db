//! The `com.microsoft` operators that ONNX Runtime's optimiser and quantiser leave in files.
//!
//! Each is taken apart into what the standard operators lower to, and fusion joins it again.

pub(super) mod experts;
pub(super) mod fused;
pub(super) mod gated;
pub(super) mod grouped_query;
pub(super) mod image;
pub(super) mod low_bit;
pub(super) mod nchwc;
pub(super) mod packed;
pub(super) mod position;
pub(super) mod quantized;
pub(super) mod transformer;
