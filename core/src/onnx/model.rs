//! What a model's file says. Text is borrowed from the file, and is empty where the file has none.

use alloc::{boxed::Box, vec::Vec};

use crate::tensor::{DType, Strings, Tensor};

/// A whole ONNX file.
#[derive(Clone, Debug, Default)]
pub struct Model<'a> {
    /// The version of the file format.
    pub ir_version: i64,
    /// The program that wrote the file.
    pub producer: &'a str,
    /// That program's version.
    pub producer_version: &'a str,
    /// The namespace that the author put the model in.
    pub domain: &'a str,
    /// The author's version of the model.
    pub version: i64,
    /// What the author says of the model.
    pub documentation: &'a str,
    /// The version of each operator domain. The default domain is always `""`.
    pub opsets: Vec<(&'a str, i64)>,
    /// The author's keys and values.
    pub metadata: Vec<(&'a str, &'a str)>,
    /// The main graph.
    pub graph: Graph<'a>,
    /// Operators that the model defines for itself.
    pub functions: Vec<Function<'a>>,
    /// The size of the file and of its external data.
    pub file_bytes: usize,
    /// How many fields its graphs, functions and nodes have, which bounds the names in it.
    pub field_count: usize,
    /// How deep its subgraphs lie within one another.
    pub nesting: usize,
}

/// The main graph, or the body of a control-flow node.
#[derive(Clone, Debug, Default)]
pub struct Graph<'a> {
    /// For messages only.
    pub name: &'a str,
    /// What the author says of the graph.
    pub documentation: &'a str,
    /// In the file's order, which need not be one that can run.
    pub nodes: Vec<Node<'a>>,
    /// Constants by name. Sparse ones are made dense.
    pub initializers: Vec<(&'a str, Tensor)>,
    /// Constant strings by name.
    pub strings: Vec<(&'a str, Strings)>,
    /// The names of other constants that a [`Tensor`] cannot hold, and what each is.
    pub unsupported_initializers: Vec<(&'a str, &'static str)>,
    /// Old files list their initializers here too.
    pub inputs: Vec<ValueInfo<'a>>,
    /// The values that the graph returns.
    pub outputs: Vec<ValueInfo<'a>>,
}

/// One use of an operator or a [`Function`].
#[derive(Clone, Debug, Default)]
pub struct Node<'a> {
    /// For messages only.
    pub name: &'a str,
    /// The operator's name within its domain.
    pub op_type: &'a str,
    /// The default domain is always `""`.
    pub domain: &'a str,
    /// Tells apart functions of one name.
    pub overload: &'a str,
    /// An empty name skips an optional input.
    pub inputs: Vec<&'a str>,
    /// An empty name skips an optional output.
    pub outputs: Vec<&'a str>,
    /// By name.
    pub attributes: Vec<(&'a str, Attribute<'a>)>,
}

/// A setting of a node.
#[derive(Clone, Debug)]
pub enum Attribute<'a> {
    /// One float.
    Float(f32),
    /// One integer.
    Int(i64),
    /// One string, which need not be UTF-8.
    Text(&'a [u8]),
    /// A constant. A sparse one is made dense.
    Tensor(Tensor),
    /// A constant of strings.
    Strings(Box<Strings>),
    /// The body of a control-flow node.
    Graph(Graph<'a>),
    /// A value's type.
    Type(Type<'a>),
    /// A list of floats.
    Floats(Vec<f32>),
    /// A list of integers.
    Ints(Vec<i64>),
    /// A list of strings.
    Texts(Vec<&'a [u8]>),
    /// Inside a [`Function`], the caller's attribute of this name.
    Reference(&'a str),
    /// Something else, and what it is, such as `a list of graphs`.
    Unsupported(&'static str),
}

/// An operator that the model defines in terms of others.
#[derive(Clone, Debug, Default)]
pub struct Function<'a> {
    /// The [`Node::op_type`] that calls it.
    pub name: &'a str,
    /// The [`Node::domain`] that calls it.
    pub domain: &'a str,
    /// The [`Node::overload`] that calls it.
    pub overload: &'a str,
    /// The version of each operator domain within the body.
    pub opsets: Vec<(&'a str, i64)>,
    /// The body's names for the caller's inputs.
    pub inputs: Vec<&'a str>,
    /// The body's names for the caller's outputs.
    pub outputs: Vec<&'a str>,
    /// The values of attributes that a caller leaves out.
    pub defaults: Vec<(&'a str, Attribute<'a>)>,
    /// The body.
    pub nodes: Vec<Node<'a>>,
}

/// An input or an output of a graph.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ValueInfo<'a> {
    /// The name by which nodes refer to it.
    pub name: &'a str,
    /// What the file declares it to be.
    pub value_type: Option<Type<'a>>,
}

/// A declared type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type<'a> {
    /// A dense tensor.
    Tensor {
        /// The element type, if declared.
        dtype: Option<DType>,
        /// The axes, if the rank is declared.
        dims: Option<Vec<Dim<'a>>>,
    },
    /// A tensor of strings, and its axes if the rank is declared.
    Strings(Option<Vec<Dim<'a>>>),
    /// Values of one type, by keys that are strings or else integers.
    Map {
        /// Whether the keys are strings.
        has_text_keys: bool,
        /// The type of the values.
        values: Box<Type<'a>>,
    },
    /// Any number of values of one type.
    Sequence(Box<Type<'a>>),
    /// A value that may be absent.
    Optional(Box<Type<'a>>),
    /// Something else, and what it is, such as `a sparse tensor`.
    Unsupported(&'static str),
}

impl<'a> Type<'a> {
    /// The axes of a tensor of any type, if its rank is declared.
    pub fn dims(&self) -> Option<&[Dim<'a>]> {
        match self {
            Self::Tensor { dims, .. } | Self::Strings(dims) => dims.as_deref(),
            _ => None,
        }
    }
}

/// The declared size of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dim<'a> {
    /// A number.
    Fixed(usize),
    /// A name for a size that comes with the inputs.
    Named(&'a str),
    /// Left out, negative, or an empty name.
    Unknown,
}
