//! Turns lifetimes into offsets within one block.

use alloc::{
    collections::{BTreeMap, BTreeSet},
    vec,
    vec::Vec,
};
use core::ops::RangeInclusive;

use crate::memory::rounded;

/// Placing by size may compare every pair of temporaries, so it is kept for plans up to this long.
const MAX_PLACED_BY_SIZE: usize = 2048;
/// Placing by size is tried this often at most, while more than one part in `TOLERATED_WASTE` is wasted.
const MAX_TRIES: usize = 4;
const TOLERATED_WASTE: usize = 16;
/// A temporary that lives for fewer actions is brief.
const BRIEF_LIFE: usize = 16;

/// A temporary: a part of the block for a range of actions.
#[derive(Clone, Debug, Default)]
pub struct Temp {
    pub bytes: usize,
    /// The first and last action that use it.
    pub first: usize,
    pub last: usize,
    pub offset: usize,
    pub is_workspace: bool,
    /// It holds one value and then another, so nothing else may share its memory meanwhile.
    pub is_updated: bool,
}

impl Temp {
    pub fn life(&self) -> RangeInclusive<usize> {
        self.first..=self.last
    }

    fn end(&self) -> usize {
        self.offset.saturating_add(rounded(self.bytes))
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

/// Gives each temporary an aligned offset from `start` on, so that none shares memory with another that
/// lives at the same time. Returns where the last one ends.
pub fn assign(temps: &mut [Temp], start: usize) -> usize {
    let mut order: Vec<usize> = (0..temps.len()).filter(|&temp| temps[temp].bytes > 0).collect();
    let is_by_size = order.len() <= MAX_PLACED_BY_SIZE;
    let rank = |temp: &Temp| {
        if is_by_size { usize::MAX - temp.bytes } else { temp.first }
    };
    order.sort_unstable_by_key(|&index| (rank(&temps[index]), index));
    if is_by_size {
        largest_first(temps, &mut order, start);
    } else {
        earliest_first(temps, &order, start);
    }
    end_of(temps, start)
}

/// As [`assign`], with the offsets of the `earlier` temporaries if those are alike. It leaves these there.
pub fn reassign(temps: &mut [Temp], start: usize, earlier: &mut Vec<Temp>) -> usize {
    let needs = |temp: &Temp| (temp.bytes, temp.first, temp.last);
    if !temps.iter().map(needs).eq(earlier.iter().map(needs)) {
        *earlier = temps.to_vec();
        assign(earlier, 0);
    }
    for (temp, placed) in temps.iter_mut().zip(earlier).filter(|(temp, _)| temp.bytes > 0) {
        temp.offset = placed.offset.saturating_add(start);
    }
    end_of(temps, start)
}

fn end_of(temps: &[Temp], start: usize) -> usize {
    temps.iter().map(Temp::end).fold(start, usize::max)
}

/// The bytes that live during each of so many `actions`, where `size` gives those of a temporary.
pub fn bytes_during(temps: &[Temp], actions: usize, size: fn(&Temp) -> usize) -> Vec<usize> {
    let (mut born, mut dead) = (vec![0usize; actions + 1], vec![0usize; actions + 1]);
    for temp in temps.iter().filter(|temp| temp.bytes > 0) {
        born[temp.first] = born[temp.first].saturating_add(size(temp));
        dead[temp.last] = dead[temp.last].saturating_add(size(temp));
    }
    let mut left = 0usize;
    let during = |(born, dead): (usize, usize)| {
        let live = left.saturating_add(born);
        left = live.saturating_sub(dead);
        live
    };
    born.into_iter().zip(dead).map(during).collect()
}

/// A larger temporary can leave a gap that is too small for what comes after it. So the one that was
/// pushed highest goes first in the next try.
fn largest_first(temps: &mut [Temp], order: &mut [usize], start: usize) {
    fill_lowest_gaps(temps, order, start);
    let actions = temps.iter().map(|temp| temp.last).fold(0, usize::max);
    // No placing can undercut the most that lives at one time.
    let live = bytes_during(temps, actions, |temp| rounded(temp.bytes));
    let (least, mut trial) = (live.into_iter().fold(0, usize::max), Vec::new());
    for _ in 1..MAX_TRIES {
        let end = end_of(temps, start);
        if (end - start).saturating_sub(least) <= least / TOLERATED_WASTE {
            return;
        }
        if trial.is_empty() {
            trial = temps.to_vec();
        }
        let highest = (0..order.len()).rev().max_by_key(|&at| trial[order[at]].end());
        let Some(highest) = highest else { return };
        order[..=highest].rotate_right(1);
        fill_lowest_gaps(&mut trial, order, start);
        if end_of(&trial, start) < end {
            temps.clone_from_slice(&trial);
        }
    }
}

/// Puts each temporary in the lowest gap between the earlier ones in `order` that it lives beside.
fn fill_lowest_gaps(temps: &mut [Temp], order: &[usize], start: usize) {
    // Most temporaries are brief, and live beside only those that begin near them in time.
    let is_brief = |temp: &Temp| temp.last - temp.first < BRIEF_LIFE;
    let periods = temps.iter().map(|temp| temp.last / BRIEF_LIFE + 1).max().unwrap_or(0);
    let (mut brief, mut lasting) = (vec![Vec::new(); periods], Vec::<usize>::new());
    let mut neighbours = Vec::new();
    for &index in order {
        let temp = &temps[index];
        let near = &brief[(temp.first / BRIEF_LIFE).saturating_sub(1)..=temp.last / BRIEF_LIFE];
        let others = lasting.iter().chain(near.iter().flatten()).map(|&other| &temps[other]);
        neighbours.clear();
        neighbours
            .extend(others.filter(|other| other.overlaps(temp)).map(|it| (it.offset, it.end())));
        neighbours.sort_unstable();
        let (mut offset, size) = (start, rounded(temp.bytes));
        for &(other, end) in &neighbours {
            if offset.saturating_add(size) <= other {
                break;
            }
            offset = offset.max(end);
        }
        match is_brief(temp) {
            true => brief[temp.first / BRIEF_LIFE].push(index),
            false => {
                lasting.insert(lasting.partition_point(|&it| temps[it].offset < offset), index)
            }
        }
        temps[index].offset = offset;
    }
}

/// Gives each temporary the smallest expired place that holds it, or else a new one at the end.
fn earliest_first(temps: &mut [Temp], order: &[usize], mut end: usize) {
    // Places are (size, offset). Those in use are keyed by their last action first.
    let (mut free, mut in_use) = (BTreeSet::new(), BTreeMap::new());
    for &index in order {
        let temp = &mut temps[index];
        while let Some(entry) = in_use
            .first_entry()
            .filter(|entry| matches!(entry.key(), &(last, _) if last < temp.first))
        {
            free.insert(entry.remove());
        }
        let size = rounded(temp.bytes);
        let place = free.range((size, 0)..).next().copied().unwrap_or((size, end));
        free.remove(&place);
        temp.offset = place.1;
        end = end.max(temp.end());
        in_use.insert((temp.last, index), place);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scattered(count: usize) -> Vec<Temp> {
        let temp = |at: usize| Temp {
            bytes: at * 7919 % 5000,
            first: at,
            last: at + at * 31 % 9,
            ..Temp::default()
        };
        (0..count).map(temp).collect()
    }

    #[test]
    fn temporaries_that_live_together_never_share_memory() {
        for count in [300, 2 * MAX_PLACED_BY_SIZE] {
            let mut temps = scattered(count);
            let end = assign(&mut temps, 512);
            temps.retain(|temp| temp.bytes > 0);
            for (at, a) in temps.iter().enumerate() {
                assert!(a.offset >= 512 && a.end() <= end && a.offset % 256 == 0);
                let collides = |b: &Temp| a.overlaps(b) && a.offset < b.end() && b.offset < a.end();
                assert!(!temps[..at].iter().any(collides));
            }
        }
    }

    #[test]
    fn the_gap_that_a_larger_temporary_leaves_is_closed() {
        let temp = |(bytes, first, last)| Temp { bytes, first, last, ..Temp::default() };
        let mut temps = [(5120, 0, 1), (4096, 1, 3), (4096, 2, 3), (4096, 3, 4)].map(temp);
        assert_eq!(assign(&mut temps, 0), 3 * 4096);
    }

    #[test]
    fn a_chain_needs_room_for_two_links() {
        let link = |at| Temp { bytes: 1024, first: at, last: at + 1, ..Temp::default() };
        assert_eq!(assign(&mut (0..50).map(link).collect::<Vec<_>>(), 0), 2048);
    }
}
