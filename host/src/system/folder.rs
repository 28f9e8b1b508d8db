//! The files beside a model in which it keeps its weights.

use std::{
    collections::HashMap,
    fs::{self, File},
    os::fd::AsFd,
    path::{Component, Path, PathBuf},
};

use pumice_core::{Interrupt, Result, ensure, heap, onnx::ExternalData, tensor::Bytes};
use rustix::fs::{CWD, Mode, OFlags, openat};

use super::{Access, OpenFile, file::changed, io_error, version::FileVersion};

/// The longest path that Linux opens.
const LONGEST_LOCATION: usize = libc::PATH_MAX as usize;

/// Opens the external data of a model, and nothing outside its folder.
pub struct Folder<'a> {
    home: Home<'a>,
    access: Access,
    interrupt: &'a Interrupt<'a>,
    /// The files that have been read, as they were then. Many locations may lead to one.
    read: HashMap<PathBuf, (FileVersion, Bytes)>,
}

/// Where a model is from.
#[derive(Clone, Copy)]
pub enum Home<'a> {
    File(&'a OpenFile),
    /// From memory, with its data in this folder.
    Folder(&'a Path),
}

impl<'a> Folder<'a> {
    pub fn of(home: Home<'a>, access: Access, interrupt: &'a Interrupt<'a>) -> Self {
        Self { home, access, interrupt, read: HashMap::new() }
    }

    /// Fails unless the model and all the data that was read are still there as they were. Files
    /// that are replaced one by one would otherwise mix two models.
    pub fn check_unchanged(&self) -> Result<()> {
        let model = match self.home {
            Home::File(model) if !self.read.is_empty() => Some((&model.path, &model.version)),
            _ => None,
        };
        let data = self.read.iter().map(|(path, (version, _))| (path, version));
        for (path, version) in data.chain(model) {
            let now = fs::metadata(path).map(|facts| FileVersion::of(&facts));
            if !now.is_ok_and(|now| version.has_same_contents(&now)) {
                return Err(changed(path));
            }
        }
        Ok(())
    }

    /// The files that have been read.
    pub fn into_files(self) -> Vec<PathBuf> {
        self.read.into_keys().collect()
    }

    /// The folder that the model is in, and the one that it is really in if it is a link.
    fn roots(&self) -> Result<[PathBuf; 2]> {
        let model @ OpenFile { path, .. } = match self.home {
            Home::File(model) => model,
            Home::Folder(folder) => return resolve(folder).map(|real| [real.clone(), real]),
        };
        let folder = resolve(&path.with_file_name("."))?;
        let real = resolve(&folder.join(path.file_name().unwrap_or_default()))?;
        // A link that has been turned elsewhere since the model was read must not vouch for a folder.
        match open_without_links(&real)?.version.is_of_same_file(&model.version) {
            true => Ok([folder, real.with_file_name("")]),
            false => Err(changed(path)),
        }
    }
}

impl ExternalData for Folder<'_> {
    fn open(&mut self, location: &str) -> Result<Bytes> {
        ensure!(location.len() < LONGEST_LOCATION, InvalidModel, "its data has too long a path");
        // Models saved on Windows name subfolders with backslashes.
        let relative = location.replace('\\', "/");
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(
            Path::new(&relative).components().all(descends),
            InvalidModel,
            "its data is in `{location}`, which is outside the model's folder"
        );
        let roots = self.roots()?;

        // A link to a model alone leaves its data beside the real file.
        let [beside, beside_real] = roots.each_ref().map(|folder| folder.join(&relative));
        let data = resolve(&beside).or_else(|missing| resolve(&beside_real).or(Err(missing)))?;
        // A model hub's cache links both the model and its data into one folder of blobs.
        ensure!(
            roots.iter().any(|folder| data.starts_with(folder)),
            InvalidModel,
            "its data is in `{location}`, a link that leads outside the model's folder"
        );
        ensure!(data.is_file(), InvalidModel, "its data is in `{location}`, which is not a file");
        if let Some((_, bytes)) = self.read.get(&data) {
            return Ok(bytes.clone());
        }
        let file = open_without_links(&data)?;
        let bytes = match file.is_sized {
            true => file.bytes(self.access, self.interrupt)?,
            // A pipe that has just taken the file's place would never end.
            false => Bytes::new(Vec::new()),
        };
        heap::ensure_room(self.read.len() * 8 * size_of::<(PathBuf, FileVersion, Bytes)>())?;
        self.read.insert(data, (file.version, bytes.clone()));
        Ok(bytes)
    }
}

fn resolve(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(|why| io_error("read", path, &why))
}

/// Opens a canonical `path` name by name, and follows no link on the way. So the file that is opened
/// is where the path says, even if the folders have been changed since it was resolved.
fn open_without_links(path: &Path) -> Result<OpenFile> {
    let mut names = path.iter().peekable();
    let mut opened: Option<File> = None;
    while let Some(name) = names.next() {
        let kind = match names.peek() {
            Some(_) => OFlags::PATH | OFlags::DIRECTORY,
            None => OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY,
        };
        let folder = opened.as_ref().map_or(CWD, File::as_fd);
        let next = openat(folder, name, kind | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
        opened = Some(next.map_err(|why| io_error("read", path, &why.into()))?.into());
    }
    OpenFile::new(opened.expect("a canonical path has a root"), path)
}
