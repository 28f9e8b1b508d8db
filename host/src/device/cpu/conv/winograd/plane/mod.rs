//! F(4×4, 3×3): a tile of 4 by 4 outputs from 36 products in place of 144.

mod transforms;

use std::ops::Range;

use pumice_core::primitive::AxisWindow;

use self::transforms::{INPUTS, OUTPUTS, POINTS, PlaneTiles, VECTORS};
use super::common::{PointGemm, balanced, widening_cycles};
use crate::device::cpu::{
    blocks::{Blocks, odd_lines, pieces, shifted},
    conv::problem::{ConvTask, Problem},
    elementwise::BoundEpilogue,
    gemm::{AMatrix, FloatPanel, Lookahead, MR, Upcoming, tile_cycles},
    job::{Job, Tasks},
    simd::vectorized,
    span::SpanMut,
};

/// The input channels whose filters are transformed at once.
const CHUNK: usize = 128;
/// The elements of a task's transformed inputs.
const INPUT_ELEMENTS: usize = 128 << 10;

/// The tiles of a task, which share the cost of transforming filters.
const FEWEST_TILES: usize = 5 * MR;
const MOST_TILES: usize = 10 * MR;

/// Rough cycles to transform a vector of filters, and a vector of a tile's inputs or outputs.
const FILTER_CYCLES: usize = 100;
const TILE_CYCLES: usize = 130;

/// The tiles of all images, in blocks that are transformed together.
fn tile_blocks(problem: &Problem) -> (usize, Blocks) {
    let [down, across] = problem.windows.map(|window| window.output.div_ceil(OUTPUTS));
    let tiles = problem.input.batch * down * across;
    let most =
        (INPUT_ELEMENTS / POINTS / problem.group_input().channels).clamp(FEWEST_TILES, MOST_TILES);
    (tiles, Blocks::at_most(tiles, most, 1))
}

/// The rough cycles that it takes, if it applies.
pub fn cycles(problem: &Problem) -> Option<f64> {
    let is_plain =
        |window: &AxisWindow| (window.kernel, window.stride, window.dilation) == (3, 1, 1);
    problem.windows.iter().all(is_plain).then(|| {
        let (lanes, (tiles, blocks)) = (problem.machine.unit.lanes(), tile_blocks(problem));
        let (inputs, vectors) = (problem.group_input().channels, problem.weights.n.div_ceil(lanes));
        let transform = FILTER_CYCLES + widening_cycles(problem, 9);
        let per_filter = tiles.max(MR) * POINTS / 2 + blocks.count() * transform;
        let per_tile = (inputs.div_ceil(lanes) + vectors) * TILE_CYCLES;
        (inputs * vectors) as f64 * per_filter as f64 + tiles as f64 * per_tile as f64
    })
}

pub fn plan(problem: Problem, epilogue: BoundEpilogue) -> Box<Job> {
    let (count, tiles) = tile_blocks(&problem);
    let (Problem { machine, weights, .. }, input, windows) =
        (&problem, problem.group_input(), problem.windows);
    let (lanes, width) = (machine.unit.lanes(), VECTORS * machine.unit.lanes());
    let workers = machine.workers_to_multiply(&[count, POINTS, problem.input.channels, weights.n]);
    let prefers_tiles = weights.n * FILTER_CYCLES < count * TILE_CYCLES;
    let [tiles, columns] = balanced(&problem, tiles, workers, prefers_tiles);
    let channels = Blocks::at_most(input.channels, CHUNK, lanes);
    let chunk = channels.largest().next_multiple_of(lanes);

    let [input_stride, sum_stride] = [chunk, width].map(|size| odd_lines(tiles.largest() * size));
    let filter_stride = odd_lines(chunk * width);
    let scratch = [
        channels.count() * POINTS * input_stride,
        POINTS * sum_stride,
        INPUTS * filter_stride,
        weights.float_scratch().unwrap_or(0),
        input.channels,
    ];
    let bytes = scratch.iter().sum::<usize>() * size_of::<f32>();
    let count = tiles.count() * weights.groups * columns.count();
    let tasks = Tasks { count, workers, scratch_bytes: bytes };
    let layout =
        PlaneTiles { input, windows, channels, chunk, input_stride, sum_stride, filter_stride };
    let plane =
        PlaneWinograd { layout, tiles, columns, scratch, is_streamed: problem.is_streamed() };
    // SAFETY: each task has some columns of some tiles to itself.
    unsafe { problem.into_job("conv-winograd", tasks, epilogue, move |task| plane.run(task)) }
}

struct PlaneWinograd {
    layout: PlaneTiles,
    /// There is a task for each pair of these, in each group.
    tiles: Blocks,
    columns: Blocks,
    /// The elements of transformed inputs, sums, transformed filters, a widened panel, and a pixel
    /// of padding.
    scratch: [usize; 5],
    is_streamed: bool,
}

