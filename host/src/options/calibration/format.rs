//! The formats of a table, and what their readers and writers exchange.

use std::path::Path;

/// A way to save a [`Table`](super::Table).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// TensorRT's text, which ONNX Runtime calls native.
    TensorRt,
    /// ONNX Runtime's `calibration.flatbuffers`.
    FlatBuffers,
    /// ONNX Runtime's `calibration.json`.
    Json,
    /// ONNX Runtime's `calibration.cache`.
    Cache,
}

impl Format {
    /// JSON or a FlatBuffer if the name ends so, and otherwise TensorRT's text.
    pub fn of_path(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("json") => Self::Json,
            Some("flatbuffers") => Self::FlatBuffers,
            _ => Self::TensorRt,
        }
    }
}

/// As a file lists them: a name may come twice. A range is one number, and an `extra` any.
pub type Entries = Vec<(String, Vec<f32>)>;
