//! An `f32` tensor that is stored in a byte for each element.

use alloc::vec::Vec;

use crate::{
    Result, error,
    model::RoundedWeights,
    tensor::{Bytes, zeroed_bytes},
};

/// Two lists of factors, each after its run and its length as `u32`, and then the `i8` elements.
pub fn encode(RoundedWeights { elements, factors, .. }: &RoundedWeights) -> Bytes {
    let mut section = Vec::new();
    for (run, factors) in factors {
        section.extend([*run, factors.len()].into_iter().flat_map(|it| (it as u32).to_le_bytes()));
        section.extend(factors.iter().flat_map(|factor| factor.to_le_bytes()));
    }
    section.extend_from_slice(elements);
    Bytes::new(section)
}

/// The floats: each run of elements times the next factor of a list, which repeats.
pub fn decode(mut section: &[u8]) -> Result<Bytes> {
    let mut list = || {
        let mut number =
            || Some(u32::from_le_bytes(section.split_off(..4)?.try_into().ok()?) as usize);
        let (run, count) = (number().filter(|&run| run > 0)?, number()?);
        Some((run, section.split_off(..count.checked_mul(4)?)?.as_chunks::<4>().0))
    };
    let lists = list().zip(list());
    let (first, second) =
        lists.ok_or_else(|| error!(InvalidModel, "a rounded tensor is malformed"))?;
    let mut bytes = zeroed_bytes(section.len().saturating_mul(4))?;
    let floats = bytes.as_chunks_mut().0;
    floats.iter_mut().zip(section).for_each(|(to, &it)| *to = f32::from(it as i8).to_le_bytes());
    for (run, factors) in [first, second] {
        for (floats, factor) in floats.chunks_mut(run).zip(factors.iter().cycle()) {
            let factor = f32::from_le_bytes(*factor);
            floats.iter_mut().for_each(|it| *it = (f32::from_le_bytes(*it) * factor).to_le_bytes());
        }
    }
    Ok(Bytes::new(bytes))
}
