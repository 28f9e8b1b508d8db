//! The panels of weights of 2, 4 or 8 bits that have a scale for each block of K.
//!
//! A panel is as wide as `sgemm`'s. For each block it has a row of scales and any row of zero points,
//! and then it has rows of words. A *word* is 32 bits of one column, with its first weight lowest.

use bytemuck::Pod;
use pumice_core::{
    device::Step,
    primitive::{Conv, Primitive},
    tensor::{DType, Numbers, PerAxis, QuantizedTensor, Tensor},
};

use crate::device::cpu::{
    blocks::{LINE_BYTES, pieces},
    copy::copy_until,
    gemm::{
        halves::{exact_half, narrow},
        microkernel::Features,
        operands::BMatrix,
    },
    simd::{Simd, Unit, vectorized},
    span::{Grid, GridMut, Span, SpanMut},
};

/// The most weights of a word. The scales of smaller blocks would outweigh their integers.
pub const MOST_IN_WORD: usize = 16;
/// K is padded with zeros to a multiple of this, which a microkernel may take at a time.
pub const LONGEST_RUN: usize = 32;
/// The columns of the widest panel.
const MAX_COLUMNS: usize = 64;

/// How a panel holds its zero points. They count in its own integers, which are unsigned.
#[derive(Clone, Copy)]
enum ZeroPoints {
    Uniform(f32),
    Bytes,
    Floats,
}

/// How a panel holds its scales. Those of a checkpoint of 16 bits mostly fit that type exactly,
/// which spares a tenth of the memory that a token reads.
#[derive(Clone, Copy, PartialEq)]
enum Scales {
    F32,
    F16,
    Bf16,
}

/// The panels of one tensor.
#[derive(Clone, Copy)]
pub struct BlockFormat {
    pub unit: Unit,
    pub k: usize,
    pub bits: usize,
    /// The weights along K that share a scale: whole words.
    pub block: usize,
    scales: Scales,
    /// What makes the tensor's integers unsigned.
    bias: u8,
    zero_points: ZeroPoints,
    /// The rows of words, the blocks, and the bytes of each block's parameters.
    sizes: [usize; 3],
}

/// The parts of a panel.
#[derive(Clone, Copy)]
pub struct Panel<'a, A> {
    /// Their bits are only moved, so they pass as `f32`.
    pub words: Grid<'a, f32, A>,
    pub parameters: Grid<'a, u8, A>,
}

impl BlockFormat {
    /// The one for a product's quantised weights, and those with the columns as their last axis.
    pub fn for_step(unit: Unit, step: &Step) -> Option<(Self, QuantizedTensor)> {
        let weights = step.inputs[1].quantized().filter(|_| step.inputs[0].dtype == DType::F32)?;
        let (rank, is_dense) = (weights.shape().len(), weights.layout().is_dense());
        let tensor = match step.primitive {
            Primitive::MatMul | Primitive::GroupedMatMul { .. } if rank == 2 => weights.clone(),
            Primitive::Conv(Conv { groups: 1, transposed: None, .. }) if rank > 2 && is_dense => {
                weights.permuted(&(2..rank).chain([1, 0]).collect::<PerAxis<_>>())
            }
            _ => return None,
        };
        // A convolution folds its batch norm into the scales.
        let may_narrow = rank == 2;
        Some((Self::new(unit, &tensor, may_narrow)?, tensor))
    }

    /// `None` unless the blocks cut K, which is all axes but the last, into equal runs of whole words.
    fn new(unit: Unit, tensor: &QuantizedTensor, may_narrow: bool) -> Option<Self> {
        let (dtype, [scales, points]) = (tensor.layout().dtype, tensor.parameters());
        let (bits, sizes) = (dtype.bits() as usize, tensor.shape().split_last()?.1);
        let (k, mut block) = (sizes.iter().product::<usize>(), 1);
        for (axis, (&size, &part)) in sizes.iter().zip(tensor.block()).enumerate().rev() {
            block *= part;
            if part < size {
                let starts_again = sizes[..axis].iter().any(|&outer| outer > 1);
                (!starts_again || size.is_multiple_of(part)).then_some(())?;
                break;
            }
        }
        let block = if block == k { k.next_multiple_of(MOST_IN_WORD) } else { block };
        let is_usable =
            block.is_multiple_of(MOST_IN_WORD) && scales.is_finite() && points.is_finite();

        let bias = u8::from(dtype.is_signed_integer()) << (bits - 1);
        let zero_points = match points.item() {
            Some(point) => ZeroPoints::Uniform(point.to_f64() as f32 + f32::from(bias)),
            None if [dtype, DType::U8].contains(&points.dtype()) && bias == 0 => ZeroPoints::Bytes,
            None if points.dtype() == dtype => ZeroPoints::Bytes,
            None => ZeroPoints::Floats,
        };
        let scales = if may_narrow { Scales::narrowest(unit, scales) } else { Scales::F32 };
        let point_bytes = match zero_points {
            ZeroPoints::Uniform(_) => 0,
            ZeroPoints::Bytes => 1,
            ZeroPoints::Floats => size_of::<f32>(),
        };
        let rows = k.next_multiple_of(LONGEST_RUN) * bits / 32;
        let sizes = [rows, k.div_ceil(block), unit.panel_width() * (scales.size() + point_bytes)];
        is_usable.then_some(Self { unit, k, bits, block, scales, bias, zero_points, sizes })
    }

