// Softmax along an axis of any stride, a team to a line.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) Type Element = F32;

ARGUMENTS {
    Part part;
    Address source, target;
    Team team;
    int line_count, size, source_stride, target_stride, logarithm;
    Walk2 lines;
} a;

LOCATOR(locate_line, a.lines)
REDUCER(team_max, Real, Max)
REDUCER(team_sum, Real, PLUS)

// So many of a thread's elements of a long line are on their way at a time.
const int AT_ONCE = 8;
Real elements[AT_ONCE];

// From the one that is so far `before_end`, which unlike its place cannot overflow. Those past the end weigh nothing.
void load_elements(const int COUNT, const Address source, const int before_end) {
    UNROLLED for (int i = 0; i < COUNT; i++) {
        const int left = before_end - i * a.team.size;
        const Real x = load_real(Element, source, (a.size - max(left, 1)) * a.source_stride);
        elements[i] = left > 0 ? x : -INFINITY;
    }
}

void take_line(const int COUNT) {
    // Spare teams repeat the last line, since all must reach the barriers.
    const int own = min(number_of(a.team), a.line_count - 1), all = a.size - member_of(a.team), step = COUNT * a.team.size;
    const Offsets line = locate_line(own);
    const Address source = place(Element, a.source, line.of[0]);

    Real peak = -INFINITY, sum = 0;
    ROLLED for (int left = all; left > 0; left -= step) {
        load_elements(COUNT, source, left);
        UNROLLED for (int i = 0; i < COUNT; i++) peak = Max(peak, elements[i]);
    }
    peak = team_max(a.team, peak);
    ROLLED for (int left = all; left > 0; left -= step) {
        load_elements(COUNT, source, left);
        UNROLLED for (int i = 0; i < COUNT; i++) sum += share_of_peak(elements[i], peak);
    }
    sum = team_sum(a.team, sum);
    if (own != number_of(a.team)) return;

    const Real scale = Div(1, sum), shift = Log(sum);
    ROLLED for (int left = all; left > 0; left -= step) {
        load_elements(COUNT, source, left);
        UNROLLED for (int i = 0; i < COUNT; i++) {
            precise const Real x = elements[i] - peak;
            const int at = a.size - (left - i * a.team.size);
            if (left > i * a.team.size) store_real(Element, a.target, line.of[1] + at * a.target_stride, a.logarithm != 0 ? x - shift : Exp(x) * scale);
        }
    }
}

void main() {
    if (a.size > AT_ONCE / 2 * a.team.size) take_line(AT_ONCE);
    else take_line(1);
}
