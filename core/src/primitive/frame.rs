//! Sampling a camera frame as a decoder left it.

use super::Inference;
use crate::{
    Result, bail, ensure,
    facts::{Dim, Dims, Show},
    tensor::{Layout, per_axis},
};

/// Crops a `u8` frame, converts it to RGB and scales it bilinearly, giving `[height, width, 3]` in
/// `f32` from 0 to 255.
///
/// The second operand is the crop as `i32`: left, top, width and height, or nothing for the whole
/// frame. If the frame is a vector of bytes, the crop goes on to say where its pixels are: the
/// `first`, `pitch`, `step`, `chroma` and `chroma_pitch` of its [`Planes`], and the [code](Pixels::code)
/// of its format.
///
/// Pixel centres are at half steps, nothing outside the crop is read, and nothing is blurred before
/// shrinking: the result is that of OpenCV's `cvtColor` and `resize`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// How the bytes are laid out.
    pub pixels: Pixels,
    /// The result's width and height; positive, and at most [`Frame::LIMIT`].
    pub size: [usize; 2],
    /// If set, the crop keeps its aspect ratio and is centred on a border of this grey.
    pub letterbox: Option<u8>,
}

/// How a frame's bytes are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pixels {
    /// `[rows, columns, 3]`, red first.
    Rgb,
    /// `[rows, columns, 3]`, blue first.
    Bgr,
    /// `[rows · 3 / 2, pitch]`: a plane of luma, and then a plane of half as many rows that holds a
    /// pair of chroma bytes for each two by two pixels.
    Nv12(YCbCr),
    /// `[rows, columns, 2]`: each pixel's luma, and after it Cb and Cr in turn.
    Yuyv(YCbCr),
}

/// Which luma and chroma stand for which colours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct YCbCr {
    /// BT.709's weights rather than BT.601's.
    pub bt709: bool,
    /// Values use 0 to 255, rather than 16 to 235 for luma and 16 to 240 for chroma.
    pub full_range: bool,
}

/// The part of a frame that is sampled. Each pair is across and then down.
#[derive(Clone, Copy, Debug)]
pub struct Crop {
    corner: [usize; 2],
    sides: [usize; 2],
    fitted: [usize; 2],
}

/// Where a frame's samples are, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Planes {
    /// The top left pixel's luma, or its first colour.
    pub first: isize,
    /// From one row to the next.
    pub pitch: isize,
    /// From one pixel to the next, and from a Cb to its Cr.
    pub step: isize,
    /// From one colour of a pixel to the next.
    pub colour_step: isize,
    /// The top left pixel's Cb.
    pub chroma: isize,
    /// From one row of chroma to the next.
    pub chroma_pitch: isize,
}

impl Pixels {
    const NAMES: [&str; 4] = ["RGB", "BGR", "NV12", "YUYV"];

    /// The format as a number, whatever its encoding.
    pub fn code(self) -> u8 {
        match self {
            Self::Rgb => 0,
            Self::Bgr => 1,
            Self::Nv12(_) => 2,
            Self::Yuyv(_) => 3,
        }
    }

    /// The format's usual name.
    pub fn name(self) -> &'static str {
        Self::NAMES[usize::from(self.code())]
    }

    /// How luma and chroma are encoded, unless the pixels are RGB.
    pub fn encoding(self) -> Option<YCbCr> {
        match self {
            Self::Rgb | Self::Bgr => None,
            Self::Nv12(encoding) | Self::Yuyv(encoding) => Some(encoding),
        }
    }

    /// How many rows share their chroma, as a power of two.
    pub fn chroma_shift(self) -> usize {
        matches!(self, Self::Nv12(_)).into()
    }

    /// The sizes of a frame, where they are fixed.
    pub fn sizes(self) -> &'static [Option<usize>] {
        match self {
            Self::Rgb | Self::Bgr => &[None, None, Some(3)],
            Self::Nv12(_) => &[None, None],
            Self::Yuyv(_) => &[None, None, Some(2)],
        }
    }

    /// The width and height of a frame of this shape.
    pub fn sides(self, shape: &[usize]) -> [usize; 2] {
        match self {
            Self::Rgb | Self::Bgr => [shape[1], shape[0]],
            Self::Nv12(_) => [shape[1] & !1, shape[0] / 3 * 2],
            Self::Yuyv(_) => [shape[1] & !1, shape[0]],
        }
    }

    /// Those of a frame that is a tensor, from its first element.
    pub fn planes(self, frame: &Layout) -> Planes {
        let [pitch, step, colour_step] =
            [0, 1, 2].map(|axis| *frame.strides.get(axis).unwrap_or(&0));
        let luma_rows = (frame.shape[0] / 3 * 2) as isize;
        let chroma = if let Self::Nv12(_) = self { luma_rows * pitch } else { colour_step };
        Planes { first: 0, pitch, step, colour_step, chroma, chroma_pitch: pitch }
    }
}

