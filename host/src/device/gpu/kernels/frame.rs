//! Camera frames.

use pumice_core::primitive::{Frame, Pixels, Planes};

use super::{GpuKernel, KernelBuilder};
use crate::device::gpu::launch::{Arguments, Dispatch, Recipe, Series};

pub fn prepare(builder: &mut KernelBuilder, frame: Frame) -> GpuKernel {
    let (pixels, encoding) = (frame.pixels, frame.pixels.encoding());
    let variant = builder.variant(Recipe::new("frame").flag("YCBCR", encoding.is_some()));
    GpuKernel::new(move |layouts| {
        let (bytes, crop) = (&layouts.operands[0], &layouts.operands[1]);
        let mut arguments = Arguments::new(layouts);
        arguments.operands(0..2).output(0).fault().ints(frame.size);
        // Bytes that their crop describes have a length in the place of sides and planes.
        if let [length] = bytes.shape[..] {
            arguments.ints([Frame::LIMIT; 2]).int(length).stride(bytes, 0).unused(6);
        } else {
            let Planes { first, pitch, step, colour_step, chroma, chroma_pitch } =
                pixels.planes(bytes);
            arguments.ints(pixels.sides(&bytes.shape)).unused(2);
            arguments.ints([first, pitch, step, colour_step, chroma, chroma_pitch]);
        }
        arguments.axis(crop, 0).int(frame.letterbox.map_or(-1, i32::from));
        arguments.ints([pixels.chroma_shift(), usize::from(pixels == Pixels::Bgr), Frame::LIMIT]);
        arguments.floats(encoding.map(|it| it.to_rgb()).unwrap_or_default().into_iter().flatten());
        Dispatch::threads(&variant, frame.size[0] * frame.size[1], &mut arguments).map(Series::from)
    })
}
