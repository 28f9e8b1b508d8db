//! Builds and encodes models, for tests, fuzzing and self-checks.
//!
//! ```
//! use pumice_core::onnx::{Graph, Model, Node, write::write_model};
//! use pumice_core::tensor::DType;
//!
//! let graph = Graph::new([Node::new("Softmax", &["x"], &["y"]).with("axis", -1)])
//!     .input("x", DType::F32, &[2, 3])
//!     .output("y");
//! let file = write_model(&Model::new(17, graph));
//! ```
//!
//! What the reader marked as unsupported has lost its contents, and is left out.

use alloc::{vec, vec::Vec};

use super::{
    Attribute, Dim, Function, Graph, Model, Node, STRING, Type, ValueInfo, dtype_code,
    read::kind,
    wire::{DELIMITED, Encoding, put_varint},
};
use crate::tensor::{DType, Strings, Tensor};

impl<'a> Model<'a> {
    /// A model that uses version `opset` of the default domain.
    pub fn new(opset: i64, graph: Graph<'a>) -> Self {
        Self { ir_version: 10, opsets: vec![("", opset)], graph, ..Self::default() }
    }
}

impl<'a> Graph<'a> {
    /// A graph with no inputs, initializers or outputs yet.
    pub fn new(nodes: impl IntoIterator<Item = Node<'a>>) -> Self {
        Self { name: "graph", nodes: nodes.into_iter().collect(), ..Self::default() }
    }

    /// Adds an input of a fixed shape.
    pub fn input(self, name: &'a str, dtype: DType, sizes: &[usize]) -> Self {
        self.dynamic_input(name, dtype, sizes.iter().copied().map(Dim::Fixed))
    }

    /// Adds an input whose axes may be named or unknown.
    pub fn dynamic_input(
        mut self,
        name: &'a str,
        dtype: DType,
        dims: impl IntoIterator<Item = Dim<'a>>,
    ) -> Self {
        let declared = Type::Tensor { dtype: Some(dtype), dims: Some(dims.into_iter().collect()) };
        self.inputs.push(ValueInfo { name, value_type: Some(declared) });
        self
    }

    /// Adds a constant.
    pub fn initializer(mut self, name: &'a str, tensor: Tensor) -> Self {
        self.initializers.push((name, tensor));
        self
    }

    /// Adds an output with no declared type.
    pub fn output(mut self, name: &'a str) -> Self {
        self.outputs.push(ValueInfo { name, value_type: None });
        self
    }
}

impl<'a> Node<'a> {
    /// An unnamed node of the default domain.
    pub fn new(op_type: &'a str, inputs: &[&'a str], outputs: &[&'a str]) -> Self {
        Self { op_type, inputs: inputs.into(), outputs: outputs.into(), ..Self::default() }
    }

    /// Adds an attribute.
    pub fn with(mut self, name: &'a str, value: impl Into<Attribute<'a>>) -> Self {
        self.attributes.push((name, value.into()));
        self
    }
}

macro_rules! attributes_from {
    ($($source:ty => $variant:ident),+) => {$(
        impl<'a> From<$source> for Attribute<'a> {
            fn from(value: $source) -> Self {
                Self::$variant(value)
            }
        }
    )+};
}

attributes_from! {
    f32 => Float, i64 => Int, Tensor => Tensor, Graph<'a> => Graph, Vec<f32> => Floats, Vec<i64> => Ints
}

impl<'a> From<&'a str> for Attribute<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.as_bytes())
    }
}

impl<const N: usize> From<[i64; N]> for Attribute<'_> {
    fn from(ints: [i64; N]) -> Self {
        Self::Ints(ints.into())
    }
}

/// Encodes a `ModelProto`.
pub fn write_model(model: &Model) -> Vec<u8> {
    Fields::default()
        .int(1, model.ir_version)
        .bytes(2, model.producer)
        .bytes(3, model.producer_version)
        .bytes(7, graph(&model.graph))
        .list(8, model.opsets.iter().map(opset))
        .list(14, model.metadata.iter().map(|(key, value)| entry(key, value)))
        .list(25, model.functions.iter().map(function))
        .0
}

/// Encodes a `TensorProto`.
///
/// # Panics
///
/// If `tensor` is a view, and the heap has no room for a dense copy.
pub fn write_tensor(name: &str, tensor: &Tensor) -> Vec<u8> {
    let dense = tensor.to_dense().expect("room for a dense copy");
    let bits = tensor.dtype().bits().min(8);
    let pack = |elements: &[u8]| {
        let mask = u8::MAX >> (8 - bits);
        elements.iter().rfold(0, |byte: u8, element| byte.unbounded_shl(bits) | element & mask)
    };
    Fields::default()
        .ints(1, tensor.shape().iter().map(|&size| size as i64))
        .int(2, dtype_code(tensor.dtype()).into())
        .bytes(8, name)
        .bytes(9, dense.bytes().chunks(8 / bits as usize).map(pack).collect::<Vec<_>>())
        .0
}

fn graph(graph: &Graph) -> Fields {
    Fields::default()
        .list(1, graph.nodes.iter().map(node))
        .bytes(2, graph.name)
        .list(5, graph.initializers.iter().map(|(name, tensor)| write_tensor(name, tensor)))
        .list(5, graph.strings.iter().map(|(name, strings)| write_strings(name, strings)))
        .list(11, graph.inputs.iter().map(value_info))
        .list(12, graph.outputs.iter().map(value_info))
}

