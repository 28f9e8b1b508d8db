//! A file that is being written, and that does not outlive a writer who is killed.
//!
//! Where the file system allows it, a draft has no name until it is whole. One that has a name is
//! locked while its writer lives, so that the next writer in its folder can tell when to delete it.

#![allow(unsafe_code, reason = "the standard library cannot link a file that has no name")]

use std::{
    ffi::CString,
    fs::{self, File, TryLockError},
    io,
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    },
    path::{Path, PathBuf},
    process,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

const PREFIX: &str = ".pumice-";
const SUFFIX: &str = ".tmp";
/// After this long without a write, a process with the writer's number is taken to be another.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// The next contents of the file at `target`. Dropping it leaves nothing behind.
pub struct Draft<'a> {
    pub file: File,
    target: &'a Path,
    name: Option<PathBuf>,
}

impl<'a> Draft<'a> {
    pub fn new(target: &'a Path) -> io::Result<Self> {
        let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new("."));
        remove_abandoned(folder);
        let unnamed = File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder);
        let draft = match unnamed {
            Ok(file) if proc_path(&file).exists() => Self { file, target, name: None },
            _ => Self::named(target)?,
        };
        // Some file systems have no locks. There the process's number must do.
        let _ = draft.file.try_lock();
        Ok(draft)
    }

    fn named(target: &'a Path) -> io::Result<Self> {
        let (name, file) = with_free_name(target, |name| File::create_new(name))?;
        Ok(Self { file, target, name: Some(name) })
    }

    /// Puts it in the target's place, all at once.
    pub fn publish(mut self) -> io::Result<()> {
        let name = match self.name.take() {
            Some(name) => name,
            None if link(&self.file, self.target).is_ok() => return Ok(()),
            // Only a rename can replace a file.
            None => with_free_name(self.target, |name| link(&self.file, name))?.0,
        };
        fs::rename(&name, self.target).inspect_err(|_| self.name = Some(name.clone()))
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = fs::remove_file(name);
        }
    }
}

/// Has `create` make a file under the first draft's name beside `target` that is not taken.
fn with_free_name<T>(
    target: &Path,
    create: impl Fn(&Path) -> io::Result<T>,
) -> io::Result<(PathBuf, T)> {
    static SERIAL: AtomicUsize = AtomicUsize::new(0);
    loop {
        let serial = SERIAL.fetch_add(1, Relaxed);
        let name = target.with_file_name(format!("{PREFIX}{}-{serial}{SUFFIX}", process::id()));
        match create(&name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            outcome => return outcome.map(|made| (name, made)),
        }
    }
}

/// The process that wrote the file called `name`, if that is a draft.
fn writer(name: &str) -> Option<u32> {
    let (process, serial) = name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?.split_once('-')?;
    serial.parse::<usize>().and(process.parse()).ok()
}

/// Deletes the drafts in `folder` whose writers have died.
fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Some(writer) = entry.file_name().to_str().and_then(writer) else { continue };
        let Some(facts) = entry.metadata().ok().filter(fs::Metadata::is_file) else { continue };
        let pause = facts.modified().ok().and_then(|time| time.elapsed().ok());
        let may_live = Path::new(&format!("/proc/{writer}")).exists()
            && pause.is_none_or(|pause| pause < LONGEST_PAUSE);
        // The lock also speaks for a writer in another container, or on another machine.
        let is_locked =
            |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        if !may_live && !File::open(entry.path()).is_ok_and(is_locked) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn proc_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Gives `file` the new `name`.
fn link(file: &File, name: &Path) -> io::Result<()> {
    let from = CString::new(proc_path(file).as_os_str().as_bytes())?;
    let to = CString::new(name.as_os_str().as_bytes())?;
    let (here, flags) = (libc::AT_FDCWD, libc::AT_SYMLINK_FOLLOW);
    // SAFETY: both strings are terminated, and outlive the call.
    match unsafe { libc::linkat(here, from.as_ptr(), here, to.as_ptr(), flags) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use std::{env, io::Write};

    use super::*;

    #[test]
    fn a_draft_with_a_name_is_published_or_deleted() {
        let folder = env::temp_dir().join(format!("pumice-drafts-{}", process::id()));
        fs::create_dir_all(&folder).unwrap();
        let (target, files) = (folder.join("file"), || fs::read_dir(&folder).unwrap().count());
        let (mut kept, dropped) = (Draft::named(&target).unwrap(), Draft::named(&target).unwrap());
        remove_abandoned(&folder);
        assert_eq!(files(), 2);
        kept.file.write_all(b"whole").unwrap();
        kept.publish().unwrap();
        drop(dropped);
        assert_eq!((files(), fs::read(&target).unwrap()), (1, b"whole".into()));
        fs::remove_dir_all(&folder).unwrap();
    }
}