impl PlaneWinograd {
    /// The input, output and addend that come a row of tiles after `tiles`. Each tile stands for as
    /// many consecutive pixels as it has, so that the tasks together read straight through.
    fn upcoming(&self, task: &ConvTask, tiles: Range<usize>) -> [Upcoming; 3] {
        let Problem { weights, input, windows, .. } = task.problem;
        let [down, across] = windows.map(|window| window.output.div_ceil(OUTPUTS));
        let [image, top, left] = self.layout.corner(tiles.end + across);
        if !self.is_streamed || weights.groups > 1 || image >= input.batch || down < 2 {
            return [Upcoming::NONE; 3];
        }
        let (ahead, count) = (left * OUTPUTS, tiles.len() * OUTPUTS * OUTPUTS);
        let [height, width] = windows.map(|window| window.output);
        let last = input.batch * height * width;
        let first = ((image * height + top) * width + ahead).min(last);
        let pixels = first..last.min(first + count);
        let addend = task.finishing.fused(pixels.clone(), 0..weights.n).addend;
        let start = input.position(image, top + 1, ahead);
        [
            Upcoming::within(task.elements, start, count * input.pixel_stride as usize),
            Upcoming::of_grid(task.finishing.sums(pixels, 0..weights.n)),
            addend.map_or(Upcoming::NONE, Upcoming::of_grid),
        ]
    }

    fn run(&self, task: &ConvTask) {
        let (layout, unit, weights) =
            (&self.layout, task.problem.machine.unit, &task.problem.weights);
        let block = task.index / self.columns.count();
        let (tiles, group) = (self.tiles.get(block / weights.groups), block % weights.groups);
        let columns = self.columns.get(task.index % self.columns.count());
        let [inputs, sums, filters, widened, padding] = task.scratch.parts(self.scratch);
        padding.fill(0.0);
        let (padding, all_sums) = (padding.read_only(), sums.read_only());
        vectorized!(unit, |simd| {
            layout.transform_inputs(simd, (task, group), padding, tiles.clone(), inputs);
        });
        let width = VECTORS * unit.lanes();
        let products = columns.len().div_ceil(width) * layout.channels.count() * POINTS;
        let mut images = Lookahead::new(self.upcoming(task, tiles.clone()), products);
        let firsts = columns.clone().step_by(weights.gemm.nr);
        for first in task.interrupt.each(firsts, tiles.len() * TILE_CYCLES) {
            let panel = weights.float_panel(group, first, widened);
            for part in pieces(panel.columns.clone(), width) {
                let panel = panel.part(part);
                self.multiply(task, &panel, [inputs, filters, sums], tiles.len(), &mut images);
                vectorized!(unit, |simd| {
                    layout.transform_outputs(simd, task, all_sums, tiles.clone(), &panel);
                });
            }
        }
        let mut tile = tiles.start;
        while tile < tiles.end {
            let [image, top, x] = layout.corner(tile);
            let count = (layout.windows[1].output - x).div_ceil(OUTPUTS).min(tiles.end - tile);
            for y in top..layout.windows[0].output.min(top + OUTPUTS) {
                let pixels = layout.pixels([image, y, x], count * OUTPUTS);
                task.finishing.complete(
                    pixels,
                    shifted(&columns, group * weights.n),
                    task.interrupt,
                );
            }
            tile += count;
        }
    }

    /// Sums, for every point, the transformed inputs times the transformed filters of `panel`.
    fn multiply(
        &self,
        task: &ConvTask,
        panel: &FloatPanel,
        [inputs, filters, sums]: [SpanMut; 3],
        tiles: usize,
        images: &mut Lookahead<3>,
    ) {
        let (layout, unit, weights) = (&self.layout, task.problem.machine.unit, panel.weights);
        let mut lookahead = Lookahead::new([panel.following], layout.channels.count() * POINTS);
        let cycles = POINTS * tile_cycles(tiles, layout.chunk);
        for (chunk, channels) in task.interrupt.each(layout.channels.iter(), cycles).enumerate() {
            for row in 0..INPUTS {
                vectorized!(unit, |simd| {
                    layout.transform_filters(simd, weights, channels.clone(), row, filters);
                });
                for column in 0..INPUTS {
                    let point = row * INPUTS + column;
                    let inputs = inputs.skip((chunk * POINTS + point) * layout.input_stride);
                    let gemm = PointGemm {
                        inputs: AMatrix::new(inputs, layout.chunk),
                        k: 0..channels.len(),
                        filters: filters.skip(column * layout.filter_stride),
                        sums: sums.skip(point * layout.sum_stride).matrix(tiles, weights.columns()),
                        upcoming: [lookahead.deal(), images.deal()],
                    };
                    gemm.add_chunk(unit, chunk);
                }
            }
        }
    }
}
