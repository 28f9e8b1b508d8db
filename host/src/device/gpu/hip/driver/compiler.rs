//! hipRTC and NVRTC: from source text to a code object, with no GPU.

use std::{
    ffi::{CString, c_char, c_int, c_void},
    path::{Path, PathBuf},
    ptr,
    sync::OnceLock,
};

use pumice_core::{Error, ErrorKind, Result, ensure, error};

use super::{
    Platform, Target, Version,
    api::{self, Comgr, CompilerStatus, Handle, ProgramHandle, Rtc},
    runtime::{buffer_text, status_text},
    search::{self, SharedLibrary},
    table::Symbol,
};
use crate::{device::gpu::features, system::process};

/// One translation unit of HIP C++17. It includes nothing: the device's built-in functions need no header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TranslationUnit<'a> {
    /// The file name for the compiler's messages.
    pub name: &'a str,
    /// The contents.
    pub text: &'a str,
    /// Options besides the target and `-std=c++17`. Both compilers understand `-DNAME=VALUE`.
    pub options: &'a [&'a str],
}

/// A platform's run-time compiler.
#[derive(Debug)]
pub struct Compiler {
    platform: Platform,
    functions: Rtc,
    path: PathBuf,
    /// hipRTC crashes on a target that it does not know. NVRTC needs no such list.
    known_targets: Option<Vec<Target>>,
}

impl Compiler {
    /// Loads the library, once, by the same search as [`Driver::load`](super::Driver::load).
    pub fn load(platform: Platform) -> Result<&'static Self> {
        static COMPILERS: [OnceLock<Result<Compiler>>; 2] = [const { OnceLock::new() }; 2];
        features::require_hip()?;
        let _guard = process::enter_vendor_library()?;
        let compiler = COMPILERS[platform as usize].get_or_init(|| {
            // SAFETY: the library is the platform's compiler, which the table describes.
            let functions = unsafe { Rtc::load(&SharedLibrary::compiler(platform)?, platform) }?;
            let path = search::file_of(functions.compile.function as *const c_void);
            let mut compiler = Self { platform, functions, path, known_targets: None };
            match platform {
                Platform::Rocm => compiler.known_targets = comgr_targets(&compiler.path)?,
                // NVRTC 13 seeks this only on the loader's path, unless it is loaded already.
                Platform::Cuda => {
                    let builtins = format!("libnvrtc-builtins.so.{}", compiler.version()?);
                    let _ = SharedLibrary::beside(&compiler.path, &[&builtins]);
                }
            }
            Ok(compiler)
        });
        compiler.as_ref().map_err(Error::clone)
    }

    /// The file that was loaded. Its name carries the full release, so it belongs in a cache's key.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is hipRTC, and the comgr library that it would compile with was not found.
    pub fn lacks_comgr(&self) -> bool {
        self.platform == Platform::Rocm && self.known_targets.is_none()
    }

    /// The version that the library reports. hipRTC's does not follow the release of ROCm.
    pub fn version(&self) -> Result<Version> {
        let (mut major, mut minor): (c_int, c_int) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { call!(self, version(&mut major, &mut minor)) }?;
        Ok(Version { major: major.cast_unsigned(), minor: minor.cast_unsigned() })
    }

    /// The code object (on NVIDIA, the cubin) of `source`, or an error with the compiler's log.
    pub fn compile(&self, source: &TranslationUnit, target: &Target) -> Result<Vec<u8>> {
        let platform = self.platform;
        ensure!(target.platform() == platform, BadOption, "{target} is not a target of {platform}");
        let known = self.known_targets.as_ref().is_none_or(|known| known.contains(target));
        ensure!(
            known,
            DeviceUnavailable,
            "{} does not know the target {target}",
            self.path.display()
        );
        let _guard = process::enter_vendor_library()?;
        self.build(source, target)
            .map_err(|cause| cause.at(format_args!("compiling {} for {target}", source.name)))
    }

    fn build(&self, source: &TranslationUnit, target: &Target) -> Result<Vec<u8>> {
        let architecture = match self.platform {
            Platform::Rocm => format!("--offload-arch={target}"),
            Platform::Cuda => format!("--gpu-architecture={target}"),
        };
        let options =
            [&architecture, "-std=c++17"].into_iter().chain(source.options.iter().copied());
        let options = options.map(terminated).collect::<Result<Vec<_>>>()?;
        let list: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let program = RtcProgram::new(self, source)?;
        let Rtc { log_size, log, code_size, code, .. } = self.functions;
        // SAFETY: the program is alive, and the list has as many strings as it says.
        match unsafe { call!(self, compile(program.handle, list.len() as c_int, list.as_ptr())) } {
            Ok(()) => program.read(code_size, code),
            Err(cause) => {
                let log = buffer_text(&program.read(log_size, log).unwrap_or_default());
                Err(Error::new(cause.kind(), format!("{cause}\n{log}").trim_end()))
            }
        }
    }

    fn functions(&self) -> &Rtc {
        &self.functions
    }

    fn call(&self, name: &str, function: impl FnOnce() -> CompilerStatus) -> Result<()> {
        let status = function();
        let kind = match status {
            api::COMPILER_SUCCESS => return Ok(()),
            api::COMPILER_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            _ => ErrorKind::DeviceFailed,
        };
        // SAFETY: the function takes any status, and gives a static string or null.
        let text = unsafe { status_text((self.functions.error_text.function)(status)) };
        Err(Error::new(kind, format!("{name} failed: {text} ({status})")))
    }
}

