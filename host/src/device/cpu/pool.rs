//! Pools of any rank and type: one pass for each axis, or one for both axes of an `f32` image.

use std::{hint::select_unpredictable, ops::Range};

use bytemuck::Pod;
use pumice_core::{
    Interrupt, Result,
    primitive::{AxisWindow, Binary, Pool, PoolOp, Window},
    tensor::{DType, Layout, Order, PerAxis, try_for_each_index},
};

use super::{
    blocks::pieces,
    fold::{Divisor, Fold},
    job::{Divisible, Job, Memory},
    kernel::CpuKernel,
    machine::Machine,
    number::{float_for, number_for},
    resample::{self, FEWEST_CHANNELS},
    span::{Grid, in_pieces},
    stages::{Stages, staged},
};

/// The outputs of a line whose largest elements are followed at once.
const STRIP: usize = 256;

pub fn pool(machine: Machine, pool: Pool) -> CpuKernel {
    let kernel = of_whole_image(machine.clone(), pool.clone());
    // Places count from the start of the image, which a band does not know.
    if pool.op == PoolOp::ArgMax {
        return kernel;
    }
    kernel.padded_by(move |padding| {
        let window = Window { padding, ..pool.window.clone() };
        of_whole_image(machine.clone(), Pool { window, ..pool.clone() })
    })
}

fn of_whole_image(machine: Machine, pool: Pool) -> CpuKernel {
    let wants_places = pool.op == PoolOp::ArgMax;
    // With channels side by side, no stride or edge of a window breaks up a vector.
    let is_by_pixel = move |layout: &Layout| layout.shape[1] >= FEWEST_CHANNELS && !wants_places;
    let kernel = staged("pool", machine, move |stages| {
        let windows = pool.axes(&stages.operand(0).layout.shape, &stages.output().layout.shape);
        match pool.op {
            PoolOp::ArgMax => add_places(stages, windows),
            op if resample::add_pool(stages, op, &windows) => {}
            op => add_passes(stages, op, &windows)?,
        }
        Ok(())
    });
    kernel
        .reading(move |_, layout| {
            let is_awkward = is_by_pixel(layout) && layout.strides[1] != 1 && layout.count() > 0;
            is_awkward.then(|| Order::channels_last(layout.rank()))
        })
        .writing(move |operands, rank| match is_by_pixel(&operands[0]) {
            true => Order::channels_last(rank),
            false => operands[0].order(),
        })
        .writing_with_gaps()
}

fn add_passes(stages: &mut Stages, op: PoolOp, windows: &[AxisWindow]) -> Result<()> {
    let dtype = stages.operand(0).dtype();
    let (op, working, empty, divisor) = match op {
        PoolOp::Average { count_padding } => {
            (Binary::Add, float_for(dtype), 0.into(), Divisor::Taps { count_padding })
        }
        PoolOp::Sum => (Binary::Add, float_for(dtype), 0.into(), Divisor::Number(1.0)),
        _ => (Binary::Max, number_for(Binary::Max, dtype), dtype.range().0, Divisor::Number(1.0)),
    };
    let (mut from, output) =
        (stages.read_as(stages.operand(0), working), stages.write_as(stages.output(), working));
    // The innermost axis is the slowest to slide along, so it comes when the least is left.
    let mut axes = from.layout.order().0;
    let is_unchanged = |window: AxisWindow| {
        window == AxisWindow { input: window.input, output: window.input, ..AxisWindow::UNIT }
    };
    axes.retain(|&axis| axis >= 2 && !is_unchanged(windows[axis - 2]));
    if axes.is_empty() {
        stages.convert(&from, &output);
    }
    for (pass, &axis) in axes.iter().enumerate() {
        let window = windows[axis - 2];
        let to = if pass + 1 == axes.len() {
            output.clone()
        } else {
            stages.resized(&from, axis, window.output)?
        };
        Fold { op, axis, window, divisor, empty }.add_to(stages, &from, &to);
        from = to;
    }
    Ok(())
}

/// Where the largest element of each window is, a line of outputs at a time.
struct Places {
    input: Layout,
    output: Layout,
    windows: PerAxis<AxisWindow>,
}

