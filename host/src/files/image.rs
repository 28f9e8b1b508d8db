//! From a picture to the tensor that a model takes.

use pumice_core::{
    Result, bail, ensure,
    model::{Dimension, Role, TensorSpec},
    primitive::Pixels,
    tensor::{Bytes, Shape, Tensor, zeroed_bytes},
};

use super::{Picture, frame, picture::Taps};

const MAX_SIDE: usize = 1 << 15;

/// Where the channels are among a tensor's axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageLayout {
    /// Before the rows and columns: NCHW.
    ChannelsFirst,
    /// After them: NHWC.
    ChannelsLast,
}

/// What to do where a picture's proportions are not the tensor's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ImageFit {
    /// Resize all of it.
    #[default]
    Stretch,
    /// Resize its centre: this share of the largest part that has the tensor's proportions. Resizing
    /// to 256 and cropping to 224, as for ImageNet, is 0.875.
    Crop(f64),
}

/// How to make a tensor of a [`Picture`]. An element is `(sample ÷ 255 × range − mean) ÷ std`.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageOptions {
    /// Height and width. By default, those that the model fixes, or else the picture's.
    pub size: Option<[usize; 2]>,
    /// By default, told by which of the model's axes has 1, 3 or 4 entries.
    pub layout: Option<ImageLayout>,
    /// What to do where the proportions differ.
    pub fit: ImageFit,
    /// Whether blue comes first.
    pub bgr: bool,
    /// The value of white. By default 1 for floats and 255 for integers.
    pub range: Option<f32>,
    /// For the first three channels, in the tensor's order.
    pub mean: [f32; 3],
    /// For the first three channels, in the tensor's order.
    pub std: [f32; 3],
}

impl Default for ImageOptions {
    fn default() -> Self {
        let (fit, mean, std) = (ImageFit::Stretch, [0.0; 3], [1.0; 3]);
        Self { size: None, layout: None, fit, bgr: false, range: None, mean, std }
    }
}

impl ImageOptions {
    /// The mean of ImageNet's red, green and blue, from 0 to 1.
    pub const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
    /// Their standard deviation.
    pub const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];
}

/// The shape of the tensor to make, and what its axes are.
struct ImageShape {
    shape: Shape,
    layout: ImageLayout,
    channels: usize,
    size: [usize; 2],
}

impl Picture {
    /// The picture as an input for `spec`, with a note of how it was made.
    ///
    /// One channel is the picture's luma, three drop its alpha, and axes in front have one entry.
    /// An input that takes a camera's frames gets one in its format.
    pub fn to_tensor(&self, spec: &TensorSpec, options: &ImageOptions) -> Result<Tensor> {
        if let Role::Frame(frame) = spec.role {
            return self.to_frame(spec, frame.pixels, options);
        }
        let ImageShape { shape, layout, channels, size } = ImageShape::choose(self, spec, options)?;
        let (name, dtype) = (&spec.name, spec.dtype);
        let range = options.range.unwrap_or(if dtype.is_float() { 1.0 } else { 255.0 });
        let (lowest, highest) = dtype.range();
        let [rows, columns] = self.taps(size, options.fit)?;

        let mut bytes = zeroed_bytes(shape.count() * dtype.size())?;
        let pixels = rows.iter().flat_map(|row| columns.iter().map(|at| self.sample(row, at)));
        for (pixel, [red, green, blue, alpha]) in pixels.enumerate() {
            let samples = match (channels, options.bgr) {
                (1, _) => [0.299 * red + 0.587 * green + 0.114 * blue; 4],
                (_, true) => [blue, green, red, alpha],
                (_, false) => [red, green, blue, alpha],
            };
            for (channel, sample) in samples.into_iter().take(channels).enumerate() {
                let mean = options.mean.get(channel).unwrap_or(&0.0);
                let std = options.std.get(channel).unwrap_or(&1.0);
                let value = f64::from((sample / 255.0 * range - mean) / std);
                let value = if dtype.is_float() { value } else { value.round() };
                let fits = (lowest.to_f64()..=highest.to_f64()).contains(&value);
                ensure!(fits, BadInput, "a pixel scales to {value}, which does not fit {dtype}");
                let position = match layout {
                    ImageLayout::ChannelsFirst => channel * size[0] * size[1] + pixel,
                    ImageLayout::ChannelsLast => pixel * channels + channel,
                };
                let element = &dtype.encode(value.into()).to_le_bytes()[..dtype.size()];
                bytes[position * element.len()..][..element.len()].copy_from_slice(element);
            }
        }

        let [height, width] = self.size();
        let change = match options.fit {
            ImageFit::Crop(_) => "cropped to",
            ImageFit::Stretch if size != [height, width] => "resized to",
            ImageFit::Stretch => "as",
        };
        let colours = if options.bgr { "BGRA" } else { "RGBA" };
        let colours = if channels == 1 { "grey" } else { &colours[..channels] };
        let scaling = match (options.mean, options.std) {
            ([0.0, 0.0, 0.0], [1.0, 1.0, 1.0]) => String::new(),
            (mean, std) => format!(", less {mean:?}, over {std:?}"),
        };
        log::info!(
            "input `{name}` is a {width}x{height} image {change} {dtype} {shape}: {colours} from 0 \
             to {range}{scaling}"
        );
        Tensor::from_bytes(dtype, &shape, Bytes::new(bytes))
    }

