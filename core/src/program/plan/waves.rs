//! Sorts actions into waves, within which none must wait for another.
//!
//! Small steps leave most of a GPU idle, and each wait drains it. So each action moves up to just after
//! the last that it depends on, and the branches of a model run side by side.

use alloc::{vec, vec::Vec};
use core::mem;

use hashbrown::HashMap;

use super::{
    actions::{Action, Place},
    offsets::{self, Temp},
};
use crate::program::prepare::Task;

/// The most that waves may add to a plan's memory. Steps on more than this fill a GPU by themselves.
const MOST_EXTRA_BYTES: usize = 8 << 20;
/// A bound on the heap that sorting takes for each place of an action.
pub const PLACE_BYTES: usize = 4 * size_of::<(Place, [usize; 2])>();

/// Reorders the `actions`, and has the `temps` live for whole waves, so that none of a wave takes the
/// memory that another has left. Does nothing if that would cost too much memory.
pub fn arrange(tasks: &[Task], actions: &mut Vec<Action>, temps: &mut Vec<Temp>) {
    let waves = earliest_waves(tasks, actions);
    // Where each wave starts in the new order, and where the last one ends.
    let mut starts = vec![0; actions.len() + 1];
    waves.iter().for_each(|wave| starts[wave + 1] += 1);
    (1..starts.len()).for_each(|wave| starts[wave] += starts[wave - 1]);

    let unused = |temp: &Temp| Temp { first: actions.len(), last: 0, ..*temp };
    let mut stretched: Vec<_> = temps.iter().map(unused).collect();
    for (action, &wave) in actions.iter().zip(&waves) {
        for temp in action.temps() {
            let Temp { first, last, .. } = &mut stretched[temp];
            (*first, *last) = (starts[wave].min(*first), (starts[wave + 1] - 1).max(*last));
        }
    }
    let peak = |temps: &[Temp]| {
        offsets::bytes_during(temps, actions.len(), |temp| temp.bytes)
            .into_iter()
            .fold(0, usize::max)
    };
    if peak(&stretched).saturating_sub(peak(temps)) > MOST_EXTRA_BYTES {
        return;
    }
    let mut sorted: Vec<_> = actions.iter().map(|_| None).collect();
    for (action, wave) in mem::take(actions).into_iter().zip(waves) {
        sorted[starts[wave]] = Some(action);
        starts[wave] += 1;
    }
    (*actions, *temps) = (sorted.into_iter().flatten().collect(), stretched);
}

fn earliest_waves(tasks: &[Task], actions: &[Action]) -> Vec<usize> {
    // The first wave in which each place may be read, and the first in which it may be written.
    let mut free_from = HashMap::<Place, [usize; 2]>::new();
    let wave_of = |action: &Action| {
        // The caller may have bound an update's data and its result to one buffer.
        let is_update = action.is_update(tasks);
        let writes = |at: usize| at >= action.operand_count || at == 0 && is_update;
        let uses = || action.places.iter().enumerate().map(|(at, &place)| (place, writes(at)));
        let earliest =
            |(place, writes)| free_from.get(&place).map_or(0, |it| it[usize::from(writes)]);
        let wave = uses().map(earliest).fold(0, usize::max);
        for (place, writes) in uses() {
            let [read, written] = free_from.entry(place).or_default();
            (*read, *written) = (if writes { wave + 1 } else { *read }, (wave + 1).max(*written));
        }
        wave
    };
    actions.iter().map(wave_of).collect()
}
