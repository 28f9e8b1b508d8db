//! ONNX Runtime's JSON: `data.NAME.lowest.data` and `.highest.data`, or once `{NAME: [min, max]}`.
//! Extras stand beside `data`, each as a list.

use pumice_core::{Result, error};
use serde_json::{Map, Value, json};

use super::{extras::is_extra, format::Entries};
use crate::system::quote_non_finite;

pub fn decode(text: &str) -> Result<Entries> {
    let quoted = quote_non_finite(text.as_bytes());
    let root: Map<String, Value> =
        serde_json::from_slice(quoted.as_deref().unwrap_or(text.as_bytes()))
            .map_err(|why| error!(BadOption, "the calibration table is not valid JSON: {why}"))?;
    let tensors = root.get("data").and_then(Value::as_object).unwrap_or(&root);
    let entry = |(name, value): (&String, &Value)| {
        let ends = match value.as_array() {
            Some(pair) if pair.len() == 2 => [pair.first(), pair.last()],
            _ => [value.get("lowest"), value.get("highest")],
        };
        let [Some(lowest), Some(highest)] = ends.map(|end| end.and_then(magnitude)) else {
            return Err(error!(BadOption, "tensor {name:?} has no lowest and highest value"));
        };
        Ok((name.clone(), vec![std::cmp::max_by(lowest, highest, f32::total_cmp)]))
    };
    let extra = |(name, value): (&String, &Value)| {
        let numbers = value
            .as_array()
            .and_then(|all| all.iter().map(|it| Some(it.as_f64()? as f32)).collect());
        Ok((
            name.clone(),
            numbers.ok_or_else(|| error!(BadOption, "{name:?} is no list of numbers"))?,
        ))
    };
    let extras = root.iter().filter(|(name, _)| is_extra(name)).map(extra);
    tensors.iter().filter(|(name, _)| !is_extra(name)).map(entry).chain(extras).collect()
}

fn magnitude(value: &Value) -> Option<f32> {
    match value {
        Value::Null => Some(f32::NAN.abs()),
        Value::String(number) => number.parse().ok().map(f32::abs),
        Value::Array(elements) if elements.len() == 1 => magnitude(&elements[0]),
        Value::Object(fields) => magnitude(fields.get("data")?),
        _ => value.as_f64().map(|number| number.abs() as f32),
    }
}

pub fn encode(entries: &Entries) -> String {
    let array = |number: f32| json!({ "CLS": "numpy.array", "data": [number], "dtype": "float32" });
    let (extras, ranges): (Vec<_>, Vec<_>) = entries.iter().partition(|(name, _)| is_extra(name));
    let entry = |(name, numbers): &(String, Vec<f32>)| {
        let range = numbers[0];
        let ends = json!({ "CLS": "TensorData", "lowest": array(-range), "highest": array(range) });
        (name.clone(), ends)
    };
    let mut table = json!({
        "CLS": "TensorsData",
        "data": ranges.into_iter().map(entry).collect::<Map<_, _>>(),
        // Whatever found them, each entry is a plain pair of ends.
        "calibration_method": { "CLS": "CalibrationMethod", "value": "CalibrationMethod.MinMax" },
    });
    extras.into_iter().for_each(|(name, numbers)| table[name] = json!(numbers));
    table.to_string()
}
