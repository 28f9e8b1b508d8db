//! Decoding image files, and sampling them at another size.
//!
//! PNG and JPEG do not go through `image`, which wraps the same decoders but fills a JPEG that is cut short with grey.

use std::{io::Cursor, ops::Range};

use ::image::{ImageDecoder, ImageFormat, ImageReader};
use pumice_core::{Limits, Result, ensure, error, tensor::zeroed_bytes};
use zune_jpeg::{
    JpegDecoder,
    zune_core::{colorspace::ColorSpace, options::DecoderOptions},
};

const ORIENTATION_TAG: u16 = 0x0112;

/// A decoded image, seen upright as its Exif orientation says.
#[derive(Clone, Debug)]
pub struct Picture {
    /// Rows of pixels of channels of big-endian samples.
    bytes: Vec<u8>,
    /// Height and width as stored.
    stored: [usize; 2],
    /// Grey, grey with alpha, RGB or RGBA.
    channels: usize,
    sample_size: usize,
    /// From 1 to 8.
    orientation: u16,
}

/// The source pixels along one axis that make up one pixel of the result.
pub(super) struct Taps {
    first: usize,
    weights: Vec<f32>,
}

impl Picture {
    /// Decodes a PNG, JPEG, WebP, BMP or Netpbm file. `None` if `file` starts as none of those do.
    pub fn decode(file: &[u8], limits: &Limits) -> Option<Result<Self>> {
        Some(match ::image::guess_format(file).ok()? {
            ImageFormat::Png => Self::decode_png(file, limits),
            ImageFormat::Jpeg => Self::decode_jpeg(file, limits),
            ImageFormat::WebP => Self::decode_as(ImageFormat::WebP, "WebP", file, limits),
            ImageFormat::Bmp => Self::decode_as(ImageFormat::Bmp, "BMP", file, limits),
            ImageFormat::Pnm => Self::decode_as(ImageFormat::Pnm, "Netpbm", file, limits),
            _ => return None,
        })
    }

    fn decode_as(format: ImageFormat, name: &str, file: &[u8], limits: &Limits) -> Result<Self> {
        let damaged = |why| error!(BadInput, "the {name} file is damaged: {why}");
        let mut decoder =
            ImageReader::with_format(Cursor::new(file), format).into_decoder().map_err(damaged)?;
        let ((width, height), colour) = (decoder.dimensions(), decoder.color_type());
        let channels = usize::from(colour.channel_count());
        let sample_size = usize::from(colour.bytes_per_pixel()) / channels;
        let (stored, exif) =
            ([height as usize, width as usize], decoder.exif_metadata().map_err(damaged)?);
        // Some WebP writers keep the heading that Exif has in a JPEG file.
        let exif = exif.as_deref().map(|it| it.strip_prefix(b"Exif\0\0").unwrap_or(it));
        let mut picture = Self::blank(stored, channels, sample_size, exif, limits)?;
        decoder.read_image(&mut picture.bytes).map_err(damaged)?;
        if sample_size == 2 {
            let samples = picture.bytes.as_chunks_mut().0.iter_mut();
            samples.for_each(|sample| *sample = u16::from_ne_bytes(*sample).to_be_bytes());
        }
        Ok(picture)
    }

    /// Any colour type and depth.
    fn decode_png(file: &[u8], limits: &Limits) -> Result<Self> {
        let damaged = |why| error!(BadInput, "the PNG file is damaged: {why}");
        let mut decoder = png::Decoder::new(Cursor::new(file));
        decoder.set_transformations(png::Transformations::EXPAND);
        let mut reader = decoder.read_info().map_err(damaged)?;
        let (info, (colour, depth)) = (reader.info(), reader.output_color_type());
        let stored = [info.height as usize, info.width as usize];
        let sample_size = if depth == png::BitDepth::Sixteen { 2 } else { 1 };
        let (channels, exif) = (colour.samples(), info.exif_metadata.as_deref());
        let mut picture = Self::blank(stored, channels, sample_size, exif, limits)?;
        reader.next_frame(&mut picture.bytes).map_err(damaged)?;
        Ok(picture)
    }

    /// Baseline or progressive.
    fn decode_jpeg(file: &[u8], limits: &Limits) -> Result<Self> {
        let damaged = |why| error!(BadInput, "the JPEG file is damaged: {why}");
        let options = DecoderOptions::default()
            .set_max_width(usize::MAX)
            .set_max_height(usize::MAX)
            // Otherwise a file that is cut short ends in grey.
            .set_strict_mode(true)
            .jpeg_set_out_colorspace(ColorSpace::RGB);
        let mut decoder = JpegDecoder::new_with_options(Cursor::new(file), options);
        decoder.decode_headers().map_err(damaged)?;
        let (width, height) = decoder.dimensions().unwrap_or_default();
        let channels = decoder.output_colorspace().map_or(3, |space| space.num_components());
        let mut picture =
            Self::blank([height, width], channels, 1, decoder.exif().map(|e| &**e), limits)?;
        decoder.decode_into(&mut picture.bytes).map_err(damaged)?;
        Ok(picture)
    }

