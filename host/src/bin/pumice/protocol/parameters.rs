//! The `parameters` of a request or of one of its tensors.
//!
//! A key that means nothing where it stands is the caller's own, as in Triton, and is ignored.

use std::collections::BTreeMap;

use pumice::Result;
use pumice_core::{ensure, error};
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Default, Deserialize)]
pub struct Parameters<'a>(#[serde(borrow)] Option<BTreeMap<String, &'a RawValue>>);

impl<'a> Parameters<'a> {
    /// Null counts as not given.
    pub fn get<T: Deserialize<'a>>(&self, key: &str) -> Result<Option<T>> {
        let Some(value) = self.0.as_ref().and_then(|all| all.get(key)) else { return Ok(None) };
        serde_json::from_str(value.get())
            .map_err(|why| error!(BadInput, "parameter `{key}`: {why}"))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(BTreeMap::keys).map(String::as_str)
    }

    /// Refuses a `key` that turns on an extension of Triton's, as the answer would then be another.
    pub fn refuse(&self, key: &str) -> Result<()> {
        let is_off = |value: &RawValue| matches!(value.get(), "0" | r#""""#);
        ensure!(self.get(key)?.is_none_or(is_off), BadInput, "parameter `{key}` is unsupported");
        Ok(())
    }
}
