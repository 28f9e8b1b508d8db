//! From a model's file or bytes to a Pumice session.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{self, Path, PathBuf},
};

use pumice::{Bytes, Error, ErrorKind, LoadSource, Options, Result, Runtime};
use pumice_core::{Interrupt, ensure, error, onnx::ensure_model, tensor::zeroed_bytes};

use super::{Code, SessionOptions, Status};

#[derive(Clone, Copy)]
pub enum Source<'a> {
    File(&'a Path),
    /// These stay the caller's.
    Bytes(&'a [u8]),
}

impl<'a> From<Source<'a>> for LoadSource<'a> {
    fn from(source: Source<'a>) -> Self {
        match source {
            Source::File(path) => Self::File(path),
            Source::Bytes(bytes) => Self::CopyOf(bytes),
        }
    }
}

impl Source<'_> {
    /// Opens it under the `resolved` form of `options`, on any `shared` runtime.
    pub(super) fn open(
        self,
        options: &SessionOptions,
        mut resolved: Options,
        shared: impl FnOnce(&Options) -> Result<Option<Runtime>>,
        poll: &dyn Fn() -> Result<()>,
    ) -> Result<pumice::Session> {
        let (mut source, mut copy) = (LoadSource::from(self), None);
        if let Some(path) = &options.optimized_model_path {
            let model = source.load(&resolved, &Interrupt::new(Some(poll)))?;
            // Pumice rewrites no ONNX, and programs give a file of any other name to other tools.
            if model.is_compiled() || path.extension().is_some_and(|it| it == "pumice") {
                resolved = resolved.save_compiled(path);
            } else {
                copy = Some((model.clone(), path));
            }
            source = LoadSource::Model(model.into());
        }
        let session = match shared(&resolved)? {
            Some(runtime) => runtime.open_from(source, poll)?,
            None => pumice::Session::open_from(source, &resolved, poll)?,
        };
        copy.map_or(Ok(()), |(model, path)| model.save_onnx(path, options.saved_weights()))?;
        Ok(session)
    }

    /// ONNX Runtime's code for an `error` in opening it.
    pub(super) fn status_of(self, error: Error) -> Status {
        let is_protobuf = || match self {
            Self::File(path) => {
                path.is_file() && fs::read(path).is_ok_and(|file| ensure_model(&file).is_ok())
            }
            Self::Bytes(bytes) => ensure_model(bytes).is_ok(),
        };
        let code = match (error.kind(), self) {
            (_, Self::Bytes([])) => Code::ORT_INVALID_ARGUMENT,
            (ErrorKind::InvalidModel, _) if !is_protobuf() => Code::ORT_INVALID_PROTOBUF,
            (ErrorKind::Io, Self::File(path)) if !path.exists() => Code::ORT_NO_SUCHFILE,
            (ErrorKind::InvalidModel | ErrorKind::Unsupported | ErrorKind::Io, _) => Code::ORT_FAIL,
            (ErrorKind::Cancelled, _) => Code::ORT_MODEL_LOAD_CANCELED,
            _ => return error.into(),
        };
        Status::new(code, &error)
    }
}

/// What it takes to open a model again.
pub(super) enum Origin {
    File { path: PathBuf, stamp: Option<[i64; 4]> },
    Bytes(Bytes),
}

impl Origin {
    pub fn of(source: Source) -> Result<Self> {
        Ok(match source {
            Source::File(path) => {
                let path = path::absolute(path).map_err(|why| error!(Io, "{why}"))?;
                Self::File { stamp: stamp(&path), path }
            }
            Source::Bytes(bytes) => {
                let mut copy = zeroed_bytes(bytes.len())?;
                copy.copy_from_slice(bytes);
                Self::Bytes(Bytes::new(copy))
            }
        })
    }

    /// The model of `session` again, with these weights as inputs.
    pub fn open_with_inputs<'a>(
        &self,
        session: &pumice::Session,
        weights: impl Iterator<Item = &'a str>,
        poll: &dyn Fn() -> Result<()>,
    ) -> Result<pumice::Session> {
        let mut options = weights.fold(Options::new(), Options::weight_as_input);
        // What was asked of the first load concerns only that.
        for (key, off) in
            [("migraphx_save_compiled_model", "0"), ("reserve_runs", "0"), ("reserve_shapes", "")]
        {
            options.set(key, off)?;
        }
        let source = match self {
            Self::File { path, stamp: earlier } => {
                let (is_same, name) =
                    (earlier.is_some() && stamp(path) == *earlier, path.display());
                ensure!(is_same, Io, "no weight can be overridden, because {name} has changed");
                LoadSource::File(path)
            }
            Self::Bytes(bytes) => LoadSource::Bytes(bytes.clone()),
        };
        session.runtime().with_options(&options)?.open_from(source, poll)
    }
}

fn stamp(path: &Path) -> Option<[i64; 4]> {
    let facts = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some([facts.ino().cast_signed(), facts.size().cast_signed(), facts.mtime(), facts.mtime_nsec()])
}