impl Planes {
    /// Where a pixel's three colours are, in the frame's order; or its luma, Cb and Cr.
    #[inline(always)]
    pub fn samples(&self, pixels: Pixels, row: usize, column: usize) -> [isize; 3] {
        let own = self.first + row as isize * self.pitch + column as isize * self.step;
        if pixels.encoding().is_none() {
            return [own, own + self.colour_step, own + 2 * self.colour_step];
        }
        let (row, column) = ((row >> pixels.chroma_shift()) as isize, (column & !1) as isize);
        let cb = self.chroma + row * self.chroma_pitch + column * self.step;
        [own, cb, cb + self.step]
    }
}

impl Crop {
    /// The bottom right pixel's column and row.
    fn last(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.corner[axis] + self.sides[axis] - 1)
    }
}

impl YCbCr {
    /// For red, green and blue: the factors of luma, Cb and Cr, and what is added.
    pub fn to_rgb(self) -> [[f32; 4]; 3] {
        let (red, blue) = if self.bt709 { (0.2126, 0.0722) } else { (0.299, 0.114) };
        let (black, luma, chroma) =
            if self.full_range { (0.0, 1.0, 1.0) } else { (16.0, 255.0 / 219.0, 255.0 / 224.0) };
        let (from_cr, from_cb) = (2.0 * (1.0 - red) * chroma, 2.0 * (1.0 - blue) * chroma);
        let green = 1.0 - red - blue;
        [[0.0, from_cr], [-from_cb * blue / green, -from_cr * red / green], [from_cb, 0.0]]
            .map(|[cb, cr]| [luma, cb, cr, -black * luma - 128.0 * (cb + cr)])
    }
}

impl Frame {
    /// The most pixels along a side of a frame or a result, which keeps products of two in 32 bits.
    pub const LIMIT: usize = 1 << 14;

    /// The numbers of a crop that also says where the pixels are.
    pub const DESCRIPTION: usize = 10;

    /// The width and height that a crop of these sides is scaled to. It is centred in the result,
    /// with an odd pixel of border to its right or below it.
    pub fn fitted(&self, [width, height]: [usize; 2]) -> [usize; 2] {
        let [across, down] = self.size;
        let scaled =
            |side: usize, to: usize, from: usize| ((2 * side * to + from) / (2 * from)).max(1);
        match self.letterbox {
            None => self.size,
            Some(_) if width * down >= height * across => [across, scaled(height, across, width)],
            Some(_) => [scaled(width, down, height), down],
        }
    }

    /// The crop and the planes that the second operand's `numbers` give for `frame`. Every sample of
    /// that crop is within the frame.
    pub fn locate(&self, frame: &Layout, numbers: &[i64]) -> Result<(Crop, Planes)> {
        let &[left, top, width, height, first, pitch, step, chroma, chroma_pitch, code] = numbers
        else {
            let sides @ [columns, rows] = self.pixels.sides(&frame.shape);
            let numbers = numbers.try_into().unwrap_or([0, 0, columns as i64, rows as i64]);
            return Ok((self.crop(sides, numbers)?, self.pixels.planes(frame)));
        };
        let (own, given) =
            (self.pixels.name(), Pixels::NAMES.get(code as usize).unwrap_or(&"no format"));
        ensure!(*given == own, BadInput, "the frame is in {given}, and the model takes {own}");
        let crop = self.crop([Self::LIMIT; 2], [left, top, width, height])?;
        let ([column, row], length) = (crop.last(), frame.shape[0] as i64);
        let last = match self.pixels.encoding() {
            None => first + row as i64 * pitch + column as i64 * step + 2,
            Some(_) => (first + row as i64 * pitch + column as i64 * step).max(
                chroma
                    + (row >> self.pixels.chroma_shift()) as i64 * chroma_pitch
                    + (column | 1) as i64 * step,
            ),
        };
        let is_within = numbers.iter().all(|&number| number >= 0) && last < length;
        ensure!(is_within, BadInput, "the frame's planes reach outside its {length} bytes");
        let [first, pitch, step, colour_step, chroma, chroma_pitch] =
            [first, pitch, step, 1, chroma, chroma_pitch].map(|it| it as isize * frame.strides[0]);
        Ok((crop, Planes { first, pitch, step, colour_step, chroma, chroma_pitch }))
    }

