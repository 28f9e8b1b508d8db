//! Puts a camera frame's pre-processing in front of a model's image input.

use alloc::{format, string::String, vec, vec::Vec};

use super::{Dimension, Model, Role, TensorSpec};
use crate::{
    Result, bail, ensure,
    graph::{Builder, Node, Var},
    primitive::{Frame, Pixels, Primitive, Unary, View},
    tensor::{DType, Tensor},
};

/// Where messages and profiles say that the added nodes come from.
const ORIGIN: &str = "the camera frame";

/// How frames become a model's image input.
///
/// The input keeps its name and becomes the frame's bytes, as [`Pixels`] lays them out. A new last
/// input, `NAME.crop`, takes the rectangle to look at as four `i32`: left, top, width and height.
/// A run that leaves it out looks at the whole frame.
#[derive(Clone, Debug, PartialEq)]
pub struct Camera {
    /// The image input. `None` takes the only one with four axes and three colours.
    pub input: Option<String>,
    /// What frames hold.
    pub pixels: Pixels,
    /// The width and height to scale to, where the model leaves them open.
    pub size: Option<[usize; 2]>,
    /// If set, the crop keeps its aspect ratio and is centred on a border of this grey.
    pub letterbox: Option<u8>,
    /// Whether the model wants blue first.
    pub blue_first: bool,
    /// The model gets `(value · scale - mean) / deviation` for values from 0 to 255. `None` is 1/255
    /// for a model that takes floats, and 1 for one that takes integers.
    pub scale: Option<f32>,
    /// For each channel, in the model's order.
    pub mean: [f32; 3],
    /// For each channel, in the model's order.
    pub deviation: [f32; 3],
}

impl Default for Camera {
    fn default() -> Self {
        Self {
            input: None,
            pixels: Pixels::Rgb,
            size: None,
            letterbox: None,
            blue_first: false,
            scale: None,
            mean: [0.0; 3],
            deviation: [1.0; 3],
        }
    }
}

impl Model {
    /// The model with its image input fed from camera frames, on whichever device it runs on.
    pub fn behind_camera(&self, camera: &Camera) -> Result<Self> {
        let (index, image) = camera.image_input(&self.signature.inputs)?;
        let spec = &self.signature.inputs[index];
        let crop_name = format!("{}.crop", spec.name);
        let is_free = self.signature.inputs.iter().all(|input| input.name != crop_name);
        ensure!(is_free, BadOption, "the model already has an input `{crop_name}`");
        let size = camera.size_for(&image, &spec.name)?;
        let frame = Frame { pixels: camera.pixels, size, letterbox: camera.letterbox };

        let mut model = self.try_clone()?;
        let builder = Builder::continuing(core::mem::take(&mut model.graph.values));
        builder.set_origin(ORIGIN.into());
        // The graph takes all that `Role::Frame` and `Role::Crop` admit.
        let bytes = builder.input(DType::U8, None)?;
        let crop = builder.input(DType::I32, Some(&[None]))?;
        let pixels = camera.scaled(bytes.apply(Primitive::Frame(frame), &[crop]), spec.dtype)?;
        let batch =
            if image.channels_last { pixels } else { pixels.transpose(&[2, 0, 1]) }.unsqueeze([0]);
        let front = builder.finish(&[batch])?;

        let input = |name, dtype, sizes: &[Option<usize>], role| {
            let dims = sizes.iter().map(|size| size.map_or(Dimension::Open, Dimension::Fixed));
            TensorSpec { name, dtype, dims: Some(dims.collect()), role }
        };
        model.signature.inputs[index] =
            input(spec.name.clone(), DType::U8, frame.pixels.sizes(), Role::Frame(frame));
        model.signature.inputs.push(input(crop_name, DType::I32, &[Some(4)], Role::Crop));
        let root = &mut model.graph.root;
        let image = core::mem::replace(&mut root.inputs[index], front.root.inputs[0]);
        root.inputs.push(front.root.inputs[1]);
        let view = Primitive::View(View::OfRank(4));
        let joint = Node::new(view, front.root.outputs, vec![image], ORIGIN.into());
        root.nodes.splice(..0, front.root.nodes.into_iter().chain([joint]));
        model.graph.values = front.values;
        Ok(model)
    }
}

