//! What int8 needs to know of a model: finding that from samples, and the files that hold it.
//!
//! Formats are told by content. Depends on `system`.

mod channels;
mod deviation;
mod extras;
mod flatbuffer;
mod format;
mod histogram;
mod json;
mod observer;
mod text;

use std::path::Path;

pub(crate) use channels::Channels;
pub use deviation::Deviation;
pub use format::Format;
pub use observer::{Method, Observed};
use pumice_core::Result;
pub use pumice_core::model::{Calibration, Details};

use crate::system;

/// A [`Calibration`] that can be read and saved.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table(pub Calibration);

impl Table {
    /// Reads the file at `path`, in any of the formats.
    pub fn read(path: &Path) -> Result<(Self, Format)> {
        Self::decode(&system::read(path)?).map_err(|error| error.at(path.display()))
    }

    /// As [`Self::read`], from memory. A range is checked only when a model needs it.
    pub fn decode(bytes: &[u8]) -> Result<(Self, Format)> {
        let text = system::decode_text(bytes);
        // A FlatBuffer starts with a small offset, whose upper half is a NUL in any encoding.
        let (entries, format) = match text.trim_start() {
            _ if bytes.get(2..4) == Some(&[0, 0]) => {
                (flatbuffer::decode(bytes)?, Format::FlatBuffers)
            }
            text if text.starts_with('{') => (json::decode(text)?, Format::Json),
            _ => text::decode(&text)?,
        };
        Ok((Self(extras::from_entries(entries)?), format))
    }

    /// The table as ONNX Runtime's JSON, which can hold any name.
    pub fn to_json(&self) -> String {
        json::encode(&extras::to_entries(&self.0))
    }

    /// Replaces the file at `path`, all at once.
    pub fn save(&self, path: &Path, format: Format) -> Result<()> {
        system::write_atomically(path, &self.encode(format)?)
    }

    /// The table as a file.
    pub fn encode(&self, format: Format) -> Result<Vec<u8>> {
        let entries = &extras::to_entries(&self.0);
        match format {
            Format::FlatBuffers => Ok(flatbuffer::encode(entries)),
            Format::Json => Ok((self.to_json() + "\n").into_bytes()),
            Format::TensorRt | Format::Cache => Ok(text::encode(entries, format)?.into_bytes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_ranges(ranges: &[(&str, f32)]) -> Table {
        let ranges = ranges.iter().map(|&(name, range)| (name.into(), range)).collect();
        Table(Calibration { ranges, ..Calibration::default() })
    }

    fn table() -> Table {
        of_ranges(&[("a b", 127.0), ("onnx::Conv_1:0", 15.875), ("é", 254.0)])
    }

    #[test]
    fn details_and_the_choice_of_floats_are_kept_by_each_format_that_is_written() {
        let (mut whole, means) = (table(), vec![0.1, -3e-20, 0.0]);
        let details = Details { ends: vec![-0.25, 1.0], divisors: vec![1.0, 7.5, 1.0], means };
        whole.0.details.insert("onnx::Conv_1:0".into(), details);
        whole.0.floats.insert(r#"Conv "a: b/c""#.into());
        for format in [Format::TensorRt, Format::FlatBuffers, Format::Json] {
            assert_eq!(Table::decode(&whole.encode(format).unwrap()), Ok((whole.clone(), format)));
        }
    }

    #[test]
    fn each_format_reads_back_and_is_recognised() {
        for format in [Format::TensorRt, Format::FlatBuffers, Format::Json, Format::Cache] {
            assert_eq!(Table::decode(&table().encode(format).unwrap()), Ok((table(), format)));
        }
    }

    #[test]
    fn a_flatbuffer_from_the_first_release_opens() {
        let words = [20, 0x8_0006, 4, 0xc_0008, 0x8_0004, 16, 4, 1, 4, 24, 8, 12, 1, 0x78, 3];
        let file = [words.map(u32::to_le_bytes).as_flattened(), b"1.5\0"].concat();
        assert_eq!(Table::decode(&file).unwrap().0, of_ranges(&[("x", 1.5)]));
    }

    #[test]
    fn text_reads_the_same_however_it_was_saved() {
        let saved = [
            "\u{feff}\r\nTRT-8601-EntropyCalibration2 \r\n\r\n a b : 3F800000\r\n\
             onnx::Conv_1:0:0x3e000000 \ré:\t40000000",
            "\u{feff}a b  127\r\n\r\n onnx::Conv_1:0\t1.5875E+01 \né -254.0",
            r#" {"a b": [-127, 3], "onnx::Conv_1:0": [0, 15.875], "\u00e9": [-1, 254]}"#,
        ];
        for text in saved {
            assert_eq!(Table::decode(text.as_bytes()).unwrap().0, table(), "{text}");
            let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            assert_eq!(Table::decode(&utf16).unwrap().0, table(), "{text}");
        }
    }

    #[test]
    fn text_refuses_a_name_that_it_would_not_read_back() {
        for name in ["x\0\0\0", "", "{x", "\u{feff}x", "x:", "TRT-x"] {
            let table = of_ranges(&[(name, 0.0)]);
            assert!(table.encode(Format::Cache).is_err(), "{name:?}");
        }
    }

    #[test]
    fn pythons_words_for_numbers_that_are_not_finite_are_read() {
        let (table, _) = Table::decode(br#"{"NaN": [-Infinity, 1], "x": [0, NaN]}"#).unwrap();
        assert!(!table.0.ranges["NaN"].is_finite() && !table.0.ranges["x"].is_finite());
    }

    #[test]
    fn a_damaged_table_is_an_error_that_says_where() {
        let damaged =
            [("TRT-1\nx: 3f80", "line 2"), ("x 1\ny 1,5", "\"y\""), ("x 1\nx 2", "two ranges")];
        for (text, part) in damaged {
            let message = Table::decode(text.as_bytes()).unwrap_err().to_string();
            assert!(message.contains(part), "{message}");
        }
        let whole = table().encode(Format::FlatBuffers).unwrap();
        (0..whole.len() - 4).for_each(|end| assert!(Table::decode(&whole[..end]).is_err()));
    }
}
