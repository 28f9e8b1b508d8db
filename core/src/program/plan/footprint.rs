//! The memory that a run will need, worked out from its plans without running it.

use alloc::{sync::Arc, vec, vec::Vec};
use core::ops::RangeInclusive;

use super::{
    actions::Plan,
    lifetimes,
    offsets::{self, Temp},
    program::{Program, total},
};
use crate::{Result, ensure, program::prepare::Segment, tensor::Shape};

/// The bytes that a program needs for inputs of certain shapes, over all its devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    /// Packed, uploaded and mapped weights, which all runs share.
    pub weights: usize,
    /// One run's intermediate values and outputs, and its inputs' copies on an accelerator.
    pub activations: usize,
    /// What kernels' scratch memory, and an accelerator's queue, add to one run.
    pub workspace: usize,
    /// The largest sum of the values that are live at one time: no plan can need fewer activations.
    pub live_activations: usize,
}

impl Footprint {
    /// The least limit under which this many runs can go on at once with their fastest plans.
    pub fn peak(&self, concurrent_runs: usize) -> usize {
        self.activations
            .saturating_add(self.workspace)
            .saturating_mul(concurrent_runs)
            .saturating_add(self.weights)
    }
}

/// A part of the activation block, and when it is in use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupancy {
    /// The node of the model that first writes it.
    pub origin: Arc<str>,
    /// Where it starts.
    pub offset: usize,
    /// How long it is.
    pub bytes: usize,
    /// The first and last launch that use it.
    pub steps: RangeInclusive<usize>,
}

impl Program {
    /// What a run on inputs of these shapes needs, or `None` if that depends on their elements.
    /// Either branch of an `If` may be taken, and a `Loop` makes as many trips as it may.
    pub fn predict(&self, shapes: &[Shape]) -> Result<Option<Footprint>> {
        let (mut blocks, mut live) = (vec![0; self.prepared.devices.len()], 0);
        let mut measure = |segment: &Segment, plan: &Plan| {
            let mut values = plan.temps.clone();
            values.retain(|temp| !temp.is_workspace);
            let block = offsets::assign(&mut values, plan.literals.len());
            blocks[segment.device] = block.max(blocks[segment.device]);
            let live_bytes = lifetimes::live_bytes(&values, plan.actions.len());
            live = live_bytes.into_iter().fold(live, usize::max);
        };
        let Some(forecast) = self.forecast(shapes, usize::MAX, &mut measure)? else {
            return Ok(None);
        };
        let slots = forecast.demands.iter().filter(|(name, _)| name.value.is_some());
        let (all, slots) = (forecast.bytes(), total(slots.map(|(_, &bytes)| bytes)));
        let activations = total(blocks.into_iter().chain([slots])).min(all);
        let live_activations = live.saturating_add(slots);
        Ok(Some(Footprint {
            weights: self.prepared.weight_bytes,
            activations,
            workspace: (all - activations).saturating_add(self.queue_bytes()),
            live_activations,
        }))
    }

    /// Whether the limit leaves room for so many concurrent `runs` on inputs of these shapes, if
    /// need be with their least workspace. `None` if that depends on their elements.
    pub fn fits(&self, shapes: &[Shape], runs: usize) -> Result<Option<bool>> {
        // As when contexts reserve in turn: each plans for what those before it have left.
        let mut room = self.budget().room();
        for _ in 0..runs.max(1) {
            room = room.saturating_sub(self.queue_bytes());
            let Some(forecast) = self.forecast(shapes, room, &mut |_, _| ())? else {
                return Ok(None);
            };
            let Some(left) = room.checked_sub(forecast.bytes()) else { return Ok(Some(false)) };
            room = left;
        }
        Ok(Some(true))
    }

    /// Where and when each value and workspace lives in a run on inputs of these shapes. Branches
    /// follow one another, and a loop's body appears once for each of its plans.
    pub fn memory_map(&self, shapes: &[Shape]) -> Result<Vec<Occupancy>> {
        let (mut occupancies, mut start) = (Vec::new(), 0);
        let mut add = |segment: &Segment, plan: &Plan| {
            for temp in plan.temps.iter().filter(|temp| temp.bytes > 0) {
                let &Temp { offset, bytes, first, last, .. } = temp;
                let origin = segment.tasks[plan.actions[first].task].node.origin.clone();
                let steps = start + first..=start + last;
                occupancies.push(Occupancy { origin, offset, bytes, steps });
            }
            start += plan.actions.len();
        };
        ensure!(
            self.forecast(shapes, usize::MAX, &mut add)?.is_some(),
            Unsupported,
            "the model's steps or sizes depend on its data, so it has no one plan"
        );
        Ok(occupancies)
    }
}
