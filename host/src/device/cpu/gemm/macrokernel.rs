//! A chosen microkernel, and the loops that take it over one block: blocks of K, and then panels.

use std::ops::Range;

use bytemuck::Pod;
use pumice_core::{Interrupt, device::Step, tensor::DType};

use super::{
    lookahead::{Lookahead, Upcoming},
    microkernel::{Features, GemmTypes, KC_BYTES, Microkernel, Start, Tiles, tile_cycles},
    microkernels::{
        block_format::BlockFormat,
        choose,
        dequantizing::{self, Dequantizing},
        dot::{self, Dot},
    },
    number::is_number,
    operands::{AMatrix, BMatrix, Im2col},
};
use crate::device::cpu::{
    blocks::{Blocks, LINE, LINE_BYTES, odd_lines, pieces, shifted},
    elementwise::{FusedOps, STAGED_COLUMNS, Stores},
    simd::Unit,
    span::{GridMut, Span, SpanMut},
};

/// The longest K of a microkernel that takes it whole, in a call that no interrupt stops.
const MOST_WHOLE_K: usize = 1 << 20;

/// The most of K that is summed before the tile is stored, where A is rounded.
const ROUNDED_KC: usize = 1024;

/// The last panels of a block, during which the next block's rows are fetched.
const FETCHING_PANELS: usize = 6;

/// The microkernel that serves some types on this processor.
pub struct Gemm {
    pub unit: Unit,
    pub types: GemmTypes,
    pub nr: usize,
    /// Of a matrix product and of a convolution.
    pub profile_names: [&'static str; 2],
    pub(super) features: Features,
    pub(super) microkernel: Box<dyn Microkernel>,
}

impl Gemm {
    pub fn new(unit: Unit, operands: [DType; 2]) -> Option<Self> {
        let (row, types, microkernel) = choose(unit, operands)?;
        let (nr, features) = (microkernel.nr(), microkernel.features());
        assert!((1..=STAGED_COLUMNS).contains(&nr), "the panels of {} are too wide", row.name);
        Some(Self { unit, types, nr, profile_names: row.profile_names(), features, microkernel })
    }

    /// Whether A, B and C are of one type, which is then a [`Number`](super::number::Number).
    pub fn is_uniform(&self) -> bool {
        is_number(self.types.c) && self.types == GemmTypes::all(self.types.c)
    }

    /// The one that should take its place if A is a plain matrix and B has these sizes.
    pub fn for_few_columns(&self, k: usize, n: usize) -> Option<Self> {
        let dot = Dot(self.unit, self.types.c);
        let is_quicker = self.is_uniform() && dot.is_quicker(k, n);
        is_quicker.then(|| self.with(Box::new(dot), dot::PROFILE_NAMES)).or(self.for_few_filters(n))
    }

    /// The same for any A, which may have windows.
    pub fn for_few_filters(&self, n: usize) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        {
            use super::microkernels::int8_dot::{Int8Dot, MOST_COLUMNS, PROFILE_NAMES};
            if self.types.a.is_byte() && n <= MOST_COLUMNS {
                return Some(self.with(Box::new(Int8Dot(self.types)), PROFILE_NAMES));
            }
        }
        None
    }

