//! Rounds a product's weights to bytes so that their errors cancel.
//!
//! Rounding each to the nearest leaves errors that add up over inputs with a common level: neighbouring
//! pixels are alike, and a rectified channel has a mean. So the errors of a filter's taps are made to
//! sum to at most half a step, and what is left at the inputs' means is taken off the result.

use alloc::{vec, vec::Vec};
use core::iter::zip;

use super::{calibration::Details, weights::Floats};
use crate::{
    Result,
    tensor::{Bytes, DType, Tensor},
};

const TOP: f32 = 127.0;

pub struct Int8Weights {
    pub values: Tensor,
    /// For each output channel.
    pub scales: Vec<f32>,
    /// What to add to each output channel, if the inputs' means are known.
    pub corrections: Option<Vec<f32>>,
}

/// Bytes and factors whose product stands for an `f32` tensor, and rounds to the same bytes again.
pub struct RoundedWeights {
    /// That of the floats which they replace.
    pub(crate) digest: u128,
    pub(crate) elements: Bytes,
    /// By output channel and by input channel, each with how many consecutive elements share a factor.
    pub(crate) factors: [(usize, Vec<f32>); 2],
    pub(crate) corrections: Option<Vec<f32>>,
}

impl Int8Weights {
    /// `None` unless the `weights` that these were made from fill their bytes, in the same order.
    pub fn in_place_of(
        self,
        weights: &Tensor,
        axis: usize,
        details: &Details,
    ) -> Option<RoundedWeights> {
        let Self { values, scales, corrections } = self;
        let (layout, bytes) = (weights.layout(), weights.bytes());
        let is_alike =
            bytes.len() == 4 * layout.count() && layout.strides == values.layout().strides;
        let run = |axis: usize| layout.strides[axis].max(1) as usize;
        let inverses = details.divisors.iter().map(|divisor| divisor.recip()).collect();
        let factors = [(run(axis), scales), (run(1 - axis), inverses)];
        let (digest, elements) = (bytes.digest(), values.bytes().clone());
        is_alike.then_some(RoundedWeights { digest, elements, factors, corrections })
    }

    /// From a matrix or from filters whose output channels are along `axis`, which is one of the first
    /// two. `None` if an element is not finite.
    pub fn new(weights: &Tensor, axis: usize, details: &Details) -> Result<Option<Self>> {
        let (shape, Details { divisors, means, .. }) = (weights.shape(), details);
        let taps: usize = shape[2..].iter().product();
        let floats =
            if shape.len() > 2 { Floats::new(&weights.to_dense()?) } else { Floats::new(weights) }?;
        let floats =
            if divisors.is_empty() { floats } else { floats.multiplied(1 - axis, divisors)? };
        let Some((mut bytes, scales)) = floats.scaled_bytes(DType::I8, axis, TOP)? else {
            return Ok(None);
        };
        let level = |(at, mean)| mean / divisors.get(at).unwrap_or(&1.0);
        let levels: Vec<f32> = means.iter().enumerate().map(level).collect();
        let mut corrections = vec![0.0; scales.len()];
        // A filter is the taps that join one input channel to one output channel.
        let mut filters = zip(bytes.chunks_exact_mut(taps), floats.elements().chunks_exact(taps));
        let outer = usize::from(floats.run(0) < floats.run(1) && shape[0] > 1 && shape[1] > 1);
        for slow in (0..shape[outer]).filter(|_| taps > 1 || !levels.is_empty()) {
            for (fast, (bytes, exact)) in filters.by_ref().take(shape[1 - outer]).enumerate() {
                let (output, input) = if outer == axis { (slow, fast) } else { (fast, slow) };
                let lost = balance(bytes, exact, scales[output]);
                corrections[output] += lost * levels.get(input).unwrap_or(&0.0);
            }
        }
        let (values, has_means) = (floats.converted(DType::I8, bytes)?, !levels.is_empty());
        Ok(Some(Self { values, scales, corrections: has_means.then_some(corrections) }))
    }
}

/// Rounds the nearest ties among a filter's `bytes` the other way, until what they have lost of the
/// `exact` taps sums to at most half a `step`. Gives that sum.
#[inline]
fn balance(bytes: &mut [u8], exact: &[[u8; 4]], step: f32) -> f32 {
    let loss =
        |byte: u8, exact: &[u8; 4]| f32::from_le_bytes(*exact) - f32::from(byte as i8) * step;
    let mut lost: f32 = zip(&*bytes, exact).map(|(&byte, exact)| loss(byte, exact)).sum();
    // The margin keeps a tie from going back and forth.
    while lost.abs() > 0.51 * step {
        let sign: i8 = if lost > 0.0 { 1 } else { -1 };
        let movable = zip(&mut *bytes, exact).filter(|(byte, _)| **byte as i8 != sign * TOP as i8);
        let gains = movable.map(|(byte, exact)| (loss(*byte, exact) * f32::from(sign), byte));
        let Some((_, byte)) = gains.max_by(|a, b| a.0.total_cmp(&b.0)) else { break };
        *byte = byte.wrapping_add_signed(sign);
        lost -= f32::from(sign) * step;
    }
    lost
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_s_errors_cancel_and_the_rest_is_corrected_at_the_means() {
        let filters =
            Tensor::new(&[1, 2, 4], &[127f32, 0.0, 0.0, 0.2, 0.4, 0.3, 0.45, 0.25]).unwrap();
        let details = Details { means: vec![10.0, 100.0], ..Details::default() };
        let Int8Weights { values, scales, corrections } =
            Int8Weights::new(&filters, 0, &details).unwrap().unwrap();
        assert_eq!((values.to_vec::<i8>(), scales), (vec![127, 0, 0, 0, 0, 0, 1, 0], vec![1.0]));
        assert!((corrections.unwrap()[0] - (0.2 * 10.0 + 0.4 * 100.0)).abs() < 1e-3);
    }

    #[test]
    fn a_matrix_is_equalised_and_corrected_in_either_order() {
        let details = Details { means: vec![8.0, 2.0], divisors: vec![4.0, 1.0], ends: vec![] };
        let by_rows = Tensor::new(&[2, 3], &[31.75f32, 0.1, 0.0, 1.25, 127.0, -127.0]).unwrap();
        let stored = Tensor::new(&[3, 2], &[31.75f32, 1.25, 0.1, 127.0, 0.0, -127.0]).unwrap();
        for matrix in [by_rows, stored.view(stored.layout().permuted(&[1, 0]))] {
            let weights = Int8Weights::new(&matrix, 1, &details).unwrap().unwrap();
            assert_eq!(weights.values.to_vec::<i8>(), [127, 0, 0, 1, 127, -127]);
            assert_eq!(weights.corrections.unwrap(), [0.25 * 2.0, 0.1 * 8.0, 0.0]);
        }
    }
}
