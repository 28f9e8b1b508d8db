//! Concatenation in place: a part is made where it belongs in the whole, and its copy is dropped.
//!
//! In memory the whole is a matrix, and each part a range of its columns. A temporary that is all
//! copied into one range can live there instead. It may hold several parts, as a split's halves do.

use alloc::{sync::Arc, vec, vec::Vec};
use core::ops::Range;

use super::{
    actions::{Action, Call, Place},
    lifetimes,
    offsets::Temp,
};
use crate::{Result, device::Layouts, tensor::Layout};

/// The most actions that a temporary may live for and still move. It keeps planning linear.
const LONGEST_LIFE: usize = 128;
/// With rows of fewer than this many bytes, kernels lose more to the gaps than the copy costs.
const MIN_ROW_BYTES: usize = 32;

/// A concatenation, as first planned.
pub struct Join {
    /// The temporary that the whole was given.
    whole: usize,
    /// The actions that copy its parts.
    copies: Range<usize>,
    /// The whole's rows, and the elements of each.
    rows: usize,
    pitch: usize,
}

impl Join {
    /// The `copies` fill the temporary `whole`, which has a dense `layout`, along `axis`.
    pub fn new(whole: usize, layout: &Layout, axis: usize, copies: Range<usize>) -> Self {
        let pitch = layout.strides[axis].unsigned_abs() * layout.shape[axis];
        Self { whole, copies, rows: layout.count() / pitch.max(1), pitch }
    }
}

/// Moves into their wholes the parts whose kernels allow it, unless that would raise the most bytes
/// that are live at once.
pub fn in_place(
    joins: &[Join],
    actions: &mut Vec<Action>,
    temps: &mut [Temp],
    lean: bool,
) -> Result<()> {
    if joins.is_empty() {
        return Ok(());
    }
    lifetimes::measure(actions, temps);
    let live = lifetimes::live_bytes(temps, actions.len());
    let most_live = live.iter().copied().max().unwrap_or(0);
    let fates = vec![Fate::Untouched; actions.len()];
    let mut mover = Mover { actions, temps, fates, live, most_live };
    for join in joins {
        // The latest parts move first, because that frees room for the whole to start earlier.
        for copy in join.copies.clone().rev() {
            mover.try_moving(join, copy);
        }
    }

    let fates = mover.fates;
    for (action, _) in actions.iter_mut().zip(&fates).filter(|(_, fate)| **fate == Fate::Moved) {
        let (operands, outputs) = action.layouts.split_at(action.operand_count);
        let layouts = Layouts { operands, arguments: &action.arguments, outputs, lean };
        let launch = action.kernel.clone().plan(&layouts)?;
        Arc::make_mut(&mut action.call).launch = launch.into();
        if let Place::Temp(workspace) = action.workspace {
            temps[workspace].bytes = action.launch.workspace_bytes();
        }
    }
    let mut fates = fates.into_iter();
    actions.retain(|_| fates.next() != Some(Fate::Dropped));
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Untouched,
    /// Some of its layouts changed, so it must be planned again.
    Moved,
    Dropped,
}

struct Mover<'a> {
    actions: &'a mut [Action],
    temps: &'a mut [Temp],
    fates: Vec<Fate>,
    /// The bytes of values during each action.
    live: Vec<usize>,
    most_live: usize,
}

/// One operand or output of one action, and the layout that it would have within the whole.
struct Use {
    time: usize,
    index: usize,
    layout: Layout,
}