    fn to_frame(
        &self,
        spec: &TensorSpec,
        pixels: Pixels,
        options: &ImageOptions,
    ) -> Result<Tensor> {
        ensure!(
            (options.mean, options.std) == ([0.0; 3], [1.0; 3]),
            BadOption,
            "a frame is not scaled; the model scales it, by `frame_mean` and `frame_std`"
        );
        let mut options = options.clone();
        options.layout = Some(ImageLayout::ChannelsLast);
        options.bgr |= pixels == Pixels::Bgr;
        let mut spec = TensorSpec { role: Role::Elements, ..spec.clone() };
        let Some(encoding) = pixels.encoding() else { return self.to_tensor(&spec, &options) };

        // Neighbours share their chroma, so the sides are even.
        let [height, width] = options.size.unwrap_or(self.size()).map(|it| it.next_multiple_of(2));
        spec.dims = Some([height, width, 3].map(Dimension::Fixed).into());
        let rgb = self.to_tensor(&spec, &options)?;
        log::info!("that is then made a frame in {}", pixels.name());
        frame::encode(&rgb, pixels, encoding)
    }

    fn taps(&self, size: [usize; 2], fit: ImageFit) -> Result<[Vec<Taps>; 2]> {
        let whole = self.size().map(|length| length as f64);
        let kept = match fit {
            ImageFit::Stretch => whole,
            ImageFit::Crop(share) => {
                let is_share = share > 0.0 && share <= 1.0;
                ensure!(is_share, BadOption, "a crop must be above 0 and at most 1, not {share}");
                let scale = (whole[0] / size[0] as f64).min(whole[1] / size[1] as f64);
                size.map(|count| count as f64 * scale * share)
            }
        };
        Ok([0, 1].map(|axis| {
            let start = (whole[axis] - kept[axis]) / 2.0;
            Taps::spread(start..start + kept[axis], self.size()[axis], size[axis])
        }))
    }
}

impl ImageShape {
    fn choose(picture: &Picture, spec: &TensorSpec, options: &ImageOptions) -> Result<Self> {
        use ImageLayout::{ChannelsFirst, ChannelsLast};
        let name = &spec.name;
        let sizes: Vec<Option<usize>> = match &spec.dims {
            Some(dims) => dims.iter().map(Dimension::size).collect(),
            None => vec![None; 4],
        };
        let is_colour = |size| matches!(size, Some(1 | 3 | 4));
        let (layout, channels, fixed) = match (&*sizes, options.layout) {
            (&[height, width], _) => (ChannelsFirst, Some(1), [height, width]),
            (&[.., h, w, c], Some(ChannelsLast)) => (ChannelsLast, c, [h, w]),
            (&[.., h, w, c], None) if is_colour(c) && !is_colour(h) => (ChannelsLast, c, [h, w]),
            (&[.., c, h, w], _) => (ChannelsFirst, c, [h, w]),
            _ => bail!(BadInput, "input `{name}` is {spec}, which is not an image's shape"),
        };
        let channels = channels.unwrap_or(3);

        let own = picture.size();
        let in_proportion = |given: usize, axis: usize| {
            ((given as f64 * own[axis] as f64 / own[1 - axis] as f64).round() as usize).max(1)
        };
        let size = options.size.unwrap_or_else(|| match fixed {
            [Some(height), Some(width)] => [height, width],
            [Some(height), None] => [height, in_proportion(height, 1)],
            [None, Some(width)] => [in_proportion(width, 0), width],
            [None, None] => own,
        });
        let [height, width] = size;
        let is_sane = size.iter().all(|side| (1..=MAX_SIDE).contains(side));
        ensure!(is_sane, BadInput, "an image cannot be made {width}x{height} for input `{name}`");

        let last = match layout {
            ChannelsFirst => [channels, height, width],
            ChannelsLast => [height, width, channels],
        };
        let mut all = vec![1; sizes.len()];
        all.iter_mut().rev().zip(last.into_iter().rev()).for_each(|(axis, size)| *axis = size);
        let shape = Shape::new(&all)?;
        ensure!(
            is_colour(Some(channels)) && spec.admits(&shape),
            BadInput,
            "input `{name}` is {spec}, which one {width}x{height} image of 1, 3 or 4 channels does \
             not fit"
        );
        Ok(Self { shape, layout, channels, size })
    }
}
