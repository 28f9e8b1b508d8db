//! Operators that look categories up, and that make or read maps.

use super::{
    strings::{parsed, printed},
    tables::{AnyTensor, length, positions},
};
use crate::{
    Result, bail,
    composite::Value,
    ensure,
    graph::{Like, Var},
    operators::{Op, common::checked, item::Item},
    primitive::{Indexing, Notation, Primitive},
    tensor::{DType, Strings, Tensor},
};

pub fn label_encoder(op: Op) -> Result<Item> {
    if op.opset < 2 {
        let classes = op.required_table(&["classes_strings"])?;
        let numbers: alloc::vec::Vec<i64> = (0..length(&classes) as i64).collect();
        return both_ways(&op, classes, Value::Tensor(Tensor::new(&[numbers.len()], &numbers)?));
    }
    let keys = ["keys_tensor", "keys_strings", "keys_int64s", "keys_floats"];
    let values = ["values_tensor", "values_strings", "values_int64s", "values_floats"];
    encoded(&op, &op.required_table(&keys)?, op.required_table(&values)?)
}

pub fn category_mapper(op: Op) -> Result<Item> {
    both_ways(&op, op.required_table(&["cats_strings"])?, op.required_table(&["cats_int64s"])?)
}

/// From `strings` to `numbers` or back, as the input's type says.
fn both_ways<'g>(op: &Op<'g>, strings: Value, numbers: Value) -> Result<Item<'g>> {
    match op.any_tensor(0)?.text {
        Some(_) => encoded(op, &strings, numbers),
        None => encoded(op, &numbers, strings),
    }
}

fn encoded<'g>(op: &Op<'g>, keys: &Value, values: Value) -> Result<Item<'g>> {
    let (expected, found) = (length(keys), length(&values));
    ensure!(expected == found, InvalidModel, "it has {expected} keys and {found} values");
    let (text, integer) = (op.text("default_string")?, op.int("default_int64", -1)?);
    let float = op.float("default_float", -0.0)?;
    let default = match (op.table("default_tensor")?, &values) {
        (Some(default), _) => default,
        (_, Value::Tensor(values)) if values.dtype().is_float() => {
            Value::Tensor(Tensor::scalar(values.dtype(), float))
        }
        (_, Value::Tensor(values)) => Value::Tensor(Tensor::scalar(values.dtype(), integer)),
        _ => Value::Strings(Strings::new(&[], [text.unwrap_or("_Unused")])?),
    };
    let table = AnyTensor::constant(op.builder, &Value::vector_of(&[values, default])?)?;
    let positions = op.any_tensor(0)?.find_in(keys)?;
    Ok(table.moved(|table| table.gather(positions, 0)).into())
}

pub fn one_hot_encoder(op: Op) -> Result<Item> {
    let categories = op.required_table(&["cats_strings", "cats_int64s"])?;
    let count = length(&categories) as i64;
    let mut positions = op.any_tensor(0)?.moved(|x| x.cast(DType::I64)).find_in(&categories)?;
    if !op.flag("zeros", true)? {
        positions = checked(positions, positions.less(count), "categories must be known");
    }
    let is_hot = positions.unsqueeze([-1]).equals([count].like(positions).iota());
    Ok(Item::Tensor(is_hot.cast(DType::F32)))
}

pub fn zip_map(op: Op) -> Result<Item> {
    let keys = op.required_table(&["classlabels_strings", "classlabels_int64s"])?;
    let x = op.floats(0)?;
    let rows = x.reshape_to(&[x.dims(0, -1).product(), [length(&keys) as i64].like(x)]);
    // ONNX Runtime's maps are sorted.
    let order = keys.sorting_order();
    let keys = AnyTensor::constant(op.builder, &keys.picked(&order)?)?;
    let values = Item::Tensor(rows.gather(positions(op.builder, &order), 1)).into();
    Ok(Item::Map { values, keys: Item::from(keys).into(), is_batch: true })
}

pub fn dict_vectorizer(op: Op) -> Result<Item> {
    let vocabulary = op.required_table(&["string_vocabulary", "int64_vocabulary"])?;
    let ([keys, values], count) = (map(&op)?, length(&vocabulary) as i64);
    let positions = keys.find_in(&vocabulary)?;
    Ok(values.moved(|values| spread(values, positions, count)).into())
}

pub fn cast_map(op: Op) -> Result<Item> {
    let types =
        [("TO_FLOAT", Some(DType::F32)), ("TO_INT64", Some(DType::I64)), ("TO_STRING", None)];
    let ([keys, values], count) = (map(&op)?, op.int("max_map", 1)?);
    let values = match op.choice("cast_to", &types)? {
        Some(dtype) => parsed(values, dtype).cast(dtype).into(),
        None => printed(values, Notation::Fixed),
    };
    let keys = keys.elements;
    if op.choice("map_form", &[("DENSE", true), ("SPARSE", false)])? {
        let sort = Primitive::TopK { axis: 0, largest: false };
        let order = op.builder.apply_many(sort, &[keys, keys.dim(0)])[1];
        return Ok(values.moved(|values| values.gather(order, 0).unsqueeze([0])).into());
    }
    let positions = checked(keys, !keys.less(0), "keys must not be negative").min(count);
    Ok(values.moved(|values| spread(values, positions, count)).into())
}

/// The keys and the values of the input.
fn map<'g>(op: &Op<'g>) -> Result<[AnyTensor<'g>; 2]> {
    match op.item(0)? {
        Item::Map { keys, values, is_batch: false } => {
            Ok([AnyTensor::of(&keys)?, AnyTensor::of(&values)?])
        }
        other => bail!(InvalidModel, "expected a map, found {}", other.kind().name()),
    }
}

/// One row of `count` zeros, with `values` at `positions`. Those at `count` itself are dropped.
fn spread<'g>(values: Var<'g>, positions: Var<'g>, count: i64) -> Var<'g> {
    let zeros = 0.like(values).expand([count.saturating_add(1)]);
    let row = zeros.scatter(Indexing::Elements(0), positions, values, None);
    row.slice(0, [0], [count]).unsqueeze([0])
}
