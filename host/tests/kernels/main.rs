//! One list of cases, held on every back end against the unoptimised portable kernels.
//!
//! `PUMICE_CASE=conv` runs only the cases with that in their names.

mod bands;
mod cases;
mod concatenation;
mod cpu;
mod decoder_cases;
mod every_type;
mod expected_kernels;
mod gpu;
mod gpu_sweep;
mod harness;
mod interrupts;
mod low_precision_cases;
mod microkernels;
mod non_finite_cases;
mod picking_cases;
mod product_cases;
mod quantized_cases;
mod random_graphs;
mod rounding;
mod siblings;
mod view_cases;

use harness::{check_all, portable};
use pumice_core::program::PrepareOptions;

#[test]
fn optimising_keeps_the_portable_answers() {
    check_all(
        cases::all().into_iter().chain(random_graphs::cases(400)),
        &[portable()],
        &PrepareOptions::default(),
    );
}
