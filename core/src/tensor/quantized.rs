//! Real numbers that are stored as small integers.

use super::{Bytes, DType, Layout, PerAxis, Shape, Tensor, try_for_each_index, zeroed_bytes};
use crate::{Interrupt, Result};

/// What each integer of four bits stands for, where those are not evenly spaced.
pub type Codebook = [f32; 16];

/// An `f32` tensor whose elements are `(integer - zero_point) * scale`.
///
/// It is cut into blocks of one shape, each with its own scale and zero point. A block is the whole
/// tensor, or one channel, or a run of a few dozen weights along K.
#[derive(Clone, Debug)]
pub struct QuantizedTensor {
    bytes: Bytes,
    /// Counts in integers, the lowest of a byte first. Its type is theirs, of up to 8 bits.
    layout: Layout,
    /// The bits that an integer takes in memory: its own, or a whole byte.
    stored_bits: usize,
    block: PerAxis<usize>,
    /// Both keep their type, and have the shape of the blocks or one element.
    scales: Tensor,
    zero_points: Tensor,
    codebook: Option<&'static Codebook>,
    allows_int8_inputs: bool,
}

impl QuantizedTensor {
    /// For `integers` of up to 8 bits. `scales` and `zero_points` have one element, or one for each
    /// `block`, as a vector or in the shape of the blocks. `None` if not.
    pub fn new(integers: &Tensor, block: &[usize], parameters: [&Tensor; 2]) -> Option<Self> {
        let (dtype, layout) = (integers.dtype(), integers.layout());
        let is_plain = dtype.is_integer() && dtype.size() == 1 && !layout.is_broadcast();
        let layout = is_plain.then(|| layout.clone())?;
        Self::of_bytes(integers.bytes().clone(), layout, 8, block, parameters)
    }

    /// As [`Self::new`], for unsigned integers of so many `bits` in a tensor of these `sizes`. They
    /// are `packed` into rows of bytes, which may be padded.
    pub fn packed(
        packed: &Tensor,
        bits: usize,
        sizes: &[usize],
        block: &[usize],
        parameters: [&Tensor; 2],
    ) -> Option<Self> {
        let is_packed = packed.dtype() == DType::U8 && !packed.layout().is_broadcast();
        let is_their_type = |dtype: &DType| is_packed && dtype.bits() as usize == bits;
        let dtype = [DType::U2, DType::U4, DType::U8].into_iter().find(is_their_type)?;
        let (mut padded, bytes) =
            (Shape::new(sizes).ok()?, packed.to_dense().ok()?.bytes().clone());
        let (&length, last) = (sizes.last()?, sizes.len() - 1);
        let rows = padded.count().checked_div(length).filter(|&rows| rows > 0)?;
        padded[last] = (bytes.len() / rows).checked_mul(8 / bits)?;
        let fits = bytes.len().is_multiple_of(rows) && padded[last] >= length;
        let layout = fits.then(|| Layout::dense(dtype, padded).sliced(last, 0, length, 1))?;
        Self::of_bytes(bytes, layout, bits, block, parameters)
    }

    fn of_bytes(
        bytes: Bytes,
        layout: Layout,
        stored_bits: usize,
        block: &[usize],
        parameters: [&Tensor; 2],
    ) -> Option<Self> {
        let has_rows = layout.rank() > 0 && layout.count() > 0;
        let is_block = has_rows && block.len() == layout.rank() && !block.contains(&0);
        let within = |(&block, &size): (&usize, &usize)| block.min(size);
        let block: PerAxis<usize> =
            is_block.then(|| block.iter().zip(layout.shape.iter()).map(within).collect())?;
        let [scales, zero_points] = parameters.map(|given| {
            let is_uniform = given.layout().count() == 1;
            let count = |(&size, &block): (&usize, &usize)| {
                if is_uniform { 1 } else { size.div_ceil(block) }
            };
            let blocks: PerAxis<usize> = layout.shape.iter().zip(&block).map(count).collect();
            let fits = is_uniform
                || **given.shape() == *blocks
                || **given.shape() == [blocks.iter().product()];
            let layout = fits.then(|| given.layout().reshaped(&Shape::new(&blocks).ok()?))??;
            Some(given.view(layout))
        });
        let (scales, zero_points) = (scales?, zero_points?);
        let (codebook, allows_int8_inputs) = (None, false);
        Some(Self {
            bytes,
            layout,
            stored_bits,
            block,
            scales,
            zero_points,
            codebook,
            allows_int8_inputs,
        })
    }

    /// With each integer standing for its entry in `codebook`. `None` unless they are `U4`.
    pub fn with_codebook(self, codebook: &'static Codebook) -> Option<Self> {
        (self.layout.dtype == DType::U4).then_some(Self { codebook: Some(codebook), ..self })
    }

    /// As weights that do or do not [allow `i8` inputs](Self::allows_int8_inputs).
    pub fn allowing_int8_inputs(self, allows_int8_inputs: bool) -> Self {
        Self { allows_int8_inputs, ..self }
    }

    /// Whether a product may round its other operand to `i8`, with a scale for each of these blocks.
    pub fn allows_int8_inputs(&self) -> bool {
        self.allows_int8_inputs
    }

