//! Appending the ROCm, MIGraphX and CPU providers, in each form that the API has.

use std::{collections::BTreeSet, ffi::c_int, sync::Mutex};

use ort_sys::{
    OrtApi, OrtArenaCfg, OrtMIGraphXProviderOptions, OrtROCMProviderOptions, OrtStatusPtr,
};
use pumice::Result;
use pumice_core::{ensure, error};

use super::{
    allocator::Allocator,
    entry::{Handle, Out, entry, release, reply},
    layouts::{self, ArenaSettings},
    pairs::{self, Pairs, Texts, texts},
};
use crate::{
    boundary::{array, required},
    fork::ProcessLock,
    ort::{Provider, SessionOptions, Settings, SharedArena},
};

/// What `CreateROCMProviderOptions` makes: the public struct, whose fields callers may set, and
/// after it the keys that were set by name, since not all of those have a field.
#[repr(C)]
struct MadeRocm {
    fields: OrtROCMProviderOptions,
    updates: Pairs,
}

impl Handle for MadeRocm {
    type Opaque = OrtROCMProviderOptions;
}

/// Lends `work` the addresses of the live [`MadeRocm`]s, which tell them from the caller's structs.
fn with_made(work: impl FnOnce(&mut BTreeSet<usize>) -> bool) -> Result<bool> {
    static TURN: ProcessLock = ProcessLock::new();
    static MADE: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
    let _turn = TURN.exclusive();
    let mut made = MADE.try_lock().map_err(|_| {
        error!(DeviceLost, "this process was forked while another thread was using ROCm's options")
    })?;
    Ok(work(&mut made))
}

pub fn install(api: &mut OrtApi, version: u32) {
    match version {
        ..layouts::OLDEST => install_structs::<16>(api),
        17 => install_structs::<17>(api),
        18 => install_structs::<18>(api),
        19 => install_structs::<19>(api),
        20..layouts::NEWEST => install_structs::<20>(api),
        layouts::NEWEST.. => install_structs::<23>(api),
    }
    api.SessionOptionsAppendExecutionProvider = entry(append_by_name);
    api.CreateROCMProviderOptions = entry(create_rocm);
    api.UpdateROCMProviderOptions = entry(update_rocm);
    api.ReleaseROCMProviderOptions = entry(release_rocm);
    api.CreateArenaCfg = entry(create_arena_settings);
    api.CreateArenaCfgV2 = entry(create_named_arena_settings);
    api.ReleaseArenaCfg = entry(release::<ArenaSettings>);
}

fn install_structs<const VERSION: u32>(api: &mut OrtApi) {
    type Rocm = *const OrtROCMProviderOptions;
    api.SessionOptionsAppendExecutionProvider_ROCM =
        entry(|options: &mut SessionOptions, rocm: Rocm| {
            append(options, Provider::Rocm, read_rocm(rocm, VERSION)?.settings())
        });
    api.GetROCMProviderOptionsAsString = entry(|rocm: Rocm, allocator: Allocator, out: Out<_>| {
        let settings = read_rocm(rocm, VERSION)?;
        let pairs: Vec<_> = settings.iter().map(|(key, value)| format!("{key}={value}")).collect();
        out.set(allocator.copy_text(&pairs.join(";"))?)
    });
    api.SessionOptionsAppendExecutionProvider_MIGraphX =
        entry(|options: &mut SessionOptions, migraphx: *const OrtMIGraphXProviderOptions| {
            // SAFETY: the caller passes the struct of the version that it asked for.
            let settings = unsafe { layouts::read_migraphx(migraphx.cast(), VERSION) }?;
            append(options, Provider::MiGraphX, settings.settings())
        });
}

fn append(options: &mut SessionOptions, provider: Provider, settings: Settings) -> Result<()> {
    // SAFETY: the C API has the caller vouch for the addresses of its stream and allocator.
    unsafe { options.append(provider, settings) }
}

fn append_by_name(
    options: &mut SessionOptions,
    name: &str,
    keys: Texts,
    values: Texts,
    count: usize,
) -> Result<()> {
    // SAFETY: the caller passes that many of each.
    append(options, Provider::named(name)?, unsafe { pairs::settings(keys, values, count) }?)
}

