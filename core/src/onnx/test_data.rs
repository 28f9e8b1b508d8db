//! The `.pb` files of ONNX's test layout, each of which holds one value and its name.

use alloc::{string::String, vec::Vec};

use super::{
    NoExternalData, STRING,
    tensor::TensorReader,
    wire::{Encoding, Message, push},
};
use crate::{
    Interrupt, Limits, LoadOptions, Result, bail,
    composite::{Container, Value, ValueSpec},
    tensor::{Bytes, Strings, Tensor},
};

type Read<'a, 'e> = fn(&mut TensorReader<'a, 'e>, Message<'a>) -> Result<(&'a str, Value)>;

/// Decodes a `TensorProto` of numbers, aligned to its element type.
pub fn read_tensor(bytes: &Bytes) -> Result<(String, Tensor)> {
    match read_value(bytes, None)? {
        (name, Value::Tensor(tensor)) => Ok((name, tensor)),
        (name, _) => bail!(Unsupported, "`{name}` is a string tensor, not one of numbers"),
    }
}

/// Decodes a value for `spec`, or else a tensor. Nothing in a file says which kind it holds.
pub fn read_value(bytes: &Bytes, spec: Option<ValueSpec>) -> Result<(String, Value)> {
    let interrupt = Interrupt::default();
    let options = LoadOptions::new(&Limits::default(), &interrupt);
    let external = &mut NoExternalData;
    let (reader, message) = (&mut TensorReader::new(bytes, external, &options), Message(bytes));
    let (name, value) = match spec.map(|spec| (spec.is_optional(), spec.container())) {
        Some((true, _)) => optional(reader, message),
        Some((_, Container::Sequence | Container::Maps(_))) => sequence(reader, message),
        Some((_, Container::Map(_))) => map(reader, message),
        Some((_, Container::Tensor)) | None => tensor(reader, message),
    }?;
    Ok((name.into(), value))
}

fn tensor<'a>(reader: &mut TensorReader<'a, '_>, message: Message<'a>) -> Result<(&'a str, Value)> {
    match reader.dense(message)? {
        (name, Ok(tensor)) => Ok((name, Value::Tensor(tensor.to_aligned()?))),
        (name, Err(_)) if let Some(strings) = reader.strings(message)? => {
            Ok((name, Value::Strings(strings)))
        }
        (name, Err(what)) => bail!(Unsupported, "`{name}` is {what}, which is not supported"),
    }
}

fn optional<'a>(
    reader: &mut TensorReader<'a, '_>,
    mut message: Message<'a>,
) -> Result<(&'a str, Value)> {
    let (mut name, mut content) = ("", Value::Absent);
    while let Some((field, value)) = message.next_field()? {
        match field {
            1 => name = value.name()?,
            3 => content = tensor(reader, value.message()?)?.1,
            5 => content = sequence(reader, value.message()?)?.1,
            6 => content = map(reader, value.message()?)?.1,
            4 | 7 => bail!(Unsupported, "optional `{name}` holds a sparse tensor or an optional"),
            _ => {}
        }
    }
    Ok((name, content))
}

fn sequence<'a>(
    reader: &mut TensorReader<'a, '_>,
    message: Message<'a>,
) -> Result<(&'a str, Value)> {
    members(reader, message, Some(map)).map(|(name, members)| (name, Value::Sequence(members)))
}

/// Those of a `SequenceProto`: tensors, or maps if it is told how to `read_map`.
fn members<'a, 'e>(
    reader: &mut TensorReader<'a, 'e>,
    mut message: Message<'a>,
    read_map: Option<Read<'a, 'e>>,
) -> Result<(&'a str, Vec<Value>)> {
    let (mut name, mut members) = ("", Vec::new());
    while let Some((field, value)) = message.next_field()? {
        match (field, read_map) {
            (1, _) => name = value.name()?,
            (3, _) => push(&mut members, tensor(reader, value.message()?)?.1)?,
            (6, Some(read)) => push(&mut members, read(reader, value.message()?)?.1)?,
            (4..=7, _) => bail!(Unsupported, "`{name}` holds other things than dense tensors"),
            _ => {}
        }
    }
    Ok((name, members))
}

fn map<'a>(
    reader: &mut TensorReader<'a, '_>,
    mut message: Message<'a>,
) -> Result<(&'a str, Value)> {
    let (mut name, mut has_text_keys) = ("", false);
    let (mut numbers, mut texts, mut values) = (Vec::new(), Vec::new(), Vec::new());
    while let Some((field, value)) = message.next_field()? {
        match field {
            1 => name = value.name()?,
            2 => has_text_keys = value.int()? == STRING,
            3 => value.for_each_number(Encoding::Varint, |key| push(&mut numbers, key as i64))?,
            4 => push(&mut texts, value.bytes()?)?,
            5 => values = members(reader, value.message()?, None)?.1,
            _ => {}
        }
    }
    let keys = match has_text_keys {
        true => Value::Strings(Strings::new(&[texts.len()], texts)?),
        false => Value::Tensor(Tensor::new(&[numbers.len()], &numbers)?),
    };
    Ok((name, Value::Map([keys, Value::vector_of(&values)?].into())))
}
