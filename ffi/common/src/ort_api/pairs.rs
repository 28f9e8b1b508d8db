//! `OrtKeyValuePairs`, and the other places where keys and values cross as C strings.

use std::{
    ffi::{CStr, CString, c_char},
    ptr,
};

use ort_sys::{OrtApi, OrtKeyValuePairs};
use pumice::Result;

use super::entry::{Handle, Out, entry, release};
use crate::{
    boundary::{array, c_string, text},
    ort::Settings,
};

/// Keys with one value each, in the order that they were set.
#[derive(Default)]
pub struct Pairs {
    entries: Vec<(CString, CString)>,
    /// The same, as the arrays that C borrows.
    keys: Vec<*const c_char>,
    values: Vec<*const c_char>,
}

// SAFETY: its pointers are to the strings that it owns.
unsafe impl Send for Pairs {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pairs {}

impl Handle for Pairs {
    type Opaque = OrtKeyValuePairs;
}

impl Pairs {
    pub fn set(&mut self, key: &str, value: &str) {
        self.remove(key);
        let (key, value) = (c_string(key), c_string(value));
        self.keys.push(key.as_ptr());
        self.values.push(value.as_ptr());
        self.entries.push((key, value));
    }

    pub fn get(&self, key: &str) -> Option<&CStr> {
        self.position(key).map(|position| &*self.entries[position].1)
    }

    /// The value for C to borrow, or null.
    pub fn lend(&self, key: &str) -> *const c_char {
        self.get(key).map_or(ptr::null(), CStr::as_ptr)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries.iter().flat_map(|(key, value)| key.to_str().ok().zip(value.to_str().ok()))
    }

    pub fn settings(&self) -> Settings {
        self.iter().map(|(key, value)| (key.into(), value.into())).collect()
    }

    fn remove(&mut self, key: &str) {
        if let Some(position) = self.position(key) {
            self.keys.remove(position);
            self.values.remove(position);
            self.entries.remove(position);
        }
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.entries.iter().position(|(known, _)| known.to_bytes() == key.as_bytes())
    }
}

impl<K: AsRef<str>, V: AsRef<str>> Extend<(K, V)> for Pairs {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(key, value)| self.set(key.as_ref(), value.as_ref()));
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut all = Self::default();
        all.extend(pairs);
        all
    }
}

impl Clone for Pairs {
    fn clone(&self) -> Self {
        self.iter().collect()
    }
}

/// An array of strings, as the C API passes it.
pub type Texts = *const *const c_char;

/// # Safety
/// There are `count` strings at `start`, which stay unchanged for `'a`.
pub unsafe fn texts<'a>(start: Texts, count: usize, name: &str) -> Result<Vec<&'a str>> {
    // SAFETY: by the contract.
    unsafe { array(start, count, name)?.iter().map(|&start| text(start, name)).collect() }
}

/// # Safety
/// There are `count` strings at each of `keys` and `values`.
pub unsafe fn settings(keys: Texts, values: Texts, count: usize) -> Result<Settings> {
    // SAFETY: by the contract.
    let (keys, values) =
        unsafe { (texts(keys, count, "a key")?, texts(values, count, "a value")?) };
    Ok(keys.into_iter().zip(values).map(|(key, value)| (key.into(), value.into())).collect())
}

pub fn install(api: &mut OrtApi) {
    api.CreateKeyValuePairs = entry(|out: Out<_>| out.give(Pairs::default()));
    api.ReleaseKeyValuePairs = entry(release::<Pairs>);
    api.AddKeyValuePair = entry(Pairs::set);
    api.RemoveKeyValuePair = entry(Pairs::remove);
    api.GetKeyValue = entry(Pairs::lend);
    api.GetKeyValuePairs = entry(list);
}

fn list(pairs: &Pairs, keys: Out<Texts>, values: Out<Texts>, count: Out<usize>) -> Result<()> {
    keys.set(pairs.keys.as_ptr())?;
    values.set(pairs.values.as_ptr())?;
    count.set(pairs.entries.len())
}
