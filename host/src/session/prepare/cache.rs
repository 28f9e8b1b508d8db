//! Folders of compiled files under a size bound, which any number of processes may share.
//!
//! There is no index and no lock. An entry appears by a rename, carries its own checksums, and is
//! last used when it was last modified. Any trouble costs a warning and some time.

use std::{
    collections::HashMap,
    fs::{self, DirEntry, File},
    io,
    path::{Path, PathBuf},
    sync::Mutex,
    time::SystemTime,
};

use pumice_core::{
    Interrupt, Result,
    compiled::{CompiledFile, FileContents, Key, Kind},
    ensure,
    tensor::{Bytes, digest},
};

use crate::{
    device::gpu::driver::{Compiler, Target},
    model::ModelFile,
    system::{self, Access, Durability, io_error, lock},
};

/// The least that a file takes on a disk.
const BLOCK_BYTES: u64 = 4096;

#[derive(Clone)]
pub struct CacheFolder {
    pub path: PathBuf,
    pub limit: u64,
}

impl CacheFolder {
    /// The entry of this release for whatever `identity` describes.
    pub fn entry(&self, identity: &str) -> PathBuf {
        let name = digest(format!("{} {identity}", env!("CARGO_PKG_VERSION")).as_bytes());
        self.path.join(format!("{name:032x}.pumice"))
    }

    /// Opens `entry` if it is there, and marks it as used.
    pub fn open(entry: &Path, access: Access) -> Option<Result<CompiledFile>> {
        entry.is_file().then(|| {
            // A read-only cache is still worth reading.
            let _ = File::open(entry).and_then(|file| file.set_modified(SystemTime::now()));
            ModelFile::compiled_at(entry, access)
        })
    }

    pub fn save(&self, entry: &Path, contents: &FileContents, interrupt: &Interrupt) -> Result<()> {
        let (size, limit) = (contents.file_size(), self.limit);
        ensure!(size <= limit, Io, "its {size} bytes are over the `cache_limit` of {limit}");
        fs::create_dir_all(&self.path).map_err(|why| io_error("create", &self.path, &why))?;
        // An entry that a power cut tears fails its checksums, and is made again.
        write_compiled(contents, entry, Durability::None, interrupt)
    }

    /// Deletes the least recently used entries until the rest fit, and nothing that is not ours.
    pub fn trim(&self) {
        let describe = |entry: io::Result<DirEntry>| {
            let entry = entry.ok()?;
            let facts = entry.metadata().ok().filter(fs::Metadata::is_file)?;
            Some((facts.modified().ok()?, entry.file_name().into_string().ok()?, facts.len()))
        };
        let mut files: Vec<_> =
            fs::read_dir(&self.path).into_iter().flatten().filter_map(describe).collect();
        files.retain(|(_, name, _)| is_entry(name));
        files.sort_unstable();
        let mut total = 0;
        for (_, name, size) in files.into_iter().rev() {
            total += size.next_multiple_of(BLOCK_BYTES);
            if total > self.limit {
                // Another process may have been quicker.
                let _ = fs::remove_file(self.path.join(name));
            }
        }
    }
}

/// Replaces the file at `path` with a compiled model, unless `interrupt` stops that.
pub fn write_compiled(
    contents: &FileContents,
    path: &Path,
    durability: Durability,
    interrupt: &Interrupt,
) -> Result<()> {
    const PIECE: usize = 4 << 20;
    system::replace_file(path, durability, |file| {
        let mut write = |piece: &[u8]| {
            interrupt.spend(piece.len()).map_err(io::Error::other)?;
            file.write_all(piece)
        };
        contents.write(|bytes| bytes.chunks(PIECE).try_for_each(&mut write))
    })
}

fn is_entry(name: &str) -> bool {
    let is_digest = |stem: &str| stem.len() == 32 && stem.bytes().all(|c| c.is_ascii_hexdigit());
    name.strip_suffix(".pumice").is_some_and(is_digest)
}

/// Tells the compiler for `target` from any other, or says that there is none.
pub fn compiler_identity(target: &Target) -> String {
    let Ok(compiler) = Compiler::load(target.platform()) else { return "no compiler".into() };
    let size = fs::metadata(compiler.path()).map_or(0, |facts| facts.len());
    format!("{} {size} {:?}", compiler.path().display(), compiler.version().ok())
}

/// GPU code that all models share, one artefact in each entry.
pub struct KernelCache {
    folder: CacheFolder,
    fresh: Mutex<Fresh>,
}

#[derive(Default)]
struct Fresh {
    /// The kernels that are being compiled, and then what they came to.
    kernels: HashMap<Key, Option<Bytes>>,
    code: HashMap<u128, (Key, Bytes)>,
}

impl KernelCache {
    pub fn new(folder: CacheFolder) -> Self {
        Self { folder, fresh: Mutex::default() }
    }

    pub fn holds(kind: Kind) -> bool {
        matches!(kind, Kind::Kernel | Kind::Code)
    }

    pub fn find(&self, key: &Key) -> Option<Bytes> {
        let file = CacheFolder::open(&self.entry(key)?, Access::Copy)?;
        let found = file.and_then(|file| file.artefact(key, &Interrupt::default()));
        let warn = |why| log::warn!("an entry of the kernel cache is passed over: {why}");
        found.map_err(warn).ok()?
    }

    /// Only kernels that are compiled here are cached, since the key names this machine's compiler.
    pub fn expect(&self, key: &Key) {
        if key.kind == Kind::Kernel {
            lock(&self.fresh).kernels.insert(key.clone(), None);
        }
    }

    pub fn keep(&self, key: &Key, artefact: &Bytes) {
        let Fresh { kernels, code } = &mut *lock(&self.fresh);
        if key.kind == Kind::Code {
            code.insert(key.digest, (key.clone(), artefact.clone()));
        } else if let Some(slot) = kernels.get_mut(key) {
            *slot = Some(artefact.clone());
        }
    }

    /// Writes the fresh kernels, each after its code object.
    pub fn flush(&self) {
        let Fresh { kernels, mut code } = std::mem::take(&mut *lock(&self.fresh));
        if kernels.is_empty() {
            return;
        }
        let written = kernels.iter().try_for_each(|(key, artefact)| {
            let Some(artefact) = artefact else { return Ok(()) };
            let digest = artefact[..].try_into().map(u128::from_le_bytes);
            if let Some((key, code)) = digest.ok().and_then(|digest| code.remove(&digest)) {
                self.write(&key, &code)?;
            }
            self.write(key, artefact)
        });
        if let Err(why) = written {
            log::warn!("kernels are not cached: {why}");
        }
        self.folder.trim();
    }

    fn write(&self, key: &Key, artefact: &Bytes) -> Result<()> {
        let mut contents = FileContents::default();
        contents.add_artefact(key, artefact);
        self.entry(key)
            .map_or(Ok(()), |entry| self.folder.save(&entry, &contents, &Interrupt::default()))
    }

    fn entry(&self, key: &Key) -> Option<PathBuf> {
        // The key of a pipeline names Vulkan's driver itself.
        let compiler = || key.target.parse().map(|it| compiler_identity(&it)).unwrap_or_default();
        Self::holds(key.kind).then(|| self.folder.entry(&format!("{key} {}", compiler())))
    }
}
