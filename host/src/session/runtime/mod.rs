//! What models share. `devices` opens the devices, for this machine or for an `arch` that is only compiled
//! for. The `choice` of a GPU draws on an `estimate` of which suits a model. A `buffer` is the
//! application's memory on them, which `transfers` read and write. Urgent runs have `precedence` on them.
//!
//! Depends on `model`, `options`, `device` and `system`.

mod arch;
mod buffer;
mod choice;
mod devices;
mod estimate;
mod precedence;
mod transfers;

use std::{fmt, sync::Arc, time::Duration};

pub use arch::Arch;
pub use buffer::DeviceBuffer;
pub(super) use devices::Devices;
use pumice_core::{
    Limits, Result,
    device::Device,
    ensure,
    memory::{Budget, Reclaim, Statistics},
};

use crate::{
    Model, Options,
    device::{
        cpu::Cpu,
        gpu::driver::{self, Platform},
    },
    system::{
        self,
        process::{self, Local},
    },
};

/// Open devices, with their threads, arenas and memory budget. Clones are the same runtime.
///
/// All the models of one runtime share these, and so one [`Options::mem_limit`] caps the group.
/// For a single model, [`Session::open`](crate::Session::open) is shorter.
#[derive(Clone)]
pub struct Runtime {
    pub(super) devices: Arc<Local<Devices>>,
    /// Those that the devices were opened with, and those of the models that this handle opens.
    pub(super) options: Arc<Options>,
}

impl Runtime {
    /// Opens the device that `options` ask for. One that is named and cannot be had is an error.
    pub fn new(options: &Options) -> Result<Self> {
        Self::open_devices(options, None)
    }

    /// A runtime on `devices` that the caller made: an accelerator and then one on the host, or that
    /// one alone, with their arenas on one budget. Of `options`, only those that concern a model apply.
    pub fn with_devices(devices: Vec<Arc<dyn Device>>, options: &Options) -> Result<Self> {
        Ok(Self::of(Devices::given(devices)?, options))
    }

    /// The same devices, threads and budget, for models that have other `options`. These lie over
    /// this runtime's. A runtime's key with another value than it has here is a
    /// [`BadOption`](crate::ErrorKind::BadOption).
    ///
    /// ```
    /// use pumice::{Options, Runtime};
    ///
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/demo/model.onnx");
    /// let runtime = Runtime::new(&Options::new().mem_limit(64 << 20))?;
    /// let exact = runtime.open(path)?;
    /// let small = runtime.with_options(&Options::new().fp16(true))?.open(path)?;
    /// assert!(exact.precision().is_none() && small.precision().is_some());
    /// # pumice::Result::<()>::Ok(())
    /// ```
    pub fn with_options(&self, options: &Options) -> Result<Self> {
        self.share(&options.over(&self.options))
    }

    /// As [`Self::new`], but on these devices, so nothing is taken from this runtime's options. Fails
    /// unless `options` ask for the same runtime.
    pub fn share(&self, options: &Options) -> Result<Self> {
        self.check_process()?;
        options.ensure_runtime_is(&self.options)?;
        options.check_together()?;
        let (has_gpu, obstacles) = (self.devices.gpu.is_some(), self.device_reason());
        let has_fallen_back = !has_gpu && !obstacles.is_empty();
        let is_allowed = *options.cpu_fallback || !has_fallen_back;
        ensure!(is_allowed, DeviceUnavailable, "`cpu_fallback` is off, and {obstacles}");
        let (warnings, earlier) =
            (options.idle_warnings(has_gpu), self.options.idle_warnings(has_gpu));
        warnings.iter().filter(|it| !earlier.contains(it)).for_each(|it| log::warn!("{it}"));
        Ok(Self { devices: self.devices.clone(), options: options.clone().into() })
    }

    /// A `model` with code for a GPU spares that GPU the need of a compiler.
    pub(super) fn open_devices(options: &Options, model: Option<&Model>) -> Result<Self> {
        options.check_together()?;
        let devices = Devices::open(options, model)?;
        options.idle_warnings(devices.gpu.is_some()).iter().for_each(|it| log::warn!("{it}"));
        Ok(Self::of(devices, options))
    }