    fn with(&self, microkernel: Box<dyn Microkernel>, profile_names: [&'static str; 2]) -> Self {
        let (nr, features) = (microkernel.nr(), microkernel.features());
        Self { nr, profile_names, features, microkernel, ..*self }
    }

    /// The columns that the microkernel stores, where C has `n`.
    pub fn stored_columns(&self, n: usize) -> usize {
        if self.features.contains(Features::FUSED_STORE) { n } else { n.next_multiple_of(self.nr) }
    }

    /// For a product that has quantised weights, if it can keep them so.
    pub fn quantized(unit: Unit, step: &Step) -> Option<Self> {
        let (format, tensor) = BlockFormat::for_step(unit, step)?;
        let of = |microkernel: Box<dyn Microkernel>, profile_names| {
            let (types, nr, features) =
                (dequantizing::TYPES, microkernel.nr(), microkernel.features());
            Some(Self { unit, types, nr, profile_names, features, microkernel })
        };
        #[cfg(target_arch = "x86_64")]
        if tensor.allows_int8_inputs() && tensor.codebook().is_none() && format.k <= MOST_WHOLE_K {
            use super::microkernels::block_int8::{BlockInt8, PROFILE_NAMES};
            return of(Box::new(BlockInt8::new(format)), PROFILE_NAMES);
        }
        of(Box::new(Dequantizing::new(format, tensor.codebook())), dequantizing::PROFILE_NAMES)
    }

    /// The one that multiplies in `bf16`, for an A of `f32` and a B of this type, if there is one.
    pub fn rounding(unit: Unit, b: DType) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if matches!(b, DType::F32 | DType::BF16) {
            use super::microkernels::bf16_dot::{Bf16Dot, PROFILE_NAMES};
            let microkernel = Box::new(Bf16Dot::detect(unit, b.size())?);
            return Some(Self::new(unit, [DType::F32, b])?.with(microkernel, PROFILE_NAMES));
        }
        None
    }

    pub fn rounds_a(&self) -> bool {
        self.features.contains(Features::ROUNDS_A)
    }

    /// The bytes of an element of A as the microkernel reads it.
    pub fn a_size(&self) -> usize {
        if self.rounds_a() { size_of::<u16>() } else { self.types.a.size() }
    }

    /// Whether its panels hold `f32`, which the kernels that are not GEMMs can read.
    pub fn is_f32(&self) -> bool {
        self.types.b == DType::F32
    }

    pub fn packs_a(&self) -> bool {
        !self.features.contains(Features::A_IN_PLACE)
    }

    pub fn takes(&self, k: usize) -> bool {
        !self.packs_a() || (1..=MOST_WHOLE_K).contains(&k)
    }

    /// Whether scales and a bias by channel can be folded out of the epilogue.
    pub fn folds_affine(&self) -> bool {
        let is_fused = self.features.contains(Features::FUSED_STORE);
        is_fused && !self.features.contains(Features::UNSCALED) || self.types.c == DType::I32
    }

    /// What the driver can do as it stores the sums.
    pub fn stores(&self) -> Stores {
        if self.features.contains(Features::FUSED_STORE) { Stores::FUSED } else { Stores::empty() }
    }

    /// The size of a B when packed, in whole cache lines.
    pub fn packed_bytes(&self, k: usize, n: usize) -> usize {
        let panel = |n| self.microkernel.panel_bytes(k, n).checked_next_multiple_of(LINE_BYTES);
        let last = if n.is_multiple_of(self.nr) { Some(0) } else { panel(n % self.nr) };
        let all = || panel(self.nr)?.checked_mul(n / self.nr)?.checked_add(last?);
        all().unwrap_or(usize::MAX)
    }

    /// The bytes of `m` rows of A when packed, and of the microkernel's scratch for them.
    pub fn packed_a_bytes(&self, m: usize, k: usize) -> [usize; 2] {
        let packed = if self.packs_a() { m * self.packed_a_stride(k) } else { 0 };
        [packed, self.microkernel.scratch_bytes(m, k)]
    }

    fn packed_a_stride(&self, k: usize) -> usize {
        odd_lines(k.saturating_mul(self.a_size()).div_ceil(4)).saturating_mul(4)
    }

