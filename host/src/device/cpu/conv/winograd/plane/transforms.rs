//! Takes inputs and filters to their values at the 36 points, and sums back to outputs.
//!
//! The fractions of the filter transform are left to the output transform, which is done less often.

use std::ops::Range;

use pumice_core::primitive::AxisWindow;

use crate::device::cpu::{
    blocks::{Blocks, shifted},
    conv::{
        exact,
        problem::ConvTask,
        winograd::common::{energy_of, is_wild},
    },
    gemm::FloatPanel,
    image::Image,
    simd::{Simd, Vector},
    span::{Grid, GridMut, Span, SpanMut},
};

/// The outputs, and the inputs, along a tile's side.
pub const OUTPUTS: usize = 4;
pub const INPUTS: usize = 6;
pub const POINTS: usize = INPUTS * INPUTS;
/// The vectors of output channels that are worked on together.
pub const VECTORS: usize = 2;

/// Where tiles are, in the images and in a task's scratch.
pub struct PlaneTiles {
    /// With the channels of one group.
    pub input: Image,
    pub windows: [AxisWindow; 2],
    /// The input channels, in chunks that are multiplied together, and the room for one.
    pub channels: Blocks,
    pub chunk: usize,
    /// From one point to the next in `[chunk, point, tile, channel]` inputs, `[point, tile, column]`
    /// sums and `[point, channel, column]` filters.
    pub input_stride: usize,
    pub sum_stride: usize,
    pub filter_stride: usize,
}

impl PlaneTiles {
    /// A tile's image, and its first output line and pixel.
    #[inline(always)]
    pub fn corner(&self, tile: usize) -> [usize; 3] {
        let [down, across] = self.windows.map(|window| window.output.div_ceil(OUTPUTS));
        [tile / across / down, tile / across % down * OUTPUTS, tile % across * OUTPUTS]
    }

    /// The numbers, among those of all images, of up to `count` output pixels from one on.
    #[inline(always)]
    pub fn pixels(&self, [image, y, x]: [usize; 3], count: usize) -> Range<usize> {
        let [height, width] = self.windows.map(|window| window.output);
        let first = (image * height + y) * width;
        first + x..first + width.min(x + count)
    }

    #[inline(always)]
    pub fn transform_inputs<S: Simd>(
        &self,
        simd: S,
        (task, group): (&ConvTask, usize),
        padding: Span,
        tiles: Range<usize>,
        transformed: SpanMut,
    ) {
        let (input, interrupt) = (task.elements.skip(group * self.input.channels), task.interrupt);
        let ([down, across], count) = (self.windows, self.input.channels);
        for (slot, tile) in interrupt.each(tiles, POINTS * count).enumerate() {
            let [image, top, left] = self.corner(tile);
            let mut pixels = [[padding.part(0, count).as_ptr(); INPUTS]; INPUTS];
            for (y, line) in pixels.iter_mut().enumerate() {
                for (x, pixel) in line.iter_mut().enumerate() {
                    // A place before the image wraps around to one beyond it.
                    let (y, x) = (down.tap(top, y) as usize, across.tap(left, x) as usize);
                    if y < down.input && x < across.input {
                        *pixel = input.part(self.input.position(image, y, x), count).as_ptr();
                    }
                }
            }
            for (chunk, channels) in self.channels.iter().enumerate() {
                let first = chunk * POINTS * self.input_stride + slot * self.chunk;
                let to =
                    transformed.grid(first, [POINTS, self.chunk], [self.input_stride as isize, 1]);
                for at in (0..channels.len()).step_by(S::LANES) {
                    let channel = channels.start + at;
                    let mut columns = [[simd.zero(); INPUTS]; INPUTS];
                    for (x, column) in columns.iter_mut().enumerate() {
                        for (y, value) in column.iter_mut().enumerate() {
                            // SAFETY: each pixel has `count` channels.
                            *value = unsafe {
                                simd.read_up_to(pixels[y][x].add(channel), count - channel)
                            };
                        }
                        *column = input_transform(simd, *column);
                    }
                    let mut to = to.as_mut_ptr().wrapping_add(at);
                    for y in 0..INPUTS {
                        let [a, b, c, d, e, f] = &columns;
                        for value in input_transform(simd, [a[y], b[y], c[y], d[y], e[y], f[y]]) {
                            // SAFETY: the grid has a row for each point, of whole vectors.
                            unsafe { value.write(to) };
                            to = to.wrapping_add(self.input_stride);
                        }
                    }
                }
            }
        }
    }

