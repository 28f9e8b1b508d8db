//! Rewrites that trade exactness for types of lower precision. Inputs and outputs keep theirs.
//!
//! `fp8`, `int8` and `half_weights` change single products, before fusion; `half_values` changes how
//! values are stored, after it. `weights` converts constants for all of them. `int8` follows a
//! `calibration`, and rounds with `int8_weights`.

mod calibration;
mod fp8;
mod half_values;
mod half_weights;
mod int8;
mod int8_weights;
mod products;
mod weights;

use alloc::{string::String, vec::Vec};

pub use calibration::{Calibration, Details};
use half_weights::Chooser;
pub(crate) use int8::{calibrated_tensors, quantizable_layers, rounded_weights};
pub use int8_weights::RoundedWeights;
use products::{Kept, is_converted, make_room};

use super::{
    Editor, quantized,
    sweep::{remove_dead_nodes, try_apply},
};
use crate::{
    Interrupt, Result,
    device::Int8Filter,
    graph::{Block, Graph},
    tensor::DType,
};

/// The types of lower precision that a model should use in place of `f32`.
#[derive(Clone, Debug, Default)]
pub struct Precision {
    /// The type of values and weights, where `bytes` does not say otherwise.
    pub half: Option<Half>,
    /// What becomes of the products that have weights.
    pub bytes: Option<ByteFormat>,
    /// The names of nodes, or of operators, to leave in `f32`.
    pub kept: Vec<String>,
    /// Whether the device has kernels for 16-bit activations. If so, the model's own 16-bit products
    /// run in that type too. If not, only weights are converted.
    pub computes_in_half: bool,
    /// The device's choice of the products that [`ByteFormat::Int8`] applies to.
    pub int8_filter: Option<Int8Filter>,
}

/// A 16-bit floating-point type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    /// IEEE 754's, which is the finer.
    F16,
    /// The upper half of an `f32`, which has its range.
    BF16,
}

/// A way to hold weights in one byte each, with a scale for each output channel.
#[derive(Clone, Debug, PartialEq)]
pub enum ByteFormat {
    /// E4M3 weights, and activations as they were.
    Fp8,
    /// Integer weights and activations.
    Int8(Calibration),
}

/// Applies a [`Precision`] in three stages, between which the other passes run.
pub(super) struct Rewriter<'a> {
    precision: &'a Precision,
    kept: Kept<'a>,
    /// The type of the products that are marked with one, by the precision or by the model itself.
    half: Option<DType>,
    interrupt: &'a Interrupt<'a>,
}

impl<'a> Rewriter<'a> {
    /// Fails if the precision names a node that `graph` lacks.
    pub fn new(
        graph: &Graph,
        precision: &'a Precision,
        interrupt: &'a Interrupt<'a>,
    ) -> Result<Self> {
        make_room(graph)?;
        Ok(Self { precision, kept: Kept::find(graph, &precision.kept)?, half: None, interrupt })
    }

    /// Marks the 16-bit products, and rewrites those whose weights take a byte.
    pub fn choose_products(&mut self, graph: &mut Graph) -> Result<()> {
        let Self { precision, ref kept, interrupt, .. } = *self;
        // As a mere storage format, 16 bits would only make such weights larger.
        if precision.half.is_some() && precision.computes_in_half || precision.bytes.is_some() {
            quantized::dequantize(graph, &|_, tensor| is_converted(tensor), interrupt)?;
        }
        if let Some(half) = precision.half {
            let half = if half == Half::F16 { DType::F16 } else { DType::BF16 };
            let (values, out_of_range) = (&graph.values, Default::default());
            let computes_in_half = precision.computes_in_half;
            Chooser { values, half, kept, computes_in_half, out_of_range, interrupt }
                .block(&mut graph.root)?;
        }
        match &precision.bytes {
            Some(ByteFormat::Fp8) => {
                try_apply(graph, interrupt, |editor| fp8::convert(editor, kept))?
            }
            Some(ByteFormat::Int8(calibration)) => {
                int8::quantize(graph, calibration, precision.int8_filter, kept, interrupt)?
            }
            None => {}
        }
        self.half = first_half(&graph.root);
        Ok(())
    }

    /// Converts the weights of the marked products.
    pub fn convert_weights(&self, graph: &mut Graph) -> Result<()> {
        if self.half.is_some() && self.precision.computes_in_half {
            quantized::dequantize(graph, &|_, tensor| !tensor.is_block_matrix(), self.interrupt)?;
        }
        let convert =
            |editor: &mut Editor| half_weights::convert(editor, self.precision.computes_in_half);
        self.half.map_or(Ok(()), |_| try_apply(graph, self.interrupt, convert))
    }

    /// Stores in 16 bits what the marked products read, if the device computes so.
    pub fn convert_values(&self, graph: &mut Graph) -> Result<()> {
        let Some(half) = self.half.filter(|_| self.precision.computes_in_half) else {
            return Ok(());
        };
        make_room(graph)?;
        half_values::convert(graph, half, &self.kept, self.interrupt)?;
        remove_dead_nodes(graph);
        Ok(())
    }
}

/// Lets no product round its operands, not even one that the model declares in 16 bits.
pub(super) fn unmark(block: &mut Block) {
    for node in &mut block.nodes {
        node.blocks.iter_mut().for_each(unmark);
        node.half = None;
    }
}

/// The 16-bit type of the first product that is marked with one.
fn first_half(block: &Block) -> Option<DType> {
    block
        .nodes
        .iter()
        .find_map(|node| node.half.or_else(|| node.blocks.iter().find_map(first_half)))
}
