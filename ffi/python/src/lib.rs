//! `pumice._native`: `pumice-common`'s sessions for the Python package, which gives them ONNX Runtime's
//! shape. `pumice/_native.pyi` says what each name does.
//!
//! A `session` and its `binding` take and give a `value`, which may be one of NumPy's `arrays` or cross
//! by `dlpack`, or be a camera's `frame`. Long work is `detached` from the interpreter. `tools` compile and calibrate.

#![allow(unsafe_code, reason = "NumPy's and DLPack's memory")]

mod arrays;
mod binding;
mod detached;
mod dlpack;
mod environment;
mod errors;
mod frame;
mod options;
mod session;
mod tools;
mod value;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        binding::Binding,
        environment::{available_providers, devices, register_arena, set_log_level},
        frame::Frame,
        options::{RunOptions, SessionOptions, is_cpu_setting},
        session::Session,
        tools::{Calibrator, compile},
        value::Value,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const RELEASE: u32 = pumice_common::ort::RELEASE;
}
