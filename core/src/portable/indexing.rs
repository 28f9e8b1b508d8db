//! Kernels that move elements to and from computed places.

use super::{
    call::{Call, Elements, Lane, Loops},
    elementwise,
};
use crate::{
    Result,
    device::Layouts,
    primitive::{Appended, Binary, Indexing, PadMode, pad_amounts},
    tensor::{Layout, PerAxis, Scalar, coalesce, resolve_axis, stray_index},
};

pub fn pad(mode: PadMode, layouts: &Layouts) -> Result<Loops> {
    let amounts = pad_amounts(layouts.arguments, layouts.operands[0].rank())?;
    Ok(Loops::new(move |call| {
        let (input, fill, output) = (call.operand(0), call.operand(1), call.output(0));
        call.for_each_index(&output.shape, |index| {
            let along = |axis: usize| {
                let at = (index[axis] as i64).saturating_sub(amounts[axis].0);
                mode.source(at, input.shape[axis])
            };
            let bits = match (0..index.len()).map(along).collect::<Option<PerAxis<_>>>() {
                Some(source) => input.bits(input.position(&source)),
                None => fill.bits(fill.offset),
            };
            output.set_bits(output.position(index), bits);
        });
    }))
}

pub fn gather(indexing: Indexing, layouts: &Layouts) -> Result<Loops> {
    let pairing =
        Pairing::new(indexing, &layouts.operands[0], &layouts.operands[1], &layouts.outputs[0])?;
    Ok(Loops::fallible(move |call| {
        pairing.visit(call, call.operand(0), call.output(0), |data, output, length| {
            output.copy_from(&data, length);
        })
    }))
}

pub fn scatter(indexing: Indexing, combine: Option<Binary>, layouts: &Layouts) -> Result<Loops> {
    let copy = elementwise::copy(layouts);
    let pairing =
        Pairing::new(indexing, &layouts.outputs[0], &layouts.operands[1], &layouts.operands[2])?;
    Ok(Loops::fallible(move |call| {
        if call.operand(0).buffer.address() != call.output(0).buffer.address() {
            (copy.body)(call)?;
        }
        pairing.visit(call, call.output(0), call.operand(2), |data, updates, length| {
            let Some(op) = combine else { return data.copy_from(&updates, length) };
            (0..length).for_each(|at| data.set(at, op.apply(data.get(at), updates.get(at))));
        })
    }))
}

pub fn append() -> Loops {
    Loops::new(|call| {
        let (cache, new, output) = (call.operand(0), call.operand(1), call.output(0));
        let is_in_place = cache.buffer.address() == output.buffer.address() && cache.count() > 0;
        call.for_each_index(&output.shape[..2], |head| {
            let counts = [2, 3].map(|operand| call.operand(operand).at(&head[..1]).to_i64());
            let Appended { kept, added } =
                Appended::new(counts, [cache, new, output].map(|tensor| tensor.shape[2]));
            let first = if is_in_place && kept.start == 0 { kept.len() } else { 0 };
            let end = if is_in_place { kept.len() + added.len() } else { output.shape[2] };
            for row in call.steps(first..end) {
                let source = match row.checked_sub(kept.len()) {
                    None => Some((cache, kept.start + row)),
                    Some(at) => added.clone().nth(at).map(|row| (new, row)),
                };
                let to = output.lane(&[head[0], head[1], row], 3);
                for column in call.steps(0..output.shape[3]) {
                    let bits = |(from, row): (Elements, _)| {
                        from.bits(from.position(&[head[0], head[1], row, column]))
                    };
                    output.set_bits(to.position(column), source.map_or(0, bits));
                }
            }
        });
    })
}

/// Pairs each part of a tensor of picks (gathered or to be scattered) with the part of the data that
/// its index addresses.
struct Pairing {
    indexing: Indexing,
    /// The first axis of the data that indices address.
    axis: usize,
    /// How many leading axes of the picks select an index.
    outer_rank: usize,
    /// What one index addresses, in the data and in the picks.
    parts: [Layout; 2],
}

impl Pairing {
    fn new(indexing: Indexing, data: &Layout, indices: &Layout, picks: &Layout) -> Result<Self> {
        let (axis, outer_rank) = match indexing {
            Indexing::Slices(axis) => {
                resolve_axis(axis, data.rank()).map(|axis| (axis, axis + indices.rank()))?
            }
            Indexing::Elements(axis) => (resolve_axis(axis, data.rank())?, indices.rank()),
            Indexing::Coordinates(batch_axes) => (batch_axes, indices.rank() - 1),
        };
        let inner_rank = picks.rank() - outer_rank;
        let mut parts = [data, picks].map(|all| {
            all.permuted(&(all.rank() - inner_rank..all.rank()).collect::<PerAxis<_>>())
        });
        coalesce(&mut parts);
        Ok(Self { indexing, axis, outer_rank, parts })
    }

    fn visit(
        &self,
        call: &Call,
        data: Elements,
        picks: Elements,
        mut visit: impl FnMut(Lane, Lane, usize),
    ) -> Result<()> {
        let (indices, mut parts) = (call.operand(1), self.parts.clone());
        let mut outcome = Ok(());
        call.for_each_index(&picks.shape[..self.outer_rank], |outer| {
            if outcome.is_ok() {
                outcome = self.address(data, indices, outer).map(|address| {
                    (parts[0].offset, parts[1].offset) =
                        (data.position(&address), picks.position(outer));
                    let data = Elements { layout: &parts[0], ..data };
                    let picks = Elements { layout: &parts[1], ..picks };
                    call.for_each_lane_pair([data, picks], &mut visit);
                });
            }
        });
        outcome
    }

    /// The leading coordinates in the data of the part that `outer` picks.
    fn address(
        &self,
        data: Elements,
        indices: Elements,
        outer: &[usize],
    ) -> Result<PerAxis<usize>> {
        let mut address: PerAxis<usize> = outer[..self.axis].iter().copied().collect();
        let mut push = |index: Scalar| {
            let size = data.shape[address.len()];
            let at = resolve_axis(index.to_i64(), size).map_err(|_| stray_index(index, size));
            at.map(|at| address.extend([at]))
        };
        match self.indexing {
            Indexing::Slices(_) => push(indices.at(&outer[self.axis..]))?,
            Indexing::Elements(_) => {
                push(indices.at(outer))?;
                address.extend(outer[self.axis + 1..].iter().copied());
            }
            Indexing::Coordinates(_) => {
                let coordinates = indices.lane(outer, outer.len());
                (0..indices.shape[outer.len()]).try_for_each(|at| push(coordinates.get(at)))?;
            }
        }
        Ok(address)
    }
}
