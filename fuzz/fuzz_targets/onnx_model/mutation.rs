//! Changes one thing in a model and leaves it well formed, which changing bytes seldom does.

use fastrand::Rng;
use pumice_core::{
    Result,
    onnx::{
        self, Attribute, Dim, Graph, NoExternalData, Node, Type, ValueInfo, write::write_model,
    },
    operators::{NEWEST_OPSET, Operator},
    tensor::{Bytes, DType, Scalar, Shape, Tensor},
};

use crate::LIMITS;

const EDGES: [i64; 12] = [
    13,
    64,
    1000,
    1 << 16,
    (1 << 30) - 1,
    1 << 31,
    1 << 32,
    1 << 40,
    1 << 62,
    -(1 << 31),
    i64::MAX,
    i64::MIN,
];
const FLOATS: [f32; 8] = [0.0, 0.5, -1.0, 1e-30, 1e9, -3e38, f32::INFINITY, f32::NAN];
const NEW_NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const COMMON_ATTRIBUTES: [&str; 10] = [
    "axis",
    "axes",
    "pads",
    "strides",
    "dilations",
    "kernel_shape",
    "group",
    "keepdims",
    "to",
    "ceil_mode",
];

/// `None` if the bytes are to be changed instead.
pub fn mutated(file: &[u8], seed: u32) -> Option<Vec<u8>> {
    let (file, random) = (Bytes::new(file.to_vec()), &mut Rng::with_seed(seed.into()));
    let inputs_seed = random.u16(..).to_string();
    let mut model = onnx::read_model(
        &file,
        &mut NoExternalData,
        &pumice_core::LoadOptions::new(&LIMITS, &Default::default()),
    )
    .ok()?;
    match random.u8(..16) {
        0 | 1 => return None,
        2 | 3 => model.metadata = vec![("inputs", &inputs_seed)],
        4 => model.opsets.first_mut()?.1 = random.i64(1..=NEWEST_OPSET),
        _ => change_graph(&mut model.graph, random)?,
    }
    Some(write_model(&model))
}

/// Mostly of small numbers, which also pass for sizes, axes and indices.
pub fn tensor(dtype: DType, sizes: &[usize], random: &mut Rng) -> Result<Tensor> {
    let (count, kind) = (Shape::new(sizes)?.count(), random.u8(..4));
    let element = |_| match kind {
        0 => Scalar::from(1),
        1 => random.i64(0..3).into(),
        2 if dtype.is_float() => float(random).into(),
        _ => integer(random).into(),
    };
    Tensor::from_scalars(dtype, sizes, (0..count).map(element))
}

fn change_graph(graph: &mut Graph, random: &mut Rng) -> Option<()> {
    let made = graph.nodes.iter().flat_map(|node| node.outputs.iter().copied());
    let given = graph.inputs.iter().map(|input| input.name);
    let names: Vec<_> =
        given.chain(graph.initializers.iter().map(|(name, _)| *name)).chain(made).collect();
    match random.u8(..12) {
        0..=2 => change_type(one_of(&mut graph.inputs, random)?.value_type.as_mut()?, random)?,
        3 | 4 => change_tensor(&mut one_of(&mut graph.initializers, random)?.1, random)?,
        5 => {
            let ValueInfo { name, value_type } = one_of(&mut graph.inputs, random)?;
            let Some(Type::Tensor { dtype, dims }) = value_type else { return None };
            let size = |dim: &Dim| if let Dim::Fixed(size) = *dim { size } else { 2 };
            let sizes = dims.iter().flatten().map(size).collect::<Vec<_>>();
            graph.initializers.push((name, small_tensor((*dtype)?, &sizes, random)?));
        }
        6 => {
            let (operator, name) =
                (random.choice(Operator::all().collect::<Vec<_>>())?, random.choice(NEW_NAMES)?);
            let inputs: Vec<_> =
                (0..random.u8(1..4)).filter_map(|_| random.choice(&names).copied()).collect();
            graph.nodes.push(Node {
                domain: operator.domain,
                ..Node::new(operator.name, &inputs, &[name])
            });
            graph.outputs.push(ValueInfo { name, value_type: None });
        }
        _ => change_node(one_of(&mut graph.nodes, random)?, &names, random)?,
    }
    Some(())
}

