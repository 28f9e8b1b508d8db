//! `OrtStatus`: why a call failed.

use std::{
    ffi::{CString, c_char},
    ptr,
};

use ort_sys::{OrtApi, OrtErrorCode, OrtErrorCode::*, OrtStatus, OrtStatusPtr};

use super::entry::{Handle, Reply, entry, release};
use crate::{
    boundary::{c_string, path},
    ort,
};

struct Status {
    code: OrtErrorCode,
    message: CString,
}

impl Handle for Status {
    type Opaque = OrtStatus;
}

impl Reply for OrtStatusPtr {
    type Value = ();

    fn success((): ()) -> Self {
        Self(ptr::null_mut())
    }

    #[cold]
    fn failure(ort::Status { code, message }: ort::Status) -> Self {
        Self(Status { code, message: c_string(&message) }.into_raw())
    }
}

pub fn install(api: &mut OrtApi) {
    api.CreateStatus = create;
    api.GetErrorCode = entry(|status: Option<&Status>| status.map_or(ORT_OK, |it| it.code));
    api.GetErrorMessage =
        entry(|status: Option<&Status>| status.map_or(c"", |it| &it.message).as_ptr());
    api.ReleaseStatus = entry(release::<Status>);
}

/// The status that this returns is its result, so it does without `entry`.
unsafe extern "system" fn create(code: OrtErrorCode, message: *const c_char) -> OrtStatusPtr {
    // SAFETY: the caller passes a string.
    let message = unsafe { path(message, "the message") }.map(|text| text.to_string_lossy());
    OrtStatusPtr(Status { code, message: c_string(&message.unwrap_or_default()) }.into_raw())
}
