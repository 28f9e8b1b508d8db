//! Building branches and loops.

use alloc::{vec, vec::Vec};

use super::{
    Block, Builder, Node, Value, Var,
    draft::{Draft, OpenBlock},
};
use crate::{
    Result, ensure,
    facts::{Dim, Fact},
    primitive::Primitive,
    tensor::{DType, per_axis},
};

/// What one trip of a loop gives.
pub struct LoopStep<'g> {
    /// Whether another trip may follow.
    pub go_on: Var<'g>,
    /// What the next trip starts from.
    pub carried: Vec<Var<'g>>,
    /// What to stack along a new first axis, with the same shapes on every trip.
    pub stacked: Vec<Var<'g>>,
}

impl Builder<'_> {
    /// The results of `branch(true)` where `condition` holds, and otherwise of `branch(false)`. If
    /// the condition is a constant, only its own branch is built.
    pub fn branch<'g>(
        &'g self,
        condition: Var<'g>,
        mut branch: impl FnMut(bool) -> Result<Vec<Var<'g>>>,
    ) -> Result<Vec<Var<'g>>> {
        if let Some(known) = condition.item() {
            return branch(known.is_true());
        }
        let mut blocks = Vec::with_capacity(2);
        for is_taken in [true, false] {
            blocks.push(self.block(&[], |_| branch(is_taken))?);
        }
        self.join_branches(condition, blocks)
    }

    /// Building blocks recurses, so what follows that is kept out of its frame.
    #[inline(never)]
    fn join_branches<'g>(&'g self, condition: Var<'g>, blocks: Vec<Block>) -> Result<Vec<Var<'g>>> {
        let [first, second] = [0, 1].map(|branch| &blocks[branch].outputs);
        let (left, right) = (first.len(), second.len());
        ensure!(left == right, InvalidModel, "the branches give {left} and {right} results");
        let pairs = || first.iter().zip(second).map(|(&a, &b)| [self.var(a), self.var(b)]);
        if blocks.iter().all(|block| block.nodes.is_empty()) && pairs().all(are_like_tables) {
            // A branch would copy its table in each run, where a slice only points at it.
            let skips_first = (!condition).cast(DType::I64).reshape([1]).in_prologue();
            let chosen = |[a, b]: [Var<'g>; 2]| {
                let start = skips_first * a.dim(0);
                let both = self.concat(&[a, b], 0);
                both.slice(0, start, start + a.dim(0)).reshape(a.shape())
            };
            return Ok(pairs().map(chosen).collect());
        }
        let merge = |(&a, &b)| self.draft().either(a, b);
        let merged = first.iter().zip(second).map(merge).collect::<Result<_>>()?;
        Ok(self.control(Primitive::If, &[condition], blocks, merged))
    }

    /// Repeats `trip` while its condition holds, starting from `initial` if `start` does, at most
    /// `limit` times. It is given the trip's number and the carried values, and may be called more
    /// than once. Returns the last carried values and then the stacked ones.
    pub fn repeat<'g>(
        &'g self,
        limit: Var<'g>,
        start: Var<'g>,
        initial: &[Var<'g>],
        mut trip: impl FnMut(Var<'g>, &[Var<'g>]) -> Result<LoopStep<'g>>,
    ) -> Result<Vec<Var<'g>>> {
        let initial = &initial.iter().map(|first| first.rounded()).collect::<Vec<_>>()[..];
        // Assume that carried values keep their sizes, and retry with less where they do not.
        self.make_room(initial.len() * size_of::<Fact>())?;
        let mut assumed = body_inputs(initial);
        let body = loop {
            let body = self.block(&assumed, |inputs| {
                let step = trip(inputs[0], &inputs[1..])?;
                let (expected, found) = (initial.len(), step.carried.len());
                ensure!(
                    found == expected,
                    InvalidModel,
                    "a loop takes {expected} values and carries {found}"
                );
                Ok([vec![step.go_on], step.carried, step.stacked].concat())
            })?;
            if self.relax(&mut assumed[1..], initial, &body.outputs[1..])? {
                break body;
            }
        };
        self.close_loop([limit, start], initial, body)
    }

    /// Assumes no more of the carried values than their `results` bear out. Says if that was so already.
    #[inline(never)]
    fn relax(&self, assumed: &mut [Fact], initial: &[Var], results: &[Value]) -> Result<bool> {
        let mut settled = true;
        for ((fact, &result), first) in assumed.iter_mut().zip(results).zip(initial) {
            let relaxed = self.draft().relaxed(fact, first.value(), result)?;
            settled &= relaxed.dims == fact.dims;
            *fact = relaxed;
        }
        Ok(settled)
    }

    #[inline(never)]
    fn close_loop<'g>(
        &'g self,
        [limit, start]: [Var<'g>; 2],
        initial: &[Var<'g>],
        body: Block,
    ) -> Result<Vec<Var<'g>>> {
        let mut outputs = Vec::new();
        for (at, &result) in body.outputs[1..].iter().enumerate() {
            outputs.push(match initial.get(at) {
                Some(first) => self.draft().either(first.value(), result)?,
                None => self.draft().stacked(result)?,
            });
        }
        Ok(self.control(Primitive::Loop, &[&[limit, start], initial].concat(), vec![body], outputs))
    }

    /// Takes back the loop that [`Self::repeat`] has just added. Its results must not be used.
    pub(crate) fn withdraw_loop(&self) {
        let withdrawn = self.draft().innermost().block.nodes.pop();
        debug_assert!(withdrawn.is_some_and(|node| node.primitive == Primitive::Loop));
    }

    /// The types of what `build` gives. The nodes that it adds are left out of the graph.
    pub fn result_types<'g>(
        &'g self,
        build: impl FnOnce() -> Result<Vec<Var<'g>>>,
    ) -> Result<Vec<DType>> {
        let block = self.block(&[], |_| build())?;
        Ok(block.outputs.iter().map(|&output| self.var(output).dtype()).collect())
    }

    fn block<'g>(
        &'g self,
        inputs: &[Fact],
        build: impl FnOnce(&[Var<'g>]) -> Result<Vec<Var<'g>>>,
    ) -> Result<Block> {
        let inputs = self.open_block(inputs)?;
        let outputs = build(&inputs);
        self.close_block(&inputs, outputs)
    }

    #[inline(never)]
    fn open_block(&self, inputs: &[Fact]) -> Result<Vec<Var<'_>>> {
        self.make_room_for_values(inputs.len())?;
        let add = |fact: &Fact| self.var(self.draft().values.add(fact.clone()));
        let inputs = inputs.iter().map(add).collect();
        self.draft().open.push(OpenBlock::default());
        Ok(inputs)
    }

    #[inline(never)]
    fn close_block(&self, inputs: &[Var], outputs: Result<Vec<Var>>) -> Result<Block> {
        let outputs = outputs.map(|all| all.into_iter().map(Var::rounded).collect::<Vec<_>>());
        let nodes = self.draft().open.pop().unwrap_or_default().block.nodes;
        let outputs = outputs?;
        // The node that has the block gets an output for each of its.
        self.make_room_for_values(outputs.len())?;
        let values = |vars: &[Var]| vars.iter().map(|var| var.value()).collect();
        Ok(Block { inputs: values(inputs), nodes, outputs: values(&outputs) })
    }

    fn control(
        &self,
        primitive: Primitive,
        inputs: &[Var],
        blocks: Vec<Block>,
        outputs: Vec<Fact>,
    ) -> Vec<Var<'_>> {
        let mut draft = self.draft();
        let inputs = inputs.iter().map(|input| input.value()).collect();
        let outputs = outputs.into_iter().map(|fact| draft.values.add(fact)).collect();
        let node = Node { blocks, ..Node::new(primitive, inputs, outputs, draft.origin.clone()) };
        draft.push(node).into_iter().map(|value| self.var(value)).collect()
    }
}

