//! ONNX Runtime's C API, with the table's layout from `ort-sys`. `docs/onnxruntime.md` says what it
//! covers.
//!
//! A table starts as `refusals`, and each other module puts in its own entries through `entry`.
//! The contract of every raw pointer is that of `onnxruntime_c_api.h`. Depends on `ort`,
//! `boundary`, `fork` and `logging`.

mod allocator;
mod binding;
mod composite;
mod devices;
mod entry;
mod environment;
mod layouts;
mod memory_info;
mod metadata;
mod options;
mod pairs;
mod providers;
mod refusals;
mod run;
mod session;
mod sharing;
mod status;
mod strings;
mod type_info;
mod value;

use std::{ffi::c_char, ptr};

use once_cell::race::OnceBox;
use ort_sys::{ORT_API_VERSION, OrtApi, OrtApiBase, OrtStatusPtr};

use crate::{logging, ort::RELEASE};

/// Clients read the API's version from the second number.
const VERSION: &str = concat!("1.32.0+pumice-", env!("CARGO_PKG_VERSION"), "\0");
const _: () = assert!(RELEASE == 32 && ORT_API_VERSION == 31);

/// The table of [`RELEASE`], which has one entry more than `ort-sys` knows.
#[repr(C)]
struct Table {
    known: OrtApi,
    newest: unsafe extern "system" fn() -> OrtStatusPtr,
}

/// Where every client of ONNX Runtime starts.
#[unsafe(no_mangle)]
pub extern "system" fn OrtGetApiBase() -> &'static OrtApiBase {
    &OrtApiBase { GetApi: api, GetVersionString: version }
}

/// Tables only grow at the end, so those of all versions differ only in how they read providers.
extern "system" fn api(version: u32) -> *const OrtApi {
    const COUNT: usize = RELEASE as usize;
    // These cells have no lock for a fork to leave held.
    static TABLES: [OnceBox<Table>; COUNT] = [const { OnceBox::new() }; COUNT];
    let Some(slot) = (version as usize).checked_sub(1).and_then(|index| TABLES.get(index)) else {
        // There is no log yet, and most callers are about to crash on the null.
        logging::print(&format!(
            "Pumice has ONNX Runtime's API from 1 to {RELEASE}, not {version}\n"
        ));
        return ptr::null();
    };
    let newest = entry::Slot::refusal(|| "the entry that version 32 adds");
    ptr::from_ref(slot.get_or_init(|| Box::new(Table { known: table(version), newest }))).cast()
}

extern "system" fn version() -> *const c_char {
    layouts::note_version_query();
    VERSION.as_ptr().cast()
}

fn table(version: u32) -> OrtApi {
    let mut api = refusals::table();
    allocator::install(&mut api);
    binding::install(&mut api);
    composite::install(&mut api);
    devices::install(&mut api);
    environment::install(&mut api);
    memory_info::install(&mut api);
    metadata::install(&mut api);
    options::install(&mut api);
    pairs::install(&mut api);
    providers::install(&mut api, version);
    run::install(&mut api);
    session::install(&mut api);
    sharing::install(&mut api);
    status::install(&mut api);
    strings::install(&mut api);
    type_info::install(&mut api);
    value::install(&mut api);
    api.GetBuildInfoString = entry::entry(|| VERSION.as_ptr().cast::<c_char>());
    api
}
