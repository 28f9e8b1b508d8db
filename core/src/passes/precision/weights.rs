//! Converts `f32` constants in bulk. They keep their order in memory, so nothing is transposed.

use alloc::{vec, vec::Vec};
use core::iter::zip;

use crate::{
    Result,
    tensor::{Bytes, DType, Layout, Tensor, zeroed_bytes},
};

/// The elements of an `f32` tensor, in the order that they have in memory.
pub struct Floats {
    layout: Layout,
    bytes: Bytes,
}

impl Floats {
    pub fn new(tensor: &Tensor) -> Result<Self> {
        let is_packed = tensor.layout().is_dense_in(&tensor.layout().order());
        let tensor = if is_packed { tensor.clone() } else { tensor.to_dense()? };
        let span = tensor.layout().span();
        let bytes = tensor.bytes().slice(4 * span.start..4 * span.end);
        let bytes = bytes.expect("a tensor lies within its bytes");
        Ok(Self { layout: Layout { offset: 0, ..tensor.layout().clone() }, bytes })
    }

    /// The tensor as `F16` or `BF16`, unless an element is too large for that or is not finite.
    pub fn to_half(&self, dtype: DType) -> Result<Option<Tensor>> {
        let (elements, limit) = (self.bytes.as_chunks().0, dtype.range().1.to_f64() as f32);
        if largest_magnitude(elements) > limit.to_bits() {
            return Ok(None);
        }
        let mut bytes = zeroed_bytes(2 * elements.len())?;
        let pairs = bytes.as_chunks_mut().0.iter_mut().zip(elements);
        let pairs = pairs.map(|(to, from)| (to, f32::from_le_bytes(*from)));
        match dtype {
            DType::F16 => pairs.for_each(|(to, x)| *to = rounded::<5, 10>(x).to_le_bytes()),
            _ => pairs.for_each(|(to, x)| *to = rounded::<8, 7>(x).to_le_bytes()),
        }
        self.converted(dtype, bytes).map(Some)
    }

    /// Whether the largest magnitude is zero, or a normal number of `half`.
    pub fn is_in_range(&self, half: DType) -> bool {
        is_normal(largest_magnitude(self.bytes.as_chunks().0), half)
    }

    /// Whether each slice along `axis` [is in range](Self::is_in_range).
    pub fn fits_along(&self, half: DType, axis: usize) -> bool {
        self.largest_along(axis).into_iter().all(|bits| is_normal(bits, half))
    }

    /// The tensor as `I8`, `F8E4M3` or `F16`, with each slice along `axis` scaled to reach `top`; and
    /// the factors that undo that. For `F16` those are powers of two, which round nothing, so a slice
    /// may reach only half as far. `None` if an element is not finite.
    pub fn to_scaled(
        &self,
        dtype: DType,
        axis: usize,
        top: f32,
    ) -> Result<Option<(Tensor, Vec<f32>)>> {
        let scaled = self.scaled_bytes(dtype, axis, top)?;
        scaled.map(|(bytes, scales)| Ok((self.converted(dtype, bytes)?, scales))).transpose()
    }

    /// The same as bytes, in the order of [`Self::elements`].
    pub fn scaled_bytes(
        &self,
        dtype: DType,
        axis: usize,
        top: f32,
    ) -> Result<Option<(Vec<u8>, Vec<f32>)>> {
        let largest = self.largest_along(axis);
        if largest.iter().any(|&bits| bits > f32::MAX.to_bits()) {
            return Ok(None);
        }
        let scale = |&bits: &u32| {
            let scale = (f32::from_bits(bits) / top).max(f32::MIN_POSITIVE);
            if dtype == DType::F16 {
                f32::from_bits(scale.to_bits().next_multiple_of(1 << 23))
            } else {
                scale
            }
        };
        let scales: Vec<f32> = largest.iter().map(scale).collect();
        let (elements, run) = (self.bytes.as_chunks().0, self.run(axis));
        let mut bytes = zeroed_bytes(dtype.size() * elements.len())?;
        let runs = bytes.chunks_exact_mut(dtype.size() * run).zip(elements.chunks_exact(run));
        for ((to, from), scale) in runs.zip(scales.iter().cycle()) {
            let from = from.iter().map(|x| f32::from_le_bytes(*x) / scale);
            match dtype {
                DType::I8 => {
                    zip(to, from).for_each(|(to, x)| *to = (x + INTEGER_GRID).to_bits() as u8)
                }
                DType::F8E4M3 => zip(to, from).for_each(|(to, x)| *to = rounded::<4, 3>(x) as u8),
                _ => zip(to.as_chunks_mut().0, from)
                    .for_each(|(to, x)| *to = rounded::<5, 10>(x).to_le_bytes()),
            }
        }
        Ok(Some((bytes, scales)))
    }

