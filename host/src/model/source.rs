//! Where a model comes from.

use std::path::Path;

use pumice_core::{Interrupt, Result, tensor::Bytes};

use super::Model;
use crate::{Options, system::snapshot_of};

/// An ONNX or compiled model that is to be opened. See [`Runtime::open_from`](crate::Runtime::open_from).
pub enum LoadSource<'a> {
    /// A file, with any external data in its folder. Of a compiled model, only what the device uses
    /// is read.
    File(&'a Path),
    /// Bytes that the session may keep and read in place.
    Bytes(Bytes),
    /// Bytes to be copied. Of the copy, the session keeps only the weights that it reads in place.
    CopyOf(&'a [u8]),
    /// A model that is loaded already.
    Model(Box<Model>),
}

impl LoadSource<'_> {
    /// Loads it under the limits of `options`, unless `interrupt` stops that.
    pub fn load(self, options: &Options, interrupt: &Interrupt) -> Result<Model> {
        match self {
            Self::File(path) => Model::read(path, options, false, interrupt),
            Self::Bytes(bytes) => Model::decode(bytes, options, interrupt),
            Self::CopyOf(bytes) => {
                Model::decode(snapshot_of(bytes, interrupt)?, options, interrupt)
            }
            Self::Model(model) => interrupt.check().map(|()| *model),
        }
    }
}
