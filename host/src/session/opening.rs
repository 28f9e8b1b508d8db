//! The ways to a session: from a file, from memory or from a model, each with or without an interrupt.

use std::path::Path;

use pumice_core::{
    Interrupt, Result,
    tensor::{Bytes, Storage},
};

use super::{Session, reuse::prepare};
use crate::{Model, Options, Runtime, model::Preparing, system::snapshot_of};

impl Session {
    /// Loads the ONNX file or compiled model at `path`, and prepares it on a [`Runtime`] of its own.
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::open_interruptible(path, options, &|| Ok(()))
    }

    /// As [`Self::open`], with an `interrupt` as for [`Runtime::open_interruptible`].
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// use pumice::{Options, Session, deadline};
    ///
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/demo/model.onnx");
    /// let in_time = deadline(Instant::now() + Duration::from_secs(60));
    /// let session = Session::open_interruptible(path, &Options::new(), &in_time)?;
    /// # pumice::Result::<()>::Ok(())
    /// ```
    pub fn open_interruptible(
        path: impl AsRef<Path>,
        options: &Options,
        interrupt: &dyn Fn() -> Result<()>,
    ) -> Result<Self> {
        let interrupt = &Interrupt::new(Some(interrupt));
        let model = Model::read(path.as_ref(), options, Preparing::AtOnce, interrupt)?;
        prepare(&Runtime::for_model(options, Some(&model))?, model, interrupt)
    }

    /// Prepares `model` on a [`Runtime`] of its own.
    pub fn new(model: Model, options: &Options) -> Result<Self> {
        Runtime::for_model(options, Some(&model))?.prepare(model)
    }
}

impl Runtime {
    /// Loads the file at `path` as [`Model::open`] does, and prepares it. Of a compiled model, only
    /// what this runtime's device uses is read.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Session> {
        self.open_interruptible(path, &|| Ok(()))
    }

    /// As [`Self::open`], but polls `interrupt` on the calling thread, and gives up with its error.
    /// That may be a [`deadline`](crate::deadline), or look at a flag that another thread sets.
    pub fn open_interruptible(
        &self,
        path: impl AsRef<Path>,
        interrupt: &dyn Fn() -> Result<()>,
    ) -> Result<Session> {
        let interrupt = &Interrupt::new(Some(interrupt));
        let model = Model::read(path.as_ref(), self.options(), Preparing::AtOnce, interrupt)?;
        prepare(self, model, interrupt)
    }

    /// Loads `bytes` as [`Model::from_bytes`] does, and prepares them.
    pub fn load(&self, bytes: impl Storage) -> Result<Session> {
        self.load_interruptible(bytes, &|| Ok(()))
    }

    /// As [`Self::load`], with an `interrupt` as for [`Self::open_interruptible`].
    pub fn load_interruptible(
        &self,
        bytes: impl Storage,
        interrupt: &dyn Fn() -> Result<()>,
    ) -> Result<Session> {
        let interrupt = &Interrupt::new(Some(interrupt));
        prepare(self, Model::decode(Bytes::new(bytes), self.options(), interrupt)?, interrupt)
    }

    /// As [`Self::load_interruptible`], from a copy of `bytes`. Of that, the session keeps only the
    /// weights that it reads in place.
    pub fn load_copy(&self, bytes: &[u8], interrupt: &dyn Fn() -> Result<()>) -> Result<Session> {
        let interrupt = &Interrupt::new(Some(interrupt));
        let model = Model::decode(snapshot_of(bytes, interrupt)?, self.options(), interrupt)?;
        prepare(self, model, interrupt)
    }

    /// Fuses `model`'s operators, places them, packs or uploads its weights and compiles its
    /// kernels, as far as a compiled model or a cache does not have them. Afterwards no run
    /// compiles anything.
    pub fn prepare(&self, model: Model) -> Result<Session> {
        self.prepare_interruptible(model, &|| Ok(()))
    }

    /// As [`Self::prepare`], with an `interrupt` as for [`Self::open_interruptible`].
    pub fn prepare_interruptible(
        &self,
        model: Model,
        interrupt: &dyn Fn() -> Result<()>,
    ) -> Result<Session> {
        prepare(self, model, &Interrupt::new(Some(interrupt)))
    }
}
