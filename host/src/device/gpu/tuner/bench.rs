//! One problem's operands on the GPU, and launches checked and timed on them.
//!
//! The operands and the weights are small whole numbers. Their sums are exact in any order, so a
//! right candidate gives the bits of the default one, unless it transforms them as Winograd's does.

#![allow(unsafe_code, reason = "launches outside a program")]

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use pumice_core::{
    Interrupt, Result,
    device::{Access, Buffers, Kernel, Launch, Queue},
    facts::Fact,
    memory::{Allocation, Buffer, Charge, Purpose},
    tensor::{Bytes, DType, Layout, Scalar, Tensor, zeroed_bytes},
};

use super::Problem;
use crate::device::gpu::{Tunable, backend::TimedQueue, kernels::Uploader};

/// A batch of launches is made about this long, so that the clock's grain does not show.
const BATCH_TIME: Duration = Duration::from_millis(1);
const MAX_BATCH: u32 = 64;
/// With graphs, the first batch is launched plainly and the second is captured.
const BATCHES: usize = 4;

/// Bytes on the host that count against the limit.
struct Held {
    bytes: Vec<u8>,
    charge: Charge,
}

impl Held {
    fn new(gpu: &dyn Tunable, length: usize) -> Result<Self> {
        let charge = gpu.arena().budget().charge(length, Purpose::Workspace)?;
        Ok(Self { bytes: zeroed_bytes(length)?, charge })
    }

    /// `count` numbers of `dtype` that are drawn from `range`, the same for the same `seed`.
    fn drawn(
        gpu: &dyn Tunable,
        (dtype, count): (DType, usize),
        range: RangeInclusive<i64>,
        seed: usize,
    ) -> Result<Self> {
        let numbers: Vec<_> = range.map(|n| dtype.encode(Scalar::from(n)).to_le_bytes()).collect();
        let (mut held, mut state) = (Self::new(gpu, count * dtype.size())?, seed as u64);
        for element in held.bytes.chunks_exact_mut(dtype.size()) {
            // Knuth's linear congruential generator, whose high bits are the good ones.
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let number = &numbers[(((state >> 32) * numbers.len() as u64) >> 32) as usize];
            element.copy_from_slice(&number[..element.len()]);
        }
        Ok(held)
    }
}

/// The second operand of `problem` as candidates are prepared with it, and what that takes.
pub fn right_operand(gpu: &dyn Tunable, problem: &Problem) -> Result<(Fact, Option<Charge>)> {
    let fact = &problem.step.inputs[1];
    let Some(weights) = fact.constant() else { return Ok((fact.clone(), None)) };
    let Held { bytes, charge } =
        Held::drawn(gpu, (fact.dtype, weights.shape().count()), -1..=1, 1)?;
    Ok((Tensor::from_bytes(fact.dtype, weights.shape(), Bytes::new(bytes))?.into(), Some(charge)))
}

pub struct Bench<'a> {
    gpu: &'a dyn Tunable,
    queue: Box<dyn TimedQueue>,
    operands: Arc<[Allocation]>,
    output: Layout,
    /// The output of the first launch that was tried.
    expected: Option<Held>,
}

impl<'a> Bench<'a> {
    /// For `default`, and for any kernel that reaches its operands alike.
    pub fn new(gpu: &'a dyn Tunable, problem: &Problem, default: &dyn Kernel) -> Result<Self> {
        let (layouts, mut uploader) = (problem.layouts(), Uploader::new(gpu, None));
        let mut operands = Vec::new();
        for (index, layout) in layouts.operands.iter().enumerate() {
            let count = if default.access(index) == Access::Packed { 0 } else { layout.span().end };
            // An epilogue may divide by its operands.
            let range = if index < 2 { -2..=2 } else { 1..=3 };
            let numbers = Held::drawn(gpu, (layout.dtype, count), range, index + 2)?;
            operands.push(uploader.upload(&numbers.bytes, Purpose::Activations)?);
        }
        uploader.close();
        let (queue, output) = (gpu.open_timed_queue()?, layouts.outputs[0].clone());
        Ok(Self { gpu, queue, operands: operands.into(), output, expected: None })
    }

