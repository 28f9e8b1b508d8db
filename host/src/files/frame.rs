//! From a picture to the frame that a camera would give of it.

use std::iter::zip;

use pumice_core::{
    Result,
    model::{Dimension, Role, TensorSpec},
    primitive::{Pixels, YCbCr},
    tensor::{Bytes, Shape, Tensor},
};

use super::{ImageLayout, ImageOptions, Picture};

impl Picture {
    /// As [`Self::to_tensor`], for an input that takes frames of these `pixels`.
    pub(super) fn to_frame(
        &self,
        spec: &TensorSpec,
        pixels: Pixels,
        options: &ImageOptions,
    ) -> Result<Tensor> {
        let mut options = options.clone();
        options.layout = Some(ImageLayout::ChannelsLast);
        options.bgr |= pixels == Pixels::Bgr;
        let mut spec = TensorSpec { role: Role::Elements, ..spec.clone() };
        let Some(encoding) = pixels.encoding() else { return self.to_tensor(&spec, &options) };

        // Neighbours share their chroma, so the sides are even.
        let [height, width] = options.size.unwrap_or(self.size()).map(|it| it.next_multiple_of(2));
        spec.dims = Some([height, width, 3].map(Dimension::Fixed).into());
        let rgb = self.to_tensor(&spec, &options)?.to_vec::<u8>();
        let samples: Vec<_> = rgb.as_chunks().0.iter().map(encoder(encoding)).collect();
        let luma = samples.iter().map(|sample| sample[0]);
        // Cb for an even column and Cr for an odd one, over its pair of columns in these two rows.
        let chroma = |rows: [usize; 2], column: usize| {
            let pairs = rows.map(|row| &samples[row * width + (column & !1)..][..2]);
            pairs.into_iter().flatten().map(|sample| sample[1 + column % 2]).sum::<f32>() / 4.0
        };
        let (shape, values): (_, Vec<f32>) = if let Pixels::Nv12(_) = pixels {
            let plane = (0..height / 2 * width).map(|at| (at / width * 2, at % width));
            let plane = plane.map(|(row, column)| chroma([row, row + 1], column));
            (Shape::new(&[height / 2 * 3, width])?, luma.chain(plane).collect())
        } else {
            let between = (0..height * width).map(|at| chroma([at / width; 2], at % width));
            let pairs = zip(luma, between).flat_map(<[f32; 2]>::from);
            (Shape::new(&[height, width, 2])?, pairs.collect())
        };
        let bytes: Vec<_> = values.into_iter().map(|value| value.round() as u8).collect();
        Tensor::from_bytes(spec.dtype, &shape, Bytes::new(bytes))
    }
}

/// What turns red, green and blue into luma, Cb and Cr: the inverse of [`YCbCr::to_rgb`].
fn encoder(encoding: YCbCr) -> impl Fn(&[u8; 3]) -> [f32; 3] {
    let rows @ [[gain, _, from_cr, _], [_, green_cb, green_cr, _], [_, from_cb, ..]] =
        encoding.to_rgb();
    let (of_red, of_blue) = (-green_cr / from_cr, -green_cb / from_cb);
    move |rgb| {
        let [red, green, blue] = [0, 1, 2].map(|at| f32::from(rgb[at]) - rows[at][3]);
        let grey = (green + of_red * red + of_blue * blue) / (1.0 + of_red + of_blue);
        [grey / gain, (blue - grey) / from_cb, (red - grey) / from_cr]
    }
}
