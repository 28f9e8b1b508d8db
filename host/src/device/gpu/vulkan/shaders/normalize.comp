// Normalises the lines of a dense tensor, a team to a line. The mean is taken out before squares
// are summed, which keeps the variance exact. It is measured from the line's first element, so that
// what all elements share adds no rounding error.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "formula.glsl"

GIVEN(0) Type Element = F32;

ARGUMENTS {
    Part part;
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

// The quads of a line that a thread can hold, with the epilogue's operands for each.
const int HELD = OPERANDS <= 3 ? 4 : 1;
Real4 held[HELD];

int column_of(const int turn) { return 4 * (member_of(a.team) + turn * a.team.size); }

Real origin;

Real4 from_origin(const Packed quad) {
    precise const Real4 distances = reals_of(Element, quad) - origin;
    return distances;
}

Real4 load_from(const Address line, const int column, const int count) {
    return from_origin(load_quad(Element, place(Element, line, column), 1, count));
}

// The sum of `x - shift`, or of its square, over the first `count` of a quad.
Real deviation(const bool squared, const Real4 quad, const Real shift, const int count) {
    precise const Real4 x = mix(Real4(0), quad - shift, lessThan(ivec4(0, 1, 2, 3), ivec4(count)));
    return squared ? dot(x, x) : x.x + x.y + x.z + x.w;
}

Real mean_of(const bool IS_HELD, const Address line, const bool squared, const Real shift) {
    Real sum = 0;
    if (IS_HELD) {
        UNROLLED for (int turn = 0; turn < HELD; turn++) sum += column_of(turn) < a.size ? deviation(squared, held[turn], shift, 4) : 0;
    } else {
        for (int at = column_of(0); at < a.size; at += 4 * a.team.size) {
            sum += deviation(squared, load_from(line, at, a.size - at), shift, a.size - at);
        }
    }
    return Div(team_sum(a.team, sum), Real(a.size));
}

// A line's mean, and the factor that gives it a variance of 1.
Real2 moments_of(const bool IS_HELD, const Address line) {
    const Real mean = a.center != 0 ? mean_of(IS_HELD, line, false, 0) : 0;
    return Real2(mean, 1 / Sqrt(mean_of(IS_HELD, line, true, mean) + a.epsilon));
}

Quad normalized(const Real4 quad, const Real2 moments) {
    precise const Real4 normal = (quad - moments.x) * moments.y;
    return numbers_of(normal);
}

// For lines of whole quads that fit the team's registers. It waits for memory only once.
void normalize_held(const Address line, const int own, const bool stores) {
    Packed quads[HELD];
    Pending pending[HELD];
    UNROLLED for (int turn = 0; turn < HELD; turn++) {
        // Quads past the end repeat the last, so that no load is behind a branch.
        const int column = min(column_of(turn), a.size - 4);
        quads[turn] = load_aligned(Element, place(Element, line, column));
        pending[turn] = fetch(true, own, column, 4);
    }
    UNROLLED for (int turn = 0; turn < HELD; turn++) held[turn] = from_origin(quads[turn]);
    const Real2 moments = moments_of(true, line);
    UNROLLED for (int turn = 0; turn < HELD; turn++) {
        if (stores && column_of(turn) < a.size) finish(true, pending[turn], REAL, normalized(held[turn], moments));
    }
}

// For any line. The later passes find it in the cache.
void normalize_streamed(const Address line, const int own, const bool stores) {
    const Real2 moments = moments_of(false, line);
    if (!stores) return;
    ROLLED for (int item = member_of(a.team); item < a.line_rows * a.row_quads.value; item += a.team.size) {
        int row = item;
        const int column = 4 * take_from(a.row_quads, row), count = a.result.columns - column;
        const Pending pending = fetch(false, own * a.line_rows + row, column, count);
        finish(false, pending, REAL, normalized(load_from(line, row * a.result.columns + column, count), moments));
    }
}

void main() {
    // Spare teams repeat the last line, since all must reach the barriers.
    const int own = min(number_of(a.team), a.lines - 1);
    const Address line = place(Element, a.source, own * a.size);
    origin = a.center != 0 ? load_real(Element, line, 0) : 0;
    const bool stores = own == number_of(a.team);
    const bool has_quads = a.line_rows == 1 && (a.size & 3) == 0 && is_whole_quad(Element, a.source, 1, a.size) && is_whole(0, 4);
    if (has_quads && a.size <= 4 * HELD * a.team.size) normalize_held(line, own, stores);
    else normalize_streamed(line, own, stores);
}
