//! Models, graphs, functions, nodes and attributes.

use alloc::vec::Vec;

use super::{
    Attribute, ExternalData, Function, Graph, Model, Node,
    foreign::ensure_model,
    tensor::TensorReader,
    types::{value_info, value_type},
    wire::{Encoding, Message, NUMBER_CYCLES, Nesting, Payload, entry, push},
};
use crate::{
    CLASSICAL, LoadOptions, Result, bail, ensure,
    tensor::{Bytes, Strings},
};

/// The rough cycles of reading a field.
const FIELD_CYCLES: usize = 200;

/// Decodes an ONNX file. Tensors share `bytes`, or the files that `external` opens, wherever those
/// hold the elements as memory does.
pub fn read_model<'a>(
    bytes: &'a Bytes,
    external: &mut dyn ExternalData,
    options: &LoadOptions,
) -> Result<Model<'a>> {
    ensure_model(bytes)?;
    let tensors = TensorReader::new(bytes, external, options);
    let mut reader = Reader { tensors, nodes: 0, field_count: 0, nesting: 0 };
    let model = reader.model(Message(bytes), Nesting::outermost(options))?;
    let Reader { tensors, field_count, nesting, .. } = reader;
    Ok(Model { file_bytes: tensors.file_bytes, field_count, nesting, ..model })
}

/// Graphs, nodes and attributes recurse, so all else that they do is kept out of their frames.
struct Reader<'a, 'e> {
    tensors: TensorReader<'a, 'e>,
    /// How many have been read.
    nodes: usize,
    field_count: usize,
    nesting: usize,
}

