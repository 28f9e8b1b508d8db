//! `pumice compare`.

use clap::Args;
use pumice::{
    DeviceChoice, Model, Outputs, Result, Session, Strings, Tensor, calibration::Deviation,
};
use serde_json::{Value, json};

use crate::{
    flags::{Workload, setup},
    output::{self, OutputFormat},
    protocol::parts::Parts,
};

#[derive(Args)]
pub struct Flags {
    /// The relative error from which a layer counts as diverging
    #[arg(long, value_name = "FRACTION", default_value = "0.1", value_parser = fraction)]
    tolerance: f64,
    #[command(flatten)]
    output_format: OutputFormat,
    #[command(flatten)]
    workload: Workload,
}

/// How one tensor differs from what `f32` on the CPU gives.
struct Difference {
    tensor: String,
    /// The operator and the node's quoted name; empty for an output of the model.
    origin: String,
    /// The length of the error over that of the tensor. Of strings, the share that differ.
    /// Infinite if the shapes differ.
    relative: f64,
    /// The reference's largest magnitude, if it is of numbers.
    largest: Option<f64>,
    /// The elements that are finite only in the reference.
    overflows: usize,
}

pub fn main(flags: &Flags) -> Result<()> {
    let Workload { model, inputs, setup } = &flags.workload;
    let options = setup.options()?;
    let whole = Model::open_with(model, &options)?;
    let (model, layers) = whole.giving_layers();
    // A model that gives its layers may need other kernels than those that were compiled.
    let compiled = whole.is_compiled().then(|| Session::new(whole, &options)).transpose()?;
    let options = options.recompile(true);
    let session = Session::new(model.clone(), &options)?;
    let on_cpu = options.device(DeviceChoice::Cpu).device_id(0).cpu_fallback(true);
    let plain = on_cpu.full_precision();
    let signature = session.signature();
    let inputs = inputs.gather(&signature.inputs, &session.runtime().limits())?;
    let run =
        |session: &Session| session.run(signature.inputs.iter().map(|p| &p.name).zip(&inputs));
    let (found, expected) = (run(&session)?, run(&Session::new(model, &plain)?)?);

    // The outputs of a compiled file are judged as its own weights and kernels give them.
    let own = compiled.as_ref().map(run).transpose()?;
    let own = own.map(Outputs::into_tensors).unwrap_or_default();
    let mut outputs = Vec::new();
    for part in Parts::outputs(&signature.outputs)?.iter() {
        let found = part.unpack(|at| Ok(own.get(at).unwrap_or(&found[at]).clone()))?;
        let expected = part.unpack(|at| Ok(expected[at].clone()))?;
        // If only one side has an optional, its flag shows the difference.
        outputs.extend(match found.zip(expected) {
            Some((pumice::Value::Tensor(found), pumice::Value::Tensor(expected))) => {
                Some(Difference::of(part.name(), &found, &expected))
            }
            Some((pumice::Value::Strings(found), pumice::Value::Strings(expected))) => {
                Some(Difference::of_strings(part.name(), &found, &expected))
            }
            _ => None,
        });
    }
    let mut steps = outputs.split_off(outputs.len() - layers.len());
    steps.iter_mut().zip(layers).for_each(|(step, layer)| step.origin = layer.origin.to_string());
    let first = steps.iter().find(|step| step.overflows > 0 || step.relative > flags.tolerance);

    if flags.output_format.json {
        output::print(&json!({
            "device": session.runtime().device(),
            "precision": session.precision(),
            "layers": steps.iter().map(Difference::to_json).collect::<Value>(),
            "outputs": outputs.iter().map(Difference::to_json).collect::<Value>(),
            "first_divergence": first.map(Difference::to_json),
            "option": first.and_then(Difference::remedy),
        }));
        return Ok(());
    }
    setup::print_device_and_precision(session.runtime(), session.precision());
    for (heading, rows) in [("layers", &steps), ("outputs", &outputs)] {
        let titles = ["name", "largest", "error", ""].map(String::from);
        let rows = rows.iter().map(Difference::row);
        output::table(heading, b"<>><", [titles].into_iter().chain(rows));
    }
    let Some(first) = first else {
        say!("no layer differs from f32 on the CPU by over {}%", 100.0 * flags.tolerance);
        return Ok(());
    };
    let verb = if first.overflows > 0 { "overflows" } else { "diverges" };
    say!("the first layer that {verb} is {}, which gives {:?}", first.origin, first.tensor);
    if let Some(option) = first.remedy().filter(|_| session.precision().is_some()) {
        say!("  to keep it in f32, add the option {option}");
    }
    Ok(())
}

impl Difference {
    fn of(tensor: &str, found: &Tensor, expected: &Tensor) -> Self {
        let Deviation { relative, largest, overflows } = Deviation::of(found, expected);
        let largest = Some(largest);
        Self { tensor: tensor.into(), origin: String::new(), relative, largest, overflows }
    }

    fn of_strings(tensor: &str, found: &Strings, expected: &Strings) -> Self {
        let different = found.iter().zip(expected.iter()).filter(|(a, b)| a != b).count();
        let relative = match found.shape() == expected.shape() {
            true => different as f64 / expected.shape().count().max(1) as f64,
            false => f64::INFINITY,
        };
        Self { tensor: tensor.into(), origin: String::new(), relative, largest: None, overflows: 0 }
    }

    fn remedy(&self) -> Option<String> {
        let (operator, quoted) = self.origin.split_once(' ')?;
        let name = quoted.strip_prefix('"')?.strip_suffix('"')?;
        // A list cannot hold every name, but it can hold the node's operator.
        Some(format!("keep_f32={}", if name.contains([',', '\\']) { operator } else { name }))
    }

    fn row(&self) -> [String; 4] {
        let Self { tensor, origin, relative, largest, overflows } = self;
        let name = if origin.is_empty() { tensor } else { origin };
        let note = match (largest, overflows) {
            (None, _) => "of the strings".into(),
            (_, 0) => String::new(),
            _ => format!("{overflows} not finite"),
        };
        let largest = largest.map_or("-".into(), |largest| format!("{largest:.3e}"));
        [name.clone(), largest, format!("{:.3}%", 100.0 * relative), note]
    }

    fn to_json(&self) -> Value {
        json!({
            "node": (!self.origin.is_empty()).then_some(&self.origin),
            "tensor": self.tensor,
            "relative_error": self.relative,
            "largest": self.largest,
            "not_finite": self.overflows,
        })
    }
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&number: &f64| number >= 0.0).ok_or("expected a number, such as 0.01")
}
