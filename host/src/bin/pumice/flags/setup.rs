//! The flags that choose a device and its options, and the report of what was chosen.

use std::{collections::BTreeMap, num::NonZeroUsize};

use clap::Args;
use pumice::{Options, Placement, Result, Runtime};

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct Setup {
    /// auto, cpu, portable, rocm[:N], cuda[:N] or vulkan[:N]. The default, auto, takes a GPU if one works
    #[arg(long, value_parser = device)]
    device: Option<String>,
    /// CPU threads [default: the physical cores that the process may use]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Set an option, such as mem_limit=512MiB; repeatable
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub options: Vec<(String, String)>,
}

impl Setup {
    pub fn options(&self) -> Result<Options> {
        let mut options = Options::new().threads(self.threads.map_or(0, usize::from));
        self.device.iter().try_for_each(|device| options.set("device", device))?;
        self.options.iter().try_for_each(|(key, value)| options.set(key, value))?;
        Ok(options.toolchain(crate::toolchain::in_process()))
    }
}

/// Says which device was taken, and why.
pub fn print_device(runtime: &Runtime) {
    print_device_and_precision(runtime, runtime.precision().as_deref());
}

/// As [`print_device`], with a session's `precision`, which may be that of its compiled model.
pub fn print_device_and_precision(runtime: &Runtime, precision: Option<&str>) {
    say!("device: {}", runtime.device());
    runtime.device_reason().lines().for_each(|line| say!("  {line}"));
    precision.iter().for_each(|precision| say!("precision: {precision}"));
}

/// How many steps each device computes.
pub fn steps_by_device(placement: &[Placement]) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    placement.iter().for_each(|step| *counts.entry(&*step.device).or_default() += 1);
    counts
}

pub fn print_placement(placement: &[Placement]) {
    let counts = steps_by_device(placement);
    let counts: Vec<_> =
        counts.iter().map(|(device, steps)| format!("{steps} on {device}")).collect();
    say!("steps: {}", if counts.is_empty() { "none".into() } else { counts.join(", ") });
}

fn device(text: &str) -> Result<String, &'static str> {
    let known = Options::new().set("device", text);
    known
        .map(|()| text.into())
        .map_err(|_| "expected auto, cpu, portable, rocm[:N], cuda[:N] or vulkan[:N]")
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}
