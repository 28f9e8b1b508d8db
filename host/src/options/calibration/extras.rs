//! What a table holds besides ranges, as further entries.
//!
//! Other runtimes take each for the range of a tensor that no model has, and so still read the table.

use pumice_core::{Result, ensure, model::Calibration};

use super::format::Entries;

const PREFIX: &str = "pumice.";
/// Each is followed by a slash and the name of a tensor; or for the last two, of a product and of its weights.
const KINDS: [&str; 5] = ["ends", "divisors", "means", "float", "corrections"];

/// The kind of the extra that has this `name`, and what it is of.
fn split(name: &str) -> Option<(usize, &str)> {
    let (kind, subject) = name.strip_prefix(PREFIX)?.split_once('/')?;
    Some((KINDS.iter().position(|&known| known == kind)?, subject))
}

pub fn is_extra(name: &str) -> bool {
    split(name).is_some()
}

pub fn to_entries(table: &Calibration) -> Entries {
    let name = |kind: usize, subject: &str| format!("{PREFIX}{}/{subject}", KINDS[kind]);
    let ranges = table.ranges.iter().map(|(tensor, &range)| (tensor.clone(), vec![range]));
    let floats = table.floats.iter().map(|product| (name(3, product), vec![1.0]));
    let details = table.details.iter().flat_map(|(tensor, details)| {
        let lists = [&details.ends, &details.divisors, &details.means].into_iter().enumerate();
        lists
            .filter(|(_, list)| !list.is_empty())
            .map(|(kind, list)| (name(kind, tensor), list.clone()))
    });
    let corrections =
        table.corrections.iter().map(|(weights, all)| (name(4, weights), all.clone()));
    ranges.chain(floats).chain(details).chain(corrections).collect()
}

pub fn from_entries(entries: Entries) -> Result<Calibration> {
    let mut table = Calibration::default();
    for (name, numbers) in entries {
        match split(&name) {
            None => {
                let (range, known) =
                    (numbers[0], *table.ranges.entry(name.clone()).or_insert(numbers[0]));
                let agrees = known.to_bits() == range.to_bits();
                ensure!(agrees, BadOption, "tensor {name:?} has two ranges, {known} and {range}");
            }
            Some((3, product)) => _ = table.floats.insert(product.into()),
            Some((4, weights)) => _ = table.corrections.insert(weights.into(), numbers),
            Some((kind, tensor)) => {
                let details = table.details.entry(tensor.into()).or_default();
                let lists = [&mut details.ends, &mut details.divisors, &mut details.means];
                *lists[kind] = numbers;
            }
        }
    }
    ensure!(!table.ranges.is_empty(), BadOption, "the calibration table lists no tensor");
    Ok(table)
}
