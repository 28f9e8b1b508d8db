//! The compiled-model format, which `docs/compiled.md` specifies, and the [`Store`] through which
//! devices reach what it holds.
//!
//! A file is a directory of named, checksummed sections. The durable ones are an ONNX graph, its
//! tensors and its options. All others are artefacts: results of preparing, found by a [`Key`] that
//! is a digest of everything they were built from. So a stale artefact is never found, and losing
//! one only costs the time to build it again.
//!
//! Depends on `store`, `onnx` and `model`.

#![forbid(unsafe_code)]

mod contents;
mod file;
mod rounded;
mod section;

pub use contents::{FileContents, Rounding};
pub use file::CompiledFile;

pub use crate::store::{Key, Kind, Store};

/// The newest version. A file that has no rounded tensor is written as version 1.
pub const FORMAT_VERSION: u32 = 2;

const MAGIC: &[u8; 8] = b"\x89PUMICE\n";
/// The magic, the version, the number of sections and the length of the file.
const HEADER_BYTES: usize = 24;
/// A section's offset, length and checksum, and the length of its name.
const ENTRY_BYTES: usize = 36;
const CHECKSUM_BYTES: usize = 16;
/// Every section starts at a multiple of this.
const SECTION_ALIGNMENT: usize = 256;
/// A bound on the heap that the bookkeeping of a section takes, apart from a long name.
const SECTION_BYTES: usize = 512;

/// The name of the section that holds the ONNX model.
const GRAPH: &str = "graph";
/// What the names of the other kinds of section start with.
const TENSOR: &str = "tensor/";
const OPTION: &str = "option/";
const ARTEFACT: &str = "built/";
/// What the name of a `rounded` tensor ends with.
const ROUNDED: &str = ".i8";

/// The name of an artefact's section in the files of this release.
fn section_name(key: &Key) -> alloc::string::String {
    alloc::format!("{ARTEFACT}{}/{key}", env!("CARGO_PKG_VERSION"))
}