impl Mover<'_> {
    /// Moves the temporary that action number `copy` reads into the whole of `join`, if it can.
    fn try_moving(&mut self, join: &Join, copy: usize) -> Option<()> {
        let action = &self.actions[copy];
        let [Place::Temp(part), whole] = action.places[..] else { return None };
        let life = self.temps[part].life();
        let is_updated = self.temps[part].is_updated || self.temps[join.whole].is_updated;
        if is_updated || whole == Place::Temp(part) || life.end() - life.start() > LONGEST_LIFE {
            return None;
        }
        let columns = Columns::of(join, action, self.temps[part].bytes)?;
        let uses = self.uses_within(&columns, part)?;
        let is_spared = |used: &&Use| {
            join.copies.contains(&used.time)
                && coincide(&used.layout, &self.actions[used.time].layouts[1])
        };
        let spared: Vec<_> = uses.iter().filter(is_spared).collect();
        // The copies' targets are disjoint, so this means that nothing else belongs in the columns.
        let spared_bytes: usize = spared.iter().map(|used| used.layout.dense_bytes()).sum();
        if spared_bytes != self.temps[part].bytes {
            return None;
        }
        self.merge_lives(part, whole)?;

        uses.iter().for_each(|used| self.fates[used.time] = Fate::Moved);
        spared.iter().for_each(|used| self.fates[used.time] = Fate::Dropped);
        for Use { time, index, layout } in uses {
            let action = &mut self.actions[time];
            action.places[index] = whole;
            Arc::make_mut(&mut action.call).layouts[index] = layout;
        }
        Some(())
    }

    /// Every use of the temporary `part`, if each kernel would accept it within `columns`.
    fn uses_within(&self, columns: &Columns, part: usize) -> Option<Vec<Use>> {
        let mut uses = Vec::new();
        for time in self.temps[part].life().filter(|&time| self.fates[time] != Fate::Dropped) {
            let Action { call, places, .. } = &self.actions[time];
            let Call { kernel, layouts, operand_count, is_copy, .. } = &**call;
            for index in (0..places.len()).filter(|&index| places[index] == Place::Temp(part)) {
                let layout = columns.relocated(&layouts[index])?;
                let is_accepted = match index.checked_sub(*operand_count) {
                    _ if *is_copy => true,
                    None => kernel.required_order(index, &layout).is_none(),
                    Some(output) => output == 0 && kernel.can_write(&layout),
                };
                uses.push(is_accepted.then_some(Use { time, index, layout })?);
            }
        }
        Some(uses)
    }

    /// Has `whole` live as long as the temporary `part` too, if there is room. A slot always does.
    fn merge_lives(&mut self, part: usize, whole: Place) -> Option<()> {
        let (life, bytes) = (self.temps[part].life(), self.temps[part].bytes);
        let added = |time: usize| match whole {
            Place::Temp(whole) if !self.temps[whole].life().contains(&time) => {
                self.temps[whole].bytes
            }
            _ => 0,
        };
        let after = |time: usize| self.live[time].saturating_sub(bytes).saturating_add(added(time));
        let live: Vec<usize> = life.clone().map(after).collect();
        if live.iter().any(|&bytes| bytes > self.most_live) {
            return None;
        }
        self.live[life.clone()].copy_from_slice(&live);
        if let Place::Temp(whole) = whole {
            let whole = &mut self.temps[whole];
            (whole.first, whole.last) =
                (whole.first.min(*life.start()), whole.last.max(*life.end()));
        }
        Some(())
    }
}

/// The columns `start..start + width` of a whole whose rows are `pitch` apart, all in elements.
struct Columns {
    start: usize,
    width: usize,
    pitch: usize,
    element_bytes: usize,
}

impl Columns {
    /// Where a temporary of `bytes` must lie for `copy` to have nothing to do.
    fn of(join: &Join, copy: &Action, bytes: usize) -> Option<Self> {
        let (from, to) = (&copy.layouts[0], &copy.layouts[1]);
        let (start, element_bytes) = (to.offset.checked_sub(from.offset)?, from.dtype.size());
        let width = bytes / element_bytes / join.rows;
        let is_worthwhile = join.rows == 1 || width * element_bytes >= MIN_ROW_BYTES;
        let columns = Self { start, width, pitch: join.pitch, element_bytes };
        (is_worthwhile && width * element_bytes * join.rows == bytes).then_some(columns)
    }

    /// What `layout`, a view of the temporary, becomes. `None` if it runs on from one row to the next.
    fn relocated(&self, layout: &Layout) -> Option<Layout> {
        let (width, pitch) = (self.width as isize, self.pitch as isize);
        let (row, column) = (layout.offset / self.width, layout.offset % self.width);
        let mut moved = Layout { offset: row * self.pitch + self.start + column, ..layout.clone() };
        let (mut leftmost, mut rightmost) = (column as isize, column as isize);
        for (stride, &size) in moved.strides.iter_mut().zip(layout.shape.iter()) {
            let (down, across) = (*stride / width, *stride % width);
            let reach = across * size.checked_sub(1)? as isize;
            (leftmost, rightmost) = (leftmost + reach.min(0), rightmost + reach.max(0));
            *stride = down.checked_mul(pitch)? + across;
        }
        let fits = leftmost >= 0 && rightmost < width;
        (fits && layout.dtype.size() == self.element_bytes).then_some(moved)
    }
}

/// Whether two layouts of one shape put each element in the same position.
fn coincide(a: &Layout, b: &Layout) -> bool {
    let agrees = |axis: usize| a.shape[axis] == 1 || a.strides[axis] == b.strides[axis];
    a.offset == b.offset && (0..a.rank()).all(agrees)
}
