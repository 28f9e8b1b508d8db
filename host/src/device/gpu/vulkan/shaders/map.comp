// A formula over strided operands, a quad to a thread. With the identity it is the strided copy.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "formula.glsl"

ARGUMENTS {
    Part part;
    Elementwise result;
    int quads;
    Divisor row_quads;
} a;

#include "elementwise.glsl"

void main() {
    int row = THREAD_IN_GRID;
    if (row >= a.quads) return;
    const int column = 4 * take_from(a.row_quads, row);
    finish(false, fetch(false, row, column, a.result.columns - column), Result, NO_QUAD);
}
