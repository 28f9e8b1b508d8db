//! Whether a model is so small, or goes in such small steps, that the CPU beats any GPU at it.
//!
//! A GPU is granted infinite speed, and pays only for launches and for the wait at the end. So a model
//! stays on the CPU only where that is clearly the quicker.

use pumice_core::{
    facts::Fact,
    graph::{Block, Graph, Node, Values},
    primitive::Primitive,
};

/// What a run on a GPU takes in µs, for copies and the wait, and for each launch.
const ROUND_TRIP: f64 = 30.0;
const LAUNCH: f64 = 4.0;
/// What one core does in a µs: multiplications, and elements read or written.
const MULTIPLICATIONS: f64 = 20_000.0;
const ELEMENTS: f64 = 5_000.0;
/// What a size is taken to be if only a run can tell it, and it counts neither a batch nor steps.
const USUAL_SIZE: f64 = 1024.0;

pub fn is_quicker_on_cpu(graph: &Graph) -> bool {
    let estimate = Estimate { values: &graph.values, is_stepwise: has_steps(&graph.root) };
    estimate.lead_of_gpu(&graph.root) < ROUND_TRIP
}

fn has_steps(block: &Block) -> bool {
    let is_recurrent = |node: &Node| matches!(node.primitive, Primitive::Recurrent(_));
    block.nodes.iter().any(|node| is_recurrent(node) || node.blocks.iter().any(has_steps))
}

struct Estimate<'a> {
    values: &'a Values,
    /// Whether open sizes most likely count steps, each of which costs both devices the same again.
    is_stepwise: bool,
}

impl Estimate<'_> {
    /// The CPU's time less a GPU's, in µs.
    fn lead_of_gpu(&self, block: &Block) -> f64 {
        let of_blocks =
            |node: &Node| node.blocks.iter().map(|it| self.lead_of_gpu(it)).sum::<f64>();
        block.nodes.iter().map(|node| self.lead_at(node) + of_blocks(node)).sum()
    }

    fn lead_at(&self, node: &Node) -> f64 {
        let input = |at: usize| &self.values[node.inputs[at]];
        let size =
            |at: usize, axis: i64| input(at).size(axis).map_or(self.open_size(), |it| it as f64);
        let results = node.outputs.first().map_or(0.0, |&it| self.elements(&self.values[it]));
        let (multiplications, launches) = match node.primitive {
            Primitive::MatMul | Primitive::GroupedMatMul { .. } => (results * size(0, -1), 1.0),
            Primitive::Conv(_) => (results * self.elements(input(1)) / size(1, 0).max(1.0), 1.0),
            Primitive::Attention(_) => (2.0 * results * size(1, -2), 1.0),
            Primitive::Recurrent(_) => (self.elements(input(0)) * size(1, 0), size(0, 0)),
            Primitive::View(_) | Primitive::Shape | Primitive::Either => return 0.0,
            Primitive::Gather(_) => return results / ELEMENTS,
            // Many of the rest are fused, or are arithmetic on shapes.
            _ => (0.0, 0.0),
        };
        let read = node.operands().iter().map(|&operand| self.elements(&self.values[operand]));
        let moved = read.fold(results, f64::max);
        (multiplications / MULTIPLICATIONS).max(moved / ELEMENTS) - launches * LAUNCH
    }

    fn open_size(&self) -> f64 {
        if self.is_stepwise { 1.0 } else { USUAL_SIZE }
    }

    fn elements(&self, fact: &Fact) -> f64 {
        let Some(dims) = &fact.dims else { return self.open_size().powi(2) };
        let is_image = dims.len() > 3;
        let guess = |axis| match axis {
            0 if dims.len() > 1 => 1.0,
            2.. if is_image => USUAL_SIZE,
            _ => self.open_size(),
        };
        dims.iter()
            .enumerate()
            .map(|(axis, dim)| dim.size().map_or(guess(axis), |it| it as f64))
            .product()
    }
}