    /// The name that `launch` ends with and its time, or `None` if its answer is not that of the first
    /// that was tried. One that is far slower than the `best` so far is timed only roughly.
    pub fn try_out(
        &mut self,
        launch: Box<dyn Launch>,
        best: Duration,
    ) -> Result<(String, Option<Duration>)> {
        let (arena, operands) = (self.gpu.arena(), self.operands.clone());
        let mut output = arena.reserve(self.output.dense_bytes(), Purpose::Activations)?;
        let mut workspace = arena.reserve(launch.workspace_bytes(), Purpose::Workspace)?;
        let buffers = Buffers {
            operands: &operands.iter().map(Allocation::buffer).collect::<Vec<_>>(),
            outputs: &[output.buffer_mut()],
            workspace: workspace.buffer_mut(),
            interrupt: &Interrupt::default(),
            step: 0,
        };
        // SAFETY: the buffers hold the problem's layouts, and the queue keeps them and the launch.
        let time = unsafe { self.check_and_time(&*launch, &buffers, best) };
        let name = launch.name().to_owned();
        self.queue.keep_until_idle(Box::new((launch, operands, output, workspace)));
        time.map(|time| (name, time))
    }

    /// # Safety
    ///
    /// As for [`Launch::enqueue`].
    unsafe fn check_and_time(
        &mut self,
        launch: &dyn Launch,
        buffers: &Buffers,
        best: Duration,
    ) -> Result<Option<Duration>> {
        let (queue, output, never) = (&mut *self.queue, buffers.outputs[0], buffers.interrupt);
        // SAFETY: the caller's promise.
        let mut once = |queue: &mut dyn Queue| unsafe { launch.enqueue(queue, buffers) };
        // An element that a candidate leaves out must not keep the right answer of an earlier one.
        let mut found = Held::new(self.gpu, output.len())?;
        found.bytes.fill(0xff);
        // SAFETY: the caller's promise.
        let poisoned = unsafe { queue.copy(Buffer::from_slice(&found.bytes), output, never) };
        poisoned.and_then(|()| once(queue)).and(queue.wait(never))?;
        // SAFETY: the caller's promise.
        unsafe { queue.copy(output, Buffer::from_mut_slice(&mut found.bytes), never) }?;
        match &self.expected {
            Some(first) if !agree(self.output.dtype, &first.bytes, &found.bytes) => {
                return Ok(None);
            }
            Some(_) => {}
            None => self.expected = Some(found),
        }

        let mut fastest = queue.time(&mut once)?;
        let count = (BATCH_TIME.div_duration_f32(fastest) as u32).clamp(1, MAX_BATCH);
        let mut batch = |queue: &mut dyn Queue| (0..count).try_for_each(|_| once(queue));
        queue.forget_recordings();
        // SAFETY: the key stands for this batch alone, since the recordings were just forgotten.
        let mut replay = |queue: &mut dyn Queue| unsafe { queue.replay(0, &mut batch, never) };
        for _ in 0..BATCHES {
            if fastest > BATCH_TIME && fastest / 2 > best {
                break;
            }
            fastest = fastest.min(queue.time(&mut replay)? / count);
        }
        Ok(Some(fastest))
    }
}

/// Whether two outputs differ by no more than rounding, as measured by the largest element.
fn agree(dtype: DType, expected: &[u8], found: &[u8]) -> bool {
    let tolerance = match dtype {
        _ if expected == found => return true,
        DType::F32 | DType::F64 => 1e-4,
        DType::F16 => 4e-3,
        DType::BF16 => 2e-2,
        _ => return false,
    };
    let number = |element: &[u8]| {
        let bits = element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        dtype.decode(bits).to_f64()
    };
    let [expected, found] = [expected, found].map(|it| it.chunks_exact(dtype.size()).map(number));
    let largest = expected.clone().filter(|x| x.is_finite()).map(f64::abs).fold(0.0, f64::max);
    let is_close = |(a, b): (f64, f64)| {
        a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= tolerance * largest
    };
    expected.zip(found).all(is_close)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rounding_is_forgiven() {
        let floats = |numbers: [f32; 3]| numbers.map(f32::to_le_bytes).concat();
        let expected = floats([100.0, -1.0, f32::INFINITY]);
        let agrees = |found| agree(DType::F32, &expected, &floats(found));
        assert!(agrees([100.001, -1.001, f32::INFINITY]));
        assert!(!agrees([100.0, -2.0, f32::INFINITY]));
        assert!(!agrees([100.0, f32::NAN, f32::INFINITY]));
        assert!(!agrees([100.0, -1.0, 1e30]));
        assert!(!agree(DType::I8, &[100, 1], &[100, 2]));
    }
}
