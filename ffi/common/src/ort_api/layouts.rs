//! The ROCm and MIGraphX provider structs, in each layout that they have had, as Pumice's options.
//!
//! | API version | `OrtROCMProviderOptions` | `OrtMIGraphXProviderOptions` |
//! | --- | --- | --- |
//! | 17 | The first that is read | The first that is read |
//! | 18 | Gains `enable_hip_graph`, in the middle | |
//! | 19 | | Gains saving and loading |
//! | 20 | | Gains exhaustive tuning |
//! | 23 | | Gains fp8, in the middle, and the limit and strategy |

use std::{
    env,
    ffi::{c_char, c_int, c_void},
    sync::atomic::{AtomicBool, Ordering},
};

use ort_sys::OrtArenaCfg;
use pumice::Result;
use pumice_core::{ensure, error};

use super::{entry::Handle, pairs::Pairs};
use crate::{boundary::text, ort::Settings};

pub const OLDEST: u32 = 17;
pub const NEWEST: u32 = 23;

/// Names the version whose layouts to read, whatever was given to `GetApi`.
const OVERRIDE: &str = "PUMICE_ORT_LAYOUT";

/// `OrtArenaCfg`, which overrides the limit and strategy of the struct that points to it.
#[derive(Default)]
pub struct ArenaSettings(pub Settings);

impl Handle for ArenaSettings {
    type Opaque = OrtArenaCfg;
}

static ASKED_FOR_VERSION: AtomicBool = AtomicBool::new(false);
static CHOSE_TELEMETRY: AtomicBool = AtomicBool::new(false);

pub fn note_version_query() {
    ASKED_FOR_VERSION.store(true, Ordering::Relaxed);
}

pub fn note_telemetry_choice() {
    CHOSE_TELEMETRY.store(true, Ordering::Relaxed);
}

/// The `ort` crate makes both calls whenever it starts, which programs in C and C++ seldom do.
fn caller_may_be_the_ort_crate() -> bool {
    ASKED_FOR_VERSION.load(Ordering::Relaxed) && CHOSE_TELEMETRY.load(Ordering::Relaxed)
}

fn overridden() -> Result<Option<u32>> {
    let malformed = |text| error!(BadOption, "{OVERRIDE} is `{text}`, not a version such as 22");
    env::var(OVERRIDE).ok().map(|text| text.parse().map_err(|_| malformed(text))).transpose()
}

fn supported(version: u32) -> Result<u32> {
    ensure!(
        version >= OLDEST,
        Unsupported,
        "provider structs from before API version {OLDEST} are not read; \
         use SessionOptionsAppendExecutionProvider"
    );
    Ok(version)
}

/// Reads a C struct field by field, and keeps each that is not its option's default.
struct Reader {
    start: *const u8,
    offset: usize,
    options: Pairs,
}

impl Reader {
    /// # Safety
    /// `start` is null, or points to a struct that begins with the fields that will be read.
    unsafe fn new(start: *const c_void) -> Result<Self> {
        ensure!(!start.is_null(), BadInput, "the provider's options are null");
        Ok(Self { start: start.cast(), offset: 0, options: Pairs::default() })
    }

    fn field<T: Copy>(&mut self) -> T {
        let offset = self.offset.next_multiple_of(align_of::<T>());
        self.offset = offset + size_of::<T>();
        // SAFETY: `new` was promised this field.
        unsafe { self.start.add(offset).cast::<T>().read_unaligned() }
    }

    fn keep<T: PartialEq + ToString>(&mut self, key: &str, value: T, default: T) {
        if value != default {
            self.options.set(key, &value.to_string());
        }
    }

    fn number(&mut self, key: &str) {
        let value: c_int = self.field();
        self.keep(key, value, 0);
    }

    fn flag(&mut self, key: &str, default: bool) -> bool {
        let is_on = self.field::<c_int>() != 0;
        self.keep(key, is_on, default);
        is_on
    }