/// What an input that takes a batch of colour images says of them.
struct Image {
    channels_last: bool,
    /// The width and the height, where they are fixed.
    size: [Option<usize>; 2],
}

impl Image {
    fn of(spec: &TensorSpec) -> Option<Self> {
        let sizes: Vec<_> = spec.dims.as_ref()?.iter().map(Dimension::size).collect();
        let (channels_last, size) = match sizes[..] {
            [None | Some(1), Some(3), height, width] => (false, [width, height]),
            [None | Some(1), height, width, Some(3)] => (true, [width, height]),
            _ => return None,
        };
        Some(Self { channels_last, size })
    }
}

impl Camera {
    fn image_input(&self, inputs: &[TensorSpec]) -> Result<(usize, Image)> {
        let is_named =
            |spec: &TensorSpec| self.input.as_ref().is_none_or(|name| *name == spec.name);
        let named = inputs.iter().enumerate().filter(|(_, spec)| is_named(spec));
        let mut images = named.filter_map(|(index, spec)| Some((index, Image::of(spec)?)));
        let fault = match (images.next(), images.next(), &self.input) {
            (Some(image), None, _) => return Ok(image),
            (Some(_), Some(_), _) => "several inputs take images, so name the one for frames:",
            (None, _, Some(name)) => {
                &format!("{name:?} is no input for one three-colour image; the inputs are")
            }
            (None, _, None) => "no input takes one three-colour image; the inputs are",
        };
        let listed: Vec<_> =
            inputs.iter().map(|spec| format!("{:?} ({spec})", spec.name)).collect();
        bail!(BadOption, "{fault} {}", listed.join(", "))
    }

    fn size_for(&self, image: &Image, name: &str) -> Result<[usize; 2]> {
        let side = |axis: usize| match (image.size[axis], self.size.map(|size| size[axis])) {
            (Some(fixed), Some(asked)) if fixed != asked => {
                bail!(BadOption, "input {name:?} has a side of {fixed}, not {asked}")
            }
            (Some(side), _) | (None, Some(side)) => Ok(side),
            (None, None) => bail!(
                BadOption,
                "input {name:?} takes any size, so `frame_size` must say what to scale frames to"
            ),
        };
        let size @ [width, height] = [side(0)?, side(1)?];
        let fits = size.iter().all(|side| (1..=Frame::LIMIT).contains(side));
        ensure!(fits, BadOption, "cannot scale frames to {width}x{height}");
        Ok(size)
    }

    /// `[height, width, 3]` of the model's type, from RGB between 0 and 255.
    fn scaled<'g>(&self, rgb: Var<'g>, dtype: DType) -> Result<Var<'g>> {
        let builder = rgb.builder();
        let pixels = if self.blue_first { rgb.reversed(2) } else { rgb };
        let scale = self.scale.unwrap_or(if dtype.is_float() { 1.0 / 255.0 } else { 1.0 });
        let factors = self.deviation.map(|deviation| scale / deviation);
        let shifts = [0, 1, 2].map(|channel| -self.mean[channel] / self.deviation[channel]);
        ensure!(
            factors.iter().chain(&shifts).all(|number| number.is_finite()),
            BadOption,
            "the scale, mean and deviation of frames give numbers that are not finite"
        );
        let scaled = pixels * builder.constant(Tensor::new(&[3], &factors)?)
            + builder.constant(Tensor::new(&[3], &shifts)?);
        if dtype.is_float() {
            return Ok(scaled.cast(dtype));
        }
        let (lowest, highest) = dtype.range();
        Ok(scaled.unary(Unary::Round).max(lowest).min(highest).cast(dtype))
    }
}
