//! What a table holds besides ranges, as further entries.
//!
//! Other runtimes take each for the range of a tensor that no model has, and so still read the table.

use pumice_core::{Result, ensure, model::Calibration};

use super::format::Entries;

const PREFIX: &str = "pumice.";

/// Each is followed by a slash and the name of what it is of: a tensor, a product or its weights.
const KINDS: [&str; 5] = [ENDS, DIVISORS, MEANS, FLOAT, CORRECTIONS];
const ENDS: &str = "ends";
const DIVISORS: &str = "divisors";
const MEANS: &str = "means";
const FLOAT: &str = "float";
const CORRECTIONS: &str = "corrections";

/// The kind of the extra that has this `name`, and what it is of.
fn split(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix(PREFIX)?.split_once('/').filter(|(kind, _)| KINDS.contains(kind))
}

pub fn is_extra(name: &str) -> bool {
    split(name).is_some()
}

pub fn to_entries(table: &Calibration) -> Entries {
    let name = |kind: &str, subject: &str| format!("{PREFIX}{kind}/{subject}");
    let ranges = table.ranges.iter().map(|(tensor, &range)| (tensor.clone(), vec![range]));
    let floats = table.floats.iter().map(|product| (name(FLOAT, product), vec![1.0]));
    let details = table.details.iter().flat_map(|(tensor, details)| {
        let lists = [(ENDS, &details.ends), (DIVISORS, &details.divisors), (MEANS, &details.means)];
        lists
            .into_iter()
            .filter(|(_, list)| !list.is_empty())
            .map(|(kind, list)| (name(kind, tensor), list.clone()))
    });
    let corrections =
        table.corrections.iter().map(|(weights, all)| (name(CORRECTIONS, weights), all.clone()));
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
            Some((FLOAT, product)) => _ = table.floats.insert(product.into()),
            Some((CORRECTIONS, weights)) => _ = table.corrections.insert(weights.into(), numbers),
            Some((kind, tensor)) => {
                let details = table.details.entry(tensor.into()).or_default();
                match kind {
                    ENDS => details.ends = numbers,
                    DIVISORS => details.divisors = numbers,
                    _ => details.means = numbers,
                }
            }
        }
    }
    ensure!(!table.ranges.is_empty(), BadOption, "the calibration table lists no tensor");
    Ok(table)
}
