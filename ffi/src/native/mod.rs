//! `pumice.h`. cbindgen makes the header from this folder, doc comments included, so they address a
//! C programmer, and items have their C names. The header's preamble, in `cbindgen.toml`, is the
//! safety contract of every function.
//!
//! Depends on `boundary`, `dlpack`, `elements` and `logging` of `pumice-common`.

#![allow(non_camel_case_types, reason = "items have their C names")]

// In the header's order, which the blank lines keep.
mod status;

mod runtime;

mod model;

mod tensor;

mod buffer;

mod run;

mod frame;

mod interrupt;

mod memory;

mod dlpack;
