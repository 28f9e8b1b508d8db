//! Finds steps that are alike and have the same weights, as the unrolled steps of a recurrent layer
//! are. They share one kernel, and so one packed copy.

use alloc::{sync::Arc, vec::Vec};

use hashbrown::HashMap;

use crate::{
    device::{Access, Kernel},
    facts::Dims,
    graph::{Node, Value, Values},
    primitive::{Expr, Primitive},
    tensor::DType,
};

/// The operand that holds a product's weights.
const WEIGHTS: usize = 1;
/// The latest few kernels are enough, and keep weights with thousands of users linear.
const REMEMBERED: usize = 8;

/// A kernel and the number of its device.
pub type Placed = (Arc<dyn Kernel>, usize);

/// All that a device is told of a step.
#[derive(PartialEq)]
struct Likeness {
    primitive: Primitive,
    epilogue: Option<Expr>,
    half: Option<DType>,
    /// Of each input and output: its type, its sizes, and which it is if it is a constant.
    values: Vec<(DType, Option<Dims>, Option<Value>)>,
}

impl Likeness {
    fn of(node: &Node, values: &Values) -> Self {
        let describe = |&value: &Value| {
            let fact = &values[value];
            (fact.dtype, fact.dims.clone(), fact.is_constant().then_some(value))
        };
        let values = node.inputs.iter().chain(&node.outputs).map(describe).collect();
        Self {
            primitive: node.primitive.clone(),
            epilogue: node.epilogue.clone(),
            half: node.half,
            values,
        }
    }
}

/// For weights that are yet to be used again, the steps that have packed them.
#[derive(Default)]
pub struct Twins(HashMap<Value, Vec<(Likeness, Placed)>>);

impl Twins {
    /// The kernel of an earlier step that serves `node` as well.
    pub fn find(&self, node: &Node, values: &Values) -> Option<Placed> {
        let earlier = self.0.get(node.inputs.get(WEIGHTS)?)?;
        let own = Likeness::of(node, values);
        earlier.iter().find(|(other, _)| *other == own).map(|(_, placed)| placed.clone())
    }

    /// Keeps the kernel of `node`, if it has packed weights that have more `uses` than this one.
    pub fn note(&mut self, node: &Node, placed: &Placed, values: &Values, uses: &[usize]) {
        let has_packed = node.primitive.is_product() && placed.0.access(WEIGHTS) == Access::Packed;
        if has_packed && uses[node.inputs[WEIGHTS].index()] > 1 {
            let earlier = self.0.entry(node.inputs[WEIGHTS]).or_default();
            earlier.truncate(REMEMBERED - 1);
            earlier.insert(0, (Likeness::of(node, values), placed.clone()));
        }
    }
}
