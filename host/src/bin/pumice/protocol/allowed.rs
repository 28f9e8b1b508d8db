//! What a remote caller may ask for.
//!
//! The server runs its own executable with the caller's flags, so a remote command is the local one.
//! A subcommand, flag or option that these lists do not name is refused.

use pumice::{Options, Result};
use pumice_core::{ensure, error};

use super::commands::CommandRequest;

const MAX_THREADS: usize = 256;

/// A subcommand that works remotely, and its flags by their long names.
pub struct Subcommand {
    pub name: &'static str,
    /// Whether it takes a model, inputs and options.
    pub runs_model: bool,
    /// Flags that are passed on as they are. None names a file.
    pub plain: &'static [&'static str],
    /// Flags that name a file of the caller's, whose contents go with the request.
    pub reads: &'static [&'static str],
    /// Flags that name a file of the caller's, whose contents come with the reply. A file that is
    /// also read is added to, and need not be there yet.
    pub writes: &'static [&'static str],
}

pub const SUBCOMMANDS: &[Subcommand] = &[
    Subcommand {
        name: "run",
        runs_model: true,
        plain: &[
            "device",
            "threads",
            "json",
            "numbered-outputs",
            "print-top",
            "profile",
            "print-time",
            "repeat",
            "number",
            "end-to-end",
        ],
        reads: &["labels"],
        writes: &["outputs", "trace"],
    },
    Subcommand {
        name: "tune",
        runs_model: true,
        plain: &["device", "threads", "json"],
        reads: &["output"],
        writes: &["output"],
    },
    Subcommand {
        name: "doctor",
        runs_model: false,
        plain: &["json"],
        reads: &[],
        writes: &["output"],
    },
];

/// None of these is an address or a path, nor makes the server write where the caller chooses.
const OPTIONS: &[&str] = &[
    "allow_newer_opsets",
    "nchwc_block",
    "weights_as_inputs",
    "arena_extend_strategy",
    "bf16_enable",
    "copy_weights",
    "cpu_fallback",
    "cpu_isa",
    "device",
    "device_id",
    "disable_cpu_ep_fallback",
    "do_copy_in_default_stream",
    "enable_hip_graph",
    "fp16_accumulate",
    "fp16_enable",
    "fp8_enable",
    "frame_format",
    "frame_input",
    "frame_letterbox",
    "frame_mean",
    "frame_model_order",
    "frame_scale",
    "frame_size",
    "frame_std",
    "gpu_mem_limit",
    "intra_op_num_threads",
    "keep_f32",
    "matrix_unit",
    "mem_limit",
    "migraphx_arena_extend_strategy",
    "migraphx_bf16_enable",
    "migraphx_exhaustive_tune",
    "migraphx_fp16_enable",
    "migraphx_fp8_enable",
    "migraphx_mem_limit",
    "miopen_conv_exhaustive_search",
    "miopen_conv_use_max_workspace",
    "optimize",
    "threads",
    "tunable_op_enable",
    "tunable_op_max_tuning_duration_ms",
    "tunable_op_tuning_enable",
    "tuning_shapes",
    "vendor_libraries",
];

pub fn subcommand(name: &str) -> Option<&'static Subcommand> {
    SUBCOMMANDS.iter().find(|subcommand| subcommand.name == name)
}

impl Subcommand {
    /// Refuses what a remote caller may not ask for, and gives the options that it set.
    pub fn check<T>(&self, request: &CommandRequest<T>) -> Result<Options> {
        let name = self.name;
        let is_bare = request.options.is_empty() && request.inputs.is_empty();
        ensure!(
            request.model.is_some() == self.runs_model && (self.runs_model || is_bare),
            BadOption,
            "`{name}` {}",
            if self.runs_model { "needs a model" } else { "takes no model, inputs or options" }
        );
        for (flag, value) in &request.flags {
            self.allow(flag, self.plain)?;
            bound_threads(flag, value.as_deref().unwrap_or_default())?;
        }
        for (flag, extension) in &request.writes {
            self.allow(flag, self.writes)?;
            ensure!(is_extension(extension), BadOption, "`{extension:.40}` is no file extension");
        }
        let mut options = Options::new();
        for (key, value) in &request.options {
            // This first, so that a misspelt key is told from a forbidden one.
            if !Options::keys().any(|known| known == key) {
                options.set(key, value)?;
            }
            ensure!(OPTIONS.contains(&&**key), BadOption, "option `{key}` cannot be set remotely");
            options.set(key, value)?;
            bound_threads(key, value)?;
        }
        Ok(options)
    }

    /// Refuses a `flag` that is not in one of this subcommand's lists, `allowed`.
    pub fn allow(&self, flag: &str, allowed: &[&str]) -> Result<()> {
        let refusal = || error!(BadOption, "`{} --{flag:.40}` does not work remotely", self.name);
        allowed.contains(&flag).then_some(()).ok_or_else(refusal)
    }
}

pub fn is_extension(text: &str) -> bool {
    text.len() <= 16 && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn bound_threads(key: &str, value: &str) -> Result<()> {
    let is_few = value.trim().parse().is_ok_and(|threads: usize| threads <= MAX_THREADS);
    ensure!(is_few || !key.ends_with("threads"), BadOption, "`{key}` is at most {MAX_THREADS}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_allowed_option_exists_and_none_is_an_address_or_a_path() {
        for key in OPTIONS {
            assert!(Options::keys().any(|known| known == *key), "{key}");
            let signs = ["path", "dir", "table", "external", "user_", "save", "load"];
            assert!(!signs.iter().any(|sign| key.contains(sign)), "{key}");
        }
    }

    #[test]
    fn every_listed_flag_exists_and_no_plain_one_names_a_file() {
        let command = crate::Command::command();
        for Subcommand { name, plain, reads, writes, .. } in SUBCOMMANDS {
            let own = command.find_subcommand(name).unwrap();
            for flag in [*plain, reads, writes].concat() {
                let argument = own.get_arguments().find(|known| known.get_long() == Some(flag));
                let parser = argument.unwrap_or_else(|| panic!("--{flag}")).get_value_parser();
                let is_path = parser.type_id() == std::any::TypeId::of::<std::path::PathBuf>();
                assert_eq!(is_path, !plain.contains(&flag), "{name} --{flag}");
            }
        }
    }
}