    /// Transforms the filters of some `channels` for the six points of one `row`.
    #[inline(always)]
    pub fn transform_filters<S: Simd>(
        &self,
        simd: S,
        panel: Grid,
        channels: Range<usize>,
        row: usize,
        transformed: SpanMut,
    ) {
        let (count, width) = (self.input.channels, panel.columns());
        assert!(panel.rows() == 9 * count && channels.end <= count);
        let to =
            transformed.grid(0, [INPUTS, channels.len() * width], [self.filter_stride as isize, 1]);
        let from = panel.slice_rows(channels.start..panel.rows());
        // SAFETY: the panel has nine taps of `count` rows, and `to` has room for the channels.
        unsafe {
            match (width / S::LANES, row) {
                (1, 0 | 5) => filter_row::<S, 1, false>(simd, from, count, row, to),
                (1, _) => filter_row::<S, 1, true>(simd, from, count, row, to),
                (_, 0 | 5) => filter_row::<S, VECTORS, false>(simd, from, count, row, to),
                _ => filter_row::<S, VECTORS, true>(simd, from, count, row, to),
            }
        }
    }

    #[inline(always)]
    pub fn transform_outputs<S: Simd>(
        &self,
        simd: S,
        task: &ConvTask,
        sums: Span,
        tiles: Range<usize>,
        panel: &FloatPanel,
    ) {
        let (finishing, columns) =
            (&task.finishing, shifted(&panel.columns, panel.group * task.problem.weights.n));
        let (width, bias) = (panel.weights.columns(), panel.bias);
        let vectors = width / S::LANES;
        for (slot, tile) in tiles.enumerate() {
            let [image, top, left] = self.corner(tile);
            let from = sums.grid(slot * width, [POINTS, width], [self.sum_stride as isize, 1]);
            let mut reduced = [[[simd.zero(); OUTPUTS]; INPUTS]; VECTORS];
            for (vector, reduced) in reduced.iter_mut().enumerate().take(vectors) {
                for (x, column) in reduced.iter_mut().enumerate() {
                    let mut values = [simd.zero(); INPUTS];
                    for (y, value) in values.iter_mut().enumerate() {
                        let at = (y * INPUTS + x) * self.sum_stride + vector * S::LANES;
                        // SAFETY: the grid has a row for each point, of whole vectors.
                        *value = unsafe { simd.read(from.as_ptr().add(at)) };
                    }
                    *column = output_transform(simd, values, simd.zero());
                }
            }
            let (height, mut energy) = (OUTPUTS.min(self.windows[0].output - top), simd.zero());
            for y in 0..height {
                let pixels = self.pixels([image, top + y, left], OUTPUTS);
                let fused = finishing.fused(pixels.clone(), columns.clone());
                let output = finishing.sums(pixels, columns.clone());
                for (vector, [a, b, c, d, e, f]) in reduced.iter().enumerate().take(vectors) {
                    let line = [a[y], b[y], c[y], d[y], e[y], f[y]];
                    let line = output_transform(simd, line, simd.load(bias, vector * S::LANES));
                    energy = energy + energy_of(line);
                    fused.store(simd, line, output, 0, vector * S::LANES);
                }
            }
            if is_wild(energy) {
                let pixels =
                    (top..top + height).flat_map(move |y| self.pixels([image, y, left], OUTPUTS));
                exact::redo(task, pixels, panel);
            }
        }
    }
}

