//! `pumice doctor`: what the machine has, whether its GPUs compute rightly, and what to mend.
//!
//! `machine` reads what the kernel says, `gpus` asks the vendors' libraries, and `releases` judges
//! their age. `full` tries and times every kernel. `privacy` makes the `report` safe to post.

mod full;
mod gpus;
mod machine;
mod privacy;
mod releases;
mod report;
mod vulkan;

use std::path::{Path, PathBuf};

use clap::Args;
use pumice::{Result, files, gpu::driver::Platform};
use pumice_core::ensure;

use crate::output::{self, OutputFormat};
use report::Report;

/// Where `--full` writes its report unless it is told otherwise.
const USUAL_FILE: &str = "pumice-doctor.json";

#[derive(Args)]
pub struct Flags {
    /// Also hold every kind of kernel and type against the CPU, with graphs off and on, and time
    /// launches, buffers and the matrix unit. Takes minutes, and writes pumice-doctor.json unless
    /// -o or --json is given
    #[arg(long)]
    full: bool,
    /// Also test Vulkan's software drivers, such as lavapipe
    #[arg(long)]
    software: bool,
    /// Also write the report, as JSON, to send in. It holds no user or host name, private path or
    /// serial number
    #[arg(short, long, value_name = "FILE.json")]
    output: Option<PathBuf>,
    #[command(flatten)]
    output_format: OutputFormat,
}

pub fn main(flags: &Flags) -> Result<()> {
    let mut report = Report::default();
    let can_compile = machine::examine(&mut report);
    for platform in [Platform::Rocm, Platform::Cuda] {
        gpus::examine(&mut report, platform, can_compile, flags.full);
    }
    vulkan::examine(&mut report, flags.full, flags.software);
    // Otherwise whole paths are shown, as they help in mending the machine.
    if flags.full {
        report.redact();
    }
    if flags.output_format.json {
        output::print(&report.to_json())
    } else {
        report.print()
    }
    let usual = (flags.full && !flags.output_format.json).then_some(Path::new(USUAL_FILE));
    if let Some(path) = flags.output.as_deref().or(usual) {
        report.redact();
        files::write_atomically(path, format!("{:#}\n", report.to_json()).as_bytes())?;
        log::info!("the report is in {}, and is safe to post", path.display());
    }
    ensure!(report.gpus.iter().all(|gpu| !gpu.has_failed), DeviceFailed, "a self-test failed");
    Ok(())
}
