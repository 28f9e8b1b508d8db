//! Builds the tables of a [`Classical::Forest`].

use alloc::{vec, vec::Vec};

use super::{
    features::{real, samples},
    tables::vector,
};
use crate::{
    Result, ensure,
    graph::Var,
    primitive::{
        Aggregate, Classical, Primitive,
        tree::{EQUAL, GREATER, LAST, LEAF, LESS, MISSING},
    },
    tensor::DType,
};

/// A node that branches, with links for when its test fails and holds.
#[derive(Clone, Copy)]
pub struct Branch {
    pub feature: i64,
    pub test: u32,
    pub threshold: f64,
    pub links: [u32; 2],
}

#[derive(Default)]
pub struct Forest {
    pub roots: Vec<u32>,
    pub branches: Vec<Branch>,
    targets: Vec<u32>,
    weights: Vec<f64>,
}

impl Forest {
    /// The link to a new leaf with these weights for targets, of which there are `count`.
    pub fn leaf(&mut self, weights: &[(i64, f64)], count: usize) -> Result<u32> {
        let link = if weights.is_empty() { u32::MAX } else { LEAF | self.targets.len() as u32 };
        for (at, &(target, weight)) in weights.iter().enumerate() {
            let is_known = (0..count as i64).contains(&target);
            ensure!(is_known, InvalidModel, "a leaf is for target {target} of {count}");
            self.targets.push(target as u32 | if at + 1 == weights.len() { LAST } else { 0 });
            self.weights.push(weight);
        }
        Ok(link)
    }

    /// A branch like `branch` that tests for any of the sorted `members`, by a search among them.
    pub fn among(&mut self, members: &[f64], branch: Branch) -> Branch {
        let (low, high) = members.split_at(members.len() / 2);
        let threshold = high.first().copied().unwrap_or(f64::NAN);
        if low.is_empty() {
            return Branch { test: branch.test & MISSING | EQUAL, threshold, ..branch };
        }
        let links = [high, low].map(|half| {
            let half = self.among(half, branch);
            self.branches.push(half);
            self.branches.len() as u32 - 1
        });
        Branch { test: LESS, threshold, links, ..branch }
    }

    /// The scores of `x` for so many `targets`, and whether each got any weight.
    pub fn apply(self, x: Var, aggregate: Aggregate, targets: usize) -> Result<[Var; 2]> {
        self.check_paths_end()?;
        let (x, builder) = (real(samples(x)), x.builder());
        let features = self.branches.iter().map(|branch| branch.feature);
        let fits = features.clone().all(|feature| (0..i32::MAX.into()).contains(&feature));
        ensure!(fits, InvalidModel, "a tree reads a feature that is out of range");
        let features = features.max().map_or(0, |last| last as usize + 1);
        let node = |&Branch { feature, test, threshold, links: [fails, holds] }: &Branch| {
            // Only "not equal" holds against NaN, which the kernel takes to be less than any feature.
            let is_void = threshold.is_nan() && test & !MISSING != LESS | GREATER;
            [feature as u32, if is_void { test & MISSING } else { test }, fails, holds]
        };
        let nodes: Vec<u32> = self.branches.iter().flat_map(node).collect();
        let thresholds: Vec<f64> = self.branches.iter().map(|branch| branch.threshold).collect();
        let reals = |numbers: &[f64]| match x.dtype() {
            DType::F64 => vector(builder, numbers),
            _ => vector(builder, &numbers.iter().map(|&it| it as f32).collect::<Vec<_>>()),
        };
        let [roots, nodes, leaves] =
            [&self.roots, &nodes, &self.targets].map(|it| vector(builder, it));
        let operands = [x, roots?, nodes?, reals(&thresholds)?, leaves?, reals(&self.weights)?];
        let step = Primitive::Classical(Classical::Forest { aggregate, features, targets });
        let results = builder.apply_many(step, &operands);
        Ok([results[0], results[1]])
    }

    /// Fails if a link leads nowhere, or round in a circle. Branches may share what is below them.
    fn check_paths_end(&self) -> Result<()> {
        let inner = |links: &'_ [u32]| -> Vec<usize> {
            links.iter().filter(|&&link| link < LEAF).map(|&link| link as usize).collect()
        };
        let links: Vec<u32> = self.branches.iter().flat_map(|branch| branch.links).collect();
        let mut parents = vec![0_u32; self.branches.len()];
        let exists = inner(&self.roots).iter().chain(&inner(&links)).all(|&at| at < parents.len());
        ensure!(exists, InvalidModel, "a tree leads to a node that it does not have");
        inner(&links).into_iter().for_each(|child| parents[child] += 1);
        let mut free: Vec<usize> = (0..parents.len()).filter(|&at| parents[at] == 0).collect();
        while let Some(node) = free.pop() {
            for child in inner(&self.branches[node].links) {
                parents[child] -= 1;
                free.extend((parents[child] == 0).then_some(child));
            }
        }
        ensure!(parents.iter().all(|&left| left == 0), InvalidModel, "a tree has a circle");
        Ok(())
    }
}
