//! A kernel's `Arguments` struct, written field by field as C++ lays it out.

use std::ops::Range;

use pumice_core::{
    device::Layouts,
    memory::Address,
    tensor::{Layout, MAX_RANK},
};

use super::{Axis, Scales, Walk};

/// The largest size, stride or offset. Kernels count in `int`, and may overshoot by a tile.
pub const LIMIT: usize = (1 << 31) - (1 << 20);

/// An address, or a number of its size, that is known only when a launch is enqueued.
#[derive(Clone, Copy, Debug)]
pub(super) enum Base {
    Operand(usize),
    Output(usize),
    Workspace,
    FaultRecord,
    Step,
}

/// A pointer field that is to hold the address `offset` bytes into `base`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pointer {
    pub word: usize,
    pub base: Base,
    pub offset: usize,
}

/// Each method appends one field.
#[derive(Clone)]
pub struct Arguments<'a> {
    layouts: &'a Layouts<'a>,
    pub(super) words: Vec<u32>,
    pub(super) pointers: Vec<Pointer>,
    /// The word that counts the launches, and how many there are, if the kernel is repeated.
    pub(super) repeats: Option<(usize, usize)>,
    /// Whether some number was beyond [`LIMIT`].
    pub(super) overflowed: bool,
}

impl<'a> Arguments<'a> {
    pub fn new(layouts: &'a Layouts<'a>) -> Self {
        Self { layouts, words: Vec::new(), pointers: Vec::new(), repeats: None, overflowed: false }
    }

    /// A pointer to an operand's first element.
    pub fn operand(&mut self, index: usize) -> &mut Self {
        self.first_element(Base::Operand(index), &self.layouts.operands[index])
    }

    pub fn operands(&mut self, indices: Range<usize>) -> &mut Self {
        indices.fold(self, Self::operand)
    }

    /// A pointer to an operand if it `is_given`, and else a null one.
    pub fn operand_if(&mut self, index: usize, is_given: bool) -> &mut Self {
        if is_given { self.operand(index) } else { self.address(Address(0)) }
    }

    /// A pointer to an output's first element.
    pub fn output(&mut self, index: usize) -> &mut Self {
        self.first_element(Base::Output(index), &self.layouts.outputs[index])
    }

    /// A pointer `offset` bytes into the workspace.
    pub fn workspace(&mut self, offset: usize) -> &mut Self {
        self.pointer(Base::Workspace, offset)
    }

    /// A `Fault`.
    pub fn fault(&mut self) -> &mut Self {
        self.pointer(Base::FaultRecord, 0).pointer(Base::Step, 1)
    }

    /// A pointer that is the same in every run.
    pub fn address(&mut self, address: Address) -> &mut Self {
        self.long(address.0 as u64)
    }

    /// A field of 64 bits.
    pub fn long(&mut self, bits: u64) -> &mut Self {
        self.align().words.extend([bits as u32, (bits >> 32) as u32]);
        self
    }

    pub fn int(&mut self, value: impl TryInto<i32>) -> &mut Self {
        let value = value.try_into().ok().filter(|value| value.unsigned_abs() as usize <= LIMIT);
        self.overflowed |= value.is_none();
        self.words.push(value.unwrap_or(0).cast_unsigned());
        self
    }

    pub fn ints<T: TryInto<i32>>(&mut self, values: impl IntoIterator<Item = T>) -> &mut Self {
        values.into_iter().fold(self, Self::int)
    }

    /// An `int` that counts from zero, as the kernel is launched so many `times` in a row.
    pub fn launch_number(&mut self, times: usize) -> &mut Self {
        self.repeats = Some((self.words.len(), times));
        self.bound(times).unused(1)
    }

    pub fn float(&mut self, value: f32) -> &mut Self {
        self.words.push(value.to_bits());
        self
    }

    pub fn floats(&mut self, values: impl IntoIterator<Item = f32>) -> &mut Self {
        values.into_iter().fold(self, Self::float)
    }

