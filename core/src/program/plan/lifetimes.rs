//! When each temporary of a plan is needed.

use alloc::{vec, vec::Vec};

use hashbrown::HashSet;

use super::{
    actions::{Action, Export, Place},
    offsets::{self, Temp},
};
use crate::{
    graph::Value,
    program::prepare::{Segment, Task},
};

/// Finds each temporary's first and last use. One that has none takes no memory.
pub fn measure(actions: &[Action], temps: &mut [Temp]) {
    let mut is_used = vec![false; temps.len()];
    for (time, action) in actions.iter().enumerate() {
        for temp in action.temps() {
            if !core::mem::replace(&mut is_used[temp], true) {
                temps[temp].first = time;
            }
            temps[temp].last = time;
        }
    }
    let unused = temps.iter_mut().zip(is_used).filter(|(_, is_used)| !is_used);
    unused.for_each(|(temp, _)| temp.bytes = 0);
}

/// The bytes of the values that live during each of so many `actions`.
pub fn live_bytes(temps: &[Temp], actions: usize) -> Vec<usize> {
    offsets::bytes_during(temps, actions, |temp| if temp.is_workspace { 0 } else { temp.bytes })
}

/// Finds the exports that one launch makes by updating an input of the model, which nothing reads later.
pub fn find_updates(segment: &Segment, actions: &[Action], exports: &mut [Export]) {
    if !segment.tasks.iter().any(Task::is_update) {
        return;
    }
    let finals = segment.imports.iter().filter(|import| import.is_final);
    let mut unread: HashSet<Value> = finals.map(|import| import.value).collect();
    for action in actions.iter().rev() {
        let (operands, output) = (&action.places[..action.operand_count], action.operand_count);
        for place in &operands[1.min(output)..] {
            if let Place::Slot(value) = place {
                unread.remove(value);
            }
        }
        if let Some(Place::Slot(input)) = operands.first()
            && unread.remove(input)
            && let Place::Slot(result) = action.places[output]
            && let Ok(at) = segment.exports.binary_search(&result)
        {
            let (from, to) = (&action.layouts[0], &action.layouts[output]);
            let is_whole = *to == exports[at].layout && from.shape == to.shape;
            let is_update = action.is_update(&segment.tasks);
            let is_alike = from.offset == 0 && from.is_dense() && action.launch.may_overwrite(0);
            exports[at].updates = (is_update && is_whole && is_alike).then_some(*input);
        }
    }
}

/// Lets an output take over the temporary of an operand that dies in the making of it.
pub fn work_in_place(actions: &mut [Action], temps: &mut [Temp]) {
    let mut heirs: Vec<usize> = (0..temps.len()).collect();
    for (time, action) in actions.iter_mut().enumerate() {
        for place in &mut action.places {
            if let Place::Temp(temp) = place {
                *temp = heirs[*temp];
            }
        }
        let output = action.operand_count;
        let Place::Temp(new) = action.places[output] else { continue };
        // An output that is one part of a concatenation shares its temporary with the others.
        let fills_temp = action.layouts[output].dense_bytes() == temps[new].bytes;
        let may_overwrite = |operand: usize| {
            let (from, to) = (&action.layouts[operand], &action.layouts[output]);
            let coincides =
                from.shape == to.shape && from.offset == to.offset && from.is_dense_in(&to.order());
            coincides
                && from.dtype.size() == to.dtype.size()
                && action.launch.may_overwrite(operand)
        };
        let is_reusable = |old: usize| {
            let mut readers =
                (0..output).filter(|&operand| action.places[operand] == Place::Temp(old));
            old != new
                && temps[old].last == time
                && temps[old].bytes == temps[new].bytes
                && readers.all(may_overwrite)
        };
        let reused = action.places[..output].iter().find_map(|&place| match place {
            Place::Temp(old) if !action.is_copy && fills_temp && is_reusable(old) => Some(old),
            _ => None,
        });
        if let Some(old) = reused {
            (heirs[new], action.places[output]) = (old, Place::Temp(old));
            (temps[old].last, temps[new].bytes) = (temps[new].last, 0);
        }
    }
}
