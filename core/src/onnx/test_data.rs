//! The `.pb` files of ONNX's test layout, each of which holds one value and its name.

use alloc::{string::String, vec::Vec};

use super::{
    NoExternalData,
    tensor::TensorReader,
    wire::{Message, push},
};
use crate::{
    Interrupt, Limits, LoadOptions, Result, bail, error,
    tensor::{Bytes, Tensor},
};

/// What an optional holds when it is not empty.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one for each file")]
pub enum Present {
    /// One tensor.
    Tensor(Tensor),
    /// A sequence of tensors.
    Sequence(Vec<Tensor>),
}

/// Decodes a `TensorProto`, aligned to its element type.
pub fn read_tensor(bytes: &Bytes) -> Result<(String, Tensor)> {
    let (name, tensor) = decode(bytes, tensor)?;
    Ok((name, tensor.to_aligned()?))
}

/// Decodes a `SequenceProto` of tensors.
pub fn read_sequence(bytes: &Bytes) -> Result<(String, Vec<Tensor>)> {
    decode(bytes, sequence)
}

/// Decodes an `OptionalProto` of a tensor or of a sequence of tensors.
pub fn read_optional(bytes: &Bytes) -> Result<(String, Option<Present>)> {
    decode(bytes, optional)
}

fn decode<'a, T>(
    bytes: &'a Bytes,
    read: fn(&mut TensorReader<'a, '_>, Message<'a>) -> Result<T>,
) -> Result<T> {
    let interrupt = Interrupt::default();
    let options = LoadOptions::new(&Limits::default(), &interrupt);
    read(&mut TensorReader::new(bytes, &mut NoExternalData, &options), Message(bytes))
}

fn optional<'a>(
    reader: &mut TensorReader<'a, '_>,
    mut message: Message<'a>,
) -> Result<(String, Option<Present>)> {
    let (mut name, mut present) = ("", None);
    while let Some((field, value)) = message.next_field()? {
        match field {
            1 => name = value.name()?,
            3 => present = Some(Present::Tensor(tensor(reader, value.message()?)?.1)),
            5 => present = Some(Present::Sequence(sequence(reader, value.message()?)?.1)),
            4 | 6 | 7 => bail!(Unsupported, "optional `{name}` holds no dense tensor or sequence"),
            _ => {}
        }
    }
    Ok((name.into(), present))
}

fn tensor<'a>(reader: &mut TensorReader<'a, '_>, message: Message<'a>) -> Result<(String, Tensor)> {
    let (name, decoded) = reader.dense(message)?;
    let refuse = |what| error!(Unsupported, "`{name}` is {what}, which is not supported");
    Ok((name.into(), decoded.map_err(refuse)?))
}

fn sequence<'a>(
    reader: &mut TensorReader<'a, '_>,
    mut message: Message<'a>,
) -> Result<(String, Vec<Tensor>)> {
    let (mut name, mut tensors) = ("", Vec::new());
    while let Some((field, value)) = message.next_field()? {
        match field {
            1 => name = value.name()?,
            3 => push(&mut tensors, tensor(reader, value.message()?)?.1)?,
            4..=7 => bail!(Unsupported, "sequence `{name}` holds other things than dense tensors"),
            _ => {}
        }
    }
    Ok((name.into(), tensors))
}
