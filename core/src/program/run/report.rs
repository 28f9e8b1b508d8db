//! What an observer is told of each launch.

use crate::{
    primitive::{Conv, Primitive},
    tensor::Layout,
};

/// Watches a run step by step. The device is idle at both calls, so the time between is the step's.
pub trait Observer {
    /// A step is about to be launched.
    fn started(&mut self);
    /// It is done.
    fn finished(&mut self, step: &StepReport);
}

/// One launch of a run.
#[derive(Clone, Copy, Debug)]
pub struct StepReport<'a> {
    /// The node of the model that it came from.
    pub origin: &'a str,
    /// The primitive's name.
    pub primitive: &'a str,
    /// The kernel variant's name.
    pub variant: &'a str,
    /// The device's name.
    pub device: &'a str,
    /// What it read.
    pub operands: &'a [Layout],
    /// What it wrote.
    pub outputs: &'a [Layout],
    /// The arithmetic that its definition asks for; a multiply and add counts as two.
    pub flops: u64,
    /// The size of its operands and outputs. Of a table or of experts, only what is picked counts.
    pub bytes: u64,
}

pub fn flops(primitive: &Primitive, operands: &[Layout], outputs: &[Layout]) -> u64 {
    let count = |layout: &Layout| layout.count() as u64;
    let last = |layout: &Layout| layout.shape[layout.rank() - 1] as u64;
    let filter = |weights: &Layout| weights.shape[1..].iter().product::<usize>() as u64;
    let (points, each) = match primitive {
        Primitive::Copy | Primitive::Gather(_) | Primitive::Pad(_) | Primitive::Append => (0, 0),
        Primitive::MatMul | Primitive::GroupedMatMul { .. } => {
            (count(&outputs[0]), 2 * last(&operands[0]))
        }
        Primitive::Conv(Conv { transposed: None, .. }) => {
            (count(&outputs[0]), 2 * filter(&operands[1]))
        }
        Primitive::Conv(_) => (count(&operands[0]), 2 * filter(&operands[1])),
        Primitive::Recurrent(_) => (count(&operands[0]), 2 * last(&outputs[0])),
        Primitive::Attention(_) => {
            let (queries, keys) =
                (count(&outputs[0]) / last(&outputs[0]), operands[1].shape[operands[1].rank() - 2]);
            (queries.saturating_mul(keys as u64), 2 * (last(&operands[0]) + last(&operands[2])))
        }
        _ => (operands.iter().chain(outputs).map(count).max().unwrap_or(0), 1),
    };
    points.saturating_mul(each)
}

/// The weights count as `quantized_bytes`, if those are given.
pub fn bytes(
    primitive: &Primitive,
    operands: &[Layout],
    outputs: &[Layout],
    quantized_bytes: Option<usize>,
) -> u64 {
    let distinct = |layout: &Layout| layout.count().min(layout.span().len()) * layout.dtype.size();
    let read = |(at, layout)| {
        let whole = quantized_bytes.filter(|_| at == 1).unwrap_or(distinct(layout));
        match (primitive, at) {
            (Primitive::Gather(_), 0) => whole.min(distinct(&outputs[0])),
            (&Primitive::GroupedMatMul { groups }, 1) => {
                whole / groups * groups.min(operands[2].count())
            }
            _ => whole,
        }
    };
    operands.iter().enumerate().map(read).chain(outputs.iter().map(distinct)).sum::<usize>() as u64
}
