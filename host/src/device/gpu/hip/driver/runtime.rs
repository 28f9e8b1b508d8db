//! A platform's runtime library: loading it, and the meaning of its statuses.

use std::{
    ffi::{CStr, c_char, c_void},
    fmt,
    fs::File,
    io,
    path::{Path, PathBuf},
    ptr,
    sync::OnceLock,
};

use pumice_core::{Error, ErrorKind, Result, ensure, error};

use super::{
    Platform,
    api::{self, Cuda, Hip, Hip5, Hip6, HipImport, Runtime, Status},
    search::{self, SharedLibrary},
    table::Symbols,
};
use crate::{
    device::gpu::features,
    system::process::{self, Process},
};

/// The release of a library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    /// The 6 of 6.3.
    pub major: u32,
    /// The 3 of 6.3.
    pub minor: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// The functions in which the platforms differ.
#[derive(Debug)]
pub(super) enum PlatformApi {
    Hip(Hip, HipLayout),
    Cuda(Cuda),
}

/// Which `hipDeviceProp_t` the library fills.
#[derive(Debug)]
pub(super) enum HipLayout {
    Five(Hip5),
    Six(Hip6),
}

/// A platform's runtime library. Loading it starts nothing and needs no GPU.
#[derive(Debug)]
pub struct Driver {
    platform: Platform,
    functions: Runtime,
    pub(super) vendor: PlatformApi,
    pub(super) import: Result<HipImport>,
    path: PathBuf,
    pub(super) process: Process,
}

