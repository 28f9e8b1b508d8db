//! Which commands must wait for those before them.

use std::ops::Range;

use pumice_core::memory::Buffer;

/// With more ranges than this since the last barrier, another costs less than comparing them.
const MOST_RANGES: usize = 64;

/// The memory that has been read and written since the last barrier.
pub struct Hazards(Vec<(Range<usize>, bool)>);

impl Hazards {
    pub fn new() -> Self {
        Self(Vec::with_capacity(MOST_RANGES))
    }

    /// Notes a command's buffers, and says whether it needs a barrier first.
    pub fn add(&mut self, read: &[Buffer], written: &[&[Buffer]]) -> bool {
        let range = |buffer: &Buffer| buffer.address().0..buffer.address().0 + buffer.len();
        let writes = written.iter().copied().flatten().map(|buffer| (range(buffer), true));
        let uses = read.iter().map(|buffer| (range(buffer), false)).chain(writes);
        let uses = uses.filter(|(range, _)| !range.is_empty());
        let conflicts = |(own, writes): (Range<usize>, bool)| {
            let mut earlier = self.0.iter().filter(|(_, was_written)| writes || *was_written);
            earlier.any(|(other, _)| own.start < other.end && other.start < own.end)
        };
        let must_wait =
            uses.clone().any(conflicts) || self.0.len() + uses.clone().count() > MOST_RANGES;
        if must_wait {
            self.clear();
        }
        self.0.extend(uses);
        must_wait
    }

    /// Notes a barrier.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_write_that_meets_another_use_needs_a_barrier() {
        let memory = Buffer::from_slice(&[0; 40]);
        let [a, b, c, d] = [0, 10, 20, 30].map(|start| memory.part(start, 10));
        let (mut hazards, across_b_and_c) = (Hazards::new(), memory.part(19, 2));
        let commands = [
            (a, b, false),
            // Reads what the first did, and writes beside it.
            (a, c, false),
            (across_b_and_c, d, true),
            // What was written before the barrier is settled.
            (memory.part(10, 9), a, false),
            // Overwrites what is being read, and then what is being written.
            (memory.part(0, 0), c, true),
            (a, c, true),
        ];
        for (at, (read, written, must_wait)) in commands.into_iter().enumerate() {
            assert_eq!(hazards.add(&[read], &[&[written]]), must_wait, "command {at}");
        }
    }
}
