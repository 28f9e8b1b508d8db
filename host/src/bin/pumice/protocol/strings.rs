//! The elements of a `BYTES` tensor: strings in JSON, and in binary each after its length in four bytes.

use std::{fmt, iter};

use pumice::{Bytes, DType, Result, Shape, Strings, Tensor};
use pumice_core::{ensure, error, heap, tensor::zeroed_bytes};
use serde::{
    Deserializer, Serialize, Serializer,
    de::{self, DeserializeSeed, SeqAccess, Visitor},
    ser,
};

/// What a string takes in memory beside its text.
pub const SPAN_SIZE: usize = size_of::<i64>();
const PREFIX_SIZE: usize = size_of::<u32>();

/// Reads a flat or nested array.
pub fn from_json(json: &str, shape: &Shape) -> Result<Strings> {
    ensure!(json.len() <= Strings::MAX_TEXT, OverLimit, "its strings take 2 GiB or more");
    let count = shape.count();
    // The JSON bounds what is allocated, whatever the shape claims.
    let spans = zeroed_bytes(count.min(json.len()) * SPAN_SIZE)?;
    let mut filler = Filler { spans, text: Vec::new(), found: 0 };
    heap::reserve(&mut filler.text, json.len())?;
    let read = filler.deserialize(&mut serde_json::Deserializer::from_str(json));
    read.map_err(|why| error!(BadInput, "{why}"))?;
    let Filler { spans, text, found } = filler;
    ensure!(found == count, BadInput, "shape {shape} has {count} elements, but `data` has {found}");
    let text = Tensor::from_bytes(DType::U8, &[text.len()], Bytes::new(text))?;
    Strings::from_parts(&Tensor::from_bytes(DType::I64, shape, Bytes::new(spans))?, &text)
}

pub fn from_binary(bytes: &[u8], shape: &Shape) -> Result<Strings> {
    let (found, length) = prefixed(bytes)
        .fold((0, 0), |(found, length), string| (found + 1, length + PREFIX_SIZE + string.len()));
    ensure!(length == bytes.len(), BadInput, "its binary data ends within string {found}");
    let count = shape.count();
    ensure!(
        found == count,
        BadInput,
        "shape {shape} has {count} strings, but the data has {found}"
    );
    Strings::new(shape, prefixed(bytes))
}

/// Strings may share their text, so this can be far more than they take in memory.
pub fn binary_size(strings: &Strings) -> usize {
    strings.iter().map(|string| PREFIX_SIZE + string.len()).fold(0, usize::saturating_add)
}

pub fn to_binary(strings: &Strings) -> Result<Bytes> {
    let mut bytes = Vec::new();
    heap::reserve(&mut bytes, binary_size(strings))?;
    for string in strings.iter() {
        bytes.extend((string.len() as u32).to_le_bytes());
        bytes.extend_from_slice(string);
    }
    Ok(Bytes::new(bytes))
}

/// The whole strings at the start of `bytes`.
fn prefixed(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        bytes = rest;
        bytes.split_off(..u32::from_le_bytes(*length) as usize)
    })
}

struct Filler {
    spans: Vec<u8>,
    text: Vec<u8>,
    found: usize,
}

impl<'de> DeserializeSeed<'de> for &mut Filler {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Filler {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("strings")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while array.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_str<E: de::Error>(self, string: &str) -> Result<(), E> {
        if let Some(span) = self.spans.as_chunks_mut().0.get_mut(self.found) {
            let start = self.text.len();
            self.text.extend_from_slice(string.as_bytes());
            *span = Strings::span(start..self.text.len()).to_le_bytes();
        }
        self.found += 1;
        Ok(())
    }
}

/// Strings as a flat array, which fails to be written unless they are UTF-8.
pub struct Texts(pub Strings);

impl Serialize for Texts {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        json.collect_seq(self.0.iter().map(Text))
    }
}

struct Text<'a>(&'a [u8]);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        let why = "an output's string is not UTF-8, so JSON cannot hold it; ask for `binary_data`";
        json.serialize_str(str::from_utf8(self.0).map_err(|_| ser::Error::custom(why))?)
    }
}
