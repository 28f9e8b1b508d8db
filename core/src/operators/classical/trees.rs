//! The three operators for ensembles of trees.

use alloc::{collections::BTreeMap, format, vec, vec::Vec};

use hashbrown::HashMap;

use super::{
    forest::{Branch, Forest},
    scores::{Labels, Transform},
    tables::vector,
};
use crate::{
    Result, ensure, error,
    graph::{Like, Var},
    onnx::Attribute,
    operators::{Op, item::Item},
    primitive::{
        Aggregate,
        tree::{EQUAL, GREATER, LESS, MISSING},
    },
    tensor::{DType, Element},
};

/// Each mode of a branch, in the order of their numbers. The next number tests for membership.
const TESTS: [(&str, u32); 6] = [
    ("BRANCH_LEQ", LESS | EQUAL),
    ("BRANCH_LT", LESS),
    ("BRANCH_GTE", GREATER | EQUAL),
    ("BRANCH_GT", GREATER),
    ("BRANCH_EQ", EQUAL),
    ("BRANCH_NEQ", LESS | GREATER | MISSING),
];

/// How weights combine, in the order of their numbers. `None` is the mean.
const AGGREGATES: [(&str, Option<Aggregate>); 4] = [
    ("AVERAGE", None),
    ("SUM", Some(Aggregate::Sum)),
    ("MIN", Some(Aggregate::Min)),
    ("MAX", Some(Aggregate::Max)),
];

pub fn regressor(op: Op) -> Result<Var> {
    let targets = target_count(&op)?;
    let aggregate =
        op.choice("aggregate_function", &[&AGGREGATES[1..], &AGGREGATES[..1]].concat())?;
    let scores = combined(read_nodes(&op, "target", targets)?, op.input(0)?, aggregate, targets)?;
    let scores = scores.biased(base_values(&op, scores)?);
    Ok(Transform::of(&op)?.apply(scores).cast(DType::F32))
}

pub fn classifier(op: Op) -> Result<Vec<Item>> {
    let (labels, transform) = (Labels::of(&op, "classlabels_int64s")?, Transform::of(&op)?);
    let forest = read_nodes(&op, "class", labels.count)?;
    let [sums, is_scored] = forest.apply(op.input(0)?, Aggregate::Sum, labels.count)?;
    let base = base_values(&op, sums)?;
    let classes = op.ints("class_ids")?.unwrap_or_default();
    let (label, scores) = match classes {
        // Converters give two classes one score, which is for the second whatever its number.
        &[only, ..] if labels.count == 2 && classes.iter().all(|&class| class == only) => {
            let score = sums.biased(base).slice(1, [only], [only + 1]);
            let weights = op.numbers::<f64>(&["class_weights", "class_weights_as_tensor"])?;
            let is_chance = transform != Transform::Logistic && weights.iter().all(|&it| it >= 0.0);
            let label = labels.of_flags(score.greater(if is_chance { 0.5 } else { 0.0 }));
            (label, transform.of_two_classes(score, is_chance))
        }
        _ => {
            let scores = sums.biased(base);
            let candidates = base.map_or(is_scored.select(sums, f64::NEG_INFINITY), |_| scores);
            (labels.of_best(candidates), transform.apply(scores))
        }
    };
    Ok(vec![label, Item::Tensor(scores.cast(DType::F32))])
}

pub fn ensemble(op: Op) -> Result<Var> {
    let (x, targets) = (op.floats(0)?, target_count(&op)?);
    let aggregate = numbered(&AGGREGATES, op.int("aggregate_function", 1)?, "aggregate")?;
    let transform = numbered(&Transform::NAMES, op.int("post_transform", 0)?, "transform")?;
    op.attribute("nodes_hitrates");

    let mut forest = Forest::default();
    let weights = op.numbers::<f64>(&["leaf_weights"])?;
    let leaves = column(&op, "leaf_targetids", weights.len())?.into_iter().zip(weights);
    let leaves = leaves.map(|leaf| forest.leaf(&[leaf], targets)).collect::<Result<Vec<_>>>()?;
    let modes = op.numbers::<i64>(&["nodes_modes"])?;
    let count = modes.len();
    let link = |(at, is_leaf): (i64, i64)| {
        let link = usize::try_from(at).ok().and_then(|at| match is_leaf {
            0 => (at < count).then_some(at as u32),
            _ => leaves.get(at).copied(),
        });
        link.ok_or_else(|| {
            error!(InvalidModel, "a tree leads to node {at}, which it does not have")
        })
    };
    let [fails, holds] = ["false", "true"].map(|side| {
        let nodes = column(&op, &format!("nodes_{side}nodeids"), count)?.into_iter();
        let sides = nodes.zip(column(&op, &format!("nodes_{side}leafs"), count)?);
        sides.map(link).collect::<Result<Vec<_>>>()
    });
    let roots = op.required("tree_roots", Op::ints)?.iter().map(|&root| link((root, 0)));
    forest.roots = roots.collect::<Result<_>>()?;
    forest.branches = branches(&op, "nodes_splits", count)?;
    let mut members = op.numbers::<f64>(&["membership_values"])?;
    let mut sets = members.split_mut(|member| member.is_nan());
    for (at, (mode, (fails, holds))) in
        modes.into_iter().zip(fails?.into_iter().zip(holds?)).enumerate()
    {
        let branch = Branch { links: [fails, holds], ..forest.branches[at] };
        forest.branches[at] = if mode == TESTS.len() as i64 {
            let set = sets.next().ok_or_else(|| error!(InvalidModel, "a node has no members"))?;
            set.sort_unstable_by(f64::total_cmp);
            forest.among(set, branch)
        } else {
            Branch { test: branch.test | numbered(&TESTS, mode, "mode")?, ..branch }
        };
    }
    Ok(transform.apply(combined(forest, x, aggregate, targets)?).cast(x.dtype()))
}

