//! Tables with a line for each tensor.

use pumice_core::{Result, bail, ensure, error};

use super::{
    extras::is_extra,
    format::{Entries, Format},
};

pub fn decode(text: &str) -> Result<(Entries, Format)> {
    let text = text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
    let mut lines = lines.filter(|(_, line)| !line.is_empty()).peekable();
    let is_native = lines.next_if(|(_, line)| line.contains("TRT-")).is_some();
    let entry = |(number, line): (usize, &str)| {
        // Names may hold colons and spaces, and values do not.
        let (parts, form) = match is_native {
            true => (line.rsplit_once(':'), "`name: 8 hexadecimal digits`"),
            false => (line.rsplit_once(char::is_whitespace), "`name value`"),
        };
        let Some((name, value)) = parts.map(|(name, value)| (name.trim(), value.trim())) else {
            bail!(BadOption, "line {number} of the calibration table is not {form}")
        };
        if !is_native && name.ends_with(':') && scale(value).is_some() {
            bail!(BadOption, "line {number} is TensorRT's, but no `TRT-` line is first");
        }
        let range = match is_native {
            true if is_extra(name) => {
                value.split([' ', '\t']).filter(|it| !it.is_empty()).map(bits).collect()
            }
            true => scale(value).map(|scale| vec![scale * 127.0]),
            false => range(value).map(|range| vec![range]),
        };
        let range = range.ok_or_else(|| {
            error!(BadOption, "line {number} gives tensor {name:?} {value:.40?}; expected {form}")
        })?;
        Ok((name.into(), range))
    };
    let entries = lines.map(entry).collect::<Result<_>>()?;
    Ok((entries, if is_native { Format::TensorRt } else { Format::Cache }))
}

fn scale(hex: &str) -> Option<f32> {
    let digits = hex.strip_prefix("0x").or(hex.strip_prefix("0X")).unwrap_or(hex);
    let bits = u32::from_str_radix(digits, 16).ok()?;
    // Writers drop leading zeros, which no usable scale has; fewer digits are a file cut short.
    (digits.len() == 8 || bits == 0).then(|| f32::from_bits(bits))
}

fn bits(hex: &str) -> Option<f32> {
    scale(hex).filter(|_| hex.len() >= 8)
}

/// ONNX Runtime writes a tensor's highest value, which may be negative.
pub fn range(text: &str) -> Option<f32> {
    text.trim().parse().ok().map(f32::abs)
}

/// [`Format::Cache`] holds only ranges.
pub fn encode(entries: &Entries, format: Format) -> Result<String> {
    let mut text = String::new();
    if format == Format::TensorRt {
        text += "TRT-8601-EntropyCalibration2\n";
    }
    for (name, numbers) in entries {
        let fits = name.trim() == name && !name.contains(['\n', '\r', '\0']);
        // With no header, a name must not make its line pass for another format's.
        let misleads = name.is_empty()
            || name.starts_with(['{', '\u{feff}'])
            || name.ends_with(':')
            || name.contains("TRT-");
        let fits = fits && (format == Format::TensorRt || !misleads);
        ensure!(fits, BadOption, "a line of text cannot hold the name {name:?}; write JSON");
        text += &match format {
            Format::TensorRt => {
                let unit = if is_extra(name) { 1.0 } else { 127.0 };
                let words = numbers.iter().map(|it| format!(" {:08x}", (it / unit).to_bits()));
                format!("{name}:{}\n", words.collect::<String>())
            }
            _ if is_extra(name) => continue,
            _ => format!("{name} {}\n", numbers[0]),
        };
    }
    Ok(text)
}
