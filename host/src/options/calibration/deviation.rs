//! How far a tensor is from what it should be.

use pumice_core::tensor::Tensor;

/// What `pumice compare` reports of a tensor, and what `--max-error` limits.
#[derive(Clone, Copy, Debug)]
pub struct Deviation {
    /// The length of the error over that of the tensor. Infinite if the shapes differ.
    pub relative: f64,
    /// The reference's largest magnitude.
    pub largest: f64,
    /// The elements that are finite only in the reference. They count for nothing else.
    pub overflows: usize,
}

impl Deviation {
    /// Of two dense tensors.
    pub fn of(found: &Tensor, expected: &Tensor) -> Self {
        let (mut error, mut length, mut largest, mut overflows) = (0.0, 0.0, 0f64, 0);
        let pairs = numbers(found).zip(numbers(expected));
        for (found, expected) in pairs.filter(|(_, expected)| expected.is_finite()) {
            (length, largest) = (length + expected * expected, largest.max(expected.abs()));
            match found.is_finite() {
                true => error += (found - expected).powi(2),
                false => overflows += 1,
            }
        }
        let relative = match found.shape() == expected.shape() {
            true if error == 0.0 => 0.0,
            true => (error / length).sqrt(),
            false => f64::INFINITY,
        };
        Self { relative, largest, overflows }
    }
}

fn numbers(tensor: &Tensor) -> impl Iterator<Item = f64> {
    (0..tensor.shape().count()).map(|position| tensor.at(position).to_f64())
}
