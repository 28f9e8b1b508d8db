//! Lowers ONNX's operators, in all their versions, to primitives.
//!
//! An operator is one function from an `Op` to its results, in the file of its family, and one
//! line of `table`. `walk` visits a graph's nodes in the order that `order` finds, and `scope` holds
//! their names, each of which stands for an `item`. Depends on `onnx`, `graph`, `primitive`,
//! `signature` and `composite`.

mod activation;
mod attention;
mod blocks;
mod cast;
#[cfg(feature = "classical")]
mod classical;
mod common;
mod container;
mod control;
mod convolution;
mod einsum;
mod generate;
mod indexing;
mod integer_products;
mod item;
mod legacy;
mod linear;
mod loss;
mod math;
mod microsoft;
mod normalization;
mod op;
mod order;
mod padding;
mod pooling;
mod quantization;
mod random;
mod ranks;
mod recurrent;
mod reduction;
mod resampling;
mod scope;
mod selection;
mod sequence;
mod shape;
mod signal;
mod state_space;
mod table;
mod usage;
mod walk;

pub(crate) use integer_products::Shifted;
use op::Op;
pub use table::{NEWEST_OPSET, Operator};
pub(crate) use usage::Usage;
pub(crate) use walk::lower_model;
