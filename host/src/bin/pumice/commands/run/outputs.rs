//! A run's outputs: listed, shown if they are strings or maps, and saved.

use std::path::Path;

use pumice::{Container, Context, DType, Limits, Result, Scalar, Shape, Tensor, Value, files};
use pumice_core::ensure;
use serde_json::{Value as Json, json};

use crate::{
    output,
    protocol::parts::{Part, Parts},
};

/// The most strings, maps, or entries of a map that a terminal is shown.
const MAX_SHOWN: usize = 20;
/// The most characters that it is shown of each string.
const MAX_CHARACTERS: usize = 200;

/// One named tensor that a run gave.
pub struct Output<'a> {
    part: &'a Part,
    /// `None` if it is absent.
    shape: Option<Shape>,
    /// Only of strings and maps.
    elements: Option<Value>,
    keys: Option<Value>,
}

/// What the last run of `context` gave.
pub fn list<'a>(parts: &'a Parts, context: &mut Context) -> Result<Vec<Output<'a>>> {
    let mut outputs = Vec::new();
    for value in parts.by_value() {
        let (first, keys) = (&value[0], keys_of(value, context)?);
        let is_shown = first.is_text() || keys.is_some();
        let elements = if is_shown { first.output(context)? } else { None };
        outputs.push(Output { part: first, shape: first.output_shape(context)?, elements, keys });
        for part in &value[1..] {
            let shape = part.output_shape(context)?;
            outputs.push(Output { part, shape, elements: None, keys: None });
        }
    }
    Ok(outputs)
}

/// The keys of the `value` with these parts, if it is a map or a sequence of maps.
pub fn keys_of(value: &[Part], context: &mut Context) -> Result<Option<Value>> {
    match value {
        [first, keys, ..] if matches!(first.container, Container::Map(_) | Container::Maps(_)) => {
            keys.output(context)
        }
        _ => Ok(None),
    }
}

/// Each element of a tensor as text, in which bytes that are not UTF-8 are replaced.
pub fn texts(tensor: &Value) -> impl Iterator<Item = String> {
    elements(tensor).map(|element| match element {
        Json::String(text) => text,
        number => number.to_string(),
    })
}

/// An element of a dense `tensor`, through its shortest text, so that 0.1 is not 0.10000000149.
pub fn shortest(tensor: &Tensor, position: usize) -> Scalar {
    match tensor.at(position) {
        Scalar::Float(value) if tensor.dtype() != DType::F64 => {
            (value as f32).to_string().parse().unwrap_or(value).into()
        }
        value => value,
    }
}

/// A number that is not finite is null.
pub fn number_to_json(number: Scalar) -> Json {
    match number {
        Scalar::Float(value) => json!(value),
        Scalar::Signed(value) => json!(value),
        Scalar::Unsigned(value) => json!(value),
    }
}

pub fn print(outputs: &[Output]) {
    let row = |Output { part, shape, .. }: &Output| {
        let shape = shape.as_ref().map_or("absent".into(), Shape::to_string);
        [part.name().into(), part.element.to_string(), shape]
    };
    output::table("outputs", b"<<<", outputs.iter().map(row));
    outputs.iter().for_each(Output::print_elements);
}

pub fn to_json(outputs: &[Output], limits: &Limits) -> Result<Json> {
    let entry = |output: &Output| {
        let Output { part, shape, .. } = output;
        let (name, element) = (part.name(), part.element.to_string());
        let mut entry = json!({ "name": name, "type": element, "shape": shape.as_deref() });
        if let Some(values) = &output.elements {
            entry["value"] = output.value_to_json(values, limits)?;
        }
        Ok(entry)
    };
    outputs.iter().map(entry).collect()
}

