// Normalises the lines of a dense tensor, a team to a line. The mean is taken out before squares
// are summed, which keeps the variance exact.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "formula.glsl"

GIVEN(0) Type Element = F32;

ARGUMENTS {
    Address source;
    // Where an operand of the epilogue is not evenly spaced along a line, it is several rows here.
    Elementwise result;
    Team team;
    int lines, size, line_rows;
    Divisor row_quads;
    int center;
    float epsilon;
} a;

#include "elementwise.glsl"

REDUCER(team_sum, Real, PLUS)

// The quads of a line that a thread holds. The passes find any others in the cache.
const int HELD = 4;
Real4 held[HELD];

int column_of(const int turn) { return 4 * (member_of(a.team) + turn * a.team.size); }

Real4 load_from(const Address line, const int column, const int count) {
    return reals_of(Element, load_quad(Element, place(Element, line, column), 1, count));
}

// The sum of `x - shift`, or of its square, over the first `count` of a quad.
Real deviation(const bool squared, const Real4 quad, const Real shift, const int count) {
    precise const Real4 x = mix(Real4(0), quad - shift, lessThan(ivec4(0, 1, 2, 3), ivec4(count)));
    return squared ? dot(x, x) : x.x + x.y + x.z + x.w;
}

Real mean_of(const Address line, const bool squared, const Real shift) {
    Real sum = 0;
    UNROLLED for (int turn = 0; turn < HELD; turn++) sum += deviation(squared, held[turn], shift, a.size - column_of(turn));
    for (int at = column_of(HELD); at < a.size; at += 4 * a.team.size) {
        sum += deviation(squared, load_from(line, at, a.size - at), shift, a.size - at);
    }
    return Div(team_sum(a.team, sum), Real(a.size));
}

void main() {
    // Spare teams repeat the last line, since all must reach the barriers.
    const int own = min(number_of(a.team), a.lines - 1);
    const Address line = place(Element, a.source, own * a.size);
    UNROLLED for (int turn = 0; turn < HELD; turn++) held[turn] = load_from(line, column_of(turn), a.size - column_of(turn));
    const Real mean = a.center != 0 ? mean_of(line, false, 0) : 0;
    const Real scale = 1 / Sqrt(mean_of(line, true, mean) + a.epsilon);
    if (own != number_of(a.team)) return;

    ROLLED for (int item = member_of(a.team); item < a.line_rows * a.row_quads.value; item += a.team.size) {
        int row = item;
        const int column = 4 * take_from(a.row_quads, row), count = a.result.columns - column;
        const Pending pending = fetch(false, own * a.line_rows + row, column, count);
        precise const Real4 normal = (load_from(line, row * a.result.columns + column, count) - mean) * scale;
        finish(false, pending, REAL, numbers_of(normal));
    }
}
