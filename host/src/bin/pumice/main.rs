//! The `pumice` command, built on the library's public API alone.
//!
//! `commands`, `server` and `remote` do the work. What they share is in the other modules.

#[macro_use]
mod output;

mod commands;
mod flags;
mod protocol;
mod remote;
mod server;
mod toolchain;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use clap_complete::Shell;
use pumice::Result;

use commands::{calibrate, compare, compile, doctor, inspect, run, test, tune};

/// Runs ONNX models on AMD APUs and on CPUs.
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 done, 1 failed, 2 wrong usage.")]
#[allow(clippy::large_enum_variant, reason = "there is only one")]
enum Command {
    /// Run a model, and print each output's name, type and shape
    Run(run::Flags),
    /// Show a model's inputs, outputs, operators, placement and peak memory, without running it
    Inspect(inspect::Flags),
    /// Run folders in ONNX's test layout, and compare the outputs with the expected ones
    Test(test::Flags),
    /// Find the ranges that int8 needs from a folder of samples, and write them as a table
    Calibrate(calibrate::Flags),
    /// Hold a device and precision against f32 on the CPU, layer by layer
    Compare(compare::Flags),
    /// Serve a folder of models over the Open Inference Protocol, and take remote commands
    Serve(server::Flags),
    /// Pack a model's weights and compile its kernels ahead of time; needs no GPU
    Compile(compile::Flags),
    /// Time the candidates for a model's products and convolutions on a GPU, and write the results
    Tune(tune::Flags),
    #[command(hide = true)]
    CompileSource { target: pumice::gpu::driver::Target },
    /// Show the GPUs and libraries that are found, test them, and say how to mend what is wrong
    Doctor(doctor::Flags),
    /// Print a shell's completions for this command
    Completions { shell: Shell },
}

fn grammar() -> clap::Command {
    remote::add_flags(Command::command())
}

fn main() -> ExitCode {
    match run().and_then(|()| output::check()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::complain("error", &error);
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let matches = match grammar().try_get_matches() {
        Ok(matches) => matches,
        Err(usage) if usage.use_stderr() => usage.exit(),
        Err(help) => {
            output::print(&help.to_string().trim_end());
            return Ok(());
        }
    };
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|usage| usage.exit());
    output::show_notes();
    // A compiler's process has its source on standard input, and ends by itself.
    if !matches!(command, Command::CompileSource { .. }) {
        server::end_with_server()?;
    }
    // A remote run writes its outputs here too.
    if let Command::Run(flags) = &command {
        flags.check_destinations()?;
    }
    remote::main(Command::command, &matches).unwrap_or_else(|| match &command {
        Command::Run(flags) => run::main(flags),
        Command::Compile(flags) => compile::main(flags),
        Command::CompileSource { target } => toolchain::helper(target),
        Command::Tune(flags) => tune::main(flags),
        Command::Inspect(flags) => inspect::main(flags),
        Command::Test(flags) => test::main(flags),
        Command::Calibrate(flags) => calibrate::main(flags),
        Command::Compare(flags) => compare::main(flags),
        Command::Serve(flags) => server::main(flags),
        Command::Completions { shell } => print_completions(*shell),
        Command::Doctor(flags) => doctor::main(flags),
    })
}

fn print_completions(shell: Shell) -> Result<()> {
    // The generator panics if it cannot write, which a vector rules out.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut grammar(), "pumice", &mut script);
    output::print(&String::from_utf8_lossy(&script).trim_end());
    Ok(())
}
