//! A convolution for real sizes, as the algorithms that work in `f32` outside the GEMM driver see it.

use std::sync::Arc;

use pumice_core::{Interrupt, primitive::AxisWindow};

use crate::device::cpu::{
    elementwise::{BoundEpilogue, Finishing},
    gemm::Weights,
    image::Image,
    job::{Job, Memory, Tasks},
    machine::Machine,
    span::{Span, SpanMut},
    threads::Task,
};

pub struct Problem {
    pub machine: Machine,
    pub weights: Arc<Weights>,
    pub input: Image,
    /// Down, then across.
    pub windows: [AxisWindow; 2],
}

/// What one task works with.
pub struct ConvTask<'a> {
    pub index: usize,
    pub problem: &'a Problem,
    /// The elements of the input.
    pub elements: Span<'a>,
    pub finishing: Finishing<'a>,
    pub scratch: SpanMut<'a>,
    pub interrupt: &'a Interrupt<'a>,
}

impl Problem {
    /// Whether its input and its output overflow the last cache, so that a kernel that jumps between
    /// lines should ask for them ahead. Memory's latency would otherwise make a large image slower,
    /// pixel for pixel, than a small one.
    pub fn is_streamed(&self) -> bool {
        /// 4 MiB, which is the last cache of the smaller APUs.
        const CACHED_ELEMENTS: usize = 1 << 20;
        let [down, across] = self.windows;
        let read = down.input * across.input * self.input.channels;
        let each = read.saturating_add(down.output * across.output * self.weights.n);
        each.saturating_mul(self.input.batch) > CACHED_ELEMENTS
    }

    /// The input channels of the first group.
    pub fn group_input(&self) -> Image {
        let mut input = self.input;
        input.channels /= self.weights.groups;
        input
    }

    /// Takes each image as one long line, if every window is just its own pixel and lines adjoin.
    pub fn with_lines_joined(mut self) -> Self {
        let Self { input, windows, .. } = &mut self;
        let is_identity = |window: &AxisWindow| {
            (window.kernel, window.stride, window.pad_before, window.input)
                == (1, 1, 0, window.output)
        };
        let adjoin = input.line_stride == input.pixel_stride * input.width as isize;
        if adjoin && windows.iter().all(is_identity) {
            (input.height, input.width) = (1, input.height * input.width);
            for (window, size) in windows.iter_mut().zip([1, input.width]) {
                (window.input, window.output) = (size, size);
            }
        }
        self
    }

    /// # Safety
    ///
    /// No two `tasks` may store the same channel of the same pixel.
    pub unsafe fn into_job(
        self,
        name: &'static str,
        tasks: Tasks,
        epilogue: BoundEpilogue,
        work: impl Fn(&ConvTask) + Send + Sync + 'static,
    ) -> Box<Job> {
        let machine = self.machine.clone();
        let work = move |memory: &Memory, Task { index, interrupt, .. }: Task| {
            let (elements, scratch) = (memory.floats(0), memory.scratch.cast());
            let finishing = epilogue.start(self.machine.unit, memory);
            work(&ConvTask { index, problem: &self, elements, finishing, scratch, interrupt });
        };
        // SAFETY: the caller vouches for the tasks.
        unsafe { Job::of_tasks(name, machine, tasks, work) }
    }
}