fn add_places(stages: &mut Stages, windows: PerAxis<AxisWindow>) {
    let (working, output) = (float_for(stages.operand(0).dtype()), stages.output());
    let input = stages.read_as(stages.operand(0), working);
    let taps = windows.iter().fold(2usize, |all, window| all.saturating_mul(window.kernel));
    let count = output.layout.count();
    let all = Divisible {
        count: count / windows[windows.len() - 1].output,
        grain: 1,
        cycles: count.saturating_mul(taps),
    };
    let places = Places { input: input.layout.clone(), output: output.layout.clone(), windows };
    let work = move |memory: &Memory, lines: Range<usize>, interrupt: &Interrupt| {
        for line in interrupt.each(lines, 64) {
            match working {
                DType::F32 => places.of_line::<f32>(memory, line, interrupt),
                _ => places.of_line::<f64>(memory, line, interrupt),
            }
        }
    };
    // SAFETY: each part has lines of its own.
    let job = unsafe { Job::of_parts("places", stages.machine.clone(), all, work) };
    stages.push(job, &[&input], &output);
}

impl Places {
    fn of_line<T: Pod + Into<f64>>(&self, memory: &Memory, mut line: usize, interrupt: &Interrupt) {
        let (last, (across, outer)) =
            (self.input.rank() - 1, self.windows.split_last().expect("a pool has an axis"));
        let mut index: PerAxis<usize> = self.output.shape[..last].iter().copied().collect();
        for at in index.iter_mut().rev() {
            (*at, line) = (line % *at, line / *at);
        }
        let inside = |window: &AxisWindow, at| window.taps_within(at, 0..window.input as isize);
        let taps: PerAxis<_> =
            outer.iter().zip(&index[2..]).map(|(window, &at)| inside(window, at)).collect();
        let counts: PerAxis<_> = taps.iter().map(Range::len).collect();
        let to = memory.output.cast::<i64>().grid(
            self.output.position(&index),
            [1, across.output],
            [0, self.output.strides[last]],
        );
        for strip in interrupt.each(pieces(0..across.output, STRIP), STRIP) {
            let (mut largest, mut places, mut pixel) =
                ([i64::MIN; STRIP], [-1; STRIP], index.clone());
            try_for_each_index(&counts, |tap| {
                let mut row = 0;
                for (axis, window) in outer.iter().enumerate() {
                    pixel[axis + 2] =
                        window.tap(index[axis + 2], taps[axis].start + tap[axis]) as usize;
                    row = row * window.input + pixel[axis + 2];
                }
                let (start, step) = (self.input.position(&pixel), self.input.strides[last]);
                let from = memory.operands[0].cast::<T>().grid(start, [1, across.input], [0, step]);
                let first = (row * across.input) as i64;
                for (at, (largest, place)) in strip.clone().zip(largest.iter_mut().zip(&mut places))
                {
                    let (key, x) = first_largest(from, *across, at, interrupt);
                    *place = select_unpredictable(key > *largest, first + x, *place);
                    *largest = key.max(*largest);
                }
                interrupt.allows(strip.len() * (8 + 2 * across.kernel.min(4096))).then_some(())
            });
            strip.zip(places).for_each(|(x, place)| to.set(0, x, place));
        }
    }
}

/// The rank of the largest element in window `at` of a line, and where it first is.
#[inline(always)]
fn first_largest<T: Pod + Into<f64>>(
    line: Grid<T>,
    window: AxisWindow,
    at: usize,
    interrupt: &Interrupt,
) -> (i64, i64) {
    let (start, mut best) = (window.tap(at, 0), (i64::MIN, 0));
    let is_inside = start >= 0 && window.tap(at, window.kernel - 1) < window.input as isize;
    let taps =
        if is_inside { 0..window.kernel } else { window.taps_within(at, 0..window.input as isize) };
    in_pieces(
        taps.len(),
        interrupt,
        #[inline(always)]
        |piece| {
            for x in piece.map(|tap| start + ((taps.start + tap) * window.dilation) as isize) {
                let key = rank_of(line.get(0, x as usize).into());
                best = (key.max(best.0), select_unpredictable(key > best.0, x as i64, best.1));
            }
        },
    );
    best
}

/// An integer that is ordered as `value` is, with NaN the highest. Choosing by it needs no branch.
#[inline(always)]
fn rank_of(value: f64) -> i64 {
    if value.is_nan() {
        return i64::MAX;
    }
    let bits = value.to_bits() as i64;
    select_unpredictable(bits < 0, i64::MIN.wrapping_sub(bits), bits)
}
