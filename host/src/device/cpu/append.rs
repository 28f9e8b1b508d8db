//! Adding rows to a KV cache.

use std::ops::Range;

use bytemuck::Pod;
use pumice_core::{Interrupt, primitive::Appended, tensor::Layout};

use super::{
    blocks::{matrix_of, pieces, shifted},
    copy::{copy_until, with_element_size},
    job::{Divisible, Job, Memory},
    kernel::CpuKernel,
    machine::Machine,
    simd::Unit,
};

pub fn append(machine: Machine) -> CpuKernel {
    let kernel = CpuKernel::new(move |layouts| {
        let (machine, operands) = (machine.clone(), layouts.operands.to_vec());
        let output = layouts.outputs[0].clone();
        let job = Job::new("append", move |memory, interrupt| {
            let is_in_place =
                operands[0].count() > 0 && memory.operands[0].as_ptr() == memory.output.as_ptr();
            let written = if is_in_place { &operands[1] } else { &output };
            let count = output.shape[0] * output.shape[1];
            let all = Divisible { count, grain: 1, cycles: written.dense_bytes() / 16 };
            let work = |memory: &Memory, heads: Range<usize>, interrupt: &Interrupt| {
                let cache = Cache {
                    unit: machine.unit,
                    memory,
                    operands: &operands,
                    output: &output,
                    is_in_place,
                };
                for head in interrupt.each(heads, 100) {
                    with_element_size!(output.dtype.size(), |T| cache.append::<T>(head, interrupt));
                }
            };
            // SAFETY: each part has heads of its own, in the cache too.
            unsafe { memory.share(&machine, all, interrupt, &work) };
            Ok(())
        });
        Ok(job.overwriting(1))
    });
    kernel.unaligned()
}

struct Cache<'a> {
    unit: Unit,
    memory: &'a Memory<'a>,
    operands: &'a [Layout],
    output: &'a Layout,
    is_in_place: bool,
}

impl Cache<'_> {
    fn append<T: Pod>(&self, head: usize, interrupt: &Interrupt) {
        let Self { unit, memory, operands, output, is_in_place } = *self;
        let count = |at: usize| {
            memory.operands[at].cast().get(operands[at].position(&[head / output.shape[1]]))
        };
        let [past, new] =
            [0, 1].map(|at| matrix_of(memory.operands[at].cast::<T>(), &operands[at], head));
        let present = matrix_of(memory.output.cast::<T>(), output, head);
        let Appended { kept, added } =
            Appended::new([count(2), count(3)], [past.rows(), new.rows(), present.rows()]);
        // Rows that move up in place do so in pieces that do not overlap their own sources.
        let piece = if is_in_place { kept.start } else { kept.len() };
        if piece > 0 {
            for rows in interrupt.each(pieces(0..kept.len(), piece), 50) {
                let from = past.slice_rows(shifted(&rows, kept.start));
                copy_until(unit, from, present.slice_rows(rows), interrupt);
            }
        }
        let end = kept.len() + added.len();
        if !added.is_empty() {
            copy_until(unit, new.slice_rows(added), present.slice_rows(kept.len()..end), interrupt);
        }
        if !is_in_place && end < present.rows() {
            present.slice_rows(end..present.rows()).extent().fill_until(T::zeroed(), interrupt);
        }
    }
}
