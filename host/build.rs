//! Sets `PUMICE_PACKING` to a digest of the back ends' sources.
//!
//! It is part of the key of all packed weights in a compiled model, so that no change to a packed
//! layout can meet weights that were packed the old way.
//!
//! It compresses the HIP sources, to a fifth of their size.
//!
//! It also sets `host_has` to this machine's vector instructions. Only tests read that, to show as
//! ignored where they cannot run.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use lzma_rust2::{LzmaOptions, LzmaWriter};
use twox_hash::XxHash3_128;

fn main() -> io::Result<()> {
    let mut sources = Vec::new();
    for folder in ["src/device/cpu", "src/device/gpu/kernels"] {
        println!("cargo::rerun-if-changed={folder}");
        gather(Path::new(folder), &mut sources)?;
    }
    println!("cargo::rustc-env=PUMICE_PACKING={:032x}", XxHash3_128::oneshot(&sources));
    pack_hip_sources()?;

    println!("cargo::rustc-check-cfg=cfg(host_has, values(any()))");
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let flags = processors.lines().find(|line| line.starts_with("flags")).unwrap_or_default();
    for flag in
        flags.split(' ').filter(|flag| flag.contains("avx") || ["fma", "f16c"].contains(flag))
    {
        println!("cargo::rustc-cfg=host_has={:?}", flag.replace('_', ""));
    }
    Ok(())
}

fn gather(path: &Path, sources: &mut Vec<u8>) -> io::Result<()> {
    if path.is_dir() {
        list(path)?.iter().try_for_each(|path| gather(path, sources))?;
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        sources.extend(fs::read(path)?);
    }
    Ok(())
}

/// See `hip/code/source.rs` for the format.
fn pack_hip_sources() -> io::Result<()> {
    let folder = "src/device/gpu/hip/sources";
    println!("cargo::rerun-if-changed={folder}");
    let mut options = LzmaOptions::with_preset(6);
    // The reader allocates as much.
    options.dict_size = 256 << 10;
    let mut packed = LzmaWriter::new_use_header(Vec::new(), &options, None)?;
    for path in list(Path::new(folder))? {
        if path.extension().is_some_and(|extension| extension == "h" || extension == "hip") {
            let name = path.file_name().unwrap_or_default().display();
            write!(packed, "{name}\0{}\0", fs::read_to_string(&path)?)?;
        }
    }
    let out = env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("hip.lzma"), packed.finish()?)
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
