//! The plans that a segment keeps.

use alloc::{boxed::Box, sync::Arc, vec::Vec};

use spin::mutex::SpinMutex;

use super::{actions::Plan, memo::Memo};
use crate::{memory::Buffer, tensor::Layout};

/// How many plans a segment keeps. Beyond that, the one that was used longest ago is made anew.
const CACHED_PLANS: usize = 32;

/// Writes into `key` all that a plan depends on: each import's shape, and the elements of some.
pub fn write_key<'a>(
    key: &mut Vec<u8>,
    lean: bool,
    imports: impl Iterator<Item = (&'a Layout, Option<Buffer<'a>>)>,
) {
    key.clear();
    key.push(lean.into());
    for (layout, elements) in imports {
        key.push(layout.rank() as u8);
        key.extend(layout.shape.iter().flat_map(|size| size.to_ne_bytes()));
        if let Some(elements) = elements {
            let start = key.len();
            key.resize(start + elements.len(), 0);
            Buffer::from_mut_slice(&mut key[start..]).copy_from(elements);
        }
    }
}

/// A plan, and the sizes and elements that it was made for.
type KeyedPlan = (Box<[u8]>, Arc<Plan>);

/// The plans of one segment.
#[derive(Default)]
pub struct PlanCache {
    /// The last used first.
    plans: SpinMutex<Vec<KeyedPlan>>,
    /// For the fastest plans. Whoever plans takes it, and anyone else meanwhile does without.
    memo: SpinMutex<Option<Box<Memo>>>,
}

impl PlanCache {
    pub fn get(&self, key: &[u8]) -> Option<Arc<Plan>> {
        let mut entries = self.plans.lock();
        let position = entries.iter().position(|(known, _)| **known == *key)?;
        entries[..=position].rotate_right(1);
        Some(entries[0].1.clone())
    }

    pub fn take_memo(&self) -> Option<Memo> {
        let memo = self.memo.lock().take();
        memo.map(|memo| *memo)
    }

    /// Keeps `memo` for the next plan, unless this is the first: sizes that never change need none.
    pub fn keep_memo(&self, memo: Memo) {
        if !memo.is_stale() && !self.plans.lock().is_empty() {
            let memo = Box::new(memo);
            let replaced = self.memo.lock().replace(memo);
            drop(replaced);
        }
    }

    pub fn insert(&self, key: &[u8], plan: Arc<Plan>) {
        let entry = (key.into(), plan);
        let mut entries = self.plans.lock();
        let evicted = if entries.len() == CACHED_PLANS { entries.pop() } else { None };
        entries.insert(0, entry);
        // Freeing a plan takes too long to do while others spin.
        drop(entries);
        drop(evicted);
    }
}
