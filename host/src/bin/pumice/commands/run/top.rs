//! The largest entries of an output, with the names of their classes.

use std::{collections::BTreeMap, path::Path};

use pumice::{Context, Description, Result, Scalar, Tensor, files};
use pumice_core::{bail, ensure};
use serde_json::{Value, json};

use super::outputs::{self, number_to_json, shortest};
use crate::{output, protocol::parts::Parts};

/// The most entries that are shown: a large vocabulary.
const MAX_ENTRIES: usize = 1 << 18;

pub type Labels = BTreeMap<usize, String>;

pub struct Entry {
    /// The row-major position.
    index: usize,
    value: Scalar,
    label: Option<String>,
}

/// The labels of the `file`, or else of the model's metadata.
pub fn labels(file: Option<&Path>, description: &Description) -> Result<Labels> {
    let metadata = description.metadata.iter().find(|(key, _)| key == "labels");
    match (file, metadata) {
        (Some(file), _) => files::read_labels(file),
        (None, Some((_, text))) => Ok(files::parse_labels(text)
            .inspect_err(|why| log::warn!("the model's `labels` are of no use: {why}"))
            .unwrap_or_default()),
        (None, None) => Ok(Labels::new()),
    }
}

/// The name of the last run's first output of numbers, and its `count` largest entries. Without
/// `labels`, a map's keys are taken.
pub fn of_first_output<'a>(
    parts: &'a Parts,
    context: &mut Context,
    count: usize,
    labels: &Labels,
) -> Result<(&'a str, Vec<Entry>)> {
    for value in parts.by_value().filter(|value| !value[0].is_text()) {
        let Some(pumice::Value::Tensor(tensor)) = value[0].output(context)? else { continue };
        let keys = outputs::keys_of(value, context)?.filter(|_| labels.is_empty());
        let keys: Option<Labels> = keys.map(|keys| outputs::texts(&keys).enumerate().collect());
        return Ok((value[0].name(), largest(&tensor, count, keys.as_ref().unwrap_or(labels))?));
    }
    bail!(BadOption, "--print-top needs an output of numbers, and the run gave none")
}

/// The `count` largest entries of a dense `tensor`: NaN last, and the first of equals first.
fn largest(tensor: &Tensor, count: usize, labels: &Labels) -> Result<Vec<Entry>> {
    let count = count.min(tensor.shape().count());
    ensure!(
        count <= MAX_ENTRIES,
        BadOption,
        "--print-top shows at most {MAX_ENTRIES} entries; save the output with -o"
    );
    let classes = tensor.shape().iter().rev().copied().find(|&size| size != 1).unwrap_or(1);
    if let Some((&last, _)) = labels.last_key_value()
        && (labels.len() != classes || last != classes - 1)
    {
        let named = labels.len();
        log::warn!(
            "there are {named} labels for {classes} classes, and the last is for class {last}"
        );
    }
    let entry = |index: usize| {
        let value = shortest(tensor, index);
        Entry { index, value, label: labels.get(&(index % classes)).cloned() }
    };
    Ok(rank(tensor, count).into_iter().map(entry).collect())
}

/// The positions of the `count` largest entries, in order. Holds no more than twice as many.
fn rank(tensor: &Tensor, count: usize) -> Vec<usize> {
    let key = |index: usize| Some(tensor.at(index)).filter(|value| !value.to_f64().is_nan());
    let order = |&a: &usize, &b: &usize| {
        key(b).partial_cmp(&key(a)).expect("NaN is taken out").then(a.cmp(&b))
    };
    // The value of an entry that was dropped, which any later one must beat.
    let (mut best, mut bar) = (Vec::new(), None);
    for index in 0..tensor.shape().count() {
        if bar.is_none_or(|bar| key(index) > bar) {
            best.push(index);
        }
        if best.len() == 2 * count {
            bar = Some(key(*best.select_nth_unstable_by(count, order).1));
            best.truncate(count);
        }
    }
    best.sort_unstable_by(order);
    best.truncate(count);
    best
}

pub fn print(output: &str, entries: &[Entry]) {
    let row = |Entry { index, value, label }: &Entry| {
        let value = match *value {
            Scalar::Float(value) if value.abs() < 1e9 => format!("{value:.6}"),
            Scalar::Float(value) => format!("{value:e}"),
            value => value.to_string(),
        };
        [index.to_string(), value, label.clone().unwrap_or_default()]
    };
    output::table(&format!("top {} of {output}", entries.len()), b">><", entries.iter().map(row));
}

pub fn to_json(entries: &[Entry]) -> Value {
    let entry = |Entry { index, value, label }: &Entry| {
        let value = number_to_json(*value);
        json!({ "index": index, "value": value, "label": label })
    };
    entries.iter().map(entry).collect()
}
