use core::array;

use super::call::{Elements, Loops};
use crate::primitive::{Frame, Pixels, Planes};

pub fn frame(frame: Frame) -> Loops {
    Loops::fallible(move |call| {
        let (bytes, numbers, output) = (call.operand(0), call.operand(1), call.output(0));
        let numbers: heapless::Vec<_, { Frame::DESCRIPTION }> =
            (0..numbers.shape[0]).map(|at| numbers.at(&[at]).to_i64()).collect();
        let (crop, planes) = frame.locate(&bytes, &numbers)?;
        let read = reader(frame.pixels, planes, bytes);
        let taps = |axis, at| frame.taps(&crop, axis, at);
        for y in call.steps(0..frame.size[1]) {
            let rows = taps(1, y);
            for x in call.steps(0..frame.size[0]) {
                let colour = match rows.zip(taps(0, x)) {
                    Some(((rows, down), (columns, across))) => blend(
                        rows.map(|row| blend(columns.map(|column| read(row, column)), across)),
                        down,
                    ),
                    None => [frame.letterbox.unwrap_or(0).into(); 3],
                };
                let pixel = output.lane(&[y, x], 2);
                (0..3).for_each(|channel| {
                    output.buffer.write(pixel.position(channel), colour[channel].to_le_bytes())
                });
            }
        }
        Ok(())
    })
}

/// Gives the red, green and blue at a row and a column.
fn reader(pixels: Pixels, planes: Planes, bytes: Elements) -> impl Fn(usize, usize) -> [f32; 3] {
    let to_rgb = pixels.encoding().map(|encoding| encoding.to_rgb());
    let byte = move |at| f32::from(bytes.buffer.read::<1>(bytes.offset.wrapping_add_signed(at))[0]);
    move |row, column| match (planes.samples(pixels, row, column).map(byte), to_rgb) {
        ([luma, cb, cr], Some(to_rgb)) => {
            to_rgb.map(|[y, u, v, offset]| (y * luma + u * cb + v * cr + offset).clamp(0.0, 255.0))
        }
        ([blue, green, red], None) if pixels == Pixels::Bgr => [red, green, blue],
        (rgb, None) => rgb,
    }
}

fn blend([a, b]: [[f32; 3]; 2], share: f32) -> [f32; 3] {
    array::from_fn(|channel| a[channel] + (b[channel] - a[channel]) * share)
}
