//! Ensembles of decision trees.

use core::ops::Add;

use bytemuck::Pod;

use super::call::Call;
use crate::{
    Result,
    primitive::{
        Aggregate,
        tree::{LAST, LEAF},
    },
};

/// How many paths are followed side by side, so that their loads overlap.
const PATHS: usize = 8;
/// How many rows go down a few trees before the next ones, while those are in the cache.
const ROWS: usize = 128;
/// The rough cycles of taking all paths one node further.
const LEVEL_CYCLES: usize = 8 * PATHS;

/// A score's weights are combined in the order of the trees, in which ONNX Runtime rounds them.
pub fn score<T: Pod + PartialOrd + Add<Output = T>>(
    call: &Call,
    aggregate: Aggregate,
    targets: usize,
    scores: &mut [T],
    is_scored: &mut [u8],
) -> Result<()> {
    let (rows, width) = (call.layouts[0].shape[0], call.layouts[0].shape[1]);
    let [features, thresholds, weights] = [0, 3, 5].map(|operand| call.numbers::<T>(operand));
    let [roots, leaves] = [1, 4].map(|operand| call.numbers::<u32>(operand));
    let nodes = call.numbers::<[u32; 4]>(2);
    scores.fill(T::zeroed());
    is_scored.fill(0);

    let step = |link: u32, row: &[T]| {
        // A path that is at its leaf tests the last node for nothing, which spares it a branch.
        let at = (link as usize).min(nodes.len() - 1);
        let ([feature, test, fails, holds], threshold) = (nodes[at], thresholds[at]);
        let x = row[feature as usize];
        let outcome = u32::from(!x.lt(&threshold))
            + u32::from(!x.le(&threshold))
            + u32::from(x.partial_cmp(&x).is_none());
        let next = core::hint::select_unpredictable(test >> outcome & 1 == 1, holds, fails);
        core::hint::select_unpredictable(link < LEAF, next, link)
    };
    let starts = (0..rows).step_by(ROWS);
    for (start, roots) in starts.flat_map(|start| roots.chunks(PATHS).map(move |it| (start, it))) {
        for row in start..rows.min(start + ROWS) {
            let mut links: [u32; PATHS] =
                core::array::from_fn(|path| roots.get(path).copied().unwrap_or(u32::MAX));
            let features = &features[row * width..][..width];
            call.interrupt.spend(LEVEL_CYCLES)?;
            while links.iter().fold(LEAF, |all, link| all & link) == 0 {
                call.interrupt.spend(LEVEL_CYCLES)?;
                links = links.map(|link| step(link, features));
            }
            for first in links.map(|link| (link - LEAF) as usize) {
                for (&target, &weight) in leaves.iter().zip(weights).skip(first) {
                    let at = row * targets + (target & !LAST) as usize;
                    let (score, is_first) = (scores[at], is_scored[at] == 0);
                    scores[at] = match aggregate {
                        Aggregate::Sum => score + weight,
                        Aggregate::Min if is_first || weight < score => weight,
                        Aggregate::Max if is_first || weight > score => weight,
                        _ => score,
                    };
                    is_scored[at] = 1;
                    if target & LAST != 0 {
                        break;
                    }
                }
            }
        }
    }
    Ok(())
}
