//! Kernels that take each string, or each pair of them, to one result.

use core::fmt::{self, Write};

use super::call::{Call, typed_mut};
use crate::{
    Result, ensure, error,
    primitive::{Notation, Pattern},
    tensor::{DType, Scalar, Strings},
};

/// Makes a step's strings, one after another.
pub struct Writer<'a> {
    spans: core::slice::IterMut<'a, i64>,
    text: &'a mut [u8],
    /// The bytes of the string at hand, which may reach past the text.
    open: core::ops::Range<usize>,
}

impl<'a> Writer<'a> {
    pub fn new(spans: &'a mut [u8], text: &'a mut [u8]) -> Self {
        // What is left over may reach the caller.
        text.fill(0);
        Self { spans: typed_mut(spans).iter_mut(), text, open: 0..0 }
    }

    fn add(&mut self, bytes: &[u8]) {
        let start = self.open.end;
        self.open.end = start.saturating_add(bytes.len());
        if let Some(room) = self.text.get_mut(start..self.open.end) {
            room.copy_from_slice(bytes);
        }
    }

    fn end_string(&mut self) -> Result<()> {
        let end = self.open.end;
        let fits = end <= self.text.len().min(Strings::MAX_TEXT);
        ensure!(fits, OverLimit, "the strings of one tensor take 2 GiB or more");
        let span = Strings::span(core::mem::replace(&mut self.open, end..end));
        self.spans.next().into_iter().for_each(|place| *place = span);
        Ok(())
    }
}

impl Write for Writer<'_> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        self.add(piece.as_bytes());
        Ok(())
    }
}

pub fn equal(call: &Call, flags: &mut [u8]) -> Result<()> {
    for ((a, b), flag) in call.strings(0).zip(call.strings(2)).zip(flags) {
        *flag = (a? == b?).into();
    }
    Ok(())
}

pub fn matches(call: &Call, pattern: &Pattern, flags: &mut [u8]) -> Result<()> {
    let mut matcher = pattern.matcher();
    for (text, flag) in call.texts(0).zip(flags) {
        *flag = matcher.matches(text?).into();
    }
    Ok(())
}

pub fn hash(call: &Call, seed: u32, hashes: &mut [u32]) -> Result<()> {
    let store = |(bytes, hash): (Result<&[u8]>, &mut u32)| {
        bytes.map(|bytes| *hash = mur3::murmurhash3_x86_32(bytes, seed))
    };
    let numbers = call.operands[0].chunks(call.layouts[0].dtype.size());
    match call.operands.len() {
        1 => {
            call.interrupt.each(numbers, Call::BYTE_CYCLES).map(Ok).zip(hashes).try_for_each(store)
        }
        _ => call.strings(0).zip(hashes).try_for_each(store),
    }
}

pub fn join(call: &Call, mut writer: Writer) -> Result<()> {
    call.strings(0).zip(call.strings(2)).try_for_each(|(a, b)| {
        [a?, b?].iter().for_each(|part| writer.add(part));
        writer.end_string()
    })
}

/// As C's `towupper` and `towlower`, and so ONNX Runtime: `ß` has no one capital, and stays.
pub fn change_case(call: &Call, to_upper: bool, mut writer: Writer) -> Result<()> {
    call.texts(0).try_for_each(|text| {
        for letter in text?.chars() {
            let changed = match to_upper {
                true => {
                    Some(letter.to_uppercase()).filter(|it| it.len() == 1).and_then(Iterator::last)
                }
                false => letter.to_lowercase().next(),
            };
            writer.add(changed.unwrap_or(letter).encode_utf8(&mut [0; 4]).as_bytes());
        }
        writer.end_string()
    })
}

pub fn print(call: &Call, notation: Notation, mut writer: Writer) -> Result<()> {
    call.numbers::<u64>(0).iter().try_for_each(|&bits| {
        call.interrupt.spend(64 * Call::BYTE_CYCLES)?;
        let _ = match call.layouts[0].dtype {
            DType::F64 if notation == Notation::Fixed => {
                write!(writer, "{:.6}", f64::from_bits(bits) as f32)
            }
            DType::F64 => print_float(f64::from_bits(bits), &mut writer),
            DType::I64 => write!(writer, "{}", bits as i64),
            _ => write!(writer, "{bits}"),
        };
        writer.end_string()
    })
}

/// As C's `%.8g`, with ONNX's names for what is not finite.
fn print_float(number: f64, out: &mut Writer) -> fmt::Result {
    const DIGITS: i32 = 8;
    if !number.is_finite() {
        let infinity = if number < 0.0 { "-INF" } else { "INF" };
        return out.write_str(if number.is_nan() { "NaN" } else { infinity });
    }
    let [mut scientific, mut plain] = [const { heapless::String::<24>::new() }; 2];
    write!(scientific, "{number:.*e}", DIGITS as usize - 1)?;
    let (digits, exponent) = scientific.split_once('e').ok_or(fmt::Error)?;
    let exponent: i32 = exponent.parse().map_err(|_| fmt::Error)?;
    fn trimmed(digits: &str) -> &str {
        if digits.contains('.') {
            digits.trim_end_matches('0').trim_end_matches('.')
        } else {
            digits
        }
    }
    if !(-4..DIGITS).contains(&exponent) {
        return write!(out, "{}e{exponent:+03}", trimmed(digits));
    }
    write!(plain, "{number:.*}", (DIGITS - 1 - exponent) as usize)?;
    out.write_str(trimmed(&plain))
}

pub fn parse(call: &Call, dtype: DType, numbers: &mut [u64]) -> Result<()> {
    for (text, bits) in call.texts(0).zip(numbers) {
        let text = text?.trim_ascii();
        // An `f64` does not hold every integer.
        let whole = text.parse::<i128>().ok().filter(|_| dtype != DType::F64);
        let whole = whole.filter(|whole| (i64::MIN.into()..=u64::MAX.into()).contains(whole));
        let real = || text.parse::<f64>().ok().map(|real| dtype.encode(Scalar::from(real)));
        let number = whole.map(|whole| whole as u64).or_else(real);
        *bits = number.ok_or_else(|| error!(BadInput, "{text:?} is not a number"))?;
    }
    Ok(())
}
