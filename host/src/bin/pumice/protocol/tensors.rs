//! Tensors in the protocol's JSON, with their data there or after it.

use pumice::{DType, ElementType, Result, Shape, Strings, Tensor, Value};
use pumice_core::{
    bail, ensure, error,
    tensor::{Bytes, MAX_RANK, zeroed_bytes},
};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{json, value::RawValue};

use super::{
    at_most, datatypes,
    numbers::{self, Elements},
    parameters::Parameters,
    parts::Part,
    strings::{self, SPAN_SIZE, Texts},
};

/// A tensor as it arrives.
#[derive(Deserialize)]
pub struct Received<'a> {
    pub name: String,
    datatype: String,
    #[serde(deserialize_with = "sizes")]
    shape: Vec<usize>,
    #[serde(borrow, default)]
    parameters: Parameters<'a>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    /// Whether it is all the binary data, in which a string has no length before it.
    #[serde(skip)]
    is_raw: bool,
}

impl Received<'_> {
    /// The `input` of a raw binary request, whose body of this `length` is nothing but its elements.
    pub fn raw(input: &Part, length: usize) -> Result<Self> {
        let (name, element) = (input.name(), input.element);
        let count = match element {
            ElementType::String => 1,
            ElementType::Number(dtype) if length.is_multiple_of(dtype.size()) => {
                length / dtype.size()
            }
            _ => bail!(BadInput, "{length} bytes are no whole number of {element} for `{name}`"),
        };
        Ok(Self {
            name: name.into(),
            datatype: datatypes::name_of(element).into(),
            shape: input.shape_for(count)?.to_vec(),
            parameters: Parameters::default(),
            data: None,
            is_raw: true,
        })
    }

    /// The bytes that it claims to take in memory beside any text, or all that there are if that
    /// overflows.
    pub fn claimed_bytes(&self) -> Result<usize> {
        let size = match datatypes::parse(&self.datatype)? {
            ElementType::Number(dtype) => dtype.size(),
            ElementType::String => SPAN_SIZE,
        };
        Ok(self.shape.iter().fold(size, |bytes, &size| bytes.saturating_mul(size)))
    }

    /// The most memory that decoding it takes. Numbers in the `tail` stay where they are.
    pub fn copied_bytes(&self, tail: &Bytes) -> Result<usize> {
        let text = match (datatypes::parse(&self.datatype)?, self.data) {
            (ElementType::Number(_), None) => return Ok(0),
            (ElementType::Number(_), Some(_)) => 0,
            (ElementType::String, Some(data)) => data.get().len(),
            (ElementType::String, None) => self.binary_size(tail)?.unwrap_or(0).min(tail.len()),
        };
        Ok(self.claimed_bytes()?.saturating_add(text))
    }

    /// The tensor, with any binary data taken from the front of `tail`.
    pub fn decode(&self, tail: &mut Bytes) -> Result<Value> {
        self.parameters.refuse("shared_memory_region")?;
        let (element, shape) = (datatypes::parse(&self.datatype)?, Shape::new(&self.shape)?);
        let numbers = |dtype, bytes| Tensor::from_bytes(dtype, &shape, bytes).map(Value::Tensor);
        match (element, self.data, self.binary_size(tail)?) {
            (ElementType::Number(dtype), Some(data), None) => {
                numbers(dtype, parse(data.get(), dtype, &shape)?)
            }
            (ElementType::Number(dtype), None, Some(length)) => {
                numbers(dtype, check_spare_bits(take(tail, length)?, dtype)?)
            }
            (ElementType::String, Some(data), None) => {
                strings::from_json(data.get(), &shape).map(Value::Strings)
            }
            (ElementType::String, None, Some(length)) if self.is_raw => {
                Strings::new(&shape, [&*take(tail, length)?]).map(Value::Strings)
            }
            (ElementType::String, None, Some(length)) => {
                strings::from_binary(&take(tail, length)?, &shape).map(Value::Strings)
            }
            _ => bail!(BadInput, "it needs either `data` or the parameter `binary_data_size`"),
        }
    }

    fn binary_size(&self, tail: &Bytes) -> Result<Option<usize>> {
        if self.is_raw { Ok(Some(tail.len())) } else { self.parameters.get("binary_data_size") }
    }
}

fn sizes<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<usize>, D::Error> {
    at_most(MAX_RANK, "axes", json)
}

fn parse(json: &str, dtype: DType, shape: &Shape) -> Result<Bytes> {
    let count = shape.count();
    // The text bounds what is allocated, whatever the shape claims.
    let mut bytes = zeroed_bytes(count.min(json.len()) * dtype.size())?;
    let found = numbers::read(json, dtype, &mut bytes).map_err(|why| error!(BadInput, "{why}"))?;
    ensure!(found == count, BadInput, "shape {shape} has {count} elements, but `data` has {found}");
    Ok(Bytes::new(bytes))
}

fn take(tail: &mut Bytes, length: usize) -> Result<Bytes> {
    let left = tail.len();
    let Some((bytes, rest)) = tail.slice(0..length).zip(tail.slice(length..left)) else {
        bail!(BadInput, "it claims {length} bytes of binary data, but the body has {left} left")
    };
    *tail = rest;
    Ok(bytes)
}

/// Kernels rely on the spare bits of elements that are narrower than their byte.
fn check_spare_bits(bytes: Bytes, dtype: DType) -> Result<Bytes> {
    if dtype == DType::Bool || dtype.bits() < 8 {
        let is_valid = |&byte: &u8| dtype.encode(dtype.decode(byte.into())) as u8 == byte;
        ensure!(bytes.iter().all(is_valid), BadInput, "a byte of its data is no {dtype}");
    }
    Ok(bytes)
}

/// A tensor as it leaves.
#[derive(Serialize)]
pub struct Sent<'a> {
    name: &'a str,
    datatype: &'static str,
    shape: Vec<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parameters: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Data>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Data {
    Numbers(Elements),
    Strings(Texts),
}

impl<'a> Sent<'a> {
    /// With its elements in the JSON, or else in binary at the end of `tail`.
    pub fn new(name: &'a str, tensor: &Value, tail: Option<&mut Vec<Bytes>>) -> Result<Self> {
        let (element, shape, data) = match tensor {
            Value::Tensor(it) => (
                ElementType::Number(it.dtype()),
                it.shape(),
                Data::Numbers(Elements(it.to_dense()?)),
            ),
            Value::Strings(it) => {
                (ElementType::String, it.shape(), Data::Strings(Texts(it.clone())))
            }
            _ => bail!(BadInput, "`{name}` is no tensor"),
        };
        let (datatype, shape) = (datatypes::name_of(element), shape.to_vec());
        let Some(tail) = tail else {
            return Ok(Self { name, datatype, shape, parameters: None, data: Some(data) });
        };
        let bytes = tail.push_mut(match data {
            Data::Numbers(Elements(tensor)) => tensor.bytes().clone(),
            Data::Strings(Texts(strings)) => strings::to_binary(&strings)?,
        });
        let parameters = Some(json!({ "binary_data_size": bytes.len() }));
        Ok(Self { name, datatype, shape, parameters, data: None })
    }
}

/// The bytes that [`Sent::new`] adds to a tail for this `tensor`.
pub fn binary_size(tensor: &Value) -> usize {
    match tensor {
        Value::Tensor(numbers) => numbers.layout().dense_bytes(),
        Value::Strings(strings) => strings::binary_size(strings),
        _ => 0,
    }
}
