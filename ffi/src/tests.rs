//! A panic inside the library, as each C API's caller meets it. No input is known to cause one, so a
//! sink for the log does, in the middle of real entries. Most other tests are in `tests/clients`.

mod forking;

use std::{
    env,
    ffi::{CStr, c_char, c_int, c_void},
    process::Command,
    ptr, thread,
};

use log::LevelFilter;
use pumice_common::{logging, ort_api::OrtGetApiBase};

const CHILD: &str = "PUMICE_TEST_CHILD";

/// All that the calling test prints from `body`, in a process of its own where each line of the log
/// is a panic. The library silences failed assertions too, so they are for the parent to make.
fn printed_by(body: impl FnOnce()) -> String {
    if env::var_os(CHILD).is_some() {
        logging::set_sink(Some(Box::new(|_, _| panic!("on purpose"))), LevelFilter::Debug);
        print!("<<");
        body();
        print!(">>");
        std::process::exit(0);
    }
    let output = Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
        .envs([(CHILD, "1"), ("RUST_BACKTRACE", "1")])
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let printed = String::from_utf8(output.stdout).unwrap();
    printed.split_once("<<").and_then(|(_, rest)| rest.strip_suffix(">>")).unwrap().into()
}

#[track_caller]
fn assert_reports_the_panic(printed: &str, status: &str, afterwards: &str) {
    let start = format!("{status}: this is a bug in Pumice: panicked at {}:", file!());
    let end = format!("on purpose; then {afterwards}");
    assert!(printed.starts_with(&start) && printed.ends_with(&end), "{printed}");
}

#[test]
fn a_panic_under_pumice_h_is_a_status_and_prints_nothing() {
    unsafe extern "C" {
        fn pumice_options_new(out: *mut *mut c_void) -> c_int;
        fn pumice_options_set(it: *mut c_void, key: *const c_char, value: *const c_char) -> c_int;
        fn pumice_runtime_new(options: *const c_void, out: *mut *mut c_void) -> c_int;
        fn pumice_last_error() -> *const c_char;
    }
    // SAFETY: the calls keep to the header.
    let printed = printed_by(|| unsafe {
        let (mut options, mut runtime) = (ptr::null_mut(), ptr::dangling_mut());
        pumice_options_new(&mut options);
        // Opening the CPU warns that the second has no effect.
        for (key, value) in [(c"device", c"cpu"), (c"enable_hip_graph", c"1")] {
            pumice_options_set(options, key.as_ptr(), value.as_ptr());
        }
        let status = pumice_runtime_new(options, &mut runtime);
        print!("{status} {runtime:?}: {}", CStr::from_ptr(pumice_last_error()).to_string_lossy());
        logging::set_sink(None, LevelFilter::Off);
        print!("; then {}", pumice_runtime_new(options, &mut runtime));
    });
    assert_reports_the_panic(&printed, "12 0x0", "0");
}

#[test]
fn a_panic_under_onnx_runtimes_table_is_a_status_and_prints_nothing() {
    // SAFETY: the calls keep to the C API.
    let printed = printed_by(|| unsafe {
        let api = &*(OrtGetApiBase().GetApi)(ort_sys::ORT_API_VERSION);
        let mut options = ptr::null_mut();
        let _ = (api.CreateRunOptions)(&mut options);
        // This warns of a key that it does not know.
        let configure = || (api.AddRunConfigEntry)(options, c"key".as_ptr(), c"".as_ptr()).0;
        let status = configure();
        let message = CStr::from_ptr((api.GetErrorMessage)(status)).to_string_lossy();
        print!("{:?}: {message}", (api.GetErrorCode)(status));
        logging::set_sink(None, LevelFilter::Off);
        print!("; then {:?}", configure());
    });
    assert_reports_the_panic(&printed, "ORT_RUNTIME_EXCEPTION", "0x0");
}
