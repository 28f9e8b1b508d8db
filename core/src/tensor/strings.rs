use alloc::vec::Vec;
use core::ops::Range;

use super::{Bytes, DType, Shape, Tensor, for_each_offset};
use crate::{Result, ensure, error, heap};

/// An immutable tensor of strings, which are UTF-8 by ONNX's rule. Clones share them.
///
/// Each element is a *span* of one run of text: an `i64` that is 2³² times its first byte's position,
/// plus its length. So whatever only moves elements moves spans, and a span of 0 is the empty string.
#[derive(Clone, Debug)]
pub struct Strings {
    spans: Tensor,
    text: Bytes,
}

impl Strings {
    /// What a span is multiplied by to make it the start of another.
    pub const START: i64 = 1 << 32;
    /// The most bytes of text that spans can reach.
    pub const MAX_TEXT: usize = i32::MAX as usize;

    /// A tensor of row-major `strings`.
    pub fn new(
        sizes: &[usize],
        strings: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Self> {
        let (mut spans, mut text) = (Vec::new(), Vec::new());
        for string in strings {
            let (string, start) = (string.as_ref(), text.len());
            let fits = string.len() <= Self::MAX_TEXT - start;
            ensure!(fits, OverLimit, "the strings of one tensor take 2 GiB or more");
            heap::reserve(&mut text, string.len())?;
            heap::reserve(&mut spans, size_of::<i64>())?;
            text.extend_from_slice(string);
            spans.extend(Self::span(start..text.len()).to_le_bytes());
        }
        let (shape, given) = (Shape::new(sizes)?, spans.len() / size_of::<i64>());
        let count = shape.count();
        ensure!(given == count, BadInput, "shape {shape} has {count} strings, not {given}");
        let spans = Tensor::from_bytes(DType::I64, sizes, Bytes::new(spans))?;
        Ok(Self { spans, text: Bytes::new(text) })
    }

    /// The strings that the `i64` `spans` mark in the `u8` `text`.
    pub fn from_parts(spans: &Tensor, text: &Tensor) -> Result<Self> {
        let types = (spans.dtype(), text.dtype());
        ensure!(types == (DType::I64, DType::U8), BadInput, "strings are i64 spans of u8 text");
        let strings = Self { spans: spans.to_dense()?, text: text.to_dense()?.bytes().clone() };
        let mut outcome = Ok(());
        for_each_offset(spans.layout(), |at| {
            if let Err(stray) = Self::resolve(spans.at(at).to_i64(), &strings.text) {
                outcome = Err(stray);
            }
        });
        outcome.map(|()| strings)
    }

    /// The spans and the text.
    pub fn parts(&self) -> Result<[Tensor; 2]> {
        let text = Tensor::from_bytes(DType::U8, &[self.text.len()], self.text.clone())?;
        Ok([self.spans.clone(), text])
    }

    /// The size of each axis.
    pub fn shape(&self) -> &Shape {
        self.spans.shape()
    }

    /// The strings in row-major sequence.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let spans = self.spans.bytes().as_chunks().0.iter();
        spans.map(|&span| Self::resolve(i64::from_le_bytes(span), &self.text).unwrap_or_default())
    }

    /// The span of these `bytes` of a text.
    pub fn span(bytes: Range<usize>) -> i64 {
        bytes.start as i64 * Self::START + bytes.len() as i64
    }

    /// The string that `span` marks in `text`.
    pub fn resolve(span: i64, text: &[u8]) -> Result<&[u8]> {
        let (start, length) = ((span >> 32) as u32 as usize, span as u32 as usize);
        text.get(start..).and_then(|rest| rest.get(..length)).ok_or_else(|| {
            error!(BadInput, "a text of {} bytes has no {length} at {start}", text.len())
        })
    }
}