/// The forest of the two older operators, whose leaves' attributes start with `prefix`. These list
/// leaves among the nodes, and name each by its tree and its number there.
fn read_nodes(op: &Op, prefix: &str, targets: usize) -> Result<Forest> {
    // These are only hints.
    op.attribute("nodes_hitrates");
    op.attribute("nodes_hitrates_as_tensor");
    let modes = op.read("nodes_modes", "a list of strings", |attribute| match attribute {
        Attribute::Texts(modes) => Some(&modes[..]),
        _ => None,
    })?;
    let modes = modes.unwrap_or_default();
    let of_nodes = |name| column::<i64>(op, name, modes.len());
    let (trees, numbers) = (of_nodes("nodes_treeids")?, of_nodes("nodes_nodeids")?);
    let children = [of_nodes("nodes_falsenodeids")?, of_nodes("nodes_truenodeids")?];
    let tests = branches(op, "nodes_values", modes.len())?;

    let name = |end: &str| format!("{prefix}_{end}");
    let weights = op.numbers::<f64>(&[&name("weights"), &name("weights_as_tensor")])?;
    let of_weights = |end| column::<i64>(op, &name(end), weights.len());
    let owners = of_weights("treeids")?.into_iter().zip(of_weights("nodeids")?);
    let mut leaves = HashMap::<_, Vec<_>>::new();
    for (owner, weight) in owners.zip(of_weights("ids")?.into_iter().zip(weights.iter().copied())) {
        leaves.entry(owner).or_default().push(weight);
    }

    let (mut forest, mut links, mut roots) = (Forest::default(), HashMap::new(), BTreeMap::new());
    for (at, &mode) in modes.iter().enumerate() {
        let node = (trees[at], numbers[at]);
        let link = match TESTS.iter().find(|(known, _)| known.as_bytes() == mode) {
            Some((_, test)) => {
                forest.branches.push(Branch { test: tests[at].test | test, ..tests[at] });
                forest.branches.len() as u32 - 1
            }
            None => {
                ensure!(mode == b"LEAF", Unsupported, "a node is a `{}`", mode.escape_ascii());
                forest.leaf(&leaves.remove(&node).unwrap_or_default(), targets)?
            }
        };
        ensure!(links.insert(node, link).is_none(), InvalidModel, "two nodes are {node:?}");
        // A tree's first node is its root.
        roots.entry(node.0).or_insert_with(|| forest.roots.push(link));
    }
    let positions = (0..modes.len()).filter(|&at| modes[at] != b"LEAF");
    for (at, branch) in positions.zip(&mut forest.branches) {
        for (link, children) in branch.links.iter_mut().zip(&children) {
            let child = (trees[at], children[at]);
            let missing = || error!(InvalidModel, "tree {} has no node {}", child.0, child.1);
            *link = *links.get(&child).ok_or_else(missing)?;
        }
    }
    Ok(forest)
}

/// Each of `count` nodes with its feature, its threshold, and a test that says only where NaN goes.
fn branches(op: &Op, thresholds: &str, count: usize) -> Result<Vec<Branch>> {
    let thresholds = op.numbers::<f64>(&[thresholds, "nodes_values_as_tensor"])?;
    ensure!(thresholds.len() == count, InvalidModel, "each node must have a threshold");
    let takes_missing = op.ints("nodes_missing_value_tracks_true")?.unwrap_or_default();
    let branch = |(at, (feature, threshold))| {
        let test =
            if takes_missing.get(at).is_some_and(|&flag: &i64| flag != 0) { MISSING } else { 0 };
        Branch { feature, test, threshold, links: [0; 2] }
    };
    let features = column(op, "nodes_featureids", count)?.into_iter();
    Ok(features.zip(thresholds).enumerate().map(branch).collect())
}

/// A list that must have `count` entries.
fn column<T: Element>(op: &Op, name: &str, count: usize) -> Result<Vec<T>> {
    let list = op.numbers(&[name])?;
    ensure!(list.len() == count, InvalidModel, "`{name}` has {} entries, not {count}", list.len());
    Ok(list)
}

fn numbered<T: Copy>(choices: &[(&str, T)], number: i64, what: &str) -> Result<T> {
    let choice = usize::try_from(number).ok().and_then(|at| choices.get(at));
    choice.map(|choice| choice.1).ok_or_else(|| error!(Unsupported, "{what} {number} is unknown"))
}

fn target_count(op: &Op) -> Result<usize> {
    let count = op.positive("n_targets")?;
    ensure!(count < i32::MAX.into(), InvalidModel, "it cannot have {count} targets");
    Ok(count as usize)
}

fn combined(forest: Forest, x: Var, aggregate: Option<Aggregate>, targets: usize) -> Result<Var> {
    let trees = forest.roots.len().max(1) as u64;
    let [scores, _] = forest.apply(x, aggregate.unwrap_or(Aggregate::Sum), targets)?;
    Ok(if aggregate.is_none() { scores / trees.like(scores) } else { scores })
}

/// What is added to each row of `scores`.
fn base_values<'g>(op: &Op<'g>, scores: Var<'g>) -> Result<Option<Var<'g>>> {
    let values = op.numbers::<f64>(&["base_values", "base_values_as_tensor"])?;
    let constant = || Ok(vector(op.builder, &values)?.cast(scores.dtype()));
    (!values.is_empty()).then(constant).transpose()
}
