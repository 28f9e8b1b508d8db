//! Text as people and Python save it.
//!
//! Not `encoding_rs`, whose tables would add 160 KB to libpumice, and which would refuse Latin-1.

/// Reads the text file at `path`, in UTF-8, UTF-16 or Latin-1.
#[cfg(feature = "files")]
pub fn read_text(path: &std::path::Path) -> pumice_core::Result<String> {
    Ok(decode_text(&super::read(path)?))
}

/// Text in UTF-8 or UTF-16, with or without a byte order mark, or else in Latin-1.
pub fn decode_text(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(u16::from_be_bytes),
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.into(),
            Err(_) => bytes.iter().copied().map(char::from).collect(),
        },
    };
    text.trim_start_matches('\u{feff}').into()
}

/// `json` with quotes around the bare `NaN` and `Infinity` that Python writes, if it has any.
pub fn quote_non_finite(json: &[u8]) -> Option<Vec<u8>> {
    let (mut quoted, mut rest, mut in_string) = (Vec::new(), json, false);
    while let Some(&first) = rest.first() {
        let mut words = ["NaN", "Infinity", "-Infinity"].into_iter();
        let (length, quote) = match words.find(|word| rest.starts_with(word.as_bytes())) {
            Some(word) if !in_string => (word.len(), &b"\""[..]),
            _ if in_string && first == b'\\' => (rest.len().min(2), &b""[..]),
            _ => (1, &b""[..]),
        };
        in_string ^= first == b'"';
        quoted.extend(quote.iter().chain(&rest[..length]).chain(quote));
        rest = &rest[length..];
    }
    (quoted.len() > json.len()).then_some(quoted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_are_not_finite_are_quoted_only_outside_strings() {
        let quoted = quote_non_finite(br#"{"NaN \" NaN":[NaN,-Infinity]}"#).unwrap();
        assert_eq!(quoted, br#"{"NaN \" NaN":["NaN","-Infinity"]}"#);
        assert_eq!(quote_non_finite(&quoted), None);
    }
}
