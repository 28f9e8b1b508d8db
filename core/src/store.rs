//! Artefacts by key: how preparing a model reuses the work of an earlier time or another machine.
//!
//! Depends on `tensor`.

use alloc::string::{String, ToString};
use core::fmt;

use crate::{
    Result,
    tensor::{Bytes, Tensor, digest},
};

/// Where devices look for an artefact before they build it, and leave it afterwards.
pub trait Store {
    /// Whether artefacts of this kind are of any concern here. If not, their keys need not be made.
    fn serves(&self, kind: Kind) -> bool;

    /// The artefact, if it is there and passes its checksum. It may lie at any address.
    fn find(&self, key: &Key) -> Option<Bytes>;

    /// Says that the artefact is about to be built. Fails if that is forbidden.
    fn permit_building(&self, key: &Key) -> Result<()>;

    /// Says that the model uses `artefact`, whether it was found or built.
    fn keep(&self, key: &Key, artefact: &Bytes);
}

/// What an artefact is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// A constant, laid out as a kernel reads it.
    Weights,
    /// The digest of the [`Kind::Code`] that has a GPU kernel.
    Kernel,
    /// A GPU's code object.
    Code,
    /// What tuning chose for a step.
    Choices,
}

/// The name of an artefact. Whatever could change the artefact's bytes must go into it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Key {
    /// What it is.
    pub kind: Kind,
    /// What it is for, such as `avx2` or `gfx1103`.
    pub target: String,
    /// Of all that it is built from.
    pub digest: u128,
}

impl Key {
    /// The key of an artefact that depends on nothing yet.
    pub fn new(kind: Kind, target: impl fmt::Display) -> Self {
        Self { kind, target: target.to_string(), digest: 0 }
    }

    /// Makes it depend on `bytes` too.
    pub fn bytes(self, bytes: &[u8]) -> Self {
        self.then(digest(bytes))
    }

    /// Makes it depend on `text` too.
    pub fn text(self, text: impl fmt::Display) -> Self {
        self.bytes(text.to_string().as_bytes())
    }

    /// Makes it depend on `tensor` too. One from a compiled file is not read for this.
    pub fn tensor(self, tensor: &Tensor) -> Self {
        let layout = tensor.layout();
        let (dtype, shape, offset) = (layout.dtype, &layout.shape, layout.offset);
        self.text(format_args!("{dtype} {shape} {:?} {offset}", &layout.strides[..]))
            .then(tensor.bytes().digest())
    }

    fn then(self, next: u128) -> Self {
        Self { digest: digest([self.digest, next].map(u128::to_le_bytes).as_flattened()), ..self }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Weights => "weights",
            Self::Kernel => "kernel",
            Self::Code => "code",
            Self::Choices => "choices",
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}/{:032x}", self.kind, self.target, self.digest)
    }
}