/// The targets of the comgr that goes with the hipRTC at `compiler`, if one is found. hipRTC loads
/// it only when it compiles, and crashes if that fails, so one that does not load is an error here.
fn comgr_targets(compiler: &Path) -> Result<Option<Vec<Target>>> {
    let names = ["libamd_comgr.so.3", "libamd_comgr.so.2"];
    let Some(library) = SharedLibrary::beside(compiler, &names)? else { return Ok(None) };
    // SAFETY: the library is comgr, which the table describes.
    let comgr = unsafe { Comgr::load(&library, Platform::Rocm) }?;
    let target = |index| {
        let mut name = ptr::null();
        // SAFETY: the pointer is to a local, which is left null or set to a static string.
        let name = unsafe {
            (comgr.target_name.function)(index, &mut name);
            status_text(name)
        };
        name.strip_prefix("amdgcn-amd-amdhsa--")?.parse().ok()
    };
    let mut count = 0;
    // SAFETY: the pointer is to a local.
    let status = unsafe { (comgr.target_count.function)(&mut count) };
    Ok((status == api::COMGR_SUCCESS).then(|| (0..count).filter_map(target).collect()))
}

/// A source in the compiler's hands.
struct RtcProgram<'a> {
    compiler: &'a Compiler,
    handle: ProgramHandle,
}

impl<'a> RtcProgram<'a> {
    fn new(compiler: &'a Compiler, source: &TranslationUnit) -> Result<Self> {
        let (text, name) = (terminated(source.text)?, terminated(source.name)?);
        let (mut handle, none) = (Handle::default(), ptr::null());
        // SAFETY: the strings are terminated, and the library copies them.
        unsafe {
            call!(compiler, create(&mut handle, text.as_ptr(), name.as_ptr(), 0, none, none))
        }?;
        Ok(Self { compiler, handle })
    }

    /// Fetches the log or the code, by its pair of functions.
    fn read(
        &self,
        size: Symbol<unsafe extern "C" fn(ProgramHandle, *mut usize) -> CompilerStatus>,
        contents: Symbol<unsafe extern "C" fn(ProgramHandle, *mut c_char) -> CompilerStatus>,
    ) -> Result<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the program is alive, and the pointer is to a local.
        self.compiler.call(size.name, || unsafe { (size.function)(self.handle, &mut length) })?;
        // Releases differ on whether a log's size counts its terminator.
        let mut bytes = vec![0u8; length + 1];
        let into = bytes.as_mut_ptr().cast();
        // SAFETY: the buffer has the room that the library asked for.
        self.compiler.call(contents.name, || unsafe { (contents.function)(self.handle, into) })?;
        bytes.truncate(length);
        Ok(bytes)
    }
}

impl Drop for RtcProgram<'_> {
    fn drop(&mut self) {
        // SAFETY: this value made the program. A failure leaves nothing to do.
        let _ = unsafe { call!(self.compiler, destroy(&mut self.handle)) };
    }
}

fn terminated(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| error!(DeviceFailed, "the source or an option holds a NUL byte"))
}