fn function(function: &Function) -> Fields {
    Fields::default()
        .bytes(1, function.name)
        .list(4, &function.inputs)
        .list(5, &function.outputs)
        .list(7, function.nodes.iter().map(node))
        .list(9, function.opsets.iter().map(opset))
        .bytes(10, function.domain)
        .list(11, function.defaults.iter().filter_map(attribute))
        .bytes(13, function.overload)
}

fn node(node: &Node) -> Fields {
    Fields::default()
        .list(1, &node.inputs)
        .list(2, &node.outputs)
        .bytes(3, node.name)
        .bytes(4, node.op_type)
        .list(5, node.attributes.iter().filter_map(attribute))
        .bytes(7, node.domain)
        .bytes(8, node.overload)
}

fn attribute((name, attribute): &(&str, Attribute)) -> Option<Fields> {
    let named = Fields::default().bytes(1, name);
    let (fields, kind) = match attribute {
        Attribute::Float(value) => (named.floats(2, [*value]), kind::FLOAT),
        Attribute::Int(value) => (named.int(3, *value), kind::INT),
        Attribute::Text(text) => (named.bytes(4, text), kind::STRING),
        Attribute::Tensor(tensor) => (named.bytes(5, write_tensor("", tensor)), kind::TENSOR),
        Attribute::Strings(all) => (named.bytes(5, write_strings("", all)), kind::TENSOR),
        Attribute::Graph(body) => (named.bytes(6, graph(body)), kind::GRAPH),
        Attribute::Floats(values) => (named.floats(7, values.iter().copied()), kind::FLOATS),
        Attribute::Ints(values) => (named.ints(8, values.iter().copied()), kind::INTS),
        Attribute::Texts(texts) => (named.list(9, texts), kind::STRINGS),
        Attribute::Type(declared) => (named.bytes(14, value_type(declared)), kind::TYPE),
        Attribute::Reference(target) => return Some(named.bytes(21, target)),
        Attribute::Unsupported(_) => return None,
    };
    Some(fields.int(20, kind))
}

/// Encodes a `TensorProto` of strings.
pub fn write_strings(name: &str, strings: &Strings) -> Vec<u8> {
    let sizes = strings.shape().iter().map(|&size| size as i64);
    Fields::default().ints(1, sizes).int(2, STRING).list(6, strings.iter()).bytes(8, name).0
}

fn value_info(info: &ValueInfo) -> Fields {
    Fields::default().bytes(1, info.name).list(2, info.value_type.iter().map(value_type))
}

fn value_type(declared: &Type) -> Fields {
    let new = Fields::default;
    let dim = |dim: &Dim| match *dim {
        Dim::Fixed(size) => new().int(1, size as i64),
        Dim::Named(name) => new().bytes(2, name),
        Dim::Unknown => new(),
    };
    let tensor = |code: Option<i64>| {
        let shape = declared.dims().map(|dims| new().list(1, dims.iter().map(dim)));
        new().bytes(1, new().ints(1, code).list(2, shape))
    };
    match declared {
        Type::Tensor { dtype, .. } => tensor(dtype.map(|dtype| dtype_code(dtype).into())),
        Type::Strings(_) => tensor(Some(STRING)),
        Type::Map { has_text_keys, values } => {
            let key = if *has_text_keys { STRING } else { dtype_code(DType::I64).into() };
            new().bytes(5, new().int(1, key).bytes(2, value_type(values)))
        }
        Type::Sequence(inner) => new().bytes(4, new().bytes(1, value_type(inner))),
        Type::Optional(inner) => new().bytes(9, new().bytes(1, value_type(inner))),
        Type::Unsupported(_) => new(),
    }
}

fn opset(&(domain, version): &(&str, i64)) -> Fields {
    Fields::default().bytes(1, domain).int(2, version)
}

pub(super) fn entry(key: &str, value: &str) -> Fields {
    Fields::default().bytes(1, key).bytes(2, value)
}

/// A protobuf message being written.
#[derive(Clone, Default)]
pub(super) struct Fields(pub Vec<u8>);

impl Fields {
    pub fn int(self, field: u64, value: i64) -> Self {
        self.varint(field << 3 | Encoding::Varint as u64).varint(value as u64)
    }

    pub fn ints(self, field: u64, values: impl IntoIterator<Item = i64>) -> Self {
        values.into_iter().fold(self, |fields, value| fields.int(field, value))
    }

    pub fn floats(self, field: u64, values: impl IntoIterator<Item = f32>) -> Self {
        values.into_iter().fold(self, |fields, value| {
            fields.varint(field << 3 | Encoding::Fixed32 as u64).raw(&value.to_le_bytes())
        })
    }

    pub fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        self.varint(field << 3 | DELIMITED).varint(bytes.len() as u64).raw(bytes)
    }

    pub fn list(self, field: u64, items: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        items.into_iter().fold(self, |fields, item| fields.bytes(field, item))
    }

    pub fn varint(mut self, value: u64) -> Self {
        put_varint(&mut self.0, value);
        self
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }
}

impl AsRef<[u8]> for Fields {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
