//! Block-quantised weights, packed as `quantized.h` reads them and uploaded.

use std::sync::Arc;

use pumice_core::{
    Interrupt, Result, error,
    memory::{Allocation, Purpose},
    tensor::{DType, Numbers, QuantizedTensor, zeroed_bytes},
};

use super::upload::Uploader;
use crate::device::gpu::launch::Arguments;
use crate::device::gpu::launch::{Definition, Template};

/// As in `quantized.h`.
pub const PANEL: usize = 16;
const CODEBOOK_BYTES: usize = 256;
/// The depths that a tile may have. A larger block has its parameters repeated.
const DEPTHS: [usize; 4] = [128, 64, 32, 16];
/// Panels are packed in batches of about this size, so that the host needs little memory.
const BATCH_BYTES: usize = 1 << 20;

/// A matrix `[k, n]` on the device.
#[derive(Clone)]
pub struct BlockWeights {
    pub memory: Arc<Allocation>,
    pub format: TileFormat,
}

/// The parameters of the kernels' `BlockWeights`.
#[derive(Clone, Copy)]
pub struct TileFormat {
    bits: usize,
    /// The weights of each column in a tile.
    pub depth: usize,
    scale: DType,
    /// `None` if all are in the middle of the range.
    zero_point: Option<DType>,
    has_codebook: bool,
    pub panel_tiles: usize,
}

impl BlockWeights {
    /// `None` unless the blocks of this matrix suit the tiles.
    pub fn upload(
        uploader: &mut Uploader,
        tensor: &QuantizedTensor,
        interrupt: &Interrupt,
    ) -> Result<Option<Self>> {
        let Some(format) = TileFormat::of(tensor) else { return Ok(None) };
        let (panels, panel_bytes) = (
            tensor.shape()[1].div_ceil(PANEL),
            format.panel_tiles * format.sizes().iter().sum::<usize>(),
        );
        let bytes = panels.checked_mul(panel_bytes).and_then(|all| all.checked_add(CODEBOOK_BYTES));
        let bytes = bytes.ok_or_else(|| error!(OutOfMemory, "packed weights are too large"))?;
        let memory = uploader.fill(bytes, Purpose::Weights, &mut |send| {
            send(0, bytemuck::bytes_of(tensor.codebook().unwrap_or(&[0.0; 16])))?;
            let batch_panels = (BATCH_BYTES / panel_bytes).clamp(1, panels);
            let mut batch = zeroed_bytes(batch_panels * panel_bytes)?;
            (0..panels).step_by(batch_panels).try_for_each(|first| {
                let batch = &mut batch[..batch_panels.min(panels - first) * panel_bytes];
                batch.fill(0);
                for (panel, to) in (first..).zip(batch.chunks_mut(panel_bytes)) {
                    format.pack(tensor, panel * PANEL, to);
                }
                interrupt.spend(batch.len())?;
                send(CODEBOOK_BYTES + first * panel_bytes, batch)
            })
        })?;
        Ok(Some(Self { memory: Arc::new(memory), format }))
    }

    /// Appends the kernel's struct.
    pub fn write<'a, 'b>(&self, arguments: &'a mut Arguments<'b>) -> &'a mut Arguments<'b> {
        let tiles = self.memory.len() / self.format.sizes().iter().sum::<usize>();
        arguments.address(self.memory.address()).int(self.format.panel_tiles).unused(1).bound(tiles)
    }
}

impl TileFormat {
    fn of(tensor: &QuantizedTensor) -> Option<Self> {
        let ([k, _], [scales, points]) =
            (<[usize; 2]>::try_from(&**tensor.shape()).ok()?, tensor.parameters());
        let (dtype, block) = (tensor.layout().dtype, tensor.block()[0]);
        let suits = |&depth: &usize| {
            if block == k { depth < 2 * k.max(16) } else { block.is_multiple_of(depth) }
        };
        let depth =
            DEPTHS.into_iter().find(suits).filter(|_| scales.is_finite() && points.is_finite())?;
        let (bits, is_signed) = (dtype.bits() as usize, dtype.is_signed_integer());
        let middle = if is_signed { 0.0 } else { f64::from(1_u32 << (bits - 1)) };
        let zero_point = match points.item() {
            Some(point) if point.to_f64() == middle => None,
            _ if points.dtype() == dtype || points.dtype() == DType::U8 && !is_signed => {
                Some(DType::U8)
            }
            _ => Some(DType::F32),
        };
        // The scales of a checkpoint in bf16 mostly fit that type still.
        let stored = scales.bytes()[scales.layout().byte_span()].as_chunks::<4>().0;
        let scale = match scales.dtype() {
            DType::F32 if stored.iter().all(|bytes| bytes[..2] == [0, 0]) => DType::BF16,
            half if half.is_half() => half,
            _ => DType::F32,
        };
        let has_codebook = tensor.codebook().is_some();
        Some(Self { bits, depth, scale, zero_point, has_codebook, panel_tiles: k.div_ceil(depth) })
    }

