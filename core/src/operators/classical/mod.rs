//! Strings, maps, and the operators that scikit-learn, LightGBM and XGBoost are exported with.
//!
//! `strings` takes strings through the operators that any type may use, and `text` has those for
//! strings alone. `tables` are the lists in attributes, which `encoders` look things up in. `features`
//! is arithmetic. `linear`, `svm` and `trees`, with its `forest`, are the models, and
//! `scores` finishes what they give.

pub(super) mod encoders;
pub(super) mod features;
mod forest;
pub(super) mod linear;
mod scores;
mod strings;
pub(super) mod svm;
mod tables;
pub(super) mod text;
pub(super) mod trees;

pub(super) use strings::with_strings;
