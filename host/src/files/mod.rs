//! Tensors as people save them: NumPy's `.npy` and `.npz`, ONNX's `.pb`, and images.
//!
//! Also a classifier's `labels`, the `parts` that a model is stored in, and the `cases` of ONNX's test
//! layout. Formats are told by content. May depend on any other module, and none depends on it.

pub mod cases;
mod convert;
mod frame;
mod image;
mod labels;
mod npy;
mod npz;
mod parts;
mod picture;

use std::path::Path;

use pumice_core::{Limits, Result, composite::Value, error, onnx};

use crate::system;
pub use crate::system::{quote_non_finite, read_text, write_atomically};
pub use convert::adapt;
pub use image::{ImageFit, ImageLayout, ImageOptions};
pub use labels::{parse_labels, read_labels};
pub use npy::{decode_npy, encode_npy};
pub use npz::{decode_npz, encode_npz};
pub use parts::model_parts;
pub use picture::Picture;

/// What a file holds. Its tensors are of numbers or of strings.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one for each file")]
pub enum Contents {
    /// A `.npy` file, which has no name for its tensor, or a `.pb` file, which may.
    Tensor(Option<String>, Value),
    /// An `.npz` file.
    Archive(Vec<(String, Value)>),
    /// A PNG, JPEG, WebP, BMP or Netpbm file.
    Picture(Picture),
}

/// Reads the file at `path`, in any of the formats.
pub fn read(path: &Path, limits: &Limits) -> Result<Contents> {
    let bytes = system::read(path)?;
    let contents = match &*bytes {
        [0x93, b'N', ..] => decode_npy(&bytes).map(|tensor| Contents::Tensor(None, tensor)),
        [b'P', b'K', ..] => decode_npz(&bytes, limits).map(Contents::Archive),
        _ if let Some(picture) = Picture::decode(&bytes, limits) => picture.map(Contents::Picture),
        [] => Err(error!(BadInput, "the file is empty")),
        text if text.starts_with(b"version https://git-lfs") => {
            Err(error!(BadInput, "the file is a Git LFS pointer; fetch it with `git lfs pull`"))
        }
        // Protobuf has no signature.
        _ => match onnx::read_value(&bytes, None) {
            Ok((name, tensor)) => Ok(Contents::Tensor((!name.is_empty()).then_some(name), tensor)),
            Err(why) if path.extension().is_some_and(|extension| extension == "pb") => {
                Err(error!(BadInput, "not a usable ONNX tensor: {why}"))
            }
            Err(_) => {
                Err(error!(BadInput, "not a .npy, .npz, .pb, PNG, JPEG, WebP, BMP or PPM file"))
            }
        },
    };
    contents.map_err(|error| error.at(path.display()))
}