fn create_rocm(out: Out<*mut OrtROCMProviderOptions>) -> Result<()> {
    // SAFETY: all its fields are numbers and raw pointers.
    let zeros = unsafe { std::mem::zeroed() };
    let fields =
        OrtROCMProviderOptions { gpu_mem_limit: usize::MAX, do_copy_in_default_stream: 1, ..zeros };
    let rocm = MadeRocm { fields, updates: Pairs::default() }.into_raw();
    with_made(|made| made.insert(rocm.addr()))?;
    out.set(rocm)
}

fn update_rocm(
    rocm: *mut OrtROCMProviderOptions,
    keys: Texts,
    values: Texts,
    count: usize,
) -> Result<()> {
    let is_made = with_made(|made| made.contains(&rocm.addr()))?;
    ensure!(is_made, BadInput, "the options did not come from CreateROCMProviderOptions");
    // SAFETY: the caller passes that many of each.
    let settings = unsafe { pairs::settings(keys, values, count) }?;
    SessionOptions::check(&settings)?;
    // SAFETY: it is a live `MadeRocm`, and the caller is not using it elsewhere.
    unsafe { &mut *rocm.cast::<MadeRocm>() }.updates.extend(settings);
    Ok(())
}

fn read_rocm(rocm: *const OrtROCMProviderOptions, version: u32) -> Result<Pairs> {
    // SAFETY: the caller passes the struct of the version that it asked for. One that was made here
    // is longer than any, and differs from them only in fields that start as zeros.
    let mut settings = unsafe { layouts::read_rocm(rocm.cast(), version) }?;
    if with_made(|made| made.contains(&rocm.addr()))? {
        // SAFETY: it is a live `MadeRocm`.
        settings.extend(unsafe { &*rocm.cast::<MadeRocm>() }.updates.iter());
    }
    Ok(settings)
}

fn release_rocm(rocm: *mut OrtROCMProviderOptions) -> Result<()> {
    if with_made(|made| made.remove(&rocm.addr()))? {
        // SAFETY: it is the box that `create_rocm` made.
        drop(unsafe { Box::from_raw(rocm.cast::<MadeRocm>()) });
    }
    Ok(())
}

fn create_arena_settings(
    limit: usize,
    strategy: c_int,
    first_chunk: c_int,
    dead_bytes: c_int,
    out: Out<*mut OrtArenaCfg>,
) -> Result<()> {
    let named = [
        ("max_mem", limit.cast_signed()),
        ("arena_extend_strategy", strategy as isize),
        ("initial_chunk_size_bytes", first_chunk as isize),
        ("max_dead_bytes_per_chunk", dead_bytes as isize),
    ];
    out.give(ArenaSettings(SharedArena::settings(named)))
}

fn create_named_arena_settings(
    keys: Texts,
    values: *const usize,
    count: usize,
    out: Out<*mut OrtArenaCfg>,
) -> Result<()> {
    // SAFETY: the caller passes that many of each.
    let (keys, values) =
        unsafe { (texts(keys, count, "a key")?, array(values, count, "a value")?) };
    let named = keys.into_iter().zip(values.iter().map(|value| value.cast_signed()));
    out.give(ArenaSettings(SharedArena::settings(named)))
}

fn append_numbered(
    options: Option<&mut SessionOptions>,
    provider: Provider,
    id: Option<c_int>,
) -> OrtStatusPtr {
    let settings = id.map(|id| ("device_id".into(), id.to_string())).into_iter().collect();
    reply(|| Ok(append(required(options, "the session options")?, provider, settings)?))
}

#[unsafe(no_mangle)]
pub extern "system" fn OrtSessionOptionsAppendExecutionProvider_ROCM(
    options: Option<&mut SessionOptions>,
    device_id: c_int,
) -> OrtStatusPtr {
    append_numbered(options, Provider::Rocm, Some(device_id))
}

#[unsafe(no_mangle)]
pub extern "system" fn OrtSessionOptionsAppendExecutionProvider_MIGraphX(
    options: Option<&mut SessionOptions>,
    device_id: c_int,
) -> OrtStatusPtr {
    append_numbered(options, Provider::MiGraphX, Some(device_id))
}

#[unsafe(no_mangle)]
pub extern "system" fn OrtSessionOptionsAppendExecutionProvider_CPU(
    options: Option<&mut SessionOptions>,
    _use_arena: c_int,
) -> OrtStatusPtr {
    append_numbered(options, Provider::Cpu, None)
}
