//! `OrtModelMetadata`: what a model's file says of it.

use std::{ffi::c_char, ptr};

use ort_sys::{OrtApi, OrtModelMetadata};
use pumice::{Description, Result};

use super::{
    allocator::Allocator,
    entry::{Handle, Out, entry, release},
    session::SharedSession,
};

impl Handle for Description {
    type Opaque = OrtModelMetadata;
}

/// The entry that copies one of the description's texts to the caller.
macro_rules! text {
    ($field:ident) => {
        entry(|model: &Description, allocator: Allocator, out: Out<*mut c_char>| {
            out.set(allocator.copy_text(&model.identity.$field)?)
        })
    };
}

pub fn install(api: &mut OrtApi) {
    api.SessionGetModelMetadata = entry(|session: &SharedSession, out: Out<_>| {
        out.give(session.inner().description().clone())
    });
    api.ReleaseModelMetadata = entry(release::<Description>);
    api.ModelMetadataGetProducerName = text!(producer_name);
    api.ModelMetadataGetDomain = text!(domain);
    api.ModelMetadataGetDescription = text!(documentation);
    api.ModelMetadataGetGraphName = text!(graph_name);
    api.ModelMetadataGetGraphDescription = text!(graph_documentation);
    api.ModelMetadataGetVersion =
        entry(|model: &Description, out: Out<i64>| out.set(model.identity.version));
    api.ModelMetadataLookupCustomMetadataMap = entry(look_up);
    api.ModelMetadataGetCustomMetadataMapKeys = entry(list_keys);
}

fn look_up(
    model: &Description,
    allocator: Allocator,
    key: &str,
    out: Out<*mut c_char>,
) -> Result<()> {
    let found = model.metadata.iter().rfind(|(known, _)| known == key);
    out.set(found.map_or(Ok(ptr::null_mut()), |(_, value)| allocator.copy_text(value))?)
}

fn list_keys(
    model: &Description,
    allocator: Allocator,
    out: Out<*mut *mut c_char>,
    count: Out<i64>,
) -> Result<()> {
    let mut keys = Vec::new();
    let list = (model.metadata.iter())
        .try_for_each(|(key, _)| allocator.copy_text(key).map(|key| keys.push(key)))
        .and_then(|()| allocator.copy(&keys));
    for key in keys.iter().filter(|_| list.is_err()) {
        // SAFETY: it came from this allocator, and the caller will not get it.
        unsafe { allocator.free(key.cast()) };
    }
    out.set(list?)?;
    count.set(keys.len() as i64)
}
