//! Any bytes are either a tensor, a sequence, a map or an optional value, or are refused with an error.

#![no_main]

use pumice::{DType, Role, TensorSpec, ValueSpec};
use pumice_core::{onnx, tensor::Bytes};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let file = Bytes::new(file.to_vec());
    if let Ok((_, tensor)) = onnx::read_tensor(&file) {
        assert_eq!(tensor.bytes().len(), tensor.layout().dense_bytes());
    }
    for second in [Role::Shapes, Role::Keys, Role::Columns, Role::Presence] {
        let part = |role| TensorSpec { name: "x".into(), dtype: DType::I64, dims: None, role };
        let parts = [Role::Elements, second].map(part);
        let _ = onnx::read_value(&file, ValueSpec::all(&parts).next());
    }
});