impl<'a> Reader<'a, '_> {
    fn next_field(&mut self, message: &mut Message<'a>) -> Result<Option<(u32, Payload<'a>)>> {
        self.tensors.options.interrupt.spend(FIELD_CYCLES)?;
        let field = message.next_field()?;
        self.field_count += usize::from(field.is_some());
        Ok(field)
    }

    fn model(&mut self, mut message: Message<'a>, depth: Nesting) -> Result<Model<'a>> {
        let mut model = Model::default();
        while let Some((field, value)) = self.next_field(&mut message)? {
            match field {
                1 => model.ir_version = value.int()?,
                2 => model.producer = value.remark()?,
                3 => model.producer_version = value.remark()?,
                4 => model.domain = value.remark()?,
                5 => model.version = value.int()?,
                6 => model.documentation = value.remark()?,
                7 => model.graph = self.graph(value.message()?, depth)?,
                8 => push(&mut model.opsets, opset(value.message()?)?)?,
                14 => {
                    let (key, value) = entry(value)?;
                    push(&mut model.metadata, (key.remark()?, value.remark()?))?;
                }
                25 => push(&mut model.functions, self.function(value.message()?, depth)?)?,
                _ => {}
            }
        }
        // Operator sets came with IR version 3, and follow the graph in the file.
        ensure!(
            model.ir_version < 3 || !model.opsets.is_empty(),
            InvalidModel,
            "the model names no operator set; it may be cut short"
        );
        Ok(model)
    }

    fn graph(&mut self, mut message: Message<'a>, depth: Nesting) -> Result<Graph<'a>> {
        self.nesting = self.nesting.max(depth.levels);
        let mut graph = Graph::default();
        while let Some((field, value)) = self.next_field(&mut message)? {
            match field {
                1 => push(&mut graph.nodes, self.node(value.message()?, depth)?)?,
                2 => graph.name = value.remark()?,
                5 | 15 => self.initializer(&mut graph, field == 15, value.message()?)?,
                10 => graph.documentation = value.remark()?,
                11 => push(&mut graph.inputs, value_info(value.message()?, depth)?)?,
                12 => push(&mut graph.outputs, value_info(value.message()?, depth)?)?,
                _ => {}
            }
        }
        Ok(graph)
    }

    #[inline(never)]
    fn initializer(
        &mut self,
        graph: &mut Graph<'a>,
        is_sparse: bool,
        tensor: Message<'a>,
    ) -> Result<()> {
        match if is_sparse { self.tensors.sparse(tensor) } else { self.tensors.dense(tensor) }? {
            (name, Ok(tensor)) => push(&mut graph.initializers, (name, tensor)),
            (name, Err(_)) if let Some(strings) = self.strings(is_sparse, tensor)? => {
                push(&mut graph.strings, (name, strings))
            }
            (name, Err(what)) => push(&mut graph.unsupported_initializers, (name, what)),
        }
    }

    fn function(&mut self, mut message: Message<'a>, depth: Nesting) -> Result<Function<'a>> {
        let mut function = Function::default();
        while let Some((field, value)) = self.next_field(&mut message)? {
            match field {
                1 => function.name = value.name()?,
                4 => push(&mut function.inputs, value.name()?)?,
                5 => push(&mut function.outputs, value.name()?)?,
                7 => push(&mut function.nodes, self.node(value.message()?, depth)?)?,
                9 => push(&mut function.opsets, opset(value.message()?)?)?,
                10 => function.domain = domain(value)?,
                11 => push(&mut function.defaults, self.attribute(value.message()?, depth)?)?,
                13 => function.overload = value.name()?,
                _ => {}
            }
        }
        Ok(function)
    }

    fn node(&mut self, mut message: Message<'a>, depth: Nesting) -> Result<Node<'a>> {
        self.nodes += 1;
        depth.options.limits.check_nodes(self.nodes)?;
        let mut node = Node::default();
        while let Some((field, value)) = self.next_field(&mut message)? {
            match field {
                1 => push(&mut node.inputs, value.name()?)?,
                2 => push(&mut node.outputs, value.name()?)?,
                3 => node.name = value.remark()?,
                4 => node.op_type = value.name()?,
                5 => match self.attribute(value.message()?, depth) {
                    Ok(attribute) => push(&mut node.attributes, attribute)?,
                    // Naming every enclosing node would bury the cause.
                    Err(error) if depth.levels > 1 => return Err(error),
                    Err(error) => {
                        return Err(error.at(format_args!("{} node `{}`", node.op_type, node.name)));
                    }
                },
                7 => node.domain = domain(value)?,
                8 => node.overload = value.name()?,
                _ => {}
            }
        }
        // Most nodes have one or two, and each is large.
        if node.attributes.len() < 8 {
            node.attributes.shrink_to_fit();
        }
        Ok(node)
    }

    fn attribute(
        &mut self,
        mut message: Message<'a>,
        depth: Nesting,
    ) -> Result<(&'a str, Attribute<'a>)> {
        use kind::*;
        let (mut name, mut reference, mut declared, mut found) = ("", "", UNDEFINED, UNDEFINED);
        let (mut float, mut int, mut text) = (0.0, 0, &[][..]);
        let (mut floats, mut ints, mut texts) = (Vec::new(), Vec::new(), Vec::new());
        let (mut nested, interrupt) = (Message::default(), depth.options.interrupt);
        while let Some((field, value)) = message.next_field()? {
            interrupt.spend(FIELD_CYCLES)?;
            match field {
                1 => name = value.name()?,
                2 => float = value.float()?,
                3 => int = value.int()?,
                4 => text = value.bytes()?,
                5 | 6 | 14 | 22 => nested = value.message()?,
                7 => value.for_each_number(Encoding::Fixed32, |bits| {
                    interrupt.spend(NUMBER_CYCLES)?;
                    push(&mut floats, f32::from_bits(bits as u32))
                })?,
                8 => value.for_each_number(Encoding::Varint, |number| {
                    interrupt.spend(NUMBER_CYCLES)?;
                    push(&mut ints, number as i64)
                })?,
                9 => push(&mut texts, value.bytes()?)?,
                20 => declared = value.int()?,
                21 => reference = value.name()?,
                _ => {}
            }
            found = kind::of_field(field).unwrap_or(found);
        }
        // Old files declare no kind, and some writers leave out a value that is zero or empty.
        let attribute = match if declared == UNDEFINED { found } else { declared } {
            _ if !reference.is_empty() => Attribute::Reference(reference),
            FLOAT => Attribute::Float(float),
            INT => Attribute::Int(int),
            STRING => Attribute::Text(text),
            TENSOR => return self.tensor_attribute(name, false, nested),
            SPARSE_TENSOR => return self.tensor_attribute(name, true, nested),
            GRAPH => Attribute::Graph(self.graph(nested, depth.deeper()?)?),
            TYPE => match value_type(nested, depth)? {
                Some(declared) => Attribute::Type(declared),
                None => bail!(InvalidModel, "attribute `{name}` holds an empty type"),
            },
            FLOATS => Attribute::Floats(floats),
            INTS | UNDEFINED => Attribute::Ints(ints),
            STRINGS => Attribute::Texts(texts),
            TENSORS | SPARSE_TENSORS => Attribute::Unsupported("a list of tensors"),
            GRAPHS => Attribute::Unsupported("a list of graphs"),
            TYPES => Attribute::Unsupported("a list of types"),
            _ => Attribute::Unsupported("an attribute of an unknown kind"),
        };
        Ok((name, attribute))
    }

    #[inline(never)]
    fn tensor_attribute(
        &mut self,
        name: &'a str,
        is_sparse: bool,
        tensor: Message<'a>,
    ) -> Result<(&'a str, Attribute<'a>)> {
        let read = if is_sparse { self.tensors.sparse(tensor) } else { self.tensors.dense(tensor) };
        let attribute = match read?.1 {
            Ok(tensor) => Attribute::Tensor(tensor),
            Err(_) if let Some(strings) = self.strings(is_sparse, tensor)? => {
                Attribute::Strings(strings.into())
            }
            Err(what) => Attribute::Unsupported(what),
        };
        Ok((name, attribute))
    }

    fn strings(&mut self, is_sparse: bool, tensor: Message<'a>) -> Result<Option<Strings>> {
        if CLASSICAL && !is_sparse { self.tensors.strings(tensor) } else { Ok(None) }
    }
}

/// `AttributeProto.AttributeType`.
pub(super) mod kind {
    pub const UNDEFINED: i64 = 0;
    pub const FLOAT: i64 = 1;
    pub const INT: i64 = 2;
    pub const STRING: i64 = 3;
    pub const TENSOR: i64 = 4;
    pub const GRAPH: i64 = 5;
    pub const FLOATS: i64 = 6;
    pub const INTS: i64 = 7;
    pub const STRINGS: i64 = 8;
    pub const TENSORS: i64 = 9;
    pub const GRAPHS: i64 = 10;
    pub const SPARSE_TENSOR: i64 = 11;
    pub const SPARSE_TENSORS: i64 = 12;
    pub const TYPE: i64 = 13;
    pub const TYPES: i64 = 14;

    /// The kind whose value is kept in `field`.
    pub fn of_field(field: u32) -> Option<i64> {
        match field {
            2..=11 | 14 | 15 => Some(i64::from(field) - 1),
            22 => Some(SPARSE_TENSOR),
            23 => Some(SPARSE_TENSORS),
            _ => None,
        }
    }
}

fn opset(mut message: Message<'_>) -> Result<(&str, i64)> {
    let (mut name, mut version) = ("", 0);
    while let Some((field, value)) = message.next_field()? {
        match field {
            1 => name = domain(value)?,
            2 => version = value.int()?,
            _ => {}
        }
    }
    Ok((name, version))
}

fn domain(value: Payload<'_>) -> Result<&str> {
    value.name().map(|name| if name == "ai.onnx" { "" } else { name })
}
