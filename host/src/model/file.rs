//! A model's file, ONNX or compiled, and what is kept of it to write the model out again.

use std::{collections::HashMap, fs::File, io::Read, os::unix::fs::FileExt, path::Path};

use pumice_core::{
    Interrupt, Limits, LoadOptions, Result, bail,
    compiled::{CompiledFile, FileContents, Rounding},
    ensure, error, heap,
    onnx::ExternalData,
    tensor::Bytes,
};

use crate::{
    device::cpu::Isa,
    system::{self, Access, Folder, Home, OpenFile, current_stack},
};

/// Makes a model or a description of an ONNX file.
pub type Decode<T> = fn(&Bytes, &mut dyn ExternalData, &LoadOptions) -> Result<T>;

/// A model's file, told by content.
pub enum ModelFile {
    Onnx(Bytes),
    Compiled(CompiledFile),
}

impl ModelFile {
    pub fn of(file: Bytes) -> Result<Self> {
        // A process's first hash table takes a lock, which a fork must not catch.
        system::process::watch_forks();
        match CompiledFile::is_compiled(&file) {
            true => CompiledFile::read(&file).map(Self::Compiled),
            false => Ok(Self::Onnx(file)),
        }
    }

    /// Of a compiled file, [`Access::Copy`] reads each section only when it comes to be used.
    pub fn of_file(file: &OpenFile, access: Access, interrupt: &Interrupt) -> Result<Self> {
        system::process::watch_forks();
        let mut start = [0; 8];
        let has_start = file.is_sized && file.file.read_exact_at(&mut start, 0).is_ok();
        let opened = if access == Access::Copy && has_start && CompiledFile::is_compiled(&start) {
            let source = file.file.clone();
            let section = move |range| system::read_on_demand(&source, range);
            CompiledFile::read_with(file.size(), section).map(Self::Compiled)
        } else {
            Self::of(file.bytes(access, interrupt)?)
        };
        opened.map_err(|why| why.at(file.path.display()))
    }

    pub fn compiled_at(path: &Path, access: Access) -> Result<CompiledFile> {
        match Self::of_file(&OpenFile::at(path)?, access, &Interrupt::default())? {
            Self::Compiled(file) => Ok(file),
            Self::Onnx(_) => bail!(InvalidModel, "{} is not a compiled model", path.display()),
        }
    }

    /// Gives the ONNX model in it to `decode`, with the external data that its `home` has.
    pub fn decode_at<T>(
        self,
        home: Home,
        access: Access,
        options: &LoadOptions,
        decode: Decode<T>,
    ) -> Result<(T, Original)> {
        let mut folder = Folder::of(home, access, options.interrupt);
        let decoded = self.decode(&mut folder, options, decode);
        // A change comes first, because it may be the cause of any other failure.
        folder.check_unchanged()?;
        let Home::File(file) = home else { return decoded };
        decoded.map_err(|error| error.at(file.path.display()))
    }

    /// Gives the ONNX model in it to `decode`. An ONNX file has its external data in `folder`.
    pub fn decode<T>(
        self,
        folder: &mut dyn ExternalData,
        options: &LoadOptions,
        decode: Decode<T>,
    ) -> Result<(T, Original)> {
        // ONNX Runtime takes a file to be from a processor like this one. A compiled model travels.
        let local =
            if Isa::Avx512.is_available() || cfg!(target_arch = "aarch64") { 16 } else { 8 };
        let nchwc_block = options.nchwc_block.or(matches!(self, Self::Onnx(_)).then_some(local));
        let options = &LoadOptions { nchwc_block, ..*options };
        let decode =
            |file: &Bytes, external: &mut dyn ExternalData| decode(file, external, options);
        let file = match self {
            Self::Onnx(file) => file,
            Self::Compiled(file) => {
                return Ok((file.decode(options.interrupt, decode)?, Original::Compiled(file)));
            }
        };
        let mut external = HashMap::new();
        let mut open = |location: &str| {
            options.interrupt.check()?;
            let data = folder.open(location)?;
            heap::ensure_room(external.len() * 8 * size_of::<(String, Bytes)>())?;
            external.insert(location.into(), data.clone());
            Ok(data)
        };
        let decoded = decode(&file, &mut open)?;
        // Decoding touched pages all over a mapped file, most of them weights that are not needed yet.
        file.release();
        Ok((decoded, Original::Onnx { file, external }))
    }
}

/// What it takes to write a model out again. It keeps all the plain weights in memory.
#[derive(Clone, Debug)]
pub enum Original {
    Onnx { file: Bytes, external: HashMap<String, Bytes> },
    Compiled(CompiledFile),
}

impl Original {
    /// The graph and the weights, as sections.
    pub fn contents(
        &self,
        rounding: Option<&Rounding>,
        interrupt: &Interrupt,
    ) -> Result<FileContents> {
        let widest = LoadOptions::new(&Limits::WIDEST, interrupt);
        let (options, none) =
            (&LoadOptions { stack: current_stack(), ..widest }, Rounding::default());
        let split = |file: &Bytes, external: &mut dyn ExternalData| {
            FileContents::of_onnx(file, external, rounding.unwrap_or(&none), options)
        };
        match self {
            Self::Compiled(file) if rounding.is_none() => file.durable_contents(interrupt),
            Self::Compiled(file) => file.decode(interrupt, split),
            Self::Onnx { file, external } => split(file, &mut |location: &str| {
                let unused = || error!(InvalidModel, "a stray tensor is in `{location}`");
                external.get(location).cloned().ok_or_else(unused)
            }),
        }
    }
}

/// The compiled model that an option names.
pub fn open_for_artefacts(path: &Path, access: Access) -> Result<CompiledFile> {
    ensure_replaceable(path)?;
    ModelFile::compiled_at(path, access)
}

/// Fails for a file that is somebody else's. Options carried over from MIGraphX point at its files.
pub fn ensure_replaceable(path: &Path) -> Result<()> {
    let mut start = Vec::new();
    if path.is_file() {
        let read = File::open(path).and_then(|file| file.take(8).read_to_end(&mut start));
        read.map_err(|why| system::io_error("read", path, &why))?;
    }
    ensure!(
        start.is_empty() || CompiledFile::is_compiled(&start),
        InvalidModel,
        "{} is not a compiled Pumice model (it may be MIGraphX's .mxr), and is left as it is",
        path.display()
    );
    Ok(())
}
