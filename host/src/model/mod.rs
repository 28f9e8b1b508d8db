//! Loading a model, which is then tied to no device.
//!
//! A `source` says where it comes from, `file` reads that as ONNX or as a compiled model, `save` writes it
//! out again, to a `destination` that is checked first, and `names` finds its inputs and outputs. Depends on
//! `options`, `device` and `system`.

mod destination;
mod file;
mod names;
mod save;
mod source;

use std::{borrow::Cow, path::Path, sync::Arc};

use pumice_core::{
    Interrupt, Result, bail,
    compiled::{CompiledFile, FileContents, Rounding},
    device::Int8Filter,
    error,
    model::{Calibration, Description, Layer, Model as Lowered, Signature, TensorSpec},
    onnx::NoExternalData,
    tensor::{Bytes, Storage},
};

use crate::{
    Options,
    system::{Home, OpenFile, stack_for},
};
pub use destination::{check_compiled_destination, check_destination};
pub(crate) use file::{ModelFile, Original, ensure_replaceable, open_for_artefacts};
pub(crate) use names::IndexedSignature;
pub use names::SignatureExt;
pub use source::LoadSource;

/// A loaded and checked model, tied to no device. [`Runtime::prepare`](crate::Runtime::prepare)
/// makes it runnable. Clones share their weights, which stay in memory while any clone does.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) lowered: Lowered,
    /// `None` for a graph that was built by hand, or derived from another.
    original: Option<Original>,
    /// The file whose options and artefacts it has, and which hears of damage to its tensors.
    compiled: Option<CompiledFile>,
}

