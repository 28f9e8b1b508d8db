//! Groups of flags that several subcommands take, and what is made from them.
//!
//! Depends on `output`, `protocol` and `toolchain`.

pub mod inputs;
pub mod setup;

use std::path::PathBuf;

use clap::Args;

use inputs::InputFlags;
use setup::Setup;

/// The flags of the subcommands that run one model on one set of inputs.
#[derive(Args)]
pub struct Workload {
    /// An .onnx or .pumice file
    pub model: PathBuf,
    #[command(flatten)]
    pub inputs: InputFlags,
    #[command(flatten)]
    pub setup: Setup,
}