    /// The size of each axis.
    pub fn shape(&self) -> &Shape {
        &self.layout.shape
    }

    /// The type of the integers, and where they are: counted in integers, not bytes.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The bytes that hold the integers.
    pub fn storage(&self) -> Tensor {
        let all = Tensor::from_bytes(DType::U8, &[self.bytes.len()], self.bytes.clone());
        all.expect("any bytes are a vector")
    }

    /// The bits that each integer takes in [`Self::storage`]: its own, or a whole byte.
    pub fn stored_bits(&self) -> usize {
        self.stored_bits
    }

    /// The shape of a block. Those at the end of an axis may be smaller.
    pub fn block(&self) -> &[usize] {
        &self.block
    }

    /// The scales and the zero points. Each has the shape of the blocks, or one element.
    pub fn parameters(&self) -> [&Tensor; 2] {
        [&self.scales, &self.zero_points]
    }

    /// What the integers stand for, if not for themselves.
    pub fn codebook(&self) -> Option<&'static Codebook> {
        self.codebook
    }

    /// The integers as `I8` or `U8`, unless several share a byte or they index a codebook.
    pub fn integers(&self) -> Option<Tensor> {
        let dtype = if self.layout.dtype.is_signed_integer() { DType::I8 } else { DType::U8 };
        let are_plain = self.stored_bits == 8 && self.codebook.is_none();
        are_plain.then(|| self.storage().view(Layout { dtype, ..self.layout.clone() }))
    }

    /// The [`Self::parameters`], if they broadcast against the integers.
    pub fn broadcast_parameters(&self) -> Option<[&Tensor; 2]> {
        let mut axes = self.block.iter().zip(self.shape().iter());
        axes.all(|(&block, &size)| block == 1 || block == size).then(|| self.parameters())
    }

    /// Whether it is a matrix that no product of bytes could take as it is: one of smaller integers,
    /// or with several blocks along an axis.
    pub fn is_block_matrix(&self) -> bool {
        let is_small = self.layout.dtype.bits() < 8;
        self.layout.rank() == 2 && (is_small || self.broadcast_parameters().is_none())
    }

    /// The size of the integers with no bits between them, and of their scales and zero points.
    pub fn packed_bytes(&self) -> usize {
        let parameters = self.parameters().map(|it| it.layout().byte_span().len());
        self.layout.count().div_ceil(8) * self.layout.dtype.bits() as usize
            + parameters[0]
            + parameters[1]
    }

    /// Whether `other` is the very same memory, read in the same way.
    pub fn is_same(&self, other: &Self) -> bool {
        let place = |bytes: &Bytes, layout: &Layout| (bytes.as_ptr(), layout.clone());
        let same = |(a, b): (&Tensor, &Tensor)| match (a.item(), b.item()) {
            (Some(a), Some(b)) => a.to_f64() == b.to_f64(),
            _ => place(a.bytes(), a.layout()) == place(b.bytes(), b.layout()),
        };
        place(&self.bytes, &self.layout) == place(&other.bytes, &other.layout)
            && (self.stored_bits, &self.block, self.codebook)
                == (other.stored_bits, &other.block, other.codebook)
            && self.parameters().into_iter().zip(other.parameters()).all(same)
    }

    /// Whether the integers are signed, and every zero point is zero.
    pub fn is_symmetric(&self) -> bool {
        self.layout.dtype.is_signed_integer() && self.zero_points.is_zero()
    }

    /// With axis `axes[i]` as axis `i`.
    pub fn permuted(&self, axes: &[usize]) -> Self {
        let permuted = |tensor: &Tensor| tensor.view(tensor.layout().permuted(axes));
        Self {
            bytes: self.bytes.clone(),
            layout: self.layout.permuted(axes),
            block: axes.iter().map(|&axis| self.block[axis]).collect(),
            scales: permuted(&self.scales),
            zero_points: permuted(&self.zero_points),
            ..*self
        }
    }

    /// A way to work out its rows, which run along the last axis.
    pub fn rows(&self) -> QuantizedRows<'_> {
        let dtype = self.layout.dtype;
        let level = |field: usize| match self.codebook {
            Some(codebook) => codebook[field % codebook.len()],
            None => {
                let spare = 8 - dtype.bits();
                let high = (field as u8) << spare;
                match dtype.is_signed_integer() {
                    true => f32::from(high as i8 >> spare),
                    false => f32::from(high >> spare),
                }
            }
        };
        let parameters = self.parameters().map(Numbers::new);
        QuantizedRows {
            tensor: self,
            bytes: &self.bytes,
            levels: core::array::from_fn(level),
            parameters,
        }
    }

    /// The real numbers, in the order that the integers have in memory.
    pub fn dequantize(&self, interrupt: &Interrupt) -> Result<Tensor> {
        let order = self.layout.order();
        let (ordered, last) = (self.permuted(&order.0), self.layout.rank() - 1);
        let layout = Layout::ordered(DType::F32, self.shape().clone(), &order);
        let (mut bytes, rows) = (zeroed_bytes(layout.dense_bytes())?, ordered.rows());
        let mut outputs = bytes.as_chunks_mut().0.chunks_mut(ordered.shape()[last]);
        try_for_each_index(&ordered.shape()[..last], |row| {
            let output = outputs.next()?;
            for piece in interrupt.pieces(0..output.len(), 4) {
                rows.dequantize(row, piece.start, &mut output[piece]);
            }
            interrupt.outcome().ok()
        });
        interrupt.outcome()?;
        Ok(Tensor::from_bytes(DType::F32, self.shape(), Bytes::new(bytes))?.view(layout))
    }
}