    /// Packs `m` rows in `memory` of the [`Self::packed_a_bytes`]. Each becomes one segment.
    pub fn pack_a<'a>(
        &self,
        from: AMatrix,
        segments: &[Range<usize>],
        m: usize,
        memory: [SpanMut<'a, u8>; 2],
    ) -> AMatrix<'a> {
        let ([packed, scratch], k) = (memory, segments.iter().map(Range::len).sum());
        let (size, stride) = (self.types.a.size(), self.packed_a_stride(k));
        let to = packed.matrix(m, stride);
        self.microkernel.pack_a(&Im2col { unit: self.unit, from, segments, k, size, to }, scratch);
        AMatrix::new(packed.read_only(), stride / self.a_size())
    }

    pub fn panel_sizes(&self, k: usize) -> PanelSizes {
        let stride = self.packed_bytes(k, self.nr);
        PanelSizes { stride, row_bytes: stride / k.max(1) }
    }

    /// Packs `b` at the start of `memory`.
    pub fn pack<'a>(&self, b: &BMatrix, memory: SpanMut<'a, u8>) -> Panels<'a> {
        let (k, mut rest) = (b.layout.k(), memory);
        for columns in b.interrupt.each(pieces(b.columns.clone(), self.nr), 16 + k) {
            let panel;
            (panel, rest) = rest.split(self.packed_bytes(k, columns.len()));
            self.microkernel.pack_b(&BMatrix { columns, ..*b }, panel);
        }
        self.panels(k, memory)
    }

    /// Those of `k` rows that have been packed at the start of `memory`.
    pub fn panels<'a>(&self, k: usize, memory: Span<'a, u8, impl Copy>) -> Panels<'a> {
        Panels { memory: memory.read_only(), sizes: self.panel_sizes(k) }
    }
}

/// The bytes from one panel to the next, and roughly from one of its rows to the next.
#[derive(Clone, Copy)]
pub struct PanelSizes {
    stride: usize,
    row_bytes: usize,
}

/// A packed B. The last panel may be smaller than the others.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub(super) memory: Span<'a, u8>,
    pub(super) sizes: PanelSizes,
}

impl<'a> Panels<'a> {
    /// All but the first so many.
    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        Self { memory: self.memory.skip(count * self.sizes.stride), ..self }
    }

    /// The bytes from the start of panel number `index` on.
    #[inline(always)]
    pub fn panel(self, index: usize) -> Span<'a, u8> {
        self.skip(index).memory
    }

    /// Panel number `index`, which need not exist.
    #[inline(always)]
    pub fn upcoming(self, index: usize) -> Upcoming {
        let bytes = self.sizes.stride;
        Upcoming { start: self.memory.as_ptr().wrapping_add(index * bytes), bytes }
    }
}

/// The elements of a row of A, relative to its start, in the blocks that a microkernel takes.
pub struct KBlocks {
    pub(super) blocks: Vec<Vec<Range<usize>>>,
    pub k: usize,
}

impl KBlocks {
    /// A segment of `length` at each of `offsets`.
    pub fn new(gemm: &Gemm, offsets: &[usize], length: usize) -> Self {
        let kc = if gemm.packs_a() { usize::MAX } else { KC_BYTES / gemm.types.a.size() };
        Self::of_at_most(kc, offsets, length)
    }

    /// Those of a row of `k` as the microkernel reads it, which is after any packing.
    pub fn of_row(gemm: &Gemm, k: usize) -> Self {
        if gemm.rounds_a() {
            Self::of_at_most(ROUNDED_KC, &[0], k)
        } else {
            Self::new(gemm, &[0], k)
        }
    }

    fn of_at_most(kc: usize, offsets: &[usize], length: usize) -> Self {
        let parts = Blocks::at_most(length, kc, LINE);
        let split = |&offset: &usize| parts.iter().map(move |part| shifted(&part, offset));
        let segments: Vec<_> = offsets.iter().flat_map(split).collect();
        let blocks = Blocks::at_most(segments.len(), kc / parts.largest().max(1), 1);
        let blocks = blocks.iter().map(|block| segments[block].to_vec()).collect();
        Self { blocks, k: offsets.len() * length }
    }

    /// All the segments, if A is to be packed.
    pub fn segments(&self) -> &[Range<usize>] {
        &self.blocks[0]
    }

    /// The length of the first block, which is as long as any.
    pub fn kc(&self) -> usize {
        self.blocks[0].iter().map(Range::len).sum()
    }
}