    pub(super) fn of(devices: Devices, options: &Options) -> Self {
        devices.budget().register(Arc::downgrade(&devices.transfers) as _);
        Self { devices: Arc::new(Local::new(devices)), options: options.clone().into() }
    }

    /// Fails if `platform` has no GPU number `index` that its driver can open. This costs less than
    /// a runtime on it.
    pub fn check_gpu(platform: Platform, index: usize) -> Result<()> {
        process::open_devices(|| driver::Device::open(platform, index)).map(drop)
    }

    /// The name of that GPU, if it also has a compiler, and so can run any model.
    pub fn working_gpu(platform: Platform, index: usize) -> Result<String> {
        process::open_devices(|| {
            let name = driver::Device::open(platform, index)?.properties().name.clone();
            driver::Compiler::load(platform).map(|_| name)
        })
    }

    /// What its models, and the files of their inputs, may ask for.
    pub fn limits(&self) -> Limits {
        self.options.limits_in_force()
    }

    /// Fails, as all that computes or allocates does, in a process that was forked after the
    /// runtime was opened. Such a child may still drop it and all that was made from it.
    pub fn check_process(&self) -> Result<()> {
        self.devices.own().map(drop)
    }

    /// The name of the device that was taken, such as `cpu` or `rocm:0`.
    pub fn device(&self) -> &str {
        self.devices.all[0].name()
    }

    /// What there is to say of that choice: a GPU's name and chip or, where [`Auto`](crate::DeviceChoice::Auto)
    /// took the CPU, a line on why each GPU could not be used.
    pub fn device_reason(&self) -> &str {
        &self.devices.reason
    }

    /// How long it took to open the devices, a GPU's context included.
    pub fn opening_time(&self) -> Duration {
        self.devices.opening_time
    }

    /// What the precision options mean on that device, in words; `None` if none is set.
    pub fn precision(&self) -> Option<String> {
        self.devices.precision_under(&self.options)
    }

    /// The options that were given for its models and that shape their graphs, as keys and text.
    pub fn graph_options(&self) -> Vec<(&'static str, String)> {
        self.options.given_for_graph()
    }

    /// What all arenas and mapped weights hold now and at most, and their limit.
    pub fn budget(&self) -> &Arc<Budget> {
        self.devices.budget()
    }

    /// The counters of each device's arena, by the device's name.
    pub fn arena_statistics(&self) -> impl Iterator<Item = (&str, Statistics)> {
        self.own_devices().iter().map(|device| (device.name(), device.arena().statistics()))
    }

    /// Gives the arenas' wholly free regions back to the system, and the heap's free pages.
    pub fn shrink(&self) {
        self.devices.own().iter().for_each(|own| own.transfers.reclaim());
        self.own_devices().iter().for_each(|device| device.arena().shrink());
        system::trim_heap();
    }

    /// Each reason, so far, for which a step was not done as the options asked, such as a vendor's
    /// library that is absent or failed. Each was also logged as a warning.
    pub fn notes(&self) -> Vec<String> {
        self.devices
            .own()
            .iter()
            .flat_map(|own| &own.gpu)
            .flat_map(|gpu| gpu.state().notes.all())
            .collect()
    }

    /// The tuned device on the host, unless the portable one or the caller's own is there instead.
    pub fn cpu(&self) -> Option<&Cpu> {
        self.devices.own().ok()?.cpu.as_deref()
    }

    /// Whether a GPU was taken, whatever drives it.
    pub fn has_gpu(&self) -> bool {
        self.devices.gpu.is_some()
    }

    /// The GPU that was taken, if HIP or CUDA drives it.
    pub fn driver_device(&self) -> Option<driver::Device> {
        self.devices.driver_device
    }

    /// None after a fork.
    fn own_devices(&self) -> &[Arc<dyn Device>] {
        self.devices.own().map_or(&[], |own| &own.all)
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Runtime").field("device", &self.device()).finish_non_exhaustive()
    }
}