fn change_node<'a>(node: &mut Node<'a>, names: &[&'a str], random: &mut Rng) -> Option<()> {
    match random.u8(..12) {
        0 => {
            let operator = random.choice(Operator::all().collect::<Vec<_>>())?;
            (node.domain, node.op_type) = (operator.domain, operator.name);
        }
        1 => {
            *one_of(&mut node.inputs, random)? =
                random.choice(names).filter(|_| random.bool()).unwrap_or(&"")
        }
        2 => node.inputs.resize(random.usize(..node.inputs.len() + 3), random.choice(names)?),
        3 => node.outputs.push(random.choice(NEW_NAMES)?),
        4 => node.attributes.push((random.choice(COMMON_ATTRIBUTES)?, integer(random).into())),
        5 => drop(node.attributes.remove(random.choice(0..node.attributes.len())?)),
        _ => change_attribute(&mut one_of(&mut node.attributes, random)?.1, random)?,
    }
    Some(())
}

fn change_attribute(attribute: &mut Attribute, random: &mut Rng) -> Option<()> {
    match attribute {
        Attribute::Int(value) if random.u8(..8) == 0 => {
            *attribute = vec![*value; random.usize(..5)].into()
        }
        Attribute::Int(value) => *value = integer(random),
        Attribute::Float(value) => *value = float(random),
        Attribute::Ints(list) if random.u8(..4) == 0 => {
            list.resize(random.usize(..14), integer(random))
        }
        Attribute::Ints(list) => *one_of(list, random)? = integer(random),
        Attribute::Floats(list) => list.resize(random.usize(..6), float(random)),
        Attribute::Tensor(tensor) => change_tensor(tensor, random)?,
        Attribute::Graph(graph) => change_graph(graph, random)?,
        _ => return None,
    }
    Some(())
}

fn change_type(declared: &mut Type, random: &mut Rng) -> Option<()> {
    let (dtype, dims) = match declared {
        Type::Tensor { dtype, dims } => (dtype, dims),
        Type::Sequence(inner) | Type::Optional(inner) => return change_type(inner, random),
        Type::Strings(_) | Type::Map { .. } | Type::Unsupported(_) => return None,
    };
    match random.u8(..10) {
        0 | 1 => *dtype = element_type(random),
        2 => *dims = None,
        3 => dims.get_or_insert_default().resize(random.usize(..14), Dim::Fixed(1)),
        4 | 5 => *one_of(dims.as_mut()?, random)? = Dim::Unknown,
        _ => *one_of(dims.as_mut()?, random)? = Dim::Fixed(size(random)),
    }
    Some(())
}

fn change_tensor(changed: &mut Tensor, random: &mut Rng) -> Option<()> {
    let (mut dtype, mut sizes) = (changed.dtype(), changed.shape().to_vec());
    match random.u8(..8) {
        0 => dtype = element_type(random)?,
        1 => sizes.resize(random.usize(..6), 1),
        2 | 3 => *one_of(&mut sizes, random)? = size(random),
        _ => {}
    }
    *changed = small_tensor(dtype, &sizes, random)?;
    Some(())
}

fn small_tensor(dtype: DType, sizes: &[usize], random: &mut Rng) -> Option<Tensor> {
    (Shape::new(sizes).ok()?.count() <= 1024).then(|| tensor(dtype, sizes, random).ok())?
}

fn one_of<'a, T>(items: &'a mut [T], random: &mut Rng) -> Option<&'a mut T> {
    random.choice(items)
}

fn element_type(random: &mut Rng) -> Option<DType> {
    onnx::dtype_from_code(random.i64(1..27)).ok()
}

fn integer(random: &mut Rng) -> i64 {
    if random.u8(..4) == 0 { EDGES[random.usize(..EDGES.len())] } else { random.i64(-3..6) }
}

fn size(random: &mut Rng) -> usize {
    usize::try_from(integer(random)).unwrap_or(0)
}

fn float(random: &mut Rng) -> f32 {
    if random.bool() { FLOATS[random.usize(..FLOATS.len())] } else { random.f32() * 4.0 - 1.0 }
}