    /// The crop that these numbers give, if it lies in a frame of these `sides`.
    pub fn crop(&self, sides: [usize; 2], [left, top, width, height]: [i64; 4]) -> Result<Crop> {
        let [columns, rows] = sides.map(|side| side.min(Self::LIMIT));
        let fits = |start: i64, side: i64, bound: usize| {
            start >= 0 && side > 0 && start + side <= bound as i64
        };
        ensure!(
            fits(left, width, columns) && fits(top, height, rows),
            BadInput,
            "a crop of {width}x{height} at ({left}, {top}) is empty or outside a frame of {columns}x{rows}"
        );
        let sides = [width as usize, height as usize];
        Ok(Crop { corner: [left as usize, top as usize], sides, fitted: self.fitted(sides) })
    }

    /// The two pixels on either side of the centre of result `at` along `axis`, and the share of
    /// the second. `None` in the border.
    #[inline]
    pub fn taps(&self, crop: &Crop, axis: usize, at: usize) -> Option<([usize; 2], f32)> {
        let (corner, side, fitted) = (crop.corner[axis], crop.sides[axis], crop.fitted[axis]);
        let at = at.checked_sub((self.size[axis] - fitted) / 2).filter(|&at| at < fitted)?;
        let centre = ((2 * at + 1) * side).saturating_sub(fitted);
        let pair = [0, 1].map(|next| corner + (centre / (2 * fitted) + next).min(side - 1));
        Some((pair, (centre % (2 * fitted)) as f32 / (2 * fitted) as f32))
    }

    /// Where a `point` of the result is in the frame. One in the border goes to the crop's edge.
    pub fn map_back(&self, crop: &Crop, point: [f32; 2]) -> [f32; 2] {
        [0, 1].map(|axis| {
            let (side, fitted) = (crop.sides[axis] as f32, crop.fitted[axis]);
            let within = point[axis] - ((self.size[axis] - fitted) / 2) as f32;
            crop.corner[axis] as f32 + (within * side / fitted as f32).clamp(0.0, side)
        })
    }

    pub(super) fn dims(&self, facts: &mut Inference) -> Result<Dims> {
        let numbers = facts.dims_of_rank(1, 1)?[0].size();
        match (facts.inputs[0].dims.as_deref(), numbers) {
            (None, _) | (Some([_]), None | Some(Self::DESCRIPTION)) => {}
            (Some(frame), None | Some(0 | 4)) => self.check_shape(frame)?,
            (_, Some(count)) => bail!(BadInput, "a crop has four numbers, not {count}"),
        }
        per_axis([self.size[1], self.size[0], 3].map(Dim::from))
    }

    fn check_shape(&self, frame: &[Dim]) -> Result<()> {
        let sizes = self.pixels.sizes();
        let fits =
            |(dim, size): (&Dim, &Option<usize>)| size.is_none_or(|it| !dim.contradicts(it.into()));
        ensure!(
            frame.len() == sizes.len() && frame.iter().zip(sizes).all(fits),
            BadInput,
            "shape {} is not that of a frame in {}, which has {} axes",
            Show(frame),
            self.pixels.name(),
            sizes.len()
        );
        if let (Pixels::Nv12(_), Some(rows)) = (self.pixels, frame[0].size()) {
            let fault = "an NV12 frame has three rows for every two of the picture";
            ensure!(rows % 3 == 0, BadInput, "{fault}, not {rows}");
        }
        Ok(())
    }
}
