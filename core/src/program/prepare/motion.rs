//! Moves the nodes of a block, so that a loop's trip or a decoder's token costs no more than what
//! it changes.

use alloc::vec::Vec;
use core::mem::take;

use hashbrown::{HashMap, HashSet};

use crate::{
    graph::{Block, Node, Value},
    primitive::{Primitive, SequenceOp, View},
};

/// Takes from `body` what it computes alike on every trip, as a block to run before the first.
///
/// A view stays unless such a node needs it: it costs nothing where it is, and a copy elsewhere.
#[inline(never)]
pub fn take_invariants(body: &mut Block) -> Block {
    let mut varying: HashSet<Value> = body.inputs.iter().copied().collect();
    for node in &body.nodes {
        if !node.primitive.is_pure() || node.inputs.iter().any(|input| varying.contains(input)) {
            varying.extend(&node.outputs);
        }
    }
    let mut needed = HashSet::new();
    for node in body.nodes.iter().rev().filter(|node| !has_output_in(node, &varying)) {
        let is_free = matches!(node.primitive, Primitive::View(_) | Primitive::Shape);
        if !is_free || has_output_in(node, &needed) {
            needed.extend(node.inputs.iter().chain(&node.outputs));
        }
    }
    let nodes = body.nodes.extract_if(.., |node| has_output_in(node, &needed)).collect();
    Block { nodes, ..Block::default() }
}

/// Moves each [`View::Prologue`] to the front with all that it needs, and counts those nodes. The maps that
/// it ends with stay behind unless they are `planned`: they have its sizes, so they can be recorded.
#[inline(never)]
pub fn hoist_prologue(nodes: &mut Vec<Node>, planned: &dyn Fn(&Node) -> bool) -> usize {
    let (mut needed, mut wanted) = (HashSet::new(), HashSet::new());
    for node in nodes.iter().rev() {
        let is_mark = node.primitive == Primitive::View(View::Prologue);
        let is_wanted = is_mark || has_output_in(node, &wanted);
        let may_stay = (is_mark || matches!(node.primitive, Primitive::Map(_))) && !planned(node);
        if is_wanted && !may_stay || has_output_in(node, &needed) {
            needed.extend(&node.outputs);
            node.for_each_use(&mut |value| _ = needed.insert(value));
        } else if is_wanted {
            wanted.extend(&node.inputs);
        }
    }
    let prologue: Vec<_> = nodes.extract_if(.., |node| has_output_in(node, &needed)).collect();
    let length = prologue.len();
    nodes.splice(..0, prologue);
    length
}

/// Puts off each update of a value until after its other readers, so that it can be done in place;
/// and each view until its first use, so that it is not copied from one stage to the next.
#[inline(never)]
pub fn reorder(block: &mut Block) {
    /// An update may have to wait for a reader that itself waits for another update.
    const ROUNDS: usize = 3;
    let mut later = take(&mut block.nodes);
    let mut nodes = Vec::with_capacity(later.len());
    for _ in 0..ROUNDS {
        let waiting = waiting_for_readers(&later);
        nodes.extend(later.extract_if(.., |node| !has_output_in(node, &waiting)));
    }
    nodes.append(&mut later);
    block.nodes = with_late_views(nodes);
}

/// The outputs of the updates that come before a reader, and of all that follows from those.
fn waiting_for_readers(nodes: &[Node]) -> HashSet<Value> {
    let (mut last_uses, mut waiting) = (HashMap::new(), HashSet::new());
    for (at, node) in nodes.iter().enumerate() {
        node.for_each_use(&mut |value| _ = last_uses.insert(value, at));
    }
    for (at, node) in nodes.iter().enumerate() {
        let mut waits = false;
        for_each_updated(node, &mut |value| waits |= last_uses[&value] > at);
        node.for_each_use(&mut |value| waits |= waiting.contains(&value));
        if waits {
            waiting.extend(&node.outputs);
        }
    }
    waiting
}

/// Visits the values whose memory `node` would take over.
fn for_each_updated(node: &Node, visit: &mut dyn FnMut(Value)) {
    match node.primitive {
        _ if node.primitive.is_update() => visit(node.inputs[0]),
        Primitive::Sequence(SequenceOp::Insert | SequenceOp::Erase) => visit(node.inputs[0]),
        Primitive::Loop => node.inputs[2..].iter().copied().for_each(visit),
        Primitive::If => {
            let nested = node.blocks.iter().flat_map(|block| &block.nodes);
            nested.for_each(|node| for_each_updated(node, visit));
        }
        _ => {}
    }
}

fn with_late_views(nodes: Vec<Node>) -> Vec<Node> {
    // Each node is sorted by where it must be done: a view, just before the first node that needs it
    // or that updates its operand.
    let mut updated_at = HashMap::new();
    let (mut needed_at, end) = (HashMap::<Value, usize>::new(), nodes.len());
    let mut due = Vec::with_capacity(end);
    for (at, node) in nodes.iter().enumerate().rev() {
        let time = match node.primitive {
            Primitive::View(_) => {
                let bounds = [needed_at.get(&node.outputs[0]), updated_at.get(&node.inputs[0])];
                bounds.into_iter().flatten().fold(end, |time, &bound| time.min(bound))
            }
            _ => at,
        };
        for_each_updated(node, &mut |value| _ = updated_at.insert(value, at));
        node.for_each_use(&mut |value| {
            needed_at.entry(value).and_modify(|first| *first = time.min(*first)).or_insert(time);
        });
        due.push((time as u64) << 32 | at as u64);
    }
    due.sort_unstable();
    let mut nodes: Vec<_> = nodes.into_iter().map(Some).collect();
    due.into_iter().filter_map(|key| nodes[key as u32 as usize].take()).collect()
}

fn has_output_in(node: &Node, values: &HashSet<Value>) -> bool {
    node.outputs.iter().any(|output| values.contains(output))
}
