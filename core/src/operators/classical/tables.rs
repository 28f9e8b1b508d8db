//! Tensors that may hold strings, and the lists that operators keep in their attributes.

use alloc::vec::Vec;

use bytemuck::Pod;

use crate::{
    Result, bail,
    composite::Value,
    ensure, error,
    graph::{Builder, Var},
    onnx::Attribute,
    operators::{Op, item::Item},
    primitive::{Classical, Primitive, View},
    tensor::{Bytes, DType, Element, Strings, Tensor, zeroed_bytes},
};

/// A tensor of numbers, or of spans of a `text`.
#[derive(Clone, Copy)]
pub struct AnyTensor<'g> {
    pub elements: Var<'g>,
    pub text: Option<Var<'g>>,
}

impl<'g> AnyTensor<'g> {
    pub fn of(item: &Item<'g>) -> Result<Self> {
        match item {
            Item::Strings { spans, text } => {
                Ok(Self { elements: spans.tensor()?, text: Some(*text) })
            }
            _ => item.tensor().map(Self::from),
        }
    }

    pub fn constant(builder: &'g Builder, value: &Value) -> Result<Self> {
        match value {
            Value::Tensor(tensor) => Ok(builder.constant(tensor.clone()).into()),
            Value::Strings(strings) => Self::of(&Item::constant_strings(builder, strings)),
            _ => unreachable!("attributes hold only tensors"),
        }
    }

    /// The strings that `step` makes of `operands`, in at most so many `bytes`.
    pub fn made(step: Classical, operands: &[Var<'g>], bytes: Var<'g>) -> Self {
        let inputs = [operands, &[bytes]].concat();
        let made = bytes.builder().apply_many(Primitive::Classical(step), &inputs);
        Self { elements: made[0], text: Some(made[1]) }
    }

    /// With its elements moved by `steps`.
    pub fn moved(self, steps: impl FnOnce(Var<'g>) -> Var<'g>) -> Self {
        Self { elements: steps(self.elements), ..self }
    }

    /// The spans and the text.
    pub fn strings(self) -> Result<[Var<'g>; 2]> {
        let found = self.elements.dtype();
        let text = self.text.ok_or_else(|| error!(InvalidModel, "expected strings, found {found}"));
        Ok([self.elements, text?])
    }

    /// The position of each element among `keys`, or else their number. Of equal keys the last counts,
    /// and NaN equals NaN.
    pub fn find_in(self, keys: &Value) -> Result<Var<'g>> {
        let builder = self.elements.builder();
        let (x, mut keys) = (self.elements, keys.clone());
        let (step, sought) = match &keys {
            Value::Tensor(numbers) => {
                let is_float = numbers.dtype().is_float();
                let is_alike = self.text.is_none() && x.dtype().is_float() == is_float;
                ensure!(is_alike, InvalidModel, "the input and the keys differ in type");
                let whole: Vec<i64> = match is_float {
                    true => numbers.to_vec().into_iter().map(float_key).collect(),
                    false => numbers.to_vec(),
                };
                keys = Value::Tensor(Tensor::new(&[whole.len()], &whole)?);
                (
                    Classical::FindNumber,
                    [if is_float { float_keys(x) } else { x.cast(DType::I64) }].into(),
                )
            }
            _ => (Classical::FindString, self.strings()?.to_vec()),
        };
        let mut order = keys.sorting_order();
        let sorted = Item::from(Self::constant(builder, &keys.picked(&order)?)?).parts();
        let found = builder.apply(Primitive::Classical(step), &[sought, sorted].concat());
        order.push(length(&keys));
        Ok(positions(builder, &order).gather(found, 0))
    }
}

impl<'g> From<Var<'g>> for AnyTensor<'g> {
    fn from(elements: Var<'g>) -> Self {
        Self { elements, text: None }
    }
}

impl<'g> From<AnyTensor<'g>> for Item<'g> {
    fn from(AnyTensor { elements, text }: AnyTensor<'g>) -> Self {
        let elements = Self::Tensor(elements);
        text.into_iter().fold(elements, |spans, text| Self::Strings { spans: spans.into(), text })
    }
}

/// The bits of `number`, with one zero and one NaN.
fn float_key(number: f64) -> i64 {
    if number.is_nan() { -1 } else { (number + 0.0).to_bits() as i64 }
}

/// [`float_key`] of each element.
fn float_keys(x: Var) -> Var {
    let x = x.cast(DType::F64);
    let bits = x.apply(Primitive::View(View::Reinterpret(DType::I64)), &[]);
    x.equals(x).select((!x.equals(0)).select(bits, 0), -1)
}

