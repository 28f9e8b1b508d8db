//! Picks one way of each [`Primitive::Either`], which leaves the other dead.

use hashbrown::HashSet;

use crate::{
    device::Capabilities,
    graph::{Block, Values},
    primitive::{Primitive, View},
};

/// Takes the shortcuts that a `device` has kernels for.
pub(super) fn pick(block: &mut Block, values: &Values, device: Capabilities) {
    let mut of_recurrent_layers = HashSet::new();
    for node in &mut block.nodes {
        node.blocks.iter_mut().for_each(|inner| pick(inner, values, device));
        match node.primitive {
            Primitive::Recurrent(_) if values[node.inputs[1]].dtype.is_float() => {
                of_recurrent_layers.insert(node.outputs[0]);
            }
            Primitive::View(_) if of_recurrent_layers.contains(&node.inputs[0]) => {
                of_recurrent_layers.insert(node.outputs[0]);
            }
            Primitive::Either => {
                let is_taken = device.contains(Capabilities::SHORTCUTS)
                    || device.contains(Capabilities::RECURRENT_LAYERS)
                        && of_recurrent_layers.contains(&node.inputs[0]);
                node.inputs.remove(is_taken.into());
                node.primitive = Primitive::View(View::Reinterpret(values[node.inputs[0]].dtype));
            }
            _ => {}
        }
    }
}
