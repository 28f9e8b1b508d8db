//! From a picture's colours to the bytes that a camera would give of them.

use std::iter::zip;

use pumice_core::{
    Result,
    primitive::{Pixels, YCbCr},
    tensor::{Bytes, DType, Shape, Tensor},
};

/// A frame of `pixels` in this `encoding`, from `rgb` of an even height and width.
pub fn encode(rgb: &Tensor, pixels: Pixels, encoding: YCbCr) -> Result<Tensor> {
    let (height, width, rgb) = (rgb.shape()[0], rgb.shape()[1], rgb.to_vec::<u8>());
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
    Tensor::from_bytes(DType::U8, &shape, Bytes::new(bytes))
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
