//! The file of tuning results: reading it, adding to it, and finding what it has for a GPU.

use std::{fs::File, path::Path};

use pumice_core::{Result, ensure};

use crate::{
    Options,
    device::gpu::{
        Backend,
        tuner::{Entry, Machine, Results},
    },
    system,
};

impl Results {
    /// Reads the file at `path`. One that is not there, or is empty, has no results yet.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.try_exists().is_ok_and(|exists| !exists) {
            return Ok(Self::default());
        }
        // A pipe would wait for a writer, and could not be read a second time.
        let shown = path.display();
        ensure!(path.is_file(), Io, "cannot read tuning results at {shown}: it is no file");
        let bytes = system::read(path)?;
        let results = if bytes.is_empty() { Ok(Self::default()) } else { Self::decode(&bytes) };
        results.map_err(|why| why.at(format_args!("the tuning results at {shown}")))
    }
}

/// Changes the file at `path` as it is now, whoever else has added to it.
pub fn update(path: &Path, change: &mut dyn FnMut(&mut Results)) -> Result<()> {
    // The file itself is replaced, so writers take turns on its folder, where that can be locked.
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let _turn = File::open(folder).inspect(|folder| _ = folder.lock());
    let mut results = Results::open(path)?;
    change(&mut results);
    system::write_atomically(path, results.encode().as_bytes())
}

/// Those of the results that `options` name which were found on a machine like `here`, or with
/// `None`, on any GPU of the same architecture as `gpu`.
pub fn load(gpu: &dyn Backend, here: Option<Machine>, options: &Options) -> Result<Vec<Entry>> {
    let path = options.tuning_results_path.as_deref();
    let Some(path) = path.filter(|_| options.uses_tuning_results()) else { return Ok(Vec::new()) };
    let (results, shown) = (Results::open(path)?, path.display());
    let is_first_use = results.machines.is_empty();
    ensure!(options.tunes() || path.exists(), Io, "there are no tuning results at {shown}");

    let (target, mut found) = (gpu.state().hardware.name.clone(), Vec::new());
    let (mut others, mut is_served) = (Vec::new(), false);
    for (machine, entries) in results.machines {
        // Of a GPU that is only compiled for, nothing else is known.
        let is_same_code = machine.target == target && machine.pumice == env!("CARGO_PKG_VERSION");
        if here.as_ref().map_or(is_same_code, |here| *here == machine) {
            is_served = true;
            found.extend(entries);
        } else {
            others.push(machine.to_string());
        }
    }
    if !is_served && !is_first_use {
        let release = format!("{target} with Pumice {}", env!("CARGO_PKG_VERSION"));
        gpu.state().notes.add(format!(
            "the tuning results at {shown} are set aside: they are for {}, not for {}",
            others.join(" and "),
            here.map_or(release, |here| here.to_string())
        ));
    }
    Ok(found)
}