/// The elements of a tensor of any type, as `f32`.
#[derive(Clone, Copy)]
pub struct Numbers<'a> {
    layout: &'a Layout,
    bytes: &'a [u8],
}

impl<'a> Numbers<'a> {
    /// Those of `tensor`.
    pub fn new(tensor: &'a Tensor) -> Self {
        Self { layout: tensor.layout(), bytes: tensor.bytes() }
    }

    /// The position of the element at `index`, and the stride of the last axis. An axis of one
    /// element stands for any number of them.
    pub fn locate(&self, index: &[usize]) -> (usize, isize) {
        let Layout { shape, strides, offset, .. } = self.layout;
        let stride = |axis: usize| if shape[axis] == 1 { 0 } else { strides[axis] };
        let distance: isize =
            (0..index.len()).map(|axis| index[axis] as isize * stride(axis)).sum();
        (offset.wrapping_add_signed(distance), stride(shape.len() - 1))
    }

    /// Fills `to` with the elements at these `positions`.
    #[inline]
    pub fn gather(&self, positions: impl Iterator<Item = usize>, to: &mut [f32]) {
        let (pairs, floats) = (to.iter_mut().zip(positions), self.bytes.as_chunks().0);
        match self.layout.dtype {
            DType::F32 => pairs.for_each(|(to, at)| *to = f32::from_le_bytes(floats[at])),
            _ => pairs.for_each(|(to, at)| *to = self.at(at)),
        }
    }

    /// The element at a `position`.
    #[inline]
    pub fn at(&self, position: usize) -> f32 {
        match self.layout.dtype {
            DType::F32 => f32::from_le_bytes(self.bytes.as_chunks().0[position]),
            DType::U8 => self.bytes[position].into(),
            dtype => {
                let (mut bits, size) = ([0; 8], dtype.size());
                bits[..size].copy_from_slice(&self.bytes[position * size..][..size]);
                dtype.decode(u64::from_le_bytes(bits)).to_f64() as f32
            }
        }
    }
}

/// The rows of a [`QuantizedTensor`].
pub struct QuantizedRows<'a> {
    tensor: &'a QuantizedTensor,
    bytes: &'a [u8],
    /// What the integer in the low bits of each byte stands for.
    levels: [f32; 256],
    parameters: [Numbers<'a>; 2],
}

impl QuantizedRows<'_> {
    /// Fills `output` with the elements from `first` on, of the row at this index of the other axes.
    pub fn dequantize(&self, row: &[usize], first: usize, mut output: &mut [[u8; 4]]) {
        let QuantizedTensor { layout, block, stored_bits: bits, .. } = self.tensor;
        let (step, length) = (layout.strides[row.len()], block[row.len()]);
        let blocks: PerAxis<usize> = row.iter().zip(block).map(|(at, block)| at / block).collect();
        let lines = self.parameters.map(|numbers| (numbers, numbers.locate(&blocks)));
        let mut position = layout.position(row).wrapping_add_signed(first as isize * step);
        let (mut number, mut left) = (first / length, length - first % length);
        while let Some(part @ [_, ..]) = output.split_off_mut(..left.min(output.len())) {
            let [scale, zero_point] = lines.map(|(numbers, (start, stride))| {
                numbers.at(start.wrapping_add_signed(number as isize * stride))
            });
            (number, left) = (number + 1, length);
            // With no table to look in, the compiler vectorises it.
            if step == 1 && layout.dtype.is_byte() && *bits == 8 && self.tensor.codebook.is_none() {
                let flip = if layout.dtype == DType::I8 { 128 } else { 0 };
                let bytes = &self.bytes[position..][..part.len()];
                for (real, byte) in part.iter_mut().zip(bytes) {
                    let level = (i32::from(byte ^ flip) - i32::from(flip)) as f32;
                    *real = ((level - zero_point) * scale).to_le_bytes();
                }
                position += bytes.len();
                continue;
            }
            let real =
                |field: u8| ((self.levels[usize::from(field)] - zero_point) * scale).to_le_bytes();
            if step == 1 && *bits == 4 && (position | part.len()).is_multiple_of(2) {
                for (pair, &byte) in
                    part.as_chunks_mut().0.iter_mut().zip(&self.bytes[position / 2..])
                {
                    *pair = [real(byte), real(byte >> 4)];
                }
                position += part.len();
                continue;
            }
            for output in part {
                let field = self.bytes[position * bits / 8] >> (position * bits % 8);
                *output = real(field);
                position = position.wrapping_add_signed(step);
            }
        }
    }
}
