//! Loading a model from a file or from memory. `source` is that file, ONNX or compiled.
//!
//! Depends on `options` and `system`.

mod source;

use std::{
    collections::{HashMap, hash_map::Entry},
    path::Path,
};

use pumice_core::{
    Limits, Result,
    compiled::CompiledFile,
    facts::Contents,
    model::{Description, Layer, Port, Signature},
    onnx::{ExternalData, NoExternalData},
    tensor::{Bytes, Storage, Tensor, zeroed_bytes},
};

use crate::{
    Options,
    system::{Access, Folder},
};
pub(crate) use source::{Opened, Source, ensure_replaceable, open_for_artefacts};

/// A loaded and checked model, tied to no device. [`Runtime::prepare`](crate::Runtime::prepare)
/// makes it runnable. Clones share their weights.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) lowered: pumice_core::model::Model,
    /// `None` for a graph that was built by hand, or derived from another.
    pub(crate) source: Option<Source>,
    /// The file whose options, tensors and artefacts it has.
    compiled: Option<CompiledFile>,
    is_copy: bool,
}

impl Model {
    /// Loads the compiled model at `path`, or the ONNX file with any external data from its folder.
    ///
    /// The files are mapped, not read. While the model or a session of it lives they may be deleted
    /// or renamed over, but not written in place: for that, see
    /// [`Options::copy_weights`](crate::Options::copy_weights).
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &Options::new())
    }

    /// As [`Self::open`], under the limits of `options` and their choice of mapping or copying.
    pub fn open_with(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let load = pumice_core::model::Model::load_within;
        let (lowered, source) = read(path.as_ref(), options, load)?;
        let (compiled, is_copy) = (source.compiled().cloned(), options.access() == Access::Copy);
        Ok(Self { lowered, source: Some(source), compiled, is_copy })
    }

    /// Loads either from memory, such as a `Vec<u8>` or a `&'static [u8]`, without copying it.
    pub fn from_bytes(bytes: impl Storage) -> Result<Self> {
        Self::from_bytes_with(bytes, &Options::new())
    }

    /// As [`Self::from_bytes`], under the limits of `options`.
    pub fn from_bytes_with(bytes: impl Storage, options: &Options) -> Result<Self> {
        let (load, limits) = (pumice_core::model::Model::load_within, options.limits_in_force());
        let (lowered, source) =
            Source::read(Opened::of(Bytes::new(bytes))?, &mut NoExternalData, &limits, load)?;
        let compiled = source.compiled().cloned();
        Ok(Self { lowered, source: Some(source), compiled, is_copy: false })
    }

    /// What the file at `path` says of itself, and all in it that is unsupported. This also works
    /// for a model that [`Self::open`] refuses as unsupported.
    pub fn describe(path: impl AsRef<Path>, options: &Options) -> Result<Description> {
        read(path.as_ref(), options, Description::read).map(|(description, _)| description)
    }

    /// What a run takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.lowered.signature
    }

    /// What a session's run would take: camera frames, in `options` or compiled in, change that.
    pub fn inputs_under(&self, options: &Options) -> Result<Vec<Port>> {
        Ok(match &self.options_over(options)?.camera {
            Some(camera) => self.lowered.behind_camera(camera)?.signature.inputs,
            None => self.lowered.signature.inputs.clone(),
        })
    }

    /// The producer, operator sets, metadata and operators.
    pub fn description(&self) -> &Description {
        &self.lowered.description
    }

    /// Whether it was loaded from a compiled file.
    pub fn is_compiled(&self) -> bool {
        self.compiled().is_some()
    }

    pub(crate) fn compiled(&self) -> Option<&CompiledFile> {
        self.compiled.as_ref()
    }

    /// `options`, and those that were compiled into the model.
    pub(crate) fn options_over(&self, options: &Options) -> Result<Options> {
        self.compiled().map_or_else(|| Ok(options.clone()), |file| options.with_those_of(file))
    }

    /// The model with, as its outputs, the tensors whose ranges int8 needs.
    pub fn giving_calibrated_tensors(&self) -> Self {
        self.derived(self.lowered.giving_calibrated_tensors())
    }

    /// The model with one more output for each of its layers, after its own; and those layers.
    pub fn giving_layers(&self) -> (Self, Vec<Layer>) {
        let (model, layers) = self.lowered.giving_layers();
        (self.derived(model), layers)
    }

    fn derived(&self, lowered: pumice_core::model::Model) -> Self {
        Self { compiled: self.compiled.clone(), ..lowered.into() }
    }

    /// Gives each weight heap memory of its own. That frees the file, and lets a weight go once it is
    /// packed or uploaded, whatever becomes of its neighbours.
    pub(crate) fn copy_weights(&mut self) -> Result<()> {
        if self.is_copy && self.is_compiled() {
            // Each section has its own memory already.
            return Ok(());
        }
        // Views of one weight go on sharing it. Each original is kept so that its address stays its own.
        let mut copies = HashMap::new();
        let values = &mut self.lowered.graph.values;
        for value in values.all() {
            let Contents::Constant(tensor) = &mut values[value].contents else { continue };
            let (original, dtype) = (tensor.bytes().clone(), tensor.dtype());
            let count = original.len() / dtype.size();
            let (_, copy) = match copies.entry(original.as_ptr_range()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    let copy = copy_of(&original)?;
                    place.insert((original, copy))
                }
            };
            *tensor =
                Tensor::from_bytes(dtype, &[count], copy.clone())?.view(tensor.layout().clone());
        }
        self.compiled().map_or(Ok(()), CompiledFile::check)?;
        let copied = self.compiled().map(|file| file.relocated(|_, bytes| copy_of(bytes)));
        self.compiled = copied.transpose()?;
        Ok(())
    }
}

impl From<pumice_core::model::Model> for Model {
    fn from(model: pumice_core::model::Model) -> Self {
        Self { lowered: model, source: None, compiled: None, is_copy: false }
    }
}

fn copy_of(original: &Bytes) -> Result<Bytes> {
    let mut copy = zeroed_bytes(original.len())?;
    copy.copy_from_slice(original);
    original.release();
    Ok(Bytes::new(copy))
}

fn read<T>(
    path: &Path,
    options: &Options,
    decode: fn(&Bytes, &mut dyn ExternalData, &Limits) -> Result<T>,
) -> Result<(T, Source)> {
    let (access, limits) = (options.access(), options.limits_in_force());
    let mut folder = Folder { model: path, access };
    let decoded = Source::read(Opened::at(path, access)?, &mut folder, &limits, decode);
    decoded.map_err(|error| error.at(path.display()))
}
