//! Looking things up in sorted tables.

use super::call::Call;
use crate::{Result, primitive::Ngrams, tensor::Strings};

/// The rough cycles of a binary search.
const SEARCH_CYCLES: usize = 200;

pub fn find_numbers(call: &Call, positions: &mut [i64]) -> Result<()> {
    let (sought, keys) = (call.numbers::<i64>(0), call.numbers::<i64>(1));
    for (number, position) in call.interrupt.each(sought.iter().zip(positions), SEARCH_CYCLES) {
        *position = keys.binary_search(number).unwrap_or(keys.len()) as i64;
    }
    Ok(())
}

pub fn find_strings(call: &Call, positions: &mut [i64]) -> Result<()> {
    let (keys, text) = (call.numbers::<i64>(2), call.operands[3]);
    let key = |&span: &i64| Strings::resolve(span, text).unwrap_or_default();
    for (string, position) in call.strings(0).zip(positions) {
        *position = keys.binary_search_by_key(&string?, key).unwrap_or(keys.len()) as i64;
    }
    Ok(())
}

pub fn count_ngrams(call: &Call, ngrams: Ngrams, counts: &mut [f32]) -> Result<()> {
    let [tokens, edges, columns] = [0, 1, 2].map(|operand| call.numbers::<i64>(operand));
    let length = call.layouts[0].shape[1];
    counts.fill(0.0);
    for (row, counts) in tokens.chunks(length.max(1)).zip(counts.chunks_mut(ngrams.columns)) {
        for (start, step) in (0..length).flat_map(|start| {
            (1..=(length - start).min(ngrams.most_skipped + 1)).map(move |step| (start, step))
        }) {
            let mut node = 0;
            for &token in row[start..].iter().step_by(step) {
                call.interrupt.spend(SEARCH_CYCLES)?;
                let Ok(edge) = edges.binary_search(&Ngrams::edge(node, token)) else { break };
                // One token skips nothing, and counts once.
                if let (Ok(column), true) = (usize::try_from(columns[edge]), node > 0 || step == 1)
                {
                    counts[column] += 1.0;
                }
                node = edge + 1;
            }
        }
    }
    Ok(())
}
