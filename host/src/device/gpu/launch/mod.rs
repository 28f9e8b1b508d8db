//! Kernel variants, and launches of them, in terms that suit any GPU API.
//!
//! Planning writes a kernel's whole argument struct but for the addresses of its buffers, which
//! enqueuing fills in. Depends on nothing else in `gpu`.

mod arguments;
mod dispatch;
mod recipe;
mod rough;
mod walk;

pub use arguments::Arguments;
pub use dispatch::{Dispatch, Function, MAX_ARGUMENT_WORDS, Series, Variant};
pub use recipe::{BLOCK, Definition, Recipe, Scales, Template};
pub use rough::Rough;
pub use walk::{Axis, Walk};
