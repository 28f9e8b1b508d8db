//! The text forms of options' values.

use std::{
    fmt,
    num::{IntErrorKind, ParseIntError},
    path::PathBuf,
    str::FromStr,
    sync::Arc,
};

use pumice_core::{
    Error, Limits, Result, ensure, error,
    memory::ExtendStrategy,
    primitive::{Pixels, YCbCr},
    tensor::Shape,
};

use super::calibration::Table;
use crate::device::gpu::VendorLibraries;

/// Each reserved run is planned and keeps its bookkeeping, which no memory limit counts.
const MOST_RESERVED_RUNS: usize = 1024;

/// The values of the option `frame_format`.
pub const FRAME_FORMATS: [(&str, Option<Pixels>); 11] = [
    ("rgb", Some(Pixels::Rgb)),
    ("bgr", Some(Pixels::Bgr)),
    ("nv12_bt601", Some(Pixels::Nv12(YCbCr { bt709: false, full_range: false }))),
    ("nv12_bt601_full", Some(Pixels::Nv12(YCbCr { bt709: false, full_range: true }))),
    ("nv12_bt709", Some(Pixels::Nv12(YCbCr { bt709: true, full_range: false }))),
    ("nv12_bt709_full", Some(Pixels::Nv12(YCbCr { bt709: true, full_range: true }))),
    ("yuyv_bt601", Some(Pixels::Yuyv(YCbCr { bt709: false, full_range: false }))),
    ("yuyv_bt601_full", Some(Pixels::Yuyv(YCbCr { bt709: false, full_range: true }))),
    ("yuyv_bt709", Some(Pixels::Yuyv(YCbCr { bt709: true, full_range: false }))),
    ("yuyv_bt709_full", Some(Pixels::Yuyv(YCbCr { bt709: true, full_range: true }))),
    ("off", None),
];

/// Whether blue comes first.
pub const CHANNEL_ORDERS: [(&str, bool); 2] = [("rgb", false), ("bgr", true)];

/// The kind of device to compute on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// A GPU if one works, and otherwise the CPU.
    #[default]
    Auto,
    /// The CPU's tuned kernels.
    Cpu,
    /// The core's plain kernels on one thread: slow, and the reference for the others.
    Portable,
    /// An AMD GPU, or an error.
    Rocm,
    /// An NVIDIA GPU, or an error.
    Cuda,
    /// A GPU that Vulkan drives, or a software driver; or an error.
    Vulkan,
}

impl DeviceChoice {
    const NAMES: [(&str, Self); 6] = [
        ("auto", Self::Auto),
        ("cpu", Self::Cpu),
        ("portable", Self::Portable),
        ("rocm", Self::Rocm),
        ("cuda", Self::Cuda),
        ("vulkan", Self::Vulkan),
    ];
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        one_of(text, &Self::NAMES)
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(name_of(self, &Self::NAMES))
    }
}

/// Parses `NAME=1x3x224x224` or `NAME=scalar`.
pub fn parse_named_shape(text: &str) -> Result<(String, Shape)> {
    let malformed = || error!(BadOption, "`{text}` is not of the form NAME=1x3x224x224");
    let (name, sizes) = text.rsplit_once('=').ok_or_else(malformed)?;
    let sizes: Result<Vec<usize>, _> = match sizes.trim() {
        "scalar" => Ok(Vec::new()),
        sizes => sizes.split(['x', 'X', '×', ',']).map(|size| size.trim().parse()).collect(),
    };
    Ok((name.trim().into(), Shape::new(&sizes.map_err(|_| malformed())?)?))
}

/// Such shapes, with commas between.
pub fn shapes(text: &str) -> Result<Vec<(String, Shape)>> {
    text.split(',').filter(|shape| !shape.is_empty()).map(parse_named_shape).collect()
}

/// `rocm` or `rocm:1`, whose index goes to `set_index`.
pub fn device(text: &str, set_index: impl FnOnce(usize)) -> Result<DeviceChoice> {
    let Some((kind, index)) = text.split_once(':') else { return text.parse() };
    let kind = kind.parse()?;
    let is_gpu = matches!(kind, DeviceChoice::Rocm | DeviceChoice::Cuda | DeviceChoice::Vulkan);
    ensure!(is_gpu, BadOption, "`{kind}` takes no index");
    number(index).map(set_index).map(|()| kind)
}

pub fn boolean(text: &str) -> Result<bool> {
    one_of(text, &[("0", false), ("1", true), ("false", false), ("true", true)])
}

pub fn number(text: &str) -> Result<usize> {
    text.parse().map_err(|why: ParseIntError| match why.kind() {
        IntErrorKind::PosOverflow => error!(BadOption, "`{text}` is too large"),
        _ => error!(BadOption, "expected a whole number, not `{text}`"),
    })
}

/// A whole number, or `none`.
pub fn count(text: &str) -> Result<usize> {
    Ok(unless("none", text, number)?.unwrap_or(usize::MAX))
}

pub fn nesting(text: &str) -> Result<usize> {
    let (levels, deepest) = (number(text)?, Limits::DEEPEST);
    ensure!(levels <= deepest, BadOption, "the stack has room for {deepest} levels, not {levels}");
    Ok(levels)
}

/// Gives back `runs`, if memory may be reserved for so many.
pub fn check_runs(runs: usize) -> Result<usize> {
    let most = MOST_RESERVED_RUNS;
    ensure!(runs <= most, BadOption, "at most {most} runs can be reserved, not {runs}");
    Ok(runs)
}

