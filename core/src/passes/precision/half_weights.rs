//! Chooses the products that run in a 16-bit type, and converts their weights.

use alloc::vec;

use hashbrown::{HashMap, HashSet};

use super::{
    products::{Kept, scale_product},
    weights::Floats,
};
use crate::{
    Interrupt, Result,
    graph::{Block, Node, Value, Values},
    passes::{Editor, channels::channel_axis},
    primitive::Primitive,
    tensor::{DType, Tensor},
};

/// Marks each product of `f32` with [`Node::half`], unless it is kept.
pub(super) struct Chooser<'a> {
    pub values: &'a Values,
    pub half: DType,
    pub kept: &'a Kept<'a>,
    /// Whether activations will be 16-bit too. Weights that are all out of range then show that what
    /// they meet or make is as well, so products stay in `f32` up to the next normalisation.
    pub computes_in_half: bool,
    pub out_of_range: HashSet<Value>,
    pub interrupt: &'a Interrupt<'a>,
}

impl Chooser<'_> {
    pub fn block(&mut self, block: &mut Block) -> Result<()> {
        for node in &mut block.nodes {
            node.blocks.iter_mut().try_for_each(|inner| self.block(inner))?;
            let mut is_out_of_range = false;
            node.for_each_use(&mut |value| is_out_of_range |= self.out_of_range.contains(&value));
            if node.primitive.is_product() && self.values[node.inputs[0]].dtype == DType::F32 {
                is_out_of_range |= self.computes_in_half && self.has_weights_out_of_range(node)?;
                let half = node.half.or((!is_out_of_range).then_some(self.half));
                node.half = half.filter(|_| !self.kept.includes(node));
            }
            let resets = matches!(node.primitive, Primitive::Normalize { .. } | Primitive::Shape);
            if is_out_of_range && !resets {
                self.out_of_range.extend(&node.outputs);
            }
        }
        Ok(())
    }

    fn has_weights_out_of_range(&self, node: &Node) -> Result<bool> {
        for weights in node.inputs.iter().filter_map(|&input| f32_weights(self.values, input)) {
            self.interrupt.spend(weights.bytes().len())?;
            if !Floats::new(weights)?.is_in_range(self.half) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The elements of `value`, if it is an `f32` constant that repeats none.
pub(super) fn f32_weights(values: &Values, value: Value) -> Option<&Tensor> {
    let is_plain = |w: &&Tensor| w.dtype() == DType::F32 && !w.layout().is_broadcast();
    values[value].constant().filter(is_plain)
}

/// Converts the weights of the marked products that have a [`channel_axis`].
///
/// `f16` loses digits below 6e-5, and all below 3e-8. So where a channel is that small, each is
/// scaled by a power of two, and the product's result is scaled back.
pub(super) fn convert(editor: &mut Editor, computes_in_half: bool) -> Result<()> {
    // With inputs in `f32`, a weight of any size may matter, so the whole range is put to use.
    // Otherwise the sums stay near their usual size, as vendors' libraries round them to `f16`.
    let top = if computes_in_half { 1.0 } else { 32768.0 };
    let mut converted = HashMap::new();
    for at in editor.positions() {
        let node = editor.node(at).clone();
        let Some(half) = node.half else { continue };
        let Some(weights) = f32_weights(editor.values(), node.inputs[1]) else { continue };
        let Some(axis) = channel_axis(&node.primitive, weights.layout()) else { continue };
        let (weights, key) = (weights.clone(), (node.inputs[1], axis, half));
        if !converted.contains_key(&key) {
            let floats = Floats::new(&weights)?;
            let is_plain = half == DType::BF16 || computes_in_half && floats.fits_along(half, axis);
            let stored = match is_plain {
                true => floats.to_half(half)?.map(|w| (w, None)),
                false => floats.to_scaled(half, axis, top)?.map(|(w, scales)| (w, Some(scales))),
            };
            converted.insert(key, stored.map(|(w, scales)| (editor.constant(w), scales)));
        }
        match &converted[&key] {
            Some((weights, Some(scales))) => scale_product(editor, at, *weights, scales)?,
            Some((weights, None)) => {
                editor.rewrite(at, node.primitive, vec![node.inputs[0], *weights])
            }
            None => {}
        }
    }
    Ok(())
}