    /// C programs start from a zeroed struct, and do not mean a limit of nothing.
    fn limit(&mut self) {
        let bytes: usize = self.field();
        self.keep("mem_limit", if bytes == 0 { usize::MAX } else { bytes }, usize::MAX);
    }

    /// A path that is not in use may be anything.
    fn path(&mut self, key: &str, is_in_use: bool) -> Result<()> {
        let start: *const c_char = self.field();
        if is_in_use && !start.is_null() {
            // SAFETY: a path that is in use is a string.
            self.keep(key, unsafe { text(start, key) }?, "");
        }
        Ok(())
    }
}

/// # Safety
/// `start` is null, or points to an `OrtROCMProviderOptions` of the API's `version`.
pub unsafe fn read_rocm(start: *const c_void, version: u32) -> Result<Pairs> {
    let version = supported(overridden()?.unwrap_or(version))?;
    // SAFETY: by the contract.
    let mut reader = unsafe { Reader::new(start) }?;
    reader.number("device_id");
    reader.flag("miopen_conv_exhaustive_search", false);
    reader.limit();
    reader.number("arena_extend_strategy");
    reader.flag("do_copy_in_default_stream", true);
    let has_stream = reader.flag("has_user_compute_stream", false);
    let stream: usize = reader.field();
    reader.keep("user_compute_stream", if has_stream { stream } else { 0 }, 0);
    // SAFETY: these are null, or came from `CreateArenaCfg`.
    if let Some(arena) = unsafe { reader.field::<*const ArenaSettings>().as_ref() } {
        reader.options.extend(arena.0.iter().map(|(key, value)| (key, value)));
    }
    if version >= 18 {
        reader.flag("enable_hip_graph", false);
    }
    reader.flag("tunable_op_enable", false);
    reader.flag("tunable_op_tuning_enable", false);
    // Nothing and less both mean no limit.
    let duration = reader.field::<c_int>().max(0);
    reader.keep("tunable_op_max_tuning_duration_ms", duration, 0);
    Ok(reader.options)
}

/// Recent releases of the `ort` crate pass the newest struct whichever version they ask for, which
/// is the oldest unless a feature says otherwise. Earlier releases ask for 18 to 22 and mean it.
fn migraphx_version(asked: u32) -> Result<u32> {
    match overridden()? {
        Some(version) => supported(version),
        None if asked >= NEWEST || !caller_may_be_the_ort_crate() => supported(asked),
        None if asked == OLDEST => Ok(NEWEST),
        None => Err(error!(
            Unsupported,
            "releases of the `ort` crate differ in the MIGraphX struct that they pass at this API \
             version; enable its feature `api-23`, or set {OVERRIDE} to the struct's version"
        )),
    }
}

/// # Safety
/// `start` is null, or points to an `OrtMIGraphXProviderOptions` of the API's `version`.
pub unsafe fn read_migraphx(start: *const c_void, version: u32) -> Result<Pairs> {
    let version = migraphx_version(version)?;
    // SAFETY: by the contract.
    let mut reader = unsafe { Reader::new(start) }?;
    reader.number("device_id");
    reader.flag("migraphx_fp16_enable", false);
    let is_fp8 = version >= 23 && reader.flag("migraphx_fp8_enable", false);
    let is_int8 = reader.flag("migraphx_int8_enable", false);
    reader.flag("migraphx_int8_use_native_calibration_table", false);
    reader.path("migraphx_int8_calibration_table_name", is_int8 || is_fp8)?;
    if version >= 19 {
        let saves = reader.flag("migraphx_save_compiled_model", false);
        reader.path("migraphx_save_model_path", saves)?;
        let loads = reader.flag("migraphx_load_compiled_model", false);
        reader.path("migraphx_load_model_path", loads)?;
    }
    if version >= 20 {
        let is_exhaustive = reader.field::<u8>() != 0;
        reader.keep("migraphx_exhaustive_tune", is_exhaustive, false);
    }
    if version >= 23 {
        reader.limit();
        reader.number("arena_extend_strategy");
    }
    Ok(reader.options)
}
