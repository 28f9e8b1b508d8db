//! Counts a model's nodes as if its functions were inlined, without inlining them.

use hashbrown::HashMap;

use super::{Operator, order::subgraphs, scope::Functions};
use crate::{
    Limits, Result, Stack,
    onnx::{self, Function, Node},
};

/// At least this many nodes stand behind the main graph. Functions that call others can stand for
/// exponentially many. What recurs or lies too deep is left for lowering to refuse.
pub(super) fn node_count(model: &onnx::Model, stack: Stack) -> Result<usize> {
    Counter { functions: Functions::of(model), known: HashMap::new(), stack }
        .nodes(&model.graph.nodes, 0)
}

struct Counter<'g> {
    functions: Functions<'g>,
    known: HashMap<*const Function<'g>, usize>,
    stack: Stack,
}

impl<'g> Counter<'g> {
    fn nodes(&mut self, nodes: &'g [Node<'g>], depth: usize) -> Result<usize> {
        match depth {
            0 => {}
            1..=Limits::DEEPEST => self.stack.ensure_room(0)?,
            _ => return Ok(0),
        }
        let mut count = nodes.len();
        for node in nodes {
            for graph in subgraphs(node) {
                count = count.saturating_add(self.nodes(&graph.nodes, depth + 1)?);
            }
            if let Some(function) = self.functions.called_by(node)
                && Operator::find(node).is_none()
            {
                count = count.saturating_add(self.function(function, depth + 1)?);
            }
        }
        Ok(count)
    }

    fn function(&mut self, function: &'g Function<'g>, depth: usize) -> Result<usize> {
        if let Err(known) = self.known.try_insert(function, 0) {
            return Ok(*known.entry.get());
        }
        let count = self.nodes(&function.nodes, depth)?;
        self.known.insert(function, count);
        Ok(count)
    }
}
