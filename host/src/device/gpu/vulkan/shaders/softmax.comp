// Softmax along an axis of any stride, a team to a line.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) Type Element = F32;

ARGUMENTS {
    Address source, target;
    Team team;
    int line_count, size, source_stride, target_stride, logarithm;
    Walk2 lines;
} a;

LOCATOR(locate_line, a.lines)
REDUCER(team_max, Real, Max)
REDUCER(team_sum, Real, PLUS)

void main() {
    // Spare teams repeat the last line, since all must reach the barriers.
    const int own = min(number_of(a.team), a.line_count - 1), member = member_of(a.team);
    const Offsets line = locate_line(own);
    const Address source = place(Element, a.source, line.of[0]);

    Real peak = -INFINITY, sum = 0;
    for (int at = member; at < a.size; at += a.team.size) peak = Max(peak, load_real(Element, source, at * a.source_stride));
    peak = team_max(a.team, peak);
    for (int at = member; at < a.size; at += a.team.size) sum += Exp(load_real(Element, source, at * a.source_stride) - peak);
    sum = team_sum(a.team, sum);
    if (own != number_of(a.team)) return;

    const Real scale = Div(1, sum), shift = Log(sum);
    for (int at = member; at < a.size; at += a.team.size) {
        precise const Real x = load_real(Element, source, at * a.source_stride) - peak;
        store_real(Element, a.target, line.of[1] + at * a.target_stride, a.logarithm != 0 ? x - shift : Exp(x) * scale);
    }
}
