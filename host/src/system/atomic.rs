//! Files that are whole or not there.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
};

use pumice_core::Result;

use super::{draft::Draft, io_error};

/// What a new file must survive besides the death of its writer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Nothing.
    None,
    /// A power cut.
    Synced,
}

/// Replaces the file at `path` with `bytes`. After a failure or a power cut, it has either its old
/// contents or the new. A link is followed, and a pipe or a device is simply written to.
#[cfg(feature = "files")]
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    replace_file(path, Durability::Synced, |file| file.write_all(bytes))
}

/// Replaces the file at `path`, all at once, with what `write` writes.
pub fn replace_file(
    path: &Path,
    durability: Durability,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let buffered = |file: &File| {
        let mut buffer = BufWriter::new(file);
        write(&mut buffer).and_then(|()| buffer.flush())
    };
    replace(path, durability, buffered).map_err(|cause| io_error("write", path, &cause))
}

fn replace(
    path: &Path,
    durability: Durability,
    write: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let old = fs::metadata(path).ok();
    let target = match &old {
        Some(old) if !old.is_file() => return write(&File::create(path)?),
        Some(_) => path.canonicalize()?,
        None => path.to_owned(),
    };
    let draft = Draft::new(&target)?;
    if let Some(old) = old {
        // Some file systems have no permissions to keep.
        let _ = draft.file.set_permissions(old.permissions());
    }
    write(&draft.file)?;
    if durability == Durability::Synced {
        draft.file.sync_all()?;
    }
    draft.publish()
}
