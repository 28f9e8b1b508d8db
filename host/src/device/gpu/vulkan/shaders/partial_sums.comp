// Finishes a split-K GEMM. The parts are added in a fixed order, which atomic additions would not keep.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "formula.glsl"

GIVEN(0) Type Sum = F32;

ARGUMENTS {
    Address partials;
    Elementwise result;
    int quads;
    Divisor row_quads;
    int splits, split_stride;
} a;

#include "elementwise.glsl"

void main() {
    int row = THREAD_IN_GRID;
    if (row >= a.quads) return;
    const int column = 4 * take_from(a.row_quads, row), count = a.result.columns - column;
    const Pending pending = fetch(false, row, column, count);
    Quad sum = NO_QUAD;
    for (int split = 0; split < a.splits; split++) {
        const Address first = place(Sum, a.partials, split * a.split_stride + row * a.result.columns + column);
        accumulate(Sum, sum, wide(Sum, load_quad(Sum, first, 1, count)));
    }
    finish(false, pending, Sum, sum);
}
