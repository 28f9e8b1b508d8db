// Picks rows of a block-quantised table, which is packed as the columns of weights. A quad to a thread.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "quantized.glsl"

GIVEN(0) Type Index = I64;

ARGUMENTS {
    Part part;
    Weights table;
    Address indices, target;
    Fault fault;
    int quads, rows, width;
    Divisor row_quads;
    Walk1 picks;
} a;

LOCATOR(locate_pick, a.picks)

void main() {
    int pick = THREAD_IN_GRID;
    if (pick >= a.quads) return;
    const int at = 4 * take_from(a.row_quads, pick);
    const int row = checked_index(i64(load(Index, a.indices, locate_pick(pick).of[0])), a.rows, a.fault);
    const vec4 quad = row < 0 ? vec4(0) : weights_down(a.table, at, row);
    store_quad(F32, place(F32, a.target, pick * a.width + at), 1, a.width - at, pack(F32, quad_of(quad)));
}