/// A constant vector.
pub fn vector<'g, T: Element + Pod>(builder: &'g Builder, elements: &[T]) -> Result<Var<'g>> {
    let mut bytes = zeroed_bytes(size_of_val(elements))?;
    bytes.copy_from_slice(bytemuck::cast_slice(elements));
    Ok(builder.constant(Tensor::from_bytes(T::DTYPE, &[elements.len()], Bytes::new(bytes))?))
}

/// A constant `i64` vector.
pub fn positions<'g>(builder: &'g Builder, list: &[usize]) -> Var<'g> {
    builder.integers(&list.iter().map(|&at| at as i64).collect::<Vec<_>>())
}

/// How many elements a table has.
pub fn length(table: &Value) -> usize {
    table.shape().map_or(0, |shape| shape.count())
}

impl<'g> Op<'g> {
    pub(super) fn any_tensor(&self, at: usize) -> Result<AnyTensor<'g>> {
        AnyTensor::of(&self.item(at)?)
    }

    /// What the attribute holds, as a vector, unless it is absent or an empty list.
    pub(super) fn table(&self, name: &str) -> Result<Option<Value>> {
        let texts = |texts: &[&[u8]]| Strings::new(&[texts.len()], texts).map(Value::Strings);
        let table = self.read(name, "numbers or strings", |attribute| {
            Some(match attribute {
                Attribute::Float(one) => Tensor::new(&[1], &[*one]).map(Value::Tensor),
                Attribute::Int(one) => Tensor::new(&[1], &[*one]).map(Value::Tensor),
                Attribute::Text(one) => texts(&[one]),
                Attribute::Floats(all) => Tensor::new(&[all.len()], all).map(Value::Tensor),
                Attribute::Ints(all) => Tensor::new(&[all.len()], all).map(Value::Tensor),
                Attribute::Texts(all) => texts(all),
                Attribute::Tensor(all) => Value::vector_of(&[Value::Tensor(all.clone())]),
                Attribute::Strings(all) => Value::vector_of(&[Value::Strings(Strings::clone(all))]),
                _ => return None,
            })
        })?;
        let table = table.transpose()?.filter(|table| length(table) > 0);
        // What is made of it, which for a tensor nobody has counted.
        self.builder.make_room_briefly(table.as_ref().map_or(0, length).saturating_mul(64))?;
        Ok(table)
    }

    /// The [`Self::table`] in the first of these attributes that has one.
    pub(super) fn first_table(&self, names: &[&str]) -> Result<Option<Value>> {
        let tables = names.iter().map(|name| self.table(name)).collect::<Result<Vec<_>>>()?;
        Ok(tables.into_iter().flatten().next())
    }

    pub(super) fn required_table(&self, names: &[&str]) -> Result<Value> {
        let missing = || error!(InvalidModel, "attribute `{}` is missing", names.join("` or `"));
        self.first_table(names)?.ok_or_else(missing)
    }

    /// The numbers in the first of these attributes that has any.
    pub(super) fn numbers<T: Element>(&self, names: &[&str]) -> Result<Vec<T>> {
        match self.first_table(names)? {
            Some(Value::Tensor(tensor)) => Ok(tensor.to_vec()),
            Some(_) => bail!(InvalidModel, "attribute `{}` must hold numbers", names[0]),
            None => Ok(Vec::new()),
        }
    }

    /// A list of floats as a constant, unless it is absent or empty.
    pub(super) fn float_vector(&self, name: &str) -> Result<Option<Var<'g>>> {
        let list: Vec<f32> = self.numbers(&[name])?;
        (!list.is_empty()).then(|| vector(self.builder, &list)).transpose()
    }

    /// A list of floats that must be there, as a matrix of so many `rows`.
    pub(super) fn float_matrix(&self, name: &str, rows: usize) -> Result<Var<'g>> {
        let list = self.required(name, Self::float_vector)?;
        let count = list.size(0).unwrap_or(0);
        let fits = count.is_multiple_of(rows);
        ensure!(fits, InvalidModel, "`{name}` has {count} numbers, which do not make {rows} rows");
        Ok(list.reshape([rows as i64, -1]))
    }
}

/// The bytes of all the strings that `spans` mark, as a vector of one element.
pub fn total_length(spans: Var) -> Var {
    (spans & (Strings::START - 1)).reshape([-1]).sum([0], true)
}
