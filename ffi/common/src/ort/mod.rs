//! ONNX Runtime's semantics, over Pumice's sessions. The C API and the Python module only translate.
//!
//! An `environment` and `options`, which name `providers`, say how `loading` opens a `session`. That
//! lists its inputs and outputs by their `types`. A `run` takes and gives each as a `value` in some
//! `memory`, perhaps through a `binding` or on one of the `workers`, and may add to a `profile`.
//! Whatever fails is a `status`. Depends on `boundary`, `elements`, `fork` and `logging`.

mod binding;
mod environment;
mod loading;
mod memory;
mod options;
mod profile;
mod providers;
mod run;
mod session;
mod status;
mod types;
mod value;
mod workers;

pub use binding::Binding;
pub use environment::{Environment, SharedArena};
pub use loading::Source;
pub use memory::{Allocate, HOST, Location, MemoryInfo, Owner};
pub use options::{RunOptions, SessionOptions, hint};
pub use providers::{AMD, Provider, ProviderDevice, Settings};
pub use run::{Destination, Request};
pub use session::Session;
pub use status::{Code, Status};
pub use types::{NodeArg, Type};
pub use value::{StringTensor, Tensor, Value};

/// The release of ONNX Runtime whose interfaces these are.
pub const RELEASE: u32 = 32;