impl Driver {
    /// Loads the library, once in the life of the process. A child forked after that cannot use it.
    ///
    /// A copy that the process has loaded already is taken first. Otherwise it is sought under
    /// `ROCM_PATH` or `CUDA_PATH`, on the loader's path, and then where the vendor installs it.
    pub fn load(platform: Platform) -> Result<&'static Self> {
        static DRIVERS: [OnceLock<Result<Driver>>; 2] = [const { OnceLock::new() }; 2];
        features::require_hip()?;
        let _guard = process::enter_vendor_library()?;
        let driver = DRIVERS[platform as usize].get_or_init(|| match platform {
            #[cfg(feature = "hip-link")]
            Platform::Rocm => Self::bind(&search::Linked, platform),
            _ => Self::bind(&SharedLibrary::runtime(platform)?, platform),
        });
        let driver = driver.as_ref().map_err(Error::clone)?;
        driver.process.check().map(|()| driver)
    }

    fn bind(symbols: &dyn Symbols, platform: Platform) -> Result<Self> {
        // SAFETY: `symbols` is the platform's runtime, which these tables describe.
        let (functions, vendor) = unsafe {
            let vendor = match platform {
                Platform::Rocm => {
                    let layout = (Hip6::load(symbols, platform).map(HipLayout::Six))
                        .or_else(|_| Hip5::load(symbols, platform).map(HipLayout::Five))?;
                    PlatformApi::Hip(Hip::load(symbols, platform)?, layout)
                }
                Platform::Cuda => PlatformApi::Cuda(Cuda::load(symbols, platform)?),
            };
            (Runtime::load(symbols, platform)?, vendor)
        };
        let import = match platform {
            // SAFETY: as above.
            Platform::Rocm => unsafe { HipImport::load(symbols, platform) },
            Platform::Cuda => Err(error!(Unsupported, "CUDA imports no dma-buf")),
        };
        let path = search::file_of(functions.init.function as *const c_void);
        Ok(Self { platform, functions, vendor, import, path, process: Process::current() })
    }

    /// Whose library this is.
    pub fn platform(&self) -> Platform {
        self.platform
    }

    /// The file that was loaded.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The release of HIP, or the newest release of CUDA that the driver supports.
    pub fn version(&self) -> Result<Version> {
        let mut packed = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, version(&mut packed)) }?;
        let packed = packed.cast_unsigned();
        Ok(match self.platform {
            Platform::Rocm => Version { major: packed / 10_000_000, minor: packed / 100_000 % 100 },
            Platform::Cuda => Version { major: packed / 1000, minor: packed / 10 % 100 },
        })
    }

    /// Whether a graph can replay a launch whose grid ends in part of a block, as MIOpen's do. HIP
    /// dropped that part until 7.0.2, which does not report its third number.
    pub fn captures_partial_blocks(&self) -> bool {
        self.version().is_ok_and(|version| version >= Version { major: 7, minor: 1 })
    }

    /// Starts the runtime and counts its GPUs. Having none is an error that gives the cause.
    pub fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        let (started, counted) =
            unsafe { (call!(self, init(0)), call!(self, device_count(&mut count))) };
        // With no GPU, HIP's count says so and its start does not. In CUDA it is the reverse.
        let outcome = match self.platform {
            Platform::Rocm => counted.and(started),
            Platform::Cuda => started.and(counted),
        };
        outcome.map_err(|cause| error!(DeviceUnavailable, "{cause}{}", self.access_problem()))?;
        ensure!(count > 0, DeviceUnavailable, "{} finds no GPU", self.path.display());
        Ok(count as usize)
    }

    /// The usual reason why ROCm sees no GPU, if it applies, as the end of a message.
    fn access_problem(&self) -> String {
        if self.platform != Platform::Rocm {
            return String::new();
        }
        let Err(cause) = File::options().read(true).write(true).open("/dev/kfd") else {
            return String::new();
        };
        let remedy = match cause.kind() {
            io::ErrorKind::NotFound => "load the amdgpu driver, or pass the file to the container",
            _ => "join the group that owns it, usually render",
        };
        format!("; /dev/kfd: {cause}; {remedy}")
    }

    pub(super) fn functions(&self) -> &Runtime {
        &self.functions
    }

    pub(super) fn call(&self, name: &str, function: impl FnOnce() -> Status) -> Result<()> {
        match function() {
            api::SUCCESS => Ok(()),
            status => Err(self.failure(name, status)),
        }
    }

    /// Keeps the status of a failed call from surfacing in the application's own HIP code, and says
    /// whether that worked. After a fault on the GPU, HIP 7 gives one status from every call for
    /// ever, and it may be one as mild as "invalid argument".
    pub(super) fn clear_last_error(&self) -> bool {
        let PlatformApi::Hip(hip, _) = &self.vendor else { return true };
        // SAFETY: the call has no preconditions.
        let take = || unsafe { (hip.take_last_error.function)() };
        take() == api::SUCCESS || take() == api::SUCCESS
    }

    #[cold]
    fn failure(&self, call: &str, status: Status) -> Error {
        let (mut name, mut text) = (ptr::null(), ptr::null());
        // SAFETY: these take any status, and give static strings or null.
        let (name, text) = unsafe {
            match &self.vendor {
                PlatformApi::Hip(hip, _) => {
                    name = (hip.error_name.function)(status);
                    text = (hip.error_text.function)(status);
                }
                PlatformApi::Cuda(cuda) => {
                    (cuda.error_name.function)(status, &mut name);
                    (cuda.error_text.function)(status, &mut text);
                }
            }
            (status_text(name), status_text(text))
        };
        let kind = if self.clear_last_error() { kind_of(status) } else { ErrorKind::DeviceLost };
        Error::new(kind, format!("{call} failed: {text} ({name}, {status})"))
    }
}

fn kind_of(status: Status) -> ErrorKind {
    match status {
        api::OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        api::DEINITIALIZED
        | api::ECC_FAILURE
        | api::ILLEGAL_ADDRESS
        | api::LAUNCH_TIMEOUT
        | api::DESTROYED
        | api::ASSERTION
        | api::STACK_FAULT
        | api::ILLEGAL_INSTRUCTION
        | api::MISALIGNED_ADDRESS
        | api::WRONG_ADDRESS_SPACE
        | api::INVALID_PROGRAM_COUNTER
        | api::LAUNCH_FAILURE => ErrorKind::DeviceLost,
        _ => ErrorKind::DeviceFailed,
    }
}

/// # Safety
///
/// `text` must be null or a terminated string.
pub(super) unsafe fn status_text(text: *const c_char) -> String {
    if text.is_null() {
        return "unknown status".into();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// The text in a buffer that C filled, up to its terminator.
pub(super) fn buffer_text(buffer: &[u8]) -> String {
    let text = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).trim_end().into()
}
