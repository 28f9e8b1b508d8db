//! Gives the shared library its soname, and packs its relocations where that is safe.

use std::{env, os::unix::fs::symlink, path::Path, process::Command};

/// The number changes when `pumice.h` breaks programs that were already built.
const SONAME: &str = "libpumice.so.0";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The library leaves threads and exit handlers behind, so `dlclose` must not unmap it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,{SONAME},-z,nodelete");
    if loads_packed_relocations() {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,pack-relative-relocs");
    }

    // A program linked against the build folder looks for the soname there, and Cargo makes no such
    // link. Nothing else needs it, so it may exist already or be impossible.
    let out = env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR");
    let build = Path::new(&out).ancestors().find(|folder| folder.ends_with("build"));
    if let Some(profile) = build.and_then(Path::parent) {
        let _ = symlink("libpumice.so", profile.join(SONAME));
    }
}

/// They save 0.3 MB, and need glibc 2.36. Only a build with this machine's own tools knows its glibc.
fn loads_packed_relocations() -> bool {
    let setting = |name| env::var(name).unwrap_or_default();
    let is_native = setting("HOST") == setting("TARGET")
        && ["RUSTC_LINKER", "CARGO_ENCODED_RUSTFLAGS"].map(setting).iter().all(String::is_empty);
    let minor = || {
        let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
        str::from_utf8(&answer).ok()?.trim().strip_prefix("glibc 2.")?.parse::<u32>().ok()
    };
    is_native && minor() >= Some(36)
}
