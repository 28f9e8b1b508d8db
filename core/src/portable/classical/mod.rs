//! The kernels of [`Classical`] steps, which every device on the host uses. They work on slices, so
//! the planner makes their operands dense.

mod call;
mod coupling;
mod forest;
mod split;
mod tables;
mod text;

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::slice;

use crate::{
    Result,
    device::{Buffers, Kernel, Launch, Layouts, Queue},
    primitive::Classical,
    tensor::{DType, Layout, Order},
};
use call::{Call, typed_mut};

pub struct ClassicalKernel(pub Classical);

impl Kernel for ClassicalKernel {
    fn required_order(&self, _: usize, layout: &Layout) -> Option<Order> {
        let is_usable = layout.is_dense() || layout.count() == 0;
        (!is_usable).then(|| Order::row_major(layout.rank()))
    }

    fn plan(self: Arc<Self>, layouts: &Layouts) -> Result<Box<dyn Launch>> {
        let (operands, outputs) = (layouts.operands.to_vec(), layouts.outputs.to_vec());
        Ok(Box::new(ClassicalLaunch { kernel: self, operands, outputs }))
    }
}

struct ClassicalLaunch {
    kernel: Arc<ClassicalKernel>,
    operands: Vec<Layout>,
    outputs: Vec<Layout>,
}

impl Launch for ClassicalLaunch {
    fn name(&self) -> &str {
        "host"
    }

    fn workspace_bytes(&self) -> usize {
        match self.kernel.0 {
            Classical::Couple(classes) => coupling::workspace_bytes(classes),
            _ => 0,
        }
    }

    #[allow(unsafe_code, reason = "the trait's, and slices of its buffers")]
    unsafe fn enqueue(&self, _: &mut dyn Queue, buffers: &Buffers) -> Result<()> {
        let elements = |layout: &Layout, buffer: crate::memory::Buffer<'_>| {
            let start = if layout.count() == 0 { 0 } else { layout.byte_span().start };
            let part = buffer.part(start, layout.dense_bytes());
            (part.as_ptr(), part.len())
        };
        let operands = self.operands.iter().zip(buffers.operands).map(|(layout, &buffer)| {
            let (start, length) = elements(layout, buffer);
            // SAFETY: it is within the buffer, and this launch overwrites no operand.
            if length == 0 { &[][..] } else { unsafe { slice::from_raw_parts(start, length) } }
        });
        let sizes = self.outputs.iter().map(Layout::dense_bytes);
        let written = buffers.outputs.iter().zip(sizes).map(|(buffer, size)| buffer.part(0, size));
        let mut written = written.chain([buffers.workspace]).map(|buffer| match buffer.len() {
            0 => &mut [][..],
            // SAFETY: outputs and the workspace overlap nothing, since it overwrites no operand.
            length => unsafe { slice::from_raw_parts_mut(buffer.as_mut_ptr(), length) },
        });
        let written = core::array::from_fn(|_| written.next().unwrap_or_default());
        let (layouts, interrupt) = (&self.operands[..], buffers.interrupt);
        let call = Call { operands: operands.collect(), layouts, interrupt };
        interrupt.outcome().and(run(&self.kernel.0, &call, written)).and(interrupt.outcome())
    }
}

/// Writes the first output, and then the second or the workspace.
fn run(step: &Classical, call: &Call, [first, second]: [&mut [u8]; 2]) -> Result<()> {
    match *step {
        Classical::FindNumber => tables::find_numbers(call, typed_mut(first)),
        Classical::FindString => tables::find_strings(call, typed_mut(first)),
        Classical::CountNgrams(ngrams) => tables::count_ngrams(call, ngrams, typed_mut(first)),
        Classical::Equal => text::equal(call, first),
        Classical::Join => text::join(call, text::Writer::new(first, second)),
        Classical::ChangeCase { to_upper } => {
            text::change_case(call, to_upper, text::Writer::new(first, second))
        }
        Classical::Print(notation) => text::print(call, notation, text::Writer::new(first, second)),
        Classical::Parse(dtype) => text::parse(call, dtype, typed_mut(first)),
        Classical::Match(ref pattern) => text::matches(call, pattern, first),
        Classical::Hash(seed) => text::hash(call, seed, typed_mut(first)),
        Classical::Split(ref splitter) => {
            split::split(call, splitter, typed_mut(first), typed_mut(second))
        }
        Classical::Forest { aggregate, targets, .. } => match call.layouts[0].dtype {
            DType::F32 => forest::score::<f32>(call, aggregate, targets, typed_mut(first), second),
            _ => forest::score::<f64>(call, aggregate, targets, typed_mut(first), second),
        },
        Classical::Couple(classes) => {
            coupling::couple(call, classes, typed_mut(first), typed_mut(second))
        }
    }
}
