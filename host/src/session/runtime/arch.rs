//! The devices that a model can be compiled for.

use std::{fmt, str::FromStr};

use pumice_core::{Error, Result, error};

use crate::{device::cpu::Isa, device::gpu::driver::Target};

/// Something to compile for. Written `cpu`, `avx2`, `avx512`, `gfx1103`, `sm_90`, `vulkan` and so on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Arch {
    /// A processor with this instruction set, which this machine must have too. `None` is its best.
    Cpu(Option<Isa>),
    /// A GPU. This machine needs only the platform's compiler.
    Gpu(Target),
    /// The GPU that this machine's Vulkan lists, with its present driver. It need not be able to run.
    Vulkan,
}

impl FromStr for Arch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text == "vulkan" {
            return Ok(Self::Vulkan);
        }
        let cpu = if text == "cpu" { Ok(None) } else { text.parse().map(Some) };
        let arch = cpu.map(Self::Cpu).or_else(|_| text.parse().map(Self::Gpu));
        let expected = "cpu, avx2, avx512, vulkan or a GPU such as gfx1103 or sm_90";
        arch.map_err(|_| error!(BadOption, "expected {expected}, not `{text}`"))
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu(None) => f.write_str("cpu"),
            Self::Cpu(Some(isa)) => isa.fmt(f),
            Self::Gpu(target) => target.fmt(f),
            Self::Vulkan => f.write_str("vulkan"),
        }
    }
}
