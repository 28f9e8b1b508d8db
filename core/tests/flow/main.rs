//! Control flow, sequences, quantised weights and sizes that depend on data, from ONNX nodes to results.

mod branches_and_loops;
mod computed_sizes;
mod data_dependent;
mod fusion;
mod grouped_query;
mod growth;
mod meter;
mod prediction;
mod quantized;
mod recurrent;
mod sequences;
mod signal;
mod support;
mod twins;
mod waves;
