//! Foresees the sizes of a decoder's next token, which can then be planned while the accelerator works.
//!
//! Each token brings a mask that is one longer, so the segment that reads it never meets a size twice.

use alloc::vec::Vec;

use crate::{
    Result, heap,
    tensor::{Layout, PerAxis, Shape},
};

/// The runs in a row that must have grown. Sizes that vary freely seldom do that.
const LEAST_STREAK: usize = 2;

/// How the sizes that the first segment is given have changed from run to run.
#[derive(Default)]
pub struct Trend {
    /// Each size of the last run, and whether it was one more than in the run before.
    sizes: Vec<(usize, bool)>,
    streak: usize,
}

impl Trend {
    /// Takes in a run's layouts, and gives those that the next is likely to have if they are growing.
    pub fn follow<'a>(
        &mut self,
        layouts: impl Iterator<Item = &'a Layout> + Clone,
    ) -> Result<Option<Vec<Layout>>> {
        let sizes = layouts.clone().flat_map(|layout| layout.shape.iter().copied());
        let (count, known) = (sizes.clone().count(), self.sizes.len());
        heap::reserve(&mut self.sizes, count.saturating_sub(known))?;
        self.sizes.resize(count, (0, false));
        let (mut is_steady, mut has_grown) = (count == known, false);
        for ((last, grows), size) in self.sizes.iter_mut().zip(sizes) {
            *grows = size.wrapping_sub(*last) == 1;
            is_steady &= *grows || size == *last;
            (has_grown, *last) = (has_grown || *grows, size);
        }
        self.streak = if is_steady && has_grown { self.streak.saturating_add(1) } else { 0 };
        if self.streak < LEAST_STREAK {
            return Ok(None);
        }
        heap::ensure_room(layouts.clone().count() * 2 * size_of::<Layout>())?;
        let mut next = self.sizes.iter().map(|&(size, grows)| size + usize::from(grows));
        let grown = layouts.map(|layout| {
            let sizes: PerAxis<_> = next.by_ref().take(layout.rank()).collect();
            Ok(Layout::dense(layout.dtype, Shape::new(&sizes)?))
        });
        grown.collect::<Result<_>>().map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::DType;

    #[test]
    fn only_sizes_that_keep_growing_by_one_are_followed() {
        let mut trend = Trend::default();
        let layout = |sizes: &[usize]| Layout::dense(DType::I64, Shape::new(sizes).unwrap());
        let mut next_after = |batch, length| {
            let next = trend.follow([layout(&[batch, length]), layout(&[7])].iter()).unwrap();
            next.inspect(|next| assert_eq!(next[1], layout(&[7]))).map(|next| next[0].shape[1])
        };
        let runs = [(1, 9), (1, 10), (1, 11), (1, 12), (1, 12), (1, 13), (3, 14), (3, 15), (3, 16)];
        let expected = [None, None, Some(12), Some(13), None, None, None, None, Some(17)];
        assert_eq!(runs.map(|(batch, length)| next_after(batch, length)), expected);
    }
}
