//! libpumice: Pumice for programs in other languages.
//!
//! `native` is `pumice.h`. ONNX Runtime's C API comes with `pumice-common`.

#![allow(unsafe_code, reason = "this is the C layer")]

mod native;
#[cfg(test)]
mod tests;
