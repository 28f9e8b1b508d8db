//! A frame as V4L2 and VA-API describe it, in the terms of `drm_fourcc.h`.

use std::os::fd::BorrowedFd;

use pumice_core::{
    Result, bail, ensure, error,
    primitive::{Frame, Pixels},
};

/// A frame in a dma-buf, for [`Session::import_frame`](crate::Session::import_frame).
#[derive(Clone, Copy, Debug)]
pub struct DmaBuf<'a> {
    /// The format, by DRM's code or V4L2's, as `u32::from_le_bytes(*b"NV12")`.
    pub fourcc: u32,
    /// DRM's format modifier. Only 0, which is linear, can be read. V4L2's buffers are linear.
    pub modifier: u64,
    /// The picture's pixels across, without any padding.
    pub width: u32,
    /// And its rows.
    pub height: u32,
    /// Two for NV12 and otherwise one, all in the same buffer.
    pub planes: &'a [Plane<'a>],
}

/// One plane of a [`DmaBuf`].
#[derive(Clone, Copy, Debug)]
pub struct Plane<'a> {
    /// A dma-buf, or a memfd that is sealed with `F_SEAL_SHRINK`.
    pub fd: BorrowedFd<'a>,
    /// The bytes before its first row.
    pub offset: u32,
    /// The bytes from one row to the next.
    pub pitch: u32,
}

/// How one fourcc lays out a row of its first plane.
struct Format {
    fourcc: &'static [u8; 4],
    /// The `frame_format` that reads it, less any encoding.
    family: &'static str,
    /// The bytes of a pixel.
    step: u32,
    /// The bytes before the first luma or colour, and before the first Cb if that is in this plane.
    starts: [u32; 2],
}

/// DRM names the parts of a little-endian word, so its `RG24` has blue first. V4L2 names bytes.
const FORMATS: [Format; 11] = {
    const fn format(
        fourcc: &'static [u8; 4],
        family: &'static str,
        step: u32,
        starts: [u32; 2],
    ) -> Format {
        Format { fourcc, family, step, starts }
    }
    [
        format(b"NV12", "nv12", 1, [0, 0]),
        format(b"YUYV", "yuyv", 2, [0, 1]),
        format(b"UYVY", "yuyv", 2, [1, 0]),
        format(b"RGB3", "rgb", 3, [0, 0]),
        format(b"BG24", "rgb", 3, [0, 0]),
        format(b"XB24", "rgb", 4, [0, 0]),
        format(b"AB24", "rgb", 4, [0, 0]),
        format(b"BGR3", "bgr", 3, [0, 0]),
        format(b"RG24", "bgr", 3, [0, 0]),
        format(b"XR24", "bgr", 4, [0, 0]),
        format(b"AR24", "bgr", 4, [0, 0]),
    ]
};

impl DmaBuf<'_> {
    /// The numbers that describe the whole picture to a [`Frame`] that reads `pixels`, if it lies in
    /// a buffer of so many `bytes`.
    pub(super) fn describe(
        &self,
        pixels: Pixels,
        bytes: usize,
    ) -> Result<[i32; Frame::DESCRIPTION]> {
        let Self { width, height, planes, .. } = *self;
        let Format { step, starts, .. } = *self.format(pixels)?;
        ensure!(
            self.modifier == 0,
            Unsupported,
            "the frame has the modifier {}, and only DRM_FORMAT_MOD_LINEAR can be read",
            modifier_name(self.modifier)
        );
        let limit = Frame::LIMIT as u32;
        ensure!(
            [width, height].iter().all(|side| (1..=limit).contains(side)),
            BadInput,
            "a frame's sides are from 1 to {limit}, not {width}x{height}"
        );
        ensure!(i32::try_from(bytes).is_ok(), Unsupported, "the frame's buffer is 2 GiB or more");
        let paired = width.next_multiple_of(2);
        let rows_and_lengths: &[_] = match pixels {
            Pixels::Nv12(_) => &[(height, width), (height.div_ceil(2), paired)],
            Pixels::Yuyv(_) => &[(height, paired * step)],
            Pixels::Rgb | Pixels::Bgr => &[(height, width * step)],
        };
        let (name, expected, found) = (self.name(), rows_and_lengths.len(), planes.len());
        ensure!(found == expected, BadInput, "{name} needs {expected} planes, not {found}");
        for (index, (plane, &(rows, length))) in planes.iter().zip(rows_and_lengths).enumerate() {
            let Plane { offset, pitch, .. } = *plane;
            ensure!(
                (length..=i32::MAX as u32).contains(&pitch),
                BadInput,
                "plane {index} has rows of {length} bytes, so its pitch cannot be {pitch}"
            );
            let end =
                u64::from(offset) + u64::from(rows - 1) * u64::from(pitch) + u64::from(length);
            ensure!(
                end <= bytes as u64,
                BadInput,
                "plane {index} ends at byte {end}, and its buffer has {bytes}"
            );
        }
        let (luma, chroma) = (planes[0], planes[found - 1]);
        ensure!(found == 1 || luma.offset != chroma.offset, BadInput, "the planes share an offset");
        let (first, first_chroma) = (luma.offset + starts[0], chroma.offset + starts[1]);
        let code = pixels.code().into();
        let numbers =
            [0, 0, width, height, first, luma.pitch, step, first_chroma, chroma.pitch, code];
        Ok(numbers.map(u32::cast_signed))
    }

    fn format(&self, pixels: Pixels) -> Result<&'static Format> {
        let name = self.name();
        let known = FORMATS.iter().find(|format| *format.fourcc == self.fourcc.to_le_bytes());
        let format = known.ok_or_else(|| {
            let names = FORMATS.map(|format| format.fourcc.escape_ascii().to_string()).join(", ");
            error!(Unsupported, "frames in {name} cannot be read, only those in {names}")
        })?;
        match (format.family, pixels) {
            ("nv12", Pixels::Nv12(_)) | ("yuyv", Pixels::Yuyv(_)) => Ok(format),
            ("rgb", Pixels::Rgb) | ("bgr", Pixels::Bgr) => Ok(format),
            (family, _) => {
                let rest = if format.step < 3 { "_bt601` or the like" } else { "`" };
                bail!(BadInput, "a frame in {name} needs a model with `frame_format={family}{rest}")
            }
        }
    }

    fn name(&self) -> String {
        self.fourcc.to_le_bytes().escape_ascii().to_string()
    }
}

fn modifier_name(modifier: u64) -> String {
    const INVALID: u64 = (1 << 56) - 1;
    const AMD: u64 = 2;
    const VENDORS: [&str; 11] = [
        "no vendor",
        "Intel",
        "AMD",
        "NVIDIA",
        "Samsung",
        "Qualcomm",
        "Vivante",
        "Broadcom",
        "Arm",
        "Allwinner",
        "Amlogic",
    ];
    let vendor = modifier >> 56;
    let meaning = match modifier {
        INVALID => "DRM_FORMAT_MOD_INVALID, which leaves the layout unsaid".into(),
        _ if vendor == AMD => {
            let versions = ["", "GFX9 ", "GFX10 ", "GFX10_RBPLUS ", "GFX11 ", "GFX12 "];
            let version = versions.get((modifier & 0xff) as usize).unwrap_or(&"");
            let compression = if modifier >> 13 & 1 == 1 { " with DCC" } else { "" };
            format!("AMD's {version}tiling {}{compression}", modifier >> 8 & 0x1f)
        }
        _ => format!("a tiling of {}'s", VENDORS.get(vendor as usize).unwrap_or(&"another vendor")),
    };
    format!("{modifier:#018x} ({meaning})")
}
