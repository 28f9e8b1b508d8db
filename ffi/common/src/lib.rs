//! What libpumice and the Python module share.
//!
//! | Module | Holds |
//! | --- | --- |
//! | `ort` | What ONNX Runtime's sessions, values and options mean, for any language |
//! | `ort_api` | ONNX Runtime's C API over that, which both libraries export |
//! | `boundary` | Taking pointers from C, and keeping panics from it |
//! | `dlpack` | Tensors from and to DLPack |
//! | `elements` | Memory for outputs that are handed over |
//! | `fork` | A lock that `fork` cannot leave held |
//! | `logging` | Where the `log` facade's records go |

#![allow(unsafe_code, reason = "this is the C layer")]
#![allow(missing_docs, reason = "it serves only the two libraries, and has ONNX Runtime's names")]

pub mod boundary;
pub mod dlpack;
pub mod elements;
mod fork;
pub mod logging;
pub mod ort;
pub mod ort_api;
