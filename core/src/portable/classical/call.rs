//! A launch's operands, as numbers or as strings.

use bytemuck::Pod;

use crate::{
    Interrupt, Result,
    device::MAX_OPERANDS,
    error,
    tensor::{Layout, Strings},
};

/// The operands of one launch.
pub struct Call<'a> {
    pub operands: heapless::Vec<&'a [u8], MAX_OPERANDS>,
    pub layouts: &'a [Layout],
    pub interrupt: &'a Interrupt<'a>,
}

impl<'a> Call<'a> {
    /// The rough cycles of a step for each byte of a string, and for each string besides.
    pub const BYTE_CYCLES: usize = 32;

    pub fn numbers<T: Pod>(&self, operand: usize) -> &'a [T] {
        let bytes = self.operands[operand];
        if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
    }

    /// The strings whose spans are this `operand`. They end in an error if the launch is interrupted.
    pub fn strings(&self, operand: usize) -> impl Iterator<Item = Result<&'a [u8]>> {
        let (text, interrupt) = (self.operands[operand + 1], self.interrupt);
        self.numbers(operand).iter().map(move |&span| {
            let string = Strings::resolve(span, text)?;
            interrupt.spend((string.len() + 1).saturating_mul(Self::BYTE_CYCLES)).map(|()| string)
        })
    }

    /// As [`Self::strings`], for a step that reads characters.
    pub fn texts(&self, operand: usize) -> impl Iterator<Item = Result<&'a str>> {
        self.strings(operand).map(|string| {
            str::from_utf8(string?).map_err(|why| error!(BadInput, "a string has {why}"))
        })
    }
}

/// An empty slice need not be aligned.
pub fn typed_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}