/// Milliseconds. ONNX Runtime takes any number up to 0 for no limit.
pub fn time_limit(text: &str) -> Result<Option<u64>> {
    let is_none = text.is_empty() || text.parse::<i64>().is_ok_and(|limit| limit <= 0);
    (!is_none).then(|| number(text).map(|limit| limit as u64)).transpose()
}

pub fn names(text: &str) -> Result<Vec<String>> {
    Ok(text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect())
}

/// The text of a calibration table.
pub fn ranges(text: &str) -> Result<Option<Arc<Table>>> {
    unless("", text, |text| Ok(Arc::new(Table::decode(text.as_bytes())?.0)))
}

pub fn vendor_libraries(text: &str) -> Result<VendorLibraries> {
    use VendorLibraries::{Auto, Off, Prefer};
    one_of(text, &[("auto", Auto), ("prefer", Prefer), ("off", Off)])
}

/// Empty text is no path.
pub fn path(text: &str) -> Result<Option<PathBuf>> {
    Ok((!text.is_empty()).then(|| text.into()))
}

pub fn strategy(text: &str) -> Result<ExtendStrategy> {
    use ExtendStrategy::{NextPowerOfTwo as Doubling, SameAsRequested as Exact};
    let names = [("kNextPowerOfTwo", Doubling), ("kSameAsRequested", Exact)];
    one_of(text, &[names, [("0", Doubling), ("1", Exact)]].concat())
}

/// Parses bytes, with an optional unit as in `512MiB`. `usize::MAX` stands for no limit.
pub fn size(text: &str) -> Result<usize> {
    if ["none", "SIZE_MAX"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(usize::MAX);
    }
    let malformed = || error!(BadOption, "expected a size such as 1048576 or 512MiB, not `{text}`");
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit: u128 = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "kib" | "k" => 1 << 10,
        "mib" | "m" => 1 << 20,
        "gib" | "g" => 1 << 30,
        "tib" | "t" => 1 << 40,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        _ => return Err(malformed()),
    };
    let (whole, fraction) = digits.trim().split_once('.').unwrap_or((digits.trim(), ""));
    let scaled: u128 = format!("{whole}{fraction}").parse().map_err(|_| malformed())?;
    // `1.000` bytes is more likely a thousand than one.
    let divisor = 10_u128.checked_pow(fraction.len() as u32).filter(|&n| n == 1 || unit > 1);
    let divisor = divisor.ok_or_else(malformed)?;
    let bytes = scaled.checked_mul(unit).and_then(|n| usize::try_from(n / divisor).ok());
    bytes.ok_or_else(|| error!(BadOption, "`{text}` is more than can be addressed"))
}

/// `WIDTHxHEIGHT`.
pub fn sides(text: &str) -> Result<[usize; 2]> {
    let (width, height) = text
        .split_once(['x', 'X', '×'])
        .ok_or_else(|| error!(BadOption, "expected WIDTHxHEIGHT, not `{text}`"))?;
    Ok([number(width.trim())?, number(height.trim())?])
}

pub fn grey(text: &str) -> Result<u8> {
    text.parse()
        .map_err(|_| error!(BadOption, "expected off, or a grey from 0 to 255, not `{text}`"))
}

/// `0.5` or `1/255`.
pub fn ratio(text: &str) -> Result<f32> {
    let (dividend, divisor) = text.split_once('/').unwrap_or((text, "1"));
    let parse = |part: &str| part.trim().parse().unwrap_or(f32::NAN);
    let ratio = parse(dividend) / parse(divisor);
    ensure!(ratio.is_finite(), BadOption, "expected a number such as 0.5 or 1/255, not `{text}`");
    Ok(ratio)
}

/// One number for all three channels, or one for each.
pub fn per_channel(text: &str) -> Result<[f32; 3]> {
    match text.split(',').map(ratio).collect::<Result<Vec<_>>>()?[..] {
        [all] => Ok([all; 3]),
        [first, second, third] => Ok([first, second, third]),
        _ => Err(error!(BadOption, "expected one number or three, not `{text}`")),
    }
}

/// Nothing if `text` is the `word` for that, and otherwise what `read` makes of it.
pub fn unless<T>(word: &str, text: &str, read: fn(&str) -> Result<T>) -> Result<Option<T>> {
    (!text.eq_ignore_ascii_case(word)).then(|| read(text)).transpose()
}

pub fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        error!(BadOption, "expected one of {}, not `{text}`", names.join(", "))
    })
}

fn name_of<T: PartialEq>(value: &T, choices: &[(&'static str, T)]) -> &'static str {
    choices.iter().find(|(_, choice)| choice == value).map_or("", |(name, _)| name)
}

// What a compiled file keeps. Each gives its value again, bit for bit.

pub fn digit(is_on: &bool) -> String {
    u8::from(*is_on).to_string()
}

pub fn text_or_off(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or("off".into(), ToString::to_string)
}

pub fn ranges_text(table: &Option<Arc<Table>>) -> String {
    table.as_deref().map(Table::to_json).unwrap_or_default()
}

pub fn names_text(names: &[String]) -> String {
    names.join(",")
}

pub fn frame_format_text(format: &Option<Pixels>) -> String {
    name_of(format, &FRAME_FORMATS).into()
}

pub fn channel_order_text(is_blue_first: &bool) -> String {
    name_of(is_blue_first, &CHANNEL_ORDERS).into()
}

pub fn sides_text(sides: &Option<[usize; 2]>) -> String {
    text_or_off(&sides.map(|[width, height]| format!("{width}x{height}")))
}

pub fn per_channel_text(values: &[f32; 3]) -> String {
    values.map(|value| value.to_string()).join(",")
}
