//! Where the elements of A and B are, and how they are gathered for a microkernel.

use std::ops::Range;

use bytemuck::Pod;
use pumice_core::{Interrupt, tensor::Layout};

use crate::device::cpu::{
    blocks::{pieces, position_of},
    copy::{copy_grid, copy_until, with_element_size},
    simd::{Unit, vectorized},
    span::{Grid, GridMut, Span, SpanMut},
};

/// Where the rows of A start: in lines of evenly spaced rows, as pixels are. Strides count elements.
#[derive(Clone, Copy)]
pub struct AMatrix<'a> {
    pub elements: Span<'a, u8>,
    pub row_stride: usize,
    pub rows_per_line: usize,
    pub line_stride: usize,
}

impl<'a> AMatrix<'a> {
    /// Rows that are all evenly spaced.
    #[inline]
    pub fn new<T: Pod>(elements: Span<'a, T, impl Copy>, row_stride: usize) -> Self {
        let elements = elements.read_only().cast();
        Self { elements, row_stride, rows_per_line: usize::MAX, line_stride: 0 }
    }

    /// A grid whose rows are dense and run forwards.
    #[inline]
    pub fn of_grid(grid: Grid<'a, f32, impl Copy>) -> Self {
        Self::new(grid.extent(), grid.row_stride() as usize)
    }

    /// The first `length` elements from the start of a row.
    #[inline(always)]
    pub fn row<T: Pod>(&self, row: usize, length: usize) -> Span<'a, T> {
        let (line, in_line) = match row < self.rows_per_line {
            true => (0, row),
            false => (row / self.rows_per_line, row % self.rows_per_line),
        };
        let start = line * self.line_stride + in_line * self.row_stride;
        self.elements.cast().part(if length == 0 { 0 } else { start }, length)
    }
}

/// A block of A, and the dense rows that it is to be gathered into.
pub struct Im2col<'a> {
    pub unit: Unit,
    pub from: AMatrix<'a>,
    pub segments: &'a [Range<usize>],
    /// The elements of a row, and the bytes of each.
    pub k: usize,
    pub size: usize,
    /// Its rows are padded to whole cache lines, with anything.
    pub to: GridMut<'a, u8>,
}

impl Im2col<'_> {
    /// Fills the rows, with the bits of `flip` inverted in every byte.
    pub fn gather(&self, flip: u8) {
        let Self { from, size, .. } = *self;
        let strides = [from.row_stride.wrapping_mul(size) as isize, 1];
        let lines = pieces(0..self.to.rows(), from.rows_per_line.min(self.to.rows()));
        vectorized!(self.unit, |_simd| for (line, rows) in lines.enumerate() {
            let (to, mut at) = (self.to.slice_rows(rows), 0);
            for segment in self.segments {
                let (start, bytes) =
                    (line * from.line_stride + segment.start, segment.len() * size);
                let from = from.elements.grid(start * size, [to.rows(), bytes], strides);
                let to = to.slice_columns(at..at + bytes);
                match bytes {
                    32.. => copy_in_pieces::<4>(from, to, flip),
                    16.. => copy_in_pieces::<2>(from, to, flip),
                    8.. => copy_in_pieces::<1>(from, to, flip),
                    _ => to.convert_from(from, |byte| byte ^ flip),
                }
                at += bytes;
            }
        });
    }
}

/// The last piece overlaps the one before, as a line of a window is often only a few long.
#[inline(always)]
fn copy_in_pieces<const WORDS: usize>(from: Grid<u8>, to: GridMut<u8>, flip: u8) {
    let (size, flips) = (size_of::<[u64; WORDS]>(), u64::from_le_bytes([flip; 8]));
    assert!(from.columns() >= size && from.sizes() == to.sizes());
    let last = from.columns() - size;
    for row in 0..to.rows() {
        let (from, to) = (from.row(row).as_ptr(), to.row(row).as_mut_ptr());
        // SAFETY: both rows have a piece at `last`, and so at any place before.
        let copy_piece = |at: usize| unsafe {
            let mut piece = from.add(at).cast::<[u64; WORDS]>().read_unaligned();
            piece.iter_mut().for_each(|word| *word ^= flips);
            to.add(at).cast::<[u64; WORDS]>().write_unaligned(piece);
        };
        let mut next = 0;
        while next < last {
            copy_piece(next);
            next += size;
        }
        copy_piece(last);
    }
}

/// Where the elements of B are. Its rows are the channels of each tap in turn, and its columns run
/// through all groups. A plain matrix has one tap.
#[derive(Clone, Copy)]
pub struct BLayout {
    /// The bytes of an element.
    size: usize,
    first: usize,
    taps: usize,
    channels: usize,
    channel_stride: isize,
    pub column_stride: isize,
}