    /// What the kernels call it.
    pub fn template(&self) -> Template {
        let centred = Definition::Template("ZeroPoint", Template("Centred", Vec::new()));
        let parameters = [
            Definition::Number("BITS", self.bits),
            Definition::Number("DEPTH", self.depth),
            Definition::Element("Scale", self.scale),
            self.zero_point.map_or(centred, |dtype| Definition::Element("ZeroPoint", dtype)),
            Definition::Flag("HAS_CODEBOOK", self.has_codebook),
        ];
        Template("BlockWeights", parameters.into())
    }

    /// The bytes of a tile's words, scales and zero points.
    fn sizes(&self) -> [usize; 3] {
        let column =
            [self.depth * self.bits / 8, self.scale.size(), self.zero_point.map_or(0, DType::size)];
        column.map(|bytes| bytes * PANEL)
    }

    /// Fills a `panel` of zeros with the columns from `first` on. The integers become unsigned.
    fn pack(&self, tensor: &QuantizedTensor, first: usize, panel: &mut [u8]) {
        let (layout, storage, sizes) = (tensor.layout(), tensor.storage(), self.sizes());
        let (bytes, stored_bits, in_word) =
            (&**storage.bytes(), tensor.stored_bits(), 32 / self.bits);
        let bias = u32::from(layout.dtype.is_signed_integer()) << (self.bits - 1);
        let word_at = |k: usize, column: usize| {
            let (start, count) = (layout.position(&[k, column]), in_word.min(layout.shape[0] - k));
            let is_stored = stored_bits == self.bits && layout.strides[0] == 1 && bias == 0;
            if is_stored && count == in_word && (start * self.bits).is_multiple_of(8) {
                return bytes[start * self.bits / 8..].as_chunks().0[0];
            }
            let field = |at: usize| {
                let bit = start.wrapping_add_signed(at as isize * layout.strides[0]) * stored_bits;
                (u32::from(bytes[bit / 8] >> (bit % 8)) & ((1 << self.bits) - 1) ^ bias)
                    << (at * self.bits)
            };
            (0..count).map(field).sum::<u32>().to_le_bytes()
        };
        let parameters = tensor.parameters().map(Numbers::new);
        for (start, tile) in (0..).step_by(self.depth).zip(panel.chunks_mut(sizes.iter().sum())) {
            let (words, rest) = tile.split_at_mut(sizes[0]);
            let ((scales, points), words) = (rest.split_at_mut(sizes[1]), words.as_chunks_mut().0);
            for (at, column) in (first..layout.shape[1].min(first + PANEL)).enumerate() {
                for (row, k) in
                    (start..layout.shape[0].min(start + self.depth)).step_by(in_word).enumerate()
                {
                    words[row * PANEL + at] = word_at(k, column);
                }
                let block = [start / tensor.block()[0], column / tensor.block()[1]];
                let number = |all: Numbers| all.at(all.locate(&block).0);
                store(scales, at, self.scale, number(parameters[0]));
                if let Some(dtype) = self.zero_point {
                    store(points, at, dtype, number(parameters[1]) + bias as f32);
                }
            }
        }
    }
}

/// Sets element `at` of a `row` of `dtype`, which holds the `number` exactly.
fn store(row: &mut [u8], at: usize, dtype: DType, number: f32) {
    let bits = match dtype {
        DType::F32 => number.to_bits().into(),
        DType::BF16 => (number.to_bits() >> 16).into(),
        _ => dtype.encode(number.into()),
    };
    row[at * dtype.size()..][..dtype.size()].copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
}
