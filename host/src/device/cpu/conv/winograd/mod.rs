//! Winograd's convolutions, which trade multiplications for transforms of filters, inputs and sums.
//!
//! Transformed filters are up to four times the size of the weights, so they are not kept. Each task
//! transforms a few at a time into the cache, which costs about what reading them from memory would.
//!
//! A tile's outputs all mix all of its inputs, which cancel only while they are finite and not huge.
//! A tile with any other result is made again by `exact`.
//!
//! Weights of 16 or 8 bits are widened a panel at a time, in the task's scratch. Integers cannot come
//! this way: their transformed inputs would not fit a byte, so the sums would not be exact.

mod common;
mod line;
mod plane;

use super::problem::Problem;
use crate::device::cpu::{elementwise::BoundEpilogue, job::Job};

/// The share of direct convolution's cycles that an estimate must stay under.
const WORTH_PERCENT: usize = 85;

pub enum Winograd {
    Plane,
    Line(line::TileShape),
}

/// The variant that is clearly quicker than direct convolution, if any is. Cycles are for one group.
pub fn choose(problem: &Problem) -> Option<Winograd> {
    let (weights, input) = (&problem.weights, &problem.input);
    if weights.float_scratch().is_none() || !input.is_channels_last() {
        return None;
    }
    let pixels = input.batch * problem.windows[0].output * problem.windows[1].output;
    let vectors = weights.n.div_ceil(problem.machine.unit.lanes());
    let direct = pixels as f64 * (weights.k * vectors) as f64 / 2.0;
    let plane = plane::cycles(problem).map(|cycles| (cycles, Winograd::Plane));
    let lines = line::shapes(problem)
        .filter(|_| weights.groups == 1)
        .map(|shape| (line::cycles(problem, shape), Winograd::Line(shape)));
    let (cycles, variant) = lines.chain(plane).min_by(|a, b| a.0.total_cmp(&b.0))?;
    (cycles * 100.0 < WORTH_PERCENT as f64 * direct).then_some(variant)
}

impl Winograd {
    pub fn plan(self, problem: Problem, epilogue: BoundEpilogue) -> Box<Job> {
        match self {
            Self::Plane => plane::plan(problem, epilogue),
            Self::Line(shape) => line::plan(problem, epilogue, shape),
        }
    }
}