/// Writes the last run's outputs, but for those that are absent.
pub fn save(
    path: &Path,
    parts: &Parts,
    context: &mut Context,
    is_numbered: bool,
    limits: &Limits,
) -> Result<()> {
    let mut arrays = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let Some(value) = part.output(context)? else { continue };
        if let Value::Strings(strings) = &value {
            // NumPy gives every string four bytes for each character of the longest.
            let row = strings.iter().map(<[u8]>::len).max().unwrap_or(0).saturating_mul(4);
            let what = format_args!("the array of output `{}`", part.name());
            limits.check_tensor(what, strings.shape().count().saturating_mul(row))?;
        }
        let name = if is_numbered { format!("output_{index}") } else { part.name().into() };
        arrays.push((name, value));
    }
    let file = if path.extension().is_some_and(|extension| extension == "npy") {
        let count = parts.len();
        ensure!(count == 1, BadInput, "a .npy file cannot hold {count} outputs; name an .npz file");
        files::encode_npy(&arrays[0].1)?
    } else {
        files::encode_npz(arrays.iter().map(|(name, value)| (&**name, value)))?
    };
    files::write_atomically(path, &file)
}

impl Output<'_> {
    /// How many strings or maps it has.
    fn rows(&self) -> usize {
        let Some(shape) = &self.shape else { return 0 };
        match self.part.container {
            Container::Map(_) => 1,
            Container::Maps(_) => shape.first().copied().unwrap_or(0),
            Container::Tensor | Container::Sequence => shape.count(),
        }
    }

    fn print_elements(&self) {
        let Some(values) = &self.elements else { return };
        let row = |at: usize| {
            let Some(keys) = &self.keys else { return shown(element(values, at)) };
            let width = count(keys);
            let entry = |column: usize| {
                let value = element(values, at * width + column);
                format!("{}: {}", shown(element(keys, column)), shown(value))
            };
            let entries: Vec<_> = (0..width.min(MAX_SHOWN)).map(entry).chain(rest(width)).collect();
            format!("{{{}}}", entries.join(", "))
        };
        let rows = (0..self.rows().min(MAX_SHOWN)).map(|at| [at.to_string(), row(at)]);
        let last = rest(self.rows()).map(|rest| [String::new(), rest]);
        output::table(self.part.name(), b"><", rows.chain(last));
    }

    fn value_to_json(&self, values: &Value, limits: &Limits) -> Result<Json> {
        // Strings may share their text, and maps their keys, which JSON has to repeat.
        let keys = self.keys.as_ref().map_or(0, json_bytes).saturating_add(size_of::<Json>());
        let bytes = json_bytes(values).saturating_add(keys.saturating_mul(self.rows()));
        limits.check_tensor(format_args!("the JSON of output `{}`", self.part.name()), bytes)?;
        let mut values = elements(values);
        let Some(keys) = &self.keys else { return Ok(values.collect()) };
        let mut map = |_| texts(keys).zip(&mut values).collect::<Json>();
        Ok(match self.part.container {
            Container::Map(_) => map(0),
            _ => (0..self.rows()).map(map).collect(),
        })
    }
}

fn count(tensor: &Value) -> usize {
    tensor.shape().map_or(0, Shape::count)
}

fn elements(tensor: &Value) -> Box<dyn Iterator<Item = Json> + '_> {
    match tensor {
        Value::Strings(all) => Box::new(all.iter().map(|it| String::from_utf8_lossy(it).into())),
        _ => Box::new((0..count(tensor)).map(|position| element(tensor, position))),
    }
}

fn element(tensor: &Value, position: usize) -> Json {
    match tensor {
        Value::Strings(all) => all.iter().nth(position).map(String::from_utf8_lossy).into(),
        Value::Tensor(numbers) if position < count(tensor) => {
            number_to_json(shortest(numbers, position))
        }
        _ => Json::Null,
    }
}

/// About the memory that a tensor takes as JSON.
fn json_bytes(tensor: &Value) -> usize {
    let fixed = count(tensor).saturating_mul(size_of::<Json>());
    let Value::Strings(strings) = tensor else { return fixed };
    strings.iter().map(<[u8]>::len).fold(fixed, usize::saturating_add)
}

/// Quotes keep empty strings and spaces visible.
fn shown(element: Json) -> String {
    match element
        .as_str()
        .and_then(|text| Some(&text[..text.char_indices().nth(MAX_CHARACTERS)?.0]))
    {
        Some(start) => format!("{}…", Json::from(start)),
        None => element.to_string(),
    }
}

fn rest(count: usize) -> Option<String> {
    (count > MAX_SHOWN).then(|| format!("… and {} more", count - MAX_SHOWN))
}
