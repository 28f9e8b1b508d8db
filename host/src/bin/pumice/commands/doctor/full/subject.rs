//! The GPU that is examined.

use std::time::Duration;

use pumice::{
    Arch, Options, Result, Runtime,
    gpu::{Toolchain, driver::MatrixUnit},
};

use crate::toolchain;

/// How long the runs of one model may take.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A GPU, whatever drives it.
pub struct Identity<'a> {
    /// As `--device` takes it.
    pub name: String,
    pub arch: Arch,
    pub matrix_unit: Option<MatrixUnit>,
    /// Whether it is neither lost nor stalled.
    pub works: &'a dyn Fn() -> bool,
}

/// That GPU, opened without graphs and with them.
pub struct Subject<'a> {
    pub gpu: &'a Identity<'a>,
    /// What names it and compiles for it.
    pub options: Options,
    pub plain: Runtime,
    pub graphs: Runtime,
}

impl<'a> Subject<'a> {
    pub fn open(gpu: &'a Identity<'a>) -> Result<Self> {
        let toolchain = Toolchain { progress: None, ..toolchain::parallel() };
        let mut options = Options::new().toolchain(toolchain);
        options.set("device", &gpu.name)?;
        let open = |graphs| Runtime::new(&options.clone().cpu_fallback(false).hip_graph(graphs));
        Ok(Self { gpu, plain: open(false)?, graphs: open(true)?, options })
    }
}