    /// Those of any microkernel that reads these panels.
    pub fn features(&self) -> Features {
        let mut features = Features::FUSED_STORE;
        features.set(Features::UNSCALED, self.scales != Scales::F32);
        features
    }

    #[inline(always)]
    pub fn nr(&self) -> usize {
        self.unit.panel_width()
    }

    #[inline(always)]
    pub fn in_word(&self) -> usize {
        32 >> self.bits.ilog2()
    }

    #[inline(always)]
    pub fn panel_bytes(&self) -> usize {
        let [rows, blocks, bytes] = self.sizes;
        (blocks * bytes).next_multiple_of(LINE_BYTES) + rows * self.nr() * size_of::<u32>()
    }

    #[inline(always)]
    pub fn split<'a, A: Copy>(&self, panel: Span<'a, u8, A>) -> Panel<'a, A> {
        let ([rows, blocks, bytes], nr) = (self.sizes, self.nr());
        let (parameters, words) = panel.split((blocks * bytes).next_multiple_of(LINE_BYTES));
        Panel { words: words.cast().matrix(rows, nr), parameters: parameters.matrix(blocks, bytes) }
    }

    /// The scales and the zero points of a vector of columns, from a `row` of a panel's parameters.
    #[inline(always)]
    pub fn parameters<S: Simd>(&self, simd: S, row: Span<u8>, column: usize) -> [S::Vector; 2] {
        assert!(column + S::LANES <= self.nr() && row.len() == self.sizes[2]);
        // SAFETY: the row is whole, and has the columns.
        unsafe { self.read_parameters(simd, row.as_ptr(), self.nr(), column) }
    }

    /// # Safety
    ///
    /// `row` must be one of the parameters of a panel, which is `nr` wide and has a vector at `column`.
    #[inline(always)]
    pub unsafe fn read_parameters<S: Simd>(
        &self,
        simd: S,
        row: *const u8,
        nr: usize,
        column: usize,
    ) -> [S::Vector; 2] {
        // SAFETY: the caller's promise.
        unsafe {
            let (scales, points) = match self.scales {
                Scales::F32 => (simd.read(row.cast::<f32>().add(column)), row.add(4 * nr)),
                Scales::F16 => (simd.read_f16(row.add(2 * column)), row.add(2 * nr)),
                Scales::Bf16 => (simd.read_bf16(row.add(2 * column)), row.add(2 * nr)),
            };
            let points = match self.zero_points {
                ZeroPoints::Uniform(point) => simd.splat(point),
                ZeroPoints::Floats => simd.read(points.cast::<f32>().add(column)),
                ZeroPoints::Bytes => simd.read_bytes(points.add(column), false),
            };
            [scales, points]
        }
    }

    /// Fills a `panel` from `b`, which is where the integers of the `tensor` are that it was made for.
    pub fn pack(&self, tensor: &QuantizedTensor, b: &BMatrix, panel: SpanMut<u8>) {
        panel.part(0, self.panel_bytes()).fill_until(0, b.interrupt);
        let Panel { words, parameters } = self.split(panel);
        self.pack_words(b, tensor.stored_bits(), words.cast().slice_columns(0..b.columns.len()));
        let (last, block) = (tensor.shape().len() - 1, tensor.block());
        let [scales, zero_points] = tensor.parameters().map(Numbers::new);
        let places: Vec<_> =
            b.columns.clone().map(|column| (column / block[last]) as isize).collect();
        let mut numbers = [0.0; MAX_COLUMNS];
        let numbers = &mut numbers[..places.len()];
        for number in b.interrupt.each(0..parameters.rows(), 8 * self.nr()) {
            let mut rest = number * self.block;
            let mut index: PerAxis<usize> = block[..last].iter().copied().collect();
            for (axis, at) in index.iter_mut().enumerate().rev() {
                (*at, rest) = (rest % tensor.shape()[axis] / *at, rest / tensor.shape()[axis]);
            }
            let read = |all: Numbers, numbers: &mut [f32]| {
                let (start, stride) = all.locate(&index);
                all.gather(
                    places.iter().map(|place| start.wrapping_add_signed(place * stride)),
                    numbers,
                );
            };
            let (to_scales, to_points) =
                parameters.row(number).split(self.nr() * self.scales.size());
            read(scales, numbers);
            numbers.iter_mut().zip(b.scales).for_each(|(scale, folded)| *scale *= folded);
            let narrowed = |dtype| {
                narrow(
                    b.unit,
                    Span::of_slice(numbers),
                    dtype,
                    to_scales.cast().part(0, numbers.len()),
                )
            };
            match self.scales {
                Scales::F32 => store(numbers, to_scales, |scale| scale),
                Scales::F16 => narrowed(DType::F16),
                Scales::Bf16 => narrowed(DType::BF16),
            }
            if matches!(self.zero_points, ZeroPoints::Uniform(_)) {
                continue;
            }
            read(zero_points, numbers);
            match (self.zero_points, f32::from(self.bias)) {
                (ZeroPoints::Bytes, bias) => {
                    store(numbers, to_points, |point| (point + bias) as u8)
                }
                (_, bias) => store(numbers, to_points, |point| point + bias),
            }
        }
    }

    /// The `words` must be zero.
    fn pack_words(&self, b: &BMatrix, stored_bits: usize, words: GridMut<u32>) {
        let (stride, in_word, mask) =
            (b.layout.column_stride, self.in_word(), u8::MAX >> (8 - self.bits));
        let (mut starts, in_byte) = (b.row_starts(), 8 / stored_bits);
        let has_whole_bytes = |count: usize| count.is_multiple_of(in_byte);
        let are_words = stored_bits == self.bits && has_whole_bytes(stride.unsigned_abs());
        let biases = u32::from(self.bias) * 0x0101_0101;
        let (mut rows, mut done) = ([0; MOST_IN_WORD], 0);
        // As MatMulNBits has them, each column is whole words already.
        if let Some(first) = b
            .dense_columns()
            .filter(|&first| are_words && self.bias == 0 && first.is_multiple_of(in_word))
            && stride.unsigned_abs().is_multiple_of(in_word)
        {
            done = self.k / in_word;
            let from = b.elements.cast().grid(
                first / in_word,
                [done, words.columns()],
                [1, stride / in_word as isize],
            );
            copy_until(self.unit, from, words.slice_rows(0..done), b.interrupt);
            if done * in_word == self.k {
                return;
            }
            starts.by_ref().take(done * in_word).for_each(drop);
        }
        for (number, part) in
            b.interrupt.each(pieces(0..self.k, in_word).enumerate().skip(done), 16 * self.nr())
        {
            let (rows, to) = (&mut rows[..part.len()], words.slice_rows(number..number + 1));
            rows.fill_with(|| starts.next().unwrap_or(0));
            let adjoin = (0..in_word).all(|at| rows.get(at) == Some(&(rows[0] + at)));
            if are_words && adjoin && has_whole_bytes(rows[0]) {
                let strides = [stride / in_byte as isize, 1];
                let from = b.elements.grid(rows[0] / in_byte, [to.columns(), 4], strides);
                for column in 0..to.columns() {
                    to.row(0).set(column, from.row(column).cast::<u32>().get(0) ^ biases);
                }
                continue;
            }
            let to = to.row(0);
            for (shift, &row) in (0..).step_by(self.bits).zip(&*rows) {
                let placed = |field: u8| u32::from(field & mask ^ self.bias) << shift;
                if stored_bits == 8 && stride == 1 {
                    let from = b.elements.part(row, to.len());
                    vectorized!(self.unit, |_simd| for column in 0..to.len() {
                        to.set(column, to.get(column) | placed(from.get(column)));
                    });
                    continue;
                }
                for column in 0..to.len() {
                    let bit = row.wrapping_add_signed(column as isize * stride) * stored_bits;
                    to.set(column, to.get(column) | placed(b.elements.get(bit / 8) >> (bit % 8)));
                }
            }
        }
    }
}

#[inline(always)]
fn store<T: Pod>(numbers: &[f32], to: SpanMut<u8>, convert: impl Fn(f32) -> T) {
    to.cast().part(0, numbers.len()).convert_from(Span::of_slice(numbers), convert);
}

impl Scales {
    /// The smallest that loses nothing of these `scales`.
    fn narrowest(unit: Unit, scales: &Tensor) -> Self {
        match exact_half(unit, scales).unwrap_or(scales.dtype()) {
            DType::F16 => Self::F16,
            DType::BF16 => Self::Bf16,
            _ => Self::F32,
        }
    }

    #[inline(always)]
    fn size(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }
}
