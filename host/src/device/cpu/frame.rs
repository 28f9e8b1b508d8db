//! Samples a camera frame, a strip of columns at a time.

use std::ops::Range;

use pumice_core::{
    Interrupt,
    primitive::{Frame, Pixels, Planes},
};

use super::{
    blocks::pieces,
    job::{Divisible, Job, Memory},
    kernel::CpuKernel,
    machine::Machine,
    span::Span,
};

/// The columns whose taps are worked out at once.
const STRIP: usize = 128;

/// Red, green, blue, and a lane that fills the vector.
type Colour = [f32; 4];

pub fn frame(machine: Machine, frame: Frame) -> CpuKernel {
    CpuKernel::new(move |layouts| {
        let (picture, numbers, machine) =
            (layouts.operands[0].clone(), layouts.operands[1].clone(), machine.clone());
        let ([width, height], unit) = (frame.size, machine.unit);
        Ok(Job::new("frame", move |memory, interrupt| {
            let number = |at| memory.operands[1].cast::<i32>().get(numbers.position(&[at])).into();
            let given = &mut [0; Frame::DESCRIPTION][..numbers.shape[0]];
            given.iter_mut().enumerate().for_each(|(at, given)| *given = number(at));
            let (crop, mut planes) = frame.locate(&picture, given)?;
            planes.first += picture.offset as isize;
            planes.chroma += picture.offset as isize;
            let work = |memory: &Memory, rows: Range<usize>, interrupt: &Interrupt| {
                let (reader, output) =
                    (Reader::new(frame.pixels, planes, memory), memory.output.cast::<[f32; 3]>());
                let border = [f32::from(frame.letterbox.unwrap_or(0)); 4];
                for strip in interrupt.each(pieces(0..width, STRIP), 32 * STRIP) {
                    let columns: [_; STRIP] =
                        std::array::from_fn(|at| frame.taps(&crop, 0, strip.start + at));
                    for y in interrupt.each(rows.clone(), 32 * STRIP) {
                        let (rows, to) =
                            (frame.taps(&crop, 1, y), output.skip(y * width).slice(strip.clone()));
                        unit.with_avx2(
                            #[inline(always)]
                            || {
                                for (at, &columns) in columns[..strip.len()].iter().enumerate() {
                                    let mut colour = border;
                                    if let Some((([top, bottom], down), (columns, across))) =
                                        rows.zip(columns)
                                    {
                                        let (above, below) = (
                                            reader.between(top, columns, across),
                                            reader.between(bottom, columns, across),
                                        );
                                        colour = blend(above, below, down);
                                    }
                                    to.set(at, [colour[0], colour[1], colour[2]]);
                                }
                            },
                        );
                    }
                }
            };
            let all = Divisible { count: height, grain: 8, cycles: width * height * 16 };
            // SAFETY: each part has rows of its own.
            unsafe { memory.share(&machine, all, interrupt, &work) };
            Ok(())
        }))
    })
}

struct Reader<'a> {
    bytes: Span<'a, u8>,
    pixels: Pixels,
    planes: Planes,
    /// Unless the pixels are RGB: what luma, Cb and Cr each add to a colour, and what is added to all.
    factors: [Colour; 4],
}

impl<'a> Reader<'a> {
    fn new(pixels: Pixels, mut planes: Planes, memory: &Memory<'a>) -> Self {
        if pixels == Pixels::Bgr {
            planes.first += 2 * planes.colour_step;
            planes.colour_step = -planes.colour_step;
        }
        let [red, green, blue] = pixels.encoding().map(|it| it.to_rgb()).unwrap_or_default();
        let factors = [0, 1, 2, 3].map(|at| [red[at], green[at], blue[at], 0.0]);
        Self { bytes: memory.operands[0], pixels, planes, factors }
    }

    #[inline(always)]
    fn colour(&self, row: usize, column: usize) -> Colour {
        let places = self.planes.samples(self.pixels, row, column);
        let sample = |at: usize| f32::from(self.bytes.get(places[at] as usize));
        if self.pixels.encoding().is_none() {
            return [sample(0), sample(1), sample(2), 0.0];
        }
        let ([y, u, v, offset], luma, cb, cr) = (self.factors, sample(0), sample(1), sample(2));
        let mut colour = offset;
        for lane in 0..colour.len() {
            colour[lane] =
                (y[lane] * luma + u[lane] * cb + v[lane] * cr + offset[lane]).clamp(0.0, 255.0);
        }
        colour
    }

    #[inline(always)]
    fn between(&self, row: usize, [left, right]: [usize; 2], share: f32) -> Colour {
        blend(self.colour(row, left), self.colour(row, right), share)
    }
}

#[inline(always)]
fn blend(mut first: Colour, second: Colour, share: f32) -> Colour {
    for (lane, other) in first.iter_mut().zip(second) {
        *lane += (other - *lane) * share;
    }
    first
}