    /// A copy, with each slice along `axis` multiplied by its factor.
    pub fn multiplied(&self, axis: usize, factors: &[f32]) -> Result<Self> {
        let (mut bytes, run) = (zeroed_bytes(self.bytes.len())?, self.run(axis));
        let runs =
            zip(bytes.as_chunks_mut().0.chunks_exact_mut(run), self.elements().chunks_exact(run));
        for ((to, from), factor) in runs.zip(factors.iter().cycle()) {
            zip(to, from).for_each(|(to, x)| *to = (f32::from_le_bytes(*x) * factor).to_le_bytes());
        }
        self.bytes.release();
        Ok(Self { layout: self.layout.clone(), bytes: Bytes::new(bytes) })
    }

    pub fn elements(&self) -> &[[u8; 4]] {
        self.bytes.as_chunks().0
    }

    /// The [`largest_magnitude`] in each slice along `axis`.
    fn largest_along(&self, axis: usize) -> Vec<u32> {
        let (mut largest, run) = (vec![0; self.layout.shape[axis]], self.run(axis));
        let runs = self.bytes.as_chunks().0.chunks_exact((run * largest.len()).max(1));
        for round in runs {
            for (largest, run) in largest.iter_mut().zip(round.chunks_exact(run)) {
                *largest = largest_magnitude(run).max(*largest);
            }
        }
        largest
    }

    /// How many consecutive elements are in the same slice along `axis`.
    pub fn run(&self, axis: usize) -> usize {
        match self.layout.shape[axis] {
            1 => self.layout.count(),
            _ => self.layout.strides[axis] as usize,
        }
    }

    /// The tensor whose elements, in this one's order, are `bytes`.
    pub fn converted(&self, dtype: DType, bytes: Vec<u8>) -> Result<Tensor> {
        self.bytes.release();
        let flat = Tensor::from_bytes(dtype, &[self.layout.count()], Bytes::new(bytes))?;
        Ok(flat.view(Layout { dtype, ..self.layout.clone() }))
    }
}

/// Adding this rounds a small number to an integer, which is then in the low bits of the sum.
const INTEGER_GRID: f32 = (3 << 22) as f32;

/// As bits, in whose order NaN is above infinity.
fn largest_magnitude(elements: &[[u8; 4]]) -> u32 {
    elements.iter().map(|&x| u32::from_le_bytes(x) & (u32::MAX >> 1)).fold(0, u32::max)
}

/// Whether the magnitude with these bits is zero, or keeps all the digits of `half`.
fn is_normal(bits: u32, half: DType) -> bool {
    let least = if half == DType::F16 { 1.0 / 16384.0 } else { f32::MIN_POSITIVE };
    bits == 0 || (least..=half.range().1.to_f64() as f32).contains(&f32::from_bits(bits))
}

/// The nearest float with so many bits of exponent and mantissa, for an `x` within its range.
#[inline]
fn rounded<const EXPONENT: u32, const MANTISSA: u32>(x: f32) -> u16 {
    let (dropped, rebias) = (23 - MANTISSA, (128 - (1 << (EXPONENT - 1))) << 23);
    let magnitude = x.abs().to_bits();
    let bits = if magnitude < rebias + (1 << 23) {
        // The last place of this number is the step between subnormals.
        let grid = rebias + ((dropped + 1) << 23);
        (x.abs() + f32::from_bits(grid)).to_bits() - grid
    } else {
        let is_odd = magnitude >> dropped & 1;
        (magnitude - rebias + (1 << (dropped - 1)) - 1 + is_odd) >> dropped
    };
    (x.to_bits() >> 31 << (EXPONENT + MANTISSA) | bits) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quick_rounding_gives_the_defined_bits() {
        let formats = [
            (DType::F16, rounded::<5, 10> as fn(f32) -> u16),
            (DType::BF16, rounded::<8, 7>),
            (DType::F8E4M3, rounded::<4, 3>),
        ];
        // Every tie of every format is among these, with its neighbour.
        let numbers = (0..1 << 20).flat_map(|high| [high << 12, high << 12 | 1]);
        for (dtype, round) in formats {
            let limit = dtype.range().1.to_f64() as f32;
            for x in numbers.clone().map(f32::from_bits).filter(|x| x.abs() <= limit) {
                assert_eq!(u64::from(round(x)), dtype.encode(x.into()), "{x} as {dtype}");
            }
        }
    }

    #[test]
    fn each_channel_of_a_transposed_matrix_has_its_own_scale() {
        let stored = Tensor::new(&[2, 3], &[127f32, -3.4, 0.0, 1.0, -254.0, 7.2]).unwrap();
        let floats = Floats::new(&stored.view(stored.layout().permuted(&[1, 0]))).unwrap();
        let (bytes, scales) = floats.to_scaled(DType::I8, 1, 127.0).unwrap().unwrap();
        assert_eq!((bytes.to_vec::<i8>(), scales), (vec![127, 0, -3, -127, 0, 4], vec![1.0, 2.0]));
    }
}
