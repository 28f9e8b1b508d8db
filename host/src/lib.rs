//! An ONNX inference runtime for embedded-Linux appliances with AMD APUs.
//!
//! ```
//! use pumice::{Options, Session, Tensor};
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/demo/model.onnx");
//! let session = Session::open(path, &Options::new().mem_limit(64 << 20))?;
//! let image = Tensor::new(&[1, 3, 64, 64], &[0.5_f32; 3 * 64 * 64])?;
//! let outputs = session.run([("image", &image)])?;
//! let probabilities: Vec<f32> = outputs["probabilities"].to_vec();
//! assert_eq!(probabilities.len(), 6);
//! # pumice::Result::<()>::Ok(())
//! ```
//!
//! # The parts
//!
//! | Type | Is | Shared by |
//! | --- | --- | --- |
//! | [`Model`] | A loaded file, tied to no device | Cloning |
//! | [`Runtime`] | The devices, threads and memory budget that [`Options`] ask for | Any number of models |
//! | [`Session`] | A model prepared on a runtime; runs by name | Any number of threads |
//! | [`Context`] | The memory of one run at a time; repeat runs use no heap | Nobody |
//!
//! Whatever fails returns an [`Error`] with an [`ErrorKind`], and leaves the session usable unless
//! the device is lost. The library prints nothing: notes and warnings go to the [`log`] facade.
//!
//! # The source
//!
//! A model passes through `model` and then `session`, whose `open.rs` has the whole way. Those use
//! `options`, the back ends in `device`, and `system`. `files` serves the command and the tests.
//!
//! # Features
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `files` | The modules `files` (NumPy files and images) and `cases` (ONNX's test layout) |
//! | `cli` (default) | The `pumice` command, and `files` |
//! | `hip-link` | HIP bound at link time instead of loaded at run time |

mod device;
#[cfg(feature = "files")]
pub mod files;
mod model;
mod options;
mod session;
mod system;

pub use device::{cpu, gpu};
#[cfg(feature = "files")]
pub use files::cases;
pub use model::{LoadSource, Model, SignatureExt, check_compiled_destination, check_destination};
pub use options::{
    DeviceChoice, FRAME_FORMATS, OptionKey, OptionOwner, Options, calibration, parse_named_shape,
    parse_size,
};
pub use pumice_core::{
    Error, ErrorKind, Limits, Result,
    composite::{Container, ElementType, Value, ValueSpec},
    memory::{Budget, ExtendStrategy, Purpose, Statistics},
    model::{Camera, Description, Dimension, Identity, Layer, Role, Signature, TensorSpec},
    primitive::{Pixels, YCbCr},
    program::{
        Bindings, Bound, BoundTensor, Footprint, Observer, Occupancy, Placement, Priority,
        RunOptions, StepReport,
    },
    tensor::{Bytes, DType, Element, Layout, Scalar, Shape, Storage, Strings, Tensor, TensorRef},
};
pub use session::{
    Arch, Calibrator, Compiled, Context, DeviceBuffer, DmaBuf, ErrorLimit, ImportedFrame, Input,
    Outputs, Plane, Runtime, Session, deadline, tuning, view,
};
pub use system::PageSource;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