    /// The height and the width.
    pub fn size(&self) -> [usize; 2] {
        let [rows, columns] = self.stored;
        if self.orientation >= 5 { [columns, rows] } else { [rows, columns] }
    }

    /// Red, green, blue and alpha from 0 to 255, averaged over some rows and columns.
    pub(super) fn sample(&self, rows: &Taps, columns: &Taps) -> [f32; 4] {
        let mut sum = [0.0; 4];
        for (row, row_weight) in (rows.first..).zip(&rows.weights) {
            for (column, weight) in (columns.first..).zip(&columns.weights) {
                let pixel = self.pixel(row, column);
                sum = std::array::from_fn(|at| sum[at] + pixel[at] * weight * row_weight);
            }
        }
        sum
    }

    fn blank(
        stored: [usize; 2],
        channels: usize,
        sample_size: usize,
        exif: Option<&[u8]>,
        limits: &Limits,
    ) -> Result<Self> {
        let [height, width] = stored;
        let length = [width, channels, sample_size].into_iter().fold(height, usize::saturating_mul);
        ensure!(length > 0, BadInput, "an image of {height}x{width} pixels cannot be read");
        limits.check_unpacked(&format!("{height}x{width} pixels"), length)?;
        let bytes = zeroed_bytes(length)?;
        let orientation = exif.and_then(orientation).unwrap_or(1);
        Ok(Self { bytes, stored, channels, sample_size, orientation })
    }

    fn pixel(&self, row: usize, column: usize) -> [f32; 4] {
        let [height, width] = self.stored;
        let (y, x) = if self.orientation >= 5 { (column, row) } else { (row, column) };
        let y = if matches!(self.orientation, 3 | 4 | 6 | 7) { height - 1 - y } else { y };
        let x = if matches!(self.orientation, 2 | 3 | 7 | 8) { width - 1 - x } else { x };
        let at = |channel: usize| {
            let first = ((y * width + x) * self.channels + channel) * self.sample_size;
            // A byte twice over is its 16-bit equal.
            let sample = [self.bytes[first], self.bytes[first + self.sample_size - 1]];
            f32::from(u16::from_be_bytes(sample)) / 257.0
        };
        match self.channels {
            1 => [at(0), at(0), at(0), 255.0],
            2 => [at(0), at(0), at(0), at(1)],
            3 => [at(0), at(1), at(2), 255.0],
            _ => [0, 1, 2, 3].map(at),
        }
    }
}

impl Taps {
    /// Spreads `count` pixels over the `window` of an axis of `length` pixels. The filter is a
    /// triangle that widens when shrinking: the bilinear resize that training pipelines use.
    pub fn spread(window: Range<f64>, length: usize, count: usize) -> Vec<Self> {
        let step = (window.end - window.start) / count as f64;
        let reach = step.max(1.0);
        let taps = |index: usize| {
            let centre = window.start + (index as f64 + 0.5) * step;
            let first = ((centre - reach + 0.5) as usize).min(length - 1);
            let end = ((centre + reach + 0.5) as usize).clamp(first + 1, length);
            let weight = |at: usize| (1.0 - (at as f64 + 0.5 - centre).abs() / reach).max(0.0);
            let total: f64 = (first..end).map(weight).sum();
            Self { first, weights: (first..end).map(|at| (weight(at) / total) as f32).collect() }
        };
        (0..count).map(taps).collect()
    }
}

/// Looks through the first directory of the TIFF structure that Exif data is.
fn orientation(exif: &[u8]) -> Option<u16> {
    let number = |at: usize, size: usize| {
        let (bytes, append) =
            (exif.get(at..)?.get(..size)?.iter(), |n, &b| n << 8 | usize::from(b));
        Some(if exif.starts_with(b"MM") { bytes.fold(0, append) } else { bytes.rfold(0, append) })
    };
    let directory = number(4, 4)?;
    let mut entries = (0..number(directory, 2)?).map(|index| directory + 2 + 12 * index);
    let entry = entries.find(|&entry| number(entry, 2) == Some(ORIENTATION_TAG.into()))?;
    Some(number(entry + 8, 2)? as u16).filter(|orientation| (1..=8).contains(orientation))
}
