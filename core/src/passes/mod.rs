//! Rewrites of a graph: dropping dead nodes, recognising decomposed primitives, and fusing
//! elementwise work. Only `precision` changes the results, when asked to.
//!
//! [`run`] has their order, `sweep` takes one over a graph, and each edits through an `editor`. Each
//! is linear in the graph. Depends on `graph`.

mod attention;
mod channels;
mod editor;
mod fusion;
mod normalization;
pub(crate) mod precision;
mod qdq;
mod quantized;
mod shortcuts;
mod siblings;
mod sweep;

use editor::Editor;
use precision::{Precision, Rewriter};
use sweep::{apply, make_room, remove_dead_nodes, try_apply};

use crate::{Interrupt, Result, device::Capabilities, graph::Graph};

/// Runs each pass once. Unless asked to `optimize`, nothing is recognised or fused.
pub(crate) fn run(
    graph: &mut Graph,
    optimize: bool,
    precision: Option<&Precision>,
    device: Capabilities,
    interrupt: &Interrupt,
) -> Result<()> {
    make_room(graph)?;
    let mut precision =
        precision.map(|asked| Rewriter::new(graph, asked, interrupt)).transpose()?;
    let mut takes = if optimize { device } else { Capabilities::empty() };
    if precision.is_some() {
        // A shortcut would hide its products from a lower precision.
        takes.remove(Capabilities::SHORTCUTS);
    } else {
        precision::unmark(&mut graph.root);
    }
    shortcuts::pick(&mut graph.root, &graph.values, takes);
    remove_dead_nodes(graph);
    precision.iter_mut().try_for_each(|precision| precision.choose_products(graph))?;

    // A product of dequantised operands is better off in integers than in 16 bits.
    if optimize {
        if qdq::applies(&graph.root) {
            apply(graph, interrupt, &mut qdq::move_bytes)?;
            apply(graph, interrupt, &mut qdq::quantize_early)?;
        }
        apply(graph, interrupt, &mut quantized::take_integers)?;
    }
    precision.iter().try_for_each(|precision| precision.convert_weights(graph))?;

    if optimize && device.contains(Capabilities::FASTER_IN_HALF) {
        try_apply(graph, interrupt, siblings::merge)?;
    }
    if optimize {
        // Patterns are written in single operations, so they go before fusion merges those.
        apply(graph, interrupt, &mut normalization::recognize)?;
        try_apply(graph, interrupt, attention::recognize)?;
        apply(graph, interrupt, &mut fusion::merge_maps)?;
        apply(graph, interrupt, &mut fusion::attach_epilogues)?;
    }
    quantized::dequantize_all_but_weights(graph, interrupt)?;
    // Only the values that fusion has left are stored at all.
    precision.iter().try_for_each(|precision| precision.convert_values(graph))
}