/// Fills `to`, which has a row for each point of one `row` of a tile. Only the rows for ±1 and ±2
/// are `MIXED` from all three lines of a filter.
///
/// # Safety
///
/// `from` must have `WIDTH` vectors in each row, and `to` that for each of some channels. For each
/// of those, `from` must have a row for each tap, `tap_rows` apart.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices are addresses too")]
unsafe fn filter_row<S: Simd, const WIDTH: usize, const MIXED: bool>(
    simd: S,
    from: Grid,
    tap_rows: usize,
    row: usize,
    to: GridMut,
) {
    let point = simd.splat([0.0, 1.0, -1.0, 2.0, -2.0, 0.0][row]);
    let (stride, point_stride) = (from.row_stride() as usize, to.row_stride() as usize);
    let tap = tap_rows * stride;
    let first = from.as_ptr().wrapping_add(if row == 5 { 6 * tap } else { 0 });
    let (two, minus_two, four) = (simd.splat(2.0), simd.splat(-2.0), simd.splat(4.0));
    for channel in 0..to.columns() / (WIDTH * S::LANES) {
        // SAFETY: the caller vouches for both grids.
        unsafe {
            let mut taps = [[simd.zero(); 3]; WIDTH];
            for x in 0..3 {
                for vector in 0..WIDTH {
                    let top = first.add(channel * stride + x * tap + vector * S::LANES);
                    taps[vector][x] = match MIXED {
                        true => simd
                            .read(top.add(6 * tap))
                            .mul_add(point, simd.read(top.add(3 * tap)))
                            .mul_add(point, simd.read(top)),
                        false => simd.read(top),
                    };
                }
            }
            let mut points = [[simd.zero(); INPUTS]; WIDTH];
            for vector in 0..WIDTH {
                let [a, b, c] = taps[vector];
                let (near, far) = (a + c, c.mul_add(four, a));
                points[vector] =
                    [a, near + b, near - b, b.mul_add(two, far), b.mul_add(minus_two, far), c];
            }
            for point in 0..INPUTS {
                for vector in 0..WIDTH {
                    let at = point * point_stride + (channel * WIDTH + vector) * S::LANES;
                    points[vector][point].write(to.as_mut_ptr().add(at));
                }
            }
        }
    }
}

/// Along one axis, for the points 0, ±1, ±2 and infinity.
#[inline(always)]
fn input_transform<S: Simd>(
    simd: S,
    [a, b, c, d, e, f]: [S::Vector; INPUTS],
) -> [S::Vector; INPUTS] {
    let (four, minus_four) = (simd.splat(4.0), simd.splat(-4.0));
    let (near_even, near_odd) = (c.mul_add(minus_four, e), b.mul_add(minus_four, d));
    let (far_even, far_odd) = (e - c, d - b);
    [
        (a - c).mul_add(four, far_even),
        near_even + near_odd,
        near_even - near_odd,
        far_odd.mul_add(simd.splat(2.0), far_even),
        far_odd.mul_add(simd.splat(-2.0), far_even),
        far_odd.mul_add(minus_four, f - d),
    ]
}

#[inline(always)]
fn output_transform<S: Simd>(
    simd: S,
    [a, b, c, d, e, f]: [S::Vector; INPUTS],
    bias: S::Vector,
) -> [S::Vector; OUTPUTS] {
    let sixth = simd.splat(-1.0 / 6.0);
    let (near_even, near_odd) = ((b + c).mul_add(sixth, bias), (b - c).mul_add(sixth, bias));
    let (far_even, far_odd) = (d + e, d - e);
    [
        far_even.mul_add(simd.splat(1.0 / 24.0), a.mul_add(simd.splat(0.25), near_even)),
        far_odd.mul_add(simd.splat(1.0 / 12.0), near_odd),
        far_even.mul_add(simd.splat(1.0 / 6.0), near_even),
        far_odd.mul_add(simd.splat(1.0 / 3.0), near_odd + f),
    ]
}
