//! The ranges that int8 needs: finding them from samples, and the files that hold them.
//!
//! Formats are told by content. Depends on `system`.

mod flatbuffer;
mod format;
mod histogram;
mod json;
mod observer;
mod text;

use std::{collections::BTreeMap, path::Path};

pub use format::Format;
pub use observer::{Method, Observed};
use pumice_core::{Result, ensure};

use crate::system;

/// For each tensor by name, the magnitude that 127 stands for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table(pub BTreeMap<String, f32>);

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
        ensure!(!entries.is_empty(), BadOption, "the calibration table lists no tensor");
        let mut table = BTreeMap::new();
        for (name, range) in entries {
            let known = *table.entry(name.clone()).or_insert(range);
            let agrees = known.to_bits() == range.to_bits();
            ensure!(agrees, BadOption, "tensor {name:?} has two ranges, {known} and {range}");
        }
        Ok((Self(table), format))
    }

    /// The table as ONNX Runtime's JSON, which can hold any name.
    pub fn to_json(&self) -> String {
        json::encode(&self.0)
    }

    /// Replaces the file at `path`, all at once.
    pub fn save(&self, path: &Path, format: Format) -> Result<()> {
        system::write_atomically(path, &self.encode(format)?)
    }

    /// The table as a file.
    pub fn encode(&self, format: Format) -> Result<Vec<u8>> {
        match format {
            Format::FlatBuffers => Ok(flatbuffer::encode(&self.0)),
            Format::Json => Ok((self.to_json() + "\n").into_bytes()),
            Format::TensorRt | Format::Cache => Ok(text::encode(&self.0, format)?.into_bytes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> Table {
        Table(
            [("a b".into(), 127.0), ("onnx::Conv_1:0".into(), 15.875), ("é".into(), 254.0)].into(),
        )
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
        assert_eq!(Table::decode(&file).unwrap().0, Table([("x".into(), 1.5)].into()));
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
            let table = Table([(name.into(), 0.0)].into());
            assert!(table.encode(Format::Cache).is_err(), "{name:?}");
        }
    }

    #[test]
    fn pythons_words_for_numbers_that_are_not_finite_are_read() {
        let (table, _) = Table::decode(br#"{"NaN": [-Infinity, 1], "x": [0, NaN]}"#).unwrap();
        assert!(!table.0["NaN"].is_finite() && !table.0["x"].is_finite());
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