/// One block of a GEMM.
#[derive(Clone, Copy)]
pub struct Macrokernel<'a> {
    pub a: AMatrix<'a>,
    pub k_blocks: &'a KBlocks,
    pub b: Panels<'a>,
    pub start: Start<'a>,
    pub fused: FusedOps<'a>,
    /// Has dense rows, and gives the block its size.
    pub c: GridMut<'a, u8>,
    /// As the microkernel left it when it packed A.
    pub scratch: SpanMut<'a, u8>,
    /// What the next block's rows of A are made from.
    pub upcoming: Upcoming,
}

impl<'a> Macrokernel<'a> {
    /// `c = a · b`, with nothing else.
    pub fn plain<T: Pod>(
        a: AMatrix<'a>,
        k_blocks: &'a KBlocks,
        b: Panels<'a>,
        c: GridMut<'a, T>,
    ) -> Self {
        let (start, fused, upcoming) = (Start::Zero, FusedOps::default(), Upcoming::NONE);
        Self { a, k_blocks, b, start, fused, c: c.cast(), scratch: Span::EMPTY, upcoming }
    }

    pub fn run(&self, gemm: &Gemm, interrupt: &Interrupt) {
        self.run_within(gemm, None, interrupt);
    }

    /// Sums over only a `part` of K, if one is given. That must not be empty, and a row of A must
    /// then be one segment.
    pub fn run_within(&self, gemm: &Gemm, part: Option<Range<usize>>, interrupt: &Interrupt) {
        let (mut blocks, size) = (&self.k_blocks.blocks[..], gemm.types.c.size());
        let mut first_k = 0;
        if let Some(part) = &part {
            blocks =
                &blocks[blocks.partition_point(|block| block[block.len() - 1].end <= part.start)..];
            blocks = &blocks[..blocks.partition_point(|block| block[0].start < part.end)];
            first_k = part.start;
        }
        let (rows, columns) = (self.c.rows(), self.c.columns() >> size.ilog2());
        let (panels, row_bytes) = (columns.div_ceil(gemm.nr), self.b.sizes.row_bytes);
        // The next rows are fetched late, so that panels do not push them out again.
        let mut calls = blocks.len() * panels;
        let mut next_rows = Lookahead::new([self.upcoming], calls.min(FETCHING_PANELS));
        for (number, block) in blocks.iter().enumerate() {
            let is_last = number + 1 == blocks.len();
            let clipped =
                part.as_ref().map(|part| first_k..part.end.min(block[block.len() - 1].end));
            let segments = clipped.as_ref().map_or(&block[..], std::slice::from_ref);
            let kc: usize = segments.iter().map(Range::len).sum();
            for panel in 0..panels {
                let part = panel * gemm.nr..columns.min((panel + 1) * gemm.nr);
                if !interrupt.allows(tile_cycles(rows, kc)) {
                    return;
                }
                let (next_panel, next_k) = match (part.end == columns, is_last) {
                    (false, _) => (panel + 1, first_k),
                    (true, false) => (0, first_k + kc),
                    (true, true) => (panel + 1, 0),
                };
                let next = self.b.upcoming(next_panel).start.wrapping_add(next_k * row_bytes);
                calls -= 1;
                let next_rows =
                    if calls < FETCHING_PANELS { next_rows.deal() } else { Upcoming::NONE };
                let bytes = part.start * size..part.end * size;
                let addend = self.fused.addend.map(|addend| addend.slice_columns(part));
                let fused = FusedOps { addend, ..self.fused };
                gemm.microkernel.multiply(&Tiles {
                    a: self.a,
                    segments,
                    panel: self.b.panel(panel),
                    first_k,
                    start: match self.start {
                        _ if number > 0 => Start::Output,
                        Start::Bias(bias) => Start::Bias(bias.slice(bytes.clone())),
                        start => start,
                    },
                    fused: if is_last { fused } else { FusedOps::default() },
                    c: self.c.slice_columns(bytes),
                    scratch: self.scratch,
                    upcoming: [Upcoming { start: next, bytes: kc * row_bytes }, next_rows],
                });
            }
            first_k += kc;
        }
    }
}
