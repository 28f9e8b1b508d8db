//! `pumice tune`.

use std::{path::PathBuf, time::Instant};

use clap::Args;
use pumice::{
    Input, Model, Result, Runtime,
    tuning::{Results, Tuned},
};
use serde_json::{Value, json};

use crate::{
    flags::{Workload, setup},
    output::{self, OutputFormat, milliseconds_since},
    toolchain,
};

#[derive(Args)]
pub struct Flags {
    /// The results to add to. What they already cover is not timed again
    #[arg(short, long, value_name = "FILE.json")]
    output: PathBuf,
    #[command(flatten)]
    output_format: OutputFormat,
    #[command(flatten)]
    workload: Workload,
}

pub fn main(flags: &Flags) -> Result<()> {
    let Workload { model, inputs, setup } = &flags.workload;
    let start = Instant::now();
    if setup.options.iter().any(|(key, _)| key.trim() == "tuning_results_path") {
        log::warn!("option `tuning_results_path` has no effect beside --output");
    }
    let options = setup.options()?.toolchain(toolchain::parallel());
    // A session would go on without a file that is damaged.
    Results::open(&flags.output)?;
    let model = Model::open_with(model, &options)?;
    let inputs = inputs.gather(&model.inputs_under(&options)?, &options.limits_in_force())?;
    let inputs = inputs.iter().map(Input::view).collect::<Result<Vec<_>>>()?;

    let runtime = Runtime::new(&options.tune(true).tuning_results_path(&flags.output))?;
    let tuned = runtime
        .tune(model, &inputs, &mut |done, total| output::show_progress("tuning", done, total))?;
    let total = |time: fn(&Tuned) -> u64| {
        tuned.iter().map(|it| time(it) as f64 * it.steps as f64 / 1e6).fold(0.0, |sum, ms| sum + ms)
    };
    let (default_ms, chosen_ms) =
        (total(|it| it.entry.default.nanoseconds), total(|it| it.entry.fastest().1));
    let (new, tune_ms) = (tuned.iter().filter(|it| it.is_new).count(), milliseconds_since(start));
    if flags.output_format.json {
        output::print(&json!({
            "device": runtime.device(), "results": tuned.iter().map(to_json).collect::<Value>(),
            "new": new, "default_ms": default_ms, "chosen_ms": chosen_ms, "tune_ms": tune_ms,
            "notes": runtime.notes(),
        }));
        return Ok(());
    }
    setup::print_device(&runtime);
    if tuned.is_empty() {
        say!("no product or convolution was tuned");
        return Ok(());
    }
    let titles = ["steps", "default µs", "chosen µs", "chosen", "input", "operator"];
    let rows = [titles.map(String::from)].into_iter().chain(tuned.iter().map(row));
    output::table("results", b">>><<<", rows);
    say!("these steps: {default_ms:.3} ms by default, {chosen_ms:.3} ms as chosen");
    say!("{new} new results in {:.1} s, and {} earlier ones", tune_ms / 1e3, tuned.len() - new);
    Ok(())
}

fn row(Tuned { entry, steps, .. }: &Tuned) -> [String; 6] {
    let (chosen, nanoseconds) = entry.fastest();
    let microseconds = |nanoseconds: u64| format!("{:.1}", nanoseconds as f64 / 1e3);
    [
        steps.to_string(),
        microseconds(entry.default.nanoseconds),
        microseconds(nanoseconds),
        chosen.into(),
        entry.subject.input.clone(),
        entry.subject.operator.clone(),
    ]
}

fn to_json(Tuned { entry, steps, is_new, .. }: &Tuned) -> Value {
    let (subject, (chosen, nanoseconds)) = (&entry.subject, entry.fastest());
    json!({
        "operator": subject.operator, "input": subject.input, "output": subject.output,
        "steps": steps, "new": is_new, "cut_short": entry.effort.limit_ms.is_some(),
        "default": entry.default.name, "default_ms": entry.default.nanoseconds as f64 / 1e6,
        "chosen": chosen, "chosen_ms": nanoseconds as f64 / 1e6,
    })
}