    /// The stride of an axis of `layout`. One that has no neighbours gets zero, whatever it says.
    pub fn stride(&mut self, layout: &Layout, axis: usize) -> &mut Self {
        let has_neighbours = layout.shape[axis] > 1 && layout.count() > 0;
        self.int(if has_neighbours { layout.strides[axis] } else { 0 })
    }

    pub fn strides(&mut self, layout: &Layout, axes: [usize; 2]) -> &mut Self {
        self.stride(layout, axes[0]).stride(layout, axes[1])
    }

    /// The size of an axis of `layout`, and then its stride.
    pub fn axis(&mut self, layout: &Layout, axis: usize) -> &mut Self {
        self.int(layout.shape[axis]).stride(layout, axis)
    }

    /// A `Divisor`. Nothing is divided by the size of an empty axis, so 1 stands for that.
    pub fn divisor(&mut self, value: usize) -> &mut Self {
        let value = value.max(1);
        self.int(value).words.extend(reciprocal(value.min(LIMIT) as u64));
        self
    }

    pub fn divisors(&mut self, values: impl IntoIterator<Item = usize>) -> &mut Self {
        values.into_iter().fold(self, Self::divisor)
    }

    pub fn walk(&mut self, walk: &Walk) -> &mut Self {
        let inner = walk.axes.get(1..).unwrap_or_default();
        self.int(inner.len());
        match walk.axes.first() {
            Some(outermost) => self.ints(outermost.strides.iter().copied()),
            None => self.unused(walk.tensors),
        };
        for axis in inner.iter().rev() {
            self.divisor(axis.size).ints(axis.strides.iter().copied());
        }
        self.unused((MAX_RANK - 1 - inner.len()) * (3 + walk.tensors))
    }

    /// An `Elementwise` over the first output and the last operands: as many as `rows` visits.
    pub fn elementwise(&mut self, rows: &Walk, columns: &Axis, scales: Scales) -> &mut Self {
        let end = self.layouts.operands.len();
        self.operands(end + 1 - rows.tensors..end).output(0).floats(scales.0);
        self.int(columns.size).ints(columns.strides.iter().copied()).walk(rows).align()
    }

    /// The rest of an array, in `words` of 32 bits.
    pub fn unused(&mut self, words: usize) -> &mut Self {
        self.words.resize(self.words.len() + words, 0);
        self
    }

    /// Refuses the launch if `value`, which the kernel works out for itself, is too large.
    pub fn bound(&mut self, value: usize) -> &mut Self {
        self.overflowed |= value > LIMIT;
        self
    }

    /// Pads as C++ does before a pointer, and after a struct that holds one.
    pub(super) fn align(&mut self) -> &mut Self {
        self.unused(self.words.len() % 2)
    }

    fn first_element(&mut self, base: Base, layout: &Layout) -> &mut Self {
        self.bound(layout.span().len()).pointer(base, layout.offset * layout.dtype.size())
    }

    fn pointer(&mut self, base: Base, offset: usize) -> &mut Self {
        let word = self.align().words.len();
        self.pointers.push(Pointer { word, base, offset });
        self.unused(2)
    }
}

/// The multiplier and shift that divide by `value`, after Granlund and Montgomery.
fn reciprocal(value: u64) -> [u32; 2] {
    let shift = value.next_power_of_two().ilog2();
    [((((1 << shift) - value) << 32) / value + 1) as u32, shift]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reciprocal_divides_exactly_up_to_the_limit() {
        let limit = LIMIT as u64;
        for value in (1..300).chain([65_535, 65_537, (1 << 30) + 1, limit]) {
            let [multiplier, shift] = reciprocal(value);
            let last_multiple = limit / value * value;
            for number in [0, 1, value - 1, value, last_multiple - 1, last_multiple, limit] {
                let high = (number * u64::from(multiplier)) >> 32;
                assert_eq!(u64::from((high + number) as u32 >> shift), number / value);
            }
        }
    }
}
