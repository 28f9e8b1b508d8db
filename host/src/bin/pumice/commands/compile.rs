//! `pumice compile`.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Instant,
};

use clap::Args;
use pumice::{Arch, Compiled, Model, Result, files, gpu::driver::Platform};
use pumice_core::error;
use serde_json::json;

use crate::{
    flags::setup::Setup,
    output::{self, OutputFormat, milliseconds_since},
    toolchain,
};

#[derive(Args)]
pub struct Flags {
    /// An .onnx file, or a .pumice file to compile afresh
    model: PathBuf,
    /// The file to write
    #[arg(short, long, value_name = "FILE.pumice")]
    output: PathBuf,
    /// What to compile for: GPUs such as gfx1103 or sm_90, and cpu, avx2 or avx512 [default: the
    /// device that --device takes here]
    #[arg(long, value_name = "ARCH,...", value_delimiter = ',')]
    arch: Vec<Arch>,
    /// Under int8_enable, store the products' weights in bytes and not as floats
    #[arg(long)]
    int8_weights: bool,
    /// Also write each code object and its source
    #[arg(long, value_name = "DIR")]
    emit_kernels: Option<PathBuf>,
    #[command(flatten)]
    output_format: OutputFormat,
    #[command(flatten)]
    setup: Setup,
}

pub fn main(flags: &Flags) -> Result<()> {
    let start = Instant::now();
    let options = flags.setup.options()?.toolchain(toolchain::parallel());
    pumice::check_compiled_destination(&flags.output, &flags.model, &options.input_files())?;
    let model = Model::open_with(&flags.model, &options)?;
    let compile =
        if flags.int8_weights { Model::compile_with_int8_weights } else { Model::compile };
    let compiled = compile(&model, &flags.arch, &options)?;
    compiled.save(&flags.output)?;
    flags.emit_kernels.iter().try_for_each(|folder| emit_kernels(&compiled, folder))?;

    let archs: Vec<_> = compiled.archs().iter().map(Arch::to_string).collect();
    let objects = compiled.code_objects();
    let kernels: usize = objects.iter().map(|(_, object)| object.kernels.len()).sum();
    let (bytes, compile_ms) = (compiled.size(), milliseconds_since(start));
    if flags.output_format.json {
        output::print(&json!({
            "arch": archs, "bytes": bytes, "kernels": kernels, "code_objects": objects.len(),
            "compile_ms": compile_ms,
        }));
    } else {
        say!("wrote {}: {bytes} bytes, for {}", flags.output.display(), archs.join(", "));
        if kernels > 0 {
            say!("compiled {kernels} kernels in {:.1} s", compile_ms / 1000.0);
        }
    }
    Ok(())
}

fn emit_kernels(compiled: &Compiled, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)
        .map_err(|why| error!(Io, "cannot create {}: {why}", folder.display()))?;
    for unit in compiled.code_objects().chunk_by(|(one, _), (other, _)| one == other) {
        for (index, (target, object)) in unit.iter().enumerate() {
            let path = folder.join(format!("{target}-{index}"));
            let extension = if target.platform() == Platform::Cuda { "cubin" } else { "hsaco" };
            files::write_atomically(&path.with_extension("hip"), object.source.as_bytes())?;
            files::write_atomically(&path.with_extension(extension), &object.code)?;
        }
    }
    Ok(())
}