impl Model {
    /// Loads the compiled model at `path`, or the ONNX file with any external data from its folder.
    ///
    /// Afterwards the files may be deleted or overwritten. One that is written to while it is being
    /// read is an error.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &Options::new())
    }

    /// As [`Self::open`], under the limits of `options` and their choice of
    /// [copying or mapping](Options::copy_weights).
    pub fn open_with(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        // The file may have changed by the time that the model is prepared.
        Self::read(path.as_ref(), options, *options.copy_weights, &Interrupt::default())
    }

    /// Loads either from memory, such as a `Vec<u8>` or a `&'static [u8]`, without copying it.
    pub fn from_bytes(bytes: impl Storage) -> Result<Self> {
        Self::from_bytes_with(bytes, &Options::new())
    }

    /// As [`Self::from_bytes`], under the limits of `options`.
    pub fn from_bytes_with(bytes: impl Storage, options: &Options) -> Result<Self> {
        Self::decode(Bytes::new(bytes), options, &Interrupt::default())
    }

    /// What the file at `path` says of itself, and all in it that is unsupported. This also works
    /// for a model that [`Self::open`] refuses as unsupported.
    pub fn describe(path: impl AsRef<Path>, options: &Options) -> Result<Description> {
        let (file, access) = (OpenFile::at(path.as_ref())?, options.file_access());
        let interrupt = &Interrupt::default();
        let opened = ModelFile::of_file(&file, access, interrupt)?;
        Ok(opened
            .decode_at(Home::File(&file), access, &options.for_load(interrupt), Description::read)?
            .0)
    }

    /// Without `preload`, a compiled file is read only as its sections come to be used.
    fn read(path: &Path, options: &Options, preload: bool, interrupt: &Interrupt) -> Result<Self> {
        interrupt.check()?;
        let (file, access) = (OpenFile::at(path)?, options.file_access());
        let mut opened = ModelFile::of_file(&file, access, interrupt)?;
        if preload && let ModelFile::Compiled(file) = &mut opened {
            file.preload_model(interrupt)?;
            file.preload_kernels(interrupt)?;
        }
        let load = Lowered::load_with;
        opened
            .decode_at(Home::File(&file), access, &options.for_load(interrupt), load)
            .map(Self::new)
    }

    fn decode(file: Bytes, options: &Options, interrupt: &Interrupt) -> Result<Self> {
        interrupt.check()?;
        let (opened, load) = (ModelFile::of(file)?, &options.for_load(interrupt));
        let decoded = match options.external_data_dir.as_deref().map(Home::Folder) {
            Some(home) => opened.decode_at(home, options.file_access(), load, Lowered::load_with),
            None => opened.decode(&mut NoExternalData, load, Lowered::load_with),
        };
        decoded.map(Self::new)
    }

    fn new((lowered, original): (Lowered, Original)) -> Self {
        let compiled = match &original {
            Original::Compiled(file) => Some(file.without_tensors()),
            Original::Onnx { .. } => None,
        };
        Self { lowered, original: Some(original), compiled }
    }

    /// Writes the ONNX model that it was loaded from to `path`. Its weights go beside that, into the
    /// file called `data_name`, if one is given or if they were in a file of their own.
    pub fn save_onnx(&self, path: &Path, data_name: Option<&str>) -> Result<()> {
        let Some(Original::Onnx { file, external }) = &self.original else {
            bail!(Unsupported, "a model that was not loaded from ONNX cannot be saved as that")
        };
        save::write_onnx(file, external, path, data_name)
    }

    /// A copy to prepare.
    pub(crate) fn try_clone(&self) -> Result<Self> {
        Ok(self.derived(copy_of(&self.lowered)?))
    }

    /// What a run takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.lowered.signature
    }

    /// What a session's run would take: camera frames, in `options` or compiled in, change that.
    pub fn inputs_under(&self, options: &Options) -> Result<Vec<TensorSpec>> {
        let lowered = as_fed(Cow::Borrowed(&self.lowered), &options.over_file(self.compiled())?)?;
        Ok(lowered.signature.inputs.clone())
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

    /// Lets go of the file, so that each weight's pages can go with the weight.
    pub(crate) fn into_lowered(self) -> Lowered {
        self.lowered
    }

    /// The graph and the weights, as the sections of a compiled file.
    pub(crate) fn contents(&self, interrupt: &Interrupt) -> Result<FileContents> {
        self.original()?.contents(None, interrupt)
    }

    /// The same with the weights in bytes that int8 rounds under each of the `filters`. The `table` gains
    /// what that loses.
    pub(crate) fn rounded_contents(
        &self,
        table: &mut Calibration,
        options: &Options,
        filters: &[Int8Filter],
    ) -> Result<FileContents> {
        // A camera fixes sizes, which filters go by.
        let lowered = as_fed(Cow::Borrowed(&self.lowered), options)?;
        let rounding =
            Rounding::new(lowered.rounded_weights(table, &options.keep_f32, filters)?, table)?;
        self.original()?.contents(Some(&rounding), &Interrupt::default())
    }

    fn original(&self) -> Result<&Original> {
        let no_file =
            || error!(Unsupported, "a model that was not loaded from a file cannot be compiled");
        self.original.as_ref().ok_or_else(no_file)
    }

    /// As the core's [`Lowered::giving_calibrated_tensors`].
    pub(crate) fn giving_calibrated_tensors(&self) -> (Self, Vec<Option<usize>>) {
        let (model, inner_axes) = self.lowered.giving_calibrated_tensors();
        (self.derived(model), inner_axes)
    }

    pub(crate) fn quantizable_layers(&self) -> Vec<Arc<str>> {
        self.lowered.quantizable_layers()
    }

    /// The model with one more output for each of its layers, after its own; and those layers.
    pub fn giving_layers(&self) -> (Self, Vec<Layer>) {
        let (model, layers) = self.lowered.giving_layers();
        (self.derived(model), layers)
    }

    fn derived(&self, lowered: Lowered) -> Self {
        Self { compiled: self.compiled.clone(), ..lowered.into() }
    }
}

impl From<Lowered> for Model {
    fn from(model: Lowered) -> Self {
        Self { lowered: model, original: None, compiled: None }
    }
}

/// A copy that shares the weights, unless the heap or the stack has no room for making one.
pub(crate) fn copy_of(lowered: &Lowered) -> Result<Lowered> {
    lowered.graph.check_stack(stack_for(&lowered.graph))?;
    lowered.try_clone()
}

/// The `model` behind the camera of the `options`, if they have one.
pub(crate) fn as_fed<'a>(model: Cow<'a, Lowered>, options: &Options) -> Result<Cow<'a, Lowered>> {
    match options.camera_in_force() {
        Some(camera) => model.behind_camera(&camera).map(Cow::Owned),
        None => Ok(model),
    }
}
