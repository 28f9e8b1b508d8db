//! Rewrites of a graph that keep its results: dropping dead nodes, recognising decomposed
//! primitives, and fusing elementwise work. Only `precision` changes them, when asked to.
//!
//! Each is linear in the graph. Depends on `graph`.

mod attention;
mod channels;
mod editor;
mod fusion;
mod normalization;
pub(crate) mod precision;
mod quantized;

use alloc::{vec, vec::Vec};

use editor::Editor;

use crate::{
    graph::{Block, Graph, Node, Values},
    primitive::{Primitive, View},
};

/// Drops dead nodes and, if asked to `optimize`, fuses what is left.
pub(crate) fn run(graph: &mut Graph, optimize: bool) {
    remove_dead_nodes(graph);
    recognize_quantized(graph, optimize);
    if optimize {
        // Patterns are written in single operations, so they go before fusion merges those.
        let passes: [fn(&mut Editor); 4] = [
            normalization::recognize,
            attention::recognize,
            fusion::merge_maps,
            fusion::attach_epilogues,
        ];
        passes.into_iter().for_each(|mut pass| apply(graph, &mut pass));
    }
}

/// Multiplies integers where that is possible and asked for, and dequantises the other weights.
fn recognize_quantized(graph: &mut Graph, optimize: bool) {
    if optimize {
        apply(graph, &mut quantized::recognize);
    }
    let mut uses = count_uses(graph);
    quantized::fold_remaining(
        &mut graph.root,
        &mut graph.values,
        &mut uses,
        &mut Default::default(),
    );
}

/// Has `pass` edit each block, and drops what it leaves dead.
fn apply(graph: &mut Graph, pass: &mut dyn FnMut(&mut Editor)) {
    let mut uses = count_uses(graph);
    edit(&mut graph.root, &mut graph.values, &mut uses, pass);
    remove_dead_nodes(graph);
}

fn count_uses(graph: &Graph) -> Vec<usize> {
    let mut uses = vec![0; graph.values.count()];
    graph.root.for_each_use(&mut |value| uses[value.index()] += 1);
    uses
}

fn edit(
    block: &mut Block,
    values: &mut Values,
    uses: &mut Vec<usize>,
    pass: &mut dyn FnMut(&mut Editor),
) {
    for inner in block.nodes.iter_mut().flat_map(|node| &mut node.blocks) {
        edit(inner, values, uses, pass);
    }
    let mut editor = Editor::new(core::mem::take(&mut block.nodes), values, uses);
    pass(&mut editor);
    block.nodes = editor.finish();
}

fn remove_dead_nodes(graph: &mut Graph) {
    fn sweep(block: &mut Block, is_live: &mut [bool]) {
        block.outputs.iter().for_each(|output| is_live[output.index()] = true);
        let is_needed = |node: &Node, is_live: &[bool]| {
            node.outputs.iter().any(|output| is_live[output.index()]) || vouches_for_sizes(node)
        };
        for node in block.nodes.iter_mut().rev() {
            if is_needed(node, is_live) {
                node.inputs.iter().for_each(|input| is_live[input.index()] = true);
                node.blocks.iter_mut().for_each(|inner| sweep(inner, is_live));
            }
        }
        block.nodes.retain(|node| is_needed(node, is_live));
    }
    sweep(&mut graph.root, &mut vec![false; graph.values.count()]);
}

/// Whether `node` checks what loading took its sizes to be. Other nodes may count on those sizes
/// without using its outputs, so it is never dead.
fn vouches_for_sizes(node: &Node) -> bool {
    let mut nested = node.blocks.iter().flat_map(|block| &block.nodes);
    matches!(node.primitive, Primitive::View(View::CheckedReshape(_)))
        || !node.outputs.is_empty() && nested.any(vouches_for_sizes)
}
