//! The flags that say how an image becomes a tensor.

use clap::{Args, ValueEnum};
use pumice::files::{ImageFit, ImageLayout, ImageOptions};

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Images")]
pub struct ImageFlags {
    /// Width and height to resize to [default: the model's, or else the image's]
    #[arg(long, value_name = "WxH", value_parser = image_size)]
    image_size: Option<[usize; 2]>,
    /// Keep proportions and take the centre, or this share of it (0.875 for ImageNet), instead of stretching
    #[arg(long, value_name = "SHARE", num_args = 0..=1, default_missing_value = "1")]
    image_crop: Option<f64>,
    /// The order of the axes [default: told from the model's input]
    #[arg(long, value_name = "LAYOUT", ignore_case = true)]
    image_layout: Option<Axes>,
    /// Put blue first
    #[arg(long)]
    image_bgr: bool,
    /// The range of the values [default: unit for floats, byte for integers]
    #[arg(long, value_name = "SCALE")]
    image_scale: Option<Scale>,
    /// Subtract this after scaling: one number, or one for each channel
    #[arg(long, value_name = "R,G,B", value_parser = per_channel, allow_hyphen_values = true)]
    image_mean: Option<[f32; 3]>,
    /// Then divide by this: one number, or one for each channel
    #[arg(long, value_name = "R,G,B", value_parser = per_channel)]
    image_std: Option<[f32; 3]>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Axes {
    Nchw,
    Nhwc,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scale {
    /// From 0 to 1
    Unit,
    /// From 0 to 255
    Byte,
    /// From -1 to 1
    Signed,
    /// From 0 to 1, less ImageNet's mean, over its standard deviation
    Imagenet,
}

impl ImageFlags {
    pub fn options(&self) -> ImageOptions {
        let (range, mut mean, mut std) = match self.image_scale {
            None => (None, [0.0; 3], [1.0; 3]),
            Some(Scale::Unit) => (Some(1.0), [0.0; 3], [1.0; 3]),
            Some(Scale::Byte) => (Some(255.0), [0.0; 3], [1.0; 3]),
            Some(Scale::Signed) => (Some(1.0), [0.5; 3], [0.5; 3]),
            Some(Scale::Imagenet) => {
                (Some(1.0), ImageOptions::IMAGENET_MEAN, ImageOptions::IMAGENET_STD)
            }
        };
        if self.image_bgr {
            mean.reverse();
            std.reverse();
        }
        ImageOptions {
            size: self.image_size,
            layout: self.image_layout.map(|axes| match axes {
                Axes::Nchw => ImageLayout::ChannelsFirst,
                Axes::Nhwc => ImageLayout::ChannelsLast,
            }),
            fit: self.image_crop.map_or(ImageFit::Stretch, ImageFit::Crop),
            bgr: self.image_bgr,
            range,
            mean: self.image_mean.unwrap_or(mean),
            std: self.image_std.unwrap_or(std),
        }
    }
}

/// The height and the width, from `WIDTHxHEIGHT` as the option `frame_size` takes it.
fn image_size(text: &str) -> Result<[usize; 2], &'static str> {
    let (width, height) = text.split_once('x').unwrap_or((text, text));
    let size = height.parse().ok().zip(width.parse().ok());
    size.map(Into::into).ok_or("expected a width and a height, as in 640x480")
}

fn per_channel(text: &str) -> Result<[f32; 3], &'static str> {
    let number = |text: &str| text.trim().parse().ok().filter(|number: &f32| number.is_finite());
    let numbers: Option<Vec<_>> = text.split(',').map(number).collect();
    match numbers.as_deref() {
        Some(&[all]) => Ok([all; 3]),
        Some(&[first, second, third]) => Ok([first, second, third]),
        _ => Err("expected one number, or three with commas between"),
    }
}
