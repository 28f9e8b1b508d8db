//! Any sequence of calls that keeps the contract of `pumice.h` ends in statuses: no fault, no leak
//! and no `PUMICE_INTERNAL`. `calls.c` makes the calls, through the header that users have.

#![no_main]

#[path = "../../../ffi/src/native/mod.rs"]
mod native;

use std::sync::LazyLock;

use pumice::{DType, Tensor};
use pumice_core::onnx::{Dim, Graph, Model, Node, write::write_model};

#[link(name = "calls", kind = "static")]
unsafe extern "C" {
    fn make_calls(choices: *const u8, count: usize, model: *const u8, size: usize);
}

/// It has an open size, an index that may be wrong, and optionally a size that depends on data.
fn model(last: &'static str) -> Vec<u8> {
    let nodes = [
        Node::new("MatMul", &["x", "w"], &["y"]),
        Node::new("Gather", &["y", "at"], &["picked"]),
        Node::new(last, &["picked"], &["z"]),
    ];
    let graph = Graph::new(nodes)
        .dynamic_input("x", DType::F32, [Dim::Named("rows"), Dim::Fixed(2)])
        .dynamic_input("at", DType::I64, [Dim::Unknown])
        .initializer("w", Tensor::new(&[2, 2], &[1.0_f32, 2.0, 3.0, 4.0]).unwrap());
    let graph = graph.output("y").output("z");
    write_model(&Model { metadata: vec![("key", "value")], ..Model::new(21, graph) })
}

static MODELS: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| ["Relu", "NonZero"].map(model));

libfuzzer_sys::fuzz_target!(|choices: &[u8]| {
    let model = &MODELS[choices.len() % 2];
    // SAFETY: both arrays have these lengths, and the model outlives all that borrows it.
    unsafe { make_calls(choices.as_ptr(), choices.len(), model.as_ptr(), model.len()) }
});
