//! Says what a file is when it is not an ONNX model.

use super::wire::{Fault, Message, Payload};
use crate::{Result, bail};

const LFS_POINTER: &str = "a Git LFS pointer; get the real file with `git lfs pull`, or from its \
    download link";
const WEB_PAGE: &str = "an HTML page; download the file itself, not the page that shows it";

/// Where each format has its signature, the signature, and what to tell the user.
const SIGNATURES: &[(usize, &[u8], &str)] = &[
    (0, b"version https://git-lfs", LFS_POINTER),
    (0, b"PK\x03\x04", "a zip archive or a PyTorch checkpoint; unpack it, or export it to ONNX"),
    (0, b"\x80\x02\x8a\x0a", "a PyTorch checkpoint; export it to ONNX"),
    (0, b"\x1f\x8b\x08", "a gzip archive; unpack it"),
    (0, b"\x89PUMICE\n", "a compiled Pumice model"),
    (0, b"GGUF", "a GGUF file; export the original model to ONNX"),
    (0, b"\x89HDF", "an HDF5 (Keras) file; convert it to ONNX"),
    (4, b"TFL3", "a TFLite model; convert it to ONNX"),
    (4, b"ORTM", "an ORT-format model; use the .onnx file that it was made from"),
    // The high half of the header's length, then the header.
    (4, b"\0\0\0\0{", "a safetensors file, which holds weights but no graph; export it to ONNX"),
];

/// Checks that `file` is a whole protobuf message with a field where a model has its graph.
pub fn ensure_model(file: &[u8]) -> Result<()> {
    let outline = has_graph(Message(file));
    if outline == Ok(true) {
        return Ok(());
    }
    if let Some(format) = recognise(file) {
        bail!(InvalidModel, "not an ONNX model: the file is {format}");
    }
    match (outline, file) {
        // Writers start with the IR version.
        (Err(Fault::CutShort(missing)), [0x08, 1..=0x3f, ..]) => bail!(
            InvalidModel,
            "the model is cut short: it ends after {} bytes, at least {missing} too soon",
            file.len()
        ),
        (Ok(_), _) => bail!(InvalidModel, "not an ONNX model: the file holds no graph"),
        (Err(_), _) => bail!(
            InvalidModel,
            "not an ONNX model, or a damaged one: the file starts with `{}`",
            file[..file.len().min(16)].escape_ascii()
        ),
    }
}

fn has_graph(mut model: Message) -> Result<bool, Fault> {
    let mut found = false;
    while let Some(field) = model.next_field()? {
        found |= matches!(field, (7, Payload::Delimited(_)));
    }
    Ok(found)
}

fn recognise(file: &[u8]) -> Option<&'static str> {
    let text = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii_start();
    let opens_with =
        |tag: &[u8]| text.get(..tag.len()).is_some_and(|t| t.eq_ignore_ascii_case(tag));
    if file.is_empty() {
        Some("empty")
    } else if opens_with(b"<!doctype html") || opens_with(b"<html") {
        Some(WEB_PAGE)
    } else {
        let holds = |at: usize, bytes| file.get(at..).is_some_and(|rest| rest.starts_with(bytes));
        SIGNATURES.iter().find(|(at, signature, _)| holds(*at, signature)).map(|known| known.2)
    }
}
