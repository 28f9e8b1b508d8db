// Finishes a split-K GEMM. The parts are added in a fixed order, which atomic additions would not keep.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "formula.glsl"

GIVEN(0) Type Sum = F32;

ARGUMENTS {
    Part part;
    Address partials;
    Elementwise result;
    int quads;
    Divisor row_quads;
    int splits, split_stride;
} a;

#include "elementwise.glsl"

// So many parts are on their way at a time.
const int AT_ONCE = 8;

Address part_of(const int split, const int offset) { return place(Sum, a.partials, split * a.split_stride + offset); }

void main() {
    int row = THREAD_IN_GRID;
    if (row >= a.quads) return;
    const int column = 4 * take_from(a.row_quads, row), count = a.result.columns - column;
    const Pending pending = fetch(false, row, column, count);
    Quad sum = NO_QUAD;
    const int offset = row * a.result.columns + column;
    if ((a.result.columns & 3) == 0) {
        // Parts are added in the turn after their loads, which a compiler therefore cannot put off.
        Packed parts[AT_ONCE];
        UNROLLED for (int i = 0; i < AT_ONCE; i++) parts[i] = ZEROS;
        ROLLED for (int split = 0; split < a.splits + AT_ONCE; split += AT_ONCE) {
            UNROLLED for (int i = 0; i < AT_ONCE; i++) accumulate(Sum, sum, wide(Sum, parts[i]));
            UNROLLED for (int i = 0; i < AT_ONCE; i++) parts[i] = split + i < a.splits ? load_aligned(Sum, part_of(split + i, offset)) : ZEROS;
        }
    } else {
        ROLLED for (int split = 0; split < a.splits; split++) accumulate(Sum, sum, wide(Sum, load_quad(Sum, part_of(split, offset), 1, count)));
    }
    finish(false, pending, Sum, sum);
}