impl BLayout {
    /// The matrix that is number `batch` along the leading axes of `layout`.
    pub fn matrix(layout: &Layout, batch: usize) -> Self {
        let rows = layout.rank() - 2;
        Self {
            size: layout.dtype.size(),
            first: position_of(layout, rows, batch),
            taps: 1,
            channels: layout.shape[rows],
            channel_stride: layout.strides[rows],
            column_stride: layout.strides[rows + 1],
        }
    }

    /// A row-major matrix with no gaps, of elements of this `size`.
    pub fn dense(size: usize, k: usize, n: usize) -> Self {
        Self { size, first: 0, taps: 1, channels: k, channel_stride: n as isize, column_stride: 1 }
    }

    /// Row-major `[columns, channels, taps]` filters, of elements of this `size`.
    pub fn filters(size: usize, channels: usize, taps: usize) -> Self {
        let (channel_stride, column_stride) = (taps as isize, (channels * taps) as isize);
        Self { size, first: 0, taps, channels, channel_stride, column_stride }
    }

    pub fn k(&self) -> usize {
        self.taps * self.channels
    }
}

/// Some columns of B, to be packed.
pub struct BMatrix<'a> {
    pub unit: Unit,
    pub elements: Span<'a, u8>,
    pub layout: &'a BLayout,
    pub columns: Range<usize>,
    /// What each column is still to be multiplied by; empty for ones.
    pub scales: &'a [f32],
    pub interrupt: &'a Interrupt<'a>,
}

impl BMatrix<'_> {
    fn first(&self) -> usize {
        let BLayout { first, column_stride, .. } = *self.layout;
        first.wrapping_add_signed(self.columns.start as isize * column_stride)
    }

    /// The position among the elements at which each row starts.
    #[inline]
    pub fn row_starts(&self) -> impl Iterator<Item = usize> {
        let (first, BLayout { taps, channels, channel_stride, .. }) = (self.first(), *self.layout);
        let start =
            move |tap: usize, at| (first + tap).wrapping_add_signed(at as isize * channel_stride);
        (0..taps).flat_map(move |tap| (0..channels).map(move |channel| start(tap, channel)))
    }

    /// The position of its first element, if the elements of each column are consecutive.
    pub fn dense_columns(&self) -> Option<usize> {
        (self.layout.taps == 1 && self.layout.channel_stride == 1).then(|| self.first())
    }

    /// If it has bytes in dense rows: the first rows that can be read to this `width`, whatever lies
    /// beyond its columns.
    pub fn rows_of_width(&self, width: usize) -> Grid<'_, u8> {
        let BLayout { taps, channels, channel_stride, column_stride, .. } = *self.layout;
        let is_dense =
            taps == 1 && channel_stride >= 0 && (column_stride == 1 || self.columns.len() == 1);
        let room = self.elements.len().checked_sub(self.first() + width).filter(|_| is_dense);
        let rows = room.map_or(0, |room| channels.min(room / channel_stride.max(1) as usize + 1));
        self.elements.grid(self.first(), [rows, width], [channel_stride, 1])
    }

    /// Copies it to a row-major matrix of this `width`, which is padded with zeros.
    pub fn copy_to(&self, memory: SpanMut<u8>, width: usize) {
        let BLayout { size, taps, channels, channel_stride, column_stride, .. } = *self.layout;
        let (k, n) = (self.layout.k(), self.columns.len());
        if n < width {
            memory.part(0, k * width * size).fill_until(0, self.interrupt);
        }
        with_element_size!(size, |T| {
            let from = self.elements.cast::<T>();
            let to = memory.cast::<T>().matrix(k, width).slice_columns(0..n);
            if taps == 1 {
                let from = from.grid(self.first(), [k, n], [channel_stride, column_stride]);
                return copy_until(self.unit, from, to, self.interrupt);
            }
            for channel in 0..channels {
                let from = from.grid(self.first() + channel * taps, [taps, n], [1, column_stride]);
                copy_grid(self.unit, from, to.every(channel, channels));
            }
        });
    }
}

/// Whether the elements along the axis that is so many `back` from the end are consecutive.
fn is_dense_along(layout: &Layout, back: usize) -> bool {
    let axis = layout.rank() - back;
    layout.strides[axis] == 1 || layout.shape[axis] <= 1
}

/// Whether the elements of each row are consecutive.
pub fn has_dense_rows(layout: &Layout) -> bool {
    is_dense_along(layout, 1)
}

/// Whether the matrices of `layout` can be the A of a GEMM.
pub fn suits_a(layout: &Layout) -> bool {
    has_dense_rows(layout) && layout.strides.iter().all(|&stride| stride >= 0)
}

/// Whether a GEMV takes the matrices of `layout`.
pub fn suits_gemv(layout: &Layout) -> bool {
    has_dense_rows(layout) || is_dense_along(layout, 2)
}
