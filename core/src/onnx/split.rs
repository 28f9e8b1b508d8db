//! Parts a model from its weights. Every other field is copied as it is, known here or not.

use alloc::{
    string::{String, ToString},
    vec::Vec,
};

use super::{
    ExternalData,
    tensor::TensorReader,
    wire::{DELIMITED, Message, Nesting, put_varint},
};
use crate::{LoadOptions, Result, heap, tensor::Bytes};

/// The fields of a `TensorProto` that hold its elements, or say where they are.
const DATA_FIELDS: [u32; 8] = [4, 5, 7, 9, 10, 11, 13, 14];
/// The most bytes of a field's key and length.
const LONGEST_HEADER: usize = 20;
/// The rough cycles of copying a message that holds no others.
const MESSAGE_CYCLES: usize = 1_000;

/// Where a tensor is kept: a location, and an offset unless the tensor has that to itself.
pub type Kept = (String, Option<usize>);

/// The model in `file` with its large and its external tensors given to `place`, which says where it
/// keeps each. They are laid out as `raw_data` is.
pub fn move_tensors_out(
    file: &Bytes,
    external: &mut dyn ExternalData,
    options: &LoadOptions,
    place: &mut dyn FnMut(Bytes) -> Result<Kept>,
) -> Result<Vec<u8>> {
    let mut splitter = Splitter { tensors: TensorReader::new(file, external, options), place };
    splitter.rewrite(Holder::Model, Message(file), Nesting::outermost(options))
}

/// The messages in which a tensor can be.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    SparseTensor,
    Tensor,
}

impl Holder {
    fn within(self, field: u32) -> Option<Self> {
        use Holder::*;
        match (self, field) {
            (Model, 25) => Some(Function),
            (Model, 7) | (Attribute, 6) => Some(Graph),
            (Graph, 1) | (Function, 7) => Some(Node),
            (Node, 5) | (Function, 11) => Some(Attribute),
            (Graph, 15) | (Attribute, 22) => Some(SparseTensor),
            (Graph | Attribute, 5) | (SparseTensor, 1 | 2) => Some(Tensor),
            _ => None,
        }
    }
}

struct Splitter<'a, 'e, 'p> {
    tensors: TensorReader<'a, 'e>,
    place: &'p mut dyn FnMut(Bytes) -> Result<Kept>,
}

impl<'a> Splitter<'a, '_, '_> {
    fn rewrite(&mut self, holder: Holder, message: Message<'a>, depth: Nesting) -> Result<Vec<u8>> {
        depth.options.interrupt.spend(MESSAGE_CYCLES)?;
        let moved = if holder == Holder::Tensor { self.tensors.movable(message)? } else { None };
        let (mut written, mut rest) = (Vec::new(), message);
        while let (before, Some((field, value))) = (rest.0, rest.next_field()?) {
            match holder.within(field) {
                Some(inner) => {
                    let is_nested = (holder, inner) == (Holder::Attribute, Holder::Graph);
                    let depth = if is_nested { depth.deeper()? } else { depth };
                    put_field(&mut written, field, &self.rewrite(inner, value.message()?, depth)?)?;
                }
                None if moved.is_some() && DATA_FIELDS.contains(&field) => {}
                None => {
                    let whole_field = &before[..before.len() - rest.0.len()];
                    heap::reserve(&mut written, whole_field.len())?;
                    written.extend(whole_field);
                }
            }
        }
        if let Some(elements) = moved {
            let (length, (location, offset)) = (elements.len(), (self.place)(elements)?);
            let range = offset.into_iter().flat_map(|it| [("offset", it), ("length", length)]);
            let range = range.map(|(key, number)| (key, number.to_string()));
            for (key, value) in [("location", location)].into_iter().chain(range) {
                let mut entry = Vec::new();
                put_field(&mut entry, 1, key.as_bytes())?;
                put_field(&mut entry, 2, value.as_bytes())?;
                put_field(&mut written, 13, &entry)?;
            }
            // `data_location` is `EXTERNAL`.
            written.extend([14 << 3, 1]);
        }
        Ok(written)
    }
}

fn put_field(message: &mut Vec<u8>, field: u32, contents: &[u8]) -> Result<()> {
    heap::reserve(message, LONGEST_HEADER + contents.len())?;
    put_varint(message, u64::from(field) << 3 | DELIMITED);
    put_varint(message, contents.len() as u64);
    message.extend(contents);
    Ok(())
}
