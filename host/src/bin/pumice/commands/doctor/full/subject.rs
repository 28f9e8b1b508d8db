//! The GPU that is examined.

use std::time::Duration;

use pumice::{
    DeviceChoice, Options, Result, Runtime,
    gpu::{
        Toolchain,
        driver::{Device, Platform},
    },
};

use crate::toolchain;

/// How long the runs of one model may take.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A GPU, opened without graphs and with them.
pub struct Subject {
    pub device: Device,
    pub toolchain: Toolchain,
    pub plain: Runtime,
    pub graphs: Runtime,
}

impl Subject {
    pub fn open(device: Device) -> Result<Self> {
        let choice = match device.driver().platform() {
            Platform::Rocm => DeviceChoice::Rocm,
            Platform::Cuda => DeviceChoice::Cuda,
        };
        let mut toolchain = toolchain::parallel();
        toolchain.progress = None;
        let options = Options::new().device(choice).device_id(device.ordinal());
        let options = options.cpu_fallback(false).toolchain(toolchain.clone());
        let (plain, graphs) = (
            Runtime::new(&options.clone().hip_graph(false))?,
            Runtime::new(&options.hip_graph(true))?,
        );
        Ok(Self { device, toolchain, plain, graphs })
    }
}
