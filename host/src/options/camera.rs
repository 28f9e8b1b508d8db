//! The `frame_*` keys. Setting any of them makes the model take camera frames.

use pumice_core::{
    Result, error,
    model::Camera,
    primitive::{Pixels, YCbCr},
};

use super::{
    Options,
    values::{number, one_of},
};

impl Options {
    /// Feeds the model's image input from camera frames, pre-processed on the device.
    pub fn camera(self, camera: Camera) -> Self {
        let keys = settings(&camera).into_iter().map(|(key, _)| key);
        Self { camera: Some(camera), ..self }.giving(keys)
    }

    /// Stores a `parsed` value in the camera's `field`.
    pub(super) fn set_camera<T>(
        &mut self,
        parsed: Result<T>,
        field: fn(&mut Camera) -> &mut T,
    ) -> Result<()> {
        parsed.map(|value| *field(self.camera.get_or_insert_default()) = value)
    }
}

const FORMATS: [(&str, Pixels); 6] = [
    ("rgb", Pixels::Rgb),
    ("bgr", Pixels::Bgr),
    ("nv12_bt601", Pixels::Nv12(YCbCr { bt709: false, full_range: false })),
    ("nv12_bt601_full", Pixels::Nv12(YCbCr { bt709: false, full_range: true })),
    ("nv12_bt709", Pixels::Nv12(YCbCr { bt709: true, full_range: false })),
    ("nv12_bt709_full", Pixels::Nv12(YCbCr { bt709: true, full_range: true })),
];

/// The keys and values that give `camera` again, bit for bit.
pub(super) fn settings(camera: &Camera) -> Vec<(&'static str, String)> {
    let Camera { input, pixels, size, letterbox, blue_first, scale, mean, deviation } = camera;
    let format = FORMATS.iter().find(|(_, known)| known == pixels).map(|&(name, _)| name.into());
    let unless = |default: f32, values: &[f32; 3]| {
        (*values != [default; 3]).then(|| values.map(|value| value.to_string()).join(","))
    };
    let settings = [
        ("frame_format", format),
        ("frame_input", input.clone()),
        ("frame_size", size.map(|[width, height]| format!("{width}x{height}"))),
        ("frame_letterbox", letterbox.map(|grey| grey.to_string())),
        ("frame_model_order", blue_first.then(|| "bgr".into())),
        ("frame_scale", scale.map(|scale| scale.to_string())),
        ("frame_mean", unless(0.0, mean)),
        ("frame_std", unless(1.0, deviation)),
    ];
    settings.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

pub(super) fn pixels(text: &str) -> Result<Pixels> {
    one_of(text, &FORMATS)
}

/// `WIDTHxHEIGHT`.
pub(super) fn sides(text: &str) -> Result<[usize; 2]> {
    let (width, height) = text
        .split_once(['x', 'X', '×'])
        .ok_or_else(|| error!(BadOption, "expected WIDTHxHEIGHT, not `{text}`"))?;
    Ok([number(width.trim())?, number(height.trim())?])
}

pub(super) fn grey(text: &str) -> Result<Option<u8>> {
    match text.parse() {
        Ok(grey) => Ok(Some(grey)),
        Err(_) if text.eq_ignore_ascii_case("off") => Ok(None),
        Err(_) => Err(error!(BadOption, "expected off, or a grey from 0 to 255, not `{text}`")),
    }
}

/// `0.5` or `1/255`.
pub(super) fn ratio(text: &str) -> Result<f32> {
    let (dividend, divisor) = text.split_once('/').unwrap_or((text, "1"));
    let parts = dividend.trim().parse::<f32>().ok().zip(divisor.trim().parse::<f32>().ok());
    let ratio =
        parts.map(|(dividend, divisor)| dividend / divisor).filter(|ratio| ratio.is_finite());
    ratio.ok_or_else(|| error!(BadOption, "expected a number such as 0.5 or 1/255, not `{text}`"))
}

/// One number for all three channels, or one for each.
pub(super) fn per_channel(text: &str) -> Result<[f32; 3]> {
    match text.split(',').map(ratio).collect::<Result<Vec<_>>>()?[..] {
        [all] => Ok([all; 3]),
        [first, second, third] => Ok([first, second, third]),
        _ => Err(error!(BadOption, "expected one number or three, not `{text}`")),
    }
}