/// Whether both are large constants of one type and shape.
fn are_like_tables(pair: [Var; 2]) -> bool {
    const FEWEST_ELEMENTS: usize = 1 << 12;
    let [Some(a), Some(b)] = pair.map(Var::constant) else { return false };
    let is_stored = !a.layout().is_broadcast() && !b.layout().is_broadcast();
    (a.dtype(), a.shape()) == (b.dtype(), b.shape())
        && is_stored
        && a.layout().count() >= FEWEST_ELEMENTS
}

/// What is known of the trip's number and of the carried values on a loop's first trip.
#[inline(never)]
fn body_inputs(initial: &[Var]) -> Vec<Fact> {
    let carried = initial.iter().map(|first| Fact::new(first.dtype(), first.fact().dims));
    [Fact::shaped(DType::I64, &[])].into_iter().chain(carried).collect()
}

impl Draft {
    /// What holds of a value that is either `a` or `b`.
    fn either(&mut self, a: Value, b: Value) -> Result<Fact> {
        self.merge(&self.values[a].clone(), b, |_, _| false)
    }

    /// What can still be `assumed` of a carried value that began as `first` and became `result`.
    /// Sizes that were already given up keep their symbols, so that the search ends.
    fn relaxed(&mut self, assumed: &Fact, first: Value, result: Value) -> Result<Fact> {
        let first = self.values[first].dims.clone();
        self.merge(assumed, result, |axis, dim| {
            first.as_ref().is_some_and(|dims| dims[axis] != dim)
        })
    }

    fn merge(&mut self, a: &Fact, b: Value, keeps: impl Fn(usize, Dim) -> bool) -> Result<Fact> {
        let b = self.values[b].clone();
        let (one, other) = (a.dtype, b.dtype);
        ensure!(one == other, InvalidModel, "a result is {one} on one path and {other} on another");
        let pair = a.dims.as_ref().zip(b.dims).filter(|(a, b)| a.len() == b.len());
        let mut merged = |(axis, (&a, b))| {
            if a == b || keeps(axis, a) { a } else { self.values.symbols.any_size() }
        };
        let dims = pair.map(|(a, b)| a.iter().zip(b).enumerate().map(&mut merged).collect());
        Ok(Fact::new(a.dtype, dims))
    }

    /// What holds of many `slice`s stacked. Their symbols mean nothing outside the loop.
    fn stacked(&mut self, slice: Value) -> Result<Fact> {
        let Fact { dtype, dims, .. } = self.values[slice].clone();
        let Some(dims) = dims else { return Ok(Fact::new(dtype, None)) };
        let sizes = [None].into_iter().chain(dims.into_iter().map(Dim::fixed));
        let dim = |size: Option<_>| size.map_or_else(|| self.values.symbols.any_size(), Dim::Fixed);
        Ok(Fact::new(dtype, Some(per_axis(sizes.map(dim))?)))
    }
}
