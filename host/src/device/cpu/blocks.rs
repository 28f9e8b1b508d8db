//! Cuts ranges into blocks, and finds their elements.

use std::ops::Range;

use bytemuck::Pod;
use pumice_core::tensor::Layout;

use super::span::{Grid, Span};

pub const LINE_BYTES: usize = 64;
/// The `f32` elements of a cache line.
pub const LINE: usize = LINE_BYTES / size_of::<f32>();

/// `0..length` cut into nearly equal blocks that start at multiples of a grain.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    length: usize,
    grain: usize,
    count: usize,
}

impl Blocks {
    /// `count` blocks, or one for each grain if that is fewer.
    pub fn about(length: usize, count: usize, grain: usize) -> Self {
        Self { length, grain, count: count.min(length.div_ceil(grain)).max(1) }
    }

    /// The fewest blocks of at most `size`, or of one grain if that is more.
    pub fn at_most(length: usize, size: usize, grain: usize) -> Self {
        Self::about(length, length.div_ceil(grain).div_ceil((size / grain).max(1)), grain)
    }

    pub fn count(self) -> usize {
        self.count
    }

    /// Cut further, as far as the grains allow, until a task for each block of each of `repeats`
    /// keeps `workers` busy nearly to the end.
    pub fn balanced(mut self, repeats: usize, workers: usize) -> Self {
        let is_balanced = |tasks: usize| tasks.is_multiple_of(workers) || tasks >= 8 * workers;
        while !is_balanced(repeats * self.count) && self.count < self.length.div_ceil(self.grain) {
            self.count += 1;
        }
        self
    }

    /// The size of the largest block.
    pub fn largest(self) -> usize {
        self.get(0).len()
    }

    #[inline]
    pub fn get(self, index: usize) -> Range<usize> {
        let grains = self.length.div_ceil(self.grain);
        let (each, larger) = (grains / self.count, grains % self.count);
        let start =
            |index: usize| ((index * each + index.min(larger)) * self.grain).min(self.length);
        start(index)..start(index + 1)
    }

    pub fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(move |index| self.get(index))
    }
}

/// As [`Blocks::balanced`], with a task for each pair of a row block and a column block. The other
/// axis is cut only once the preferred one can be cut no further.
pub fn balanced_pair(
    mut blocks: [Blocks; 2],
    prefers_rows: bool,
    repeats: usize,
    workers: usize,
) -> [Blocks; 2] {
    for axis in if prefers_rows { [0, 1] } else { [1, 0] } {
        blocks[axis] = blocks[axis].balanced(repeats * blocks[1 - axis].count, workers);
    }
    blocks
}

/// A stride of at least `elements` at which rows do not compete for the same sets of the cache.
pub fn odd_lines(elements: usize) -> usize {
    (elements.div_ceil(LINE) | 1) * LINE
}

/// `range` in pieces of `size`, of which the last may be smaller.
#[inline]
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(size).map(move |start| start..(start + size).min(range.end))
}

/// `range`, moved on by `offset`.
#[inline]
pub fn shifted(range: &Range<usize>, offset: usize) -> Range<usize> {
    range.start + offset..range.end + offset
}

/// Cuts `range` at the multiples of `period`. Gives the number of each piece's period, the piece
/// within that period, and the piece within `range`.
#[inline]
pub fn periods(
    range: Range<usize>,
    period: usize,
) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
    (range.start / period..range.end.div_ceil(period)).map(move |number| {
        let base = number * period;
        let (start, end) = (range.start.max(base), range.end.min(base + period));
        (number, start - base..end - base, start - range.start..end - range.start)
    })
}

/// The position of the element that is number `index` in the row-major sequence of the first `axes`
/// of `layout`, and first along the others.
#[inline]
pub fn position_of(layout: &Layout, axes: usize, mut index: usize) -> usize {
    let mut position = layout.offset;
    for axis in (0..axes).rev() {
        let size = layout.shape[axis];
        let (outer, at) = if index < size { (0, index) } else { (index / size, index % size) };
        position = position.wrapping_add_signed(at as isize * layout.strides[axis]);
        index = outer;
    }
    position
}

/// The matrix that is number `batch` along the leading axes of `layout`. A vector is one column.
pub fn matrix_of<'a, T: Pod, A: Copy>(
    elements: Span<'a, T, A>,
    layout: &Layout,
    batch: usize,
) -> Grid<'a, T, A> {
    let outer = layout.rank().saturating_sub(2);
    let (sizes, strides) = match (&layout.shape[outer..], &layout.strides[outer..]) {
        (&[rows, columns], &[down, across]) => ([rows, columns], [down, across]),
        (sizes, strides) => ([sizes[0], 1], [strides[0], 1]),
    };
    elements.grid(position_of(layout, outer, batch), sizes, strides)
}

/// Evaluates `$body` with a `$count`, which must be one of those listed, as the constant `$name`.
macro_rules! with_constant {
    ($count:expr, [$($each:literal),+], |$name:ident| $body:expr) => {
        match $count {
            $($each => {
                const $name: usize = $each;
                $body
            })+
            _ => unreachable!("the count is one of those listed"),
        }
    };
}
pub(super) use with_constant;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_cover_the_range_evenly_in_whole_grains() {
        let blocks = Blocks::at_most(50, 24, 6);
        assert_eq!(blocks.iter().collect::<Vec<_>>(), [0..18, 18..36, 36..50]);
        assert_eq!(Blocks::about(10, 8, 4).iter().collect::<Vec<_>>(), [0..4, 4..8, 8..10]);
    }

    #[test]
    fn balancing_cuts_the_preferred_axis_first_and_no_further_than_its_grains() {
        let counts = |rows, prefers_rows, repeats| {
            let blocks = [Blocks::about(rows, 1, 6), Blocks::about(64, 1, 16)];
            balanced_pair(blocks, prefers_rows, repeats, 4).map(Blocks::count)
        };
        assert_eq!(counts(60, true, 1), [4, 1]);
        assert_eq!(counts(60, false, 1), [1, 4]);
        assert_eq!(counts(12, true, 1), [2, 2]);
        assert_eq!(counts(60, true, 4), [1, 1]);
    }
}
