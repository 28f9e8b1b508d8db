// Running sums or products, a team to a line. Each member totals a stretch, learns the total of
// those before it, and goes through its stretch again.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "reduction.glsl"

ARGUMENTS {
    Part part;
    Address source, target;
    Team team;
    int line_count, size, source_stride, target_stride, exclusive, reverse;
    Walk2 lines;
} a;

Number join(const Number x, const Number y) { return combine(Element, x, y); }
int position(const int step) { return a.reverse != 0 ? a.size - 1 - step : step; }

LOCATOR(locate_line, a.lines)
SCANNER(join_earlier, Number, join)

void main() {
    // Spare teams repeat the last line, since all must reach the barriers.
    const int own = min(number_of(a.team), a.line_count - 1);
    const Offsets line = locate_line(own);
    const int stretch = (a.size - 1) / a.team.size + 1;
    const int first = member_of(a.team) * stretch, end = min(first + stretch, a.size);

    Number total = neutral();
    for (int step = first; step < end && end < a.size; step++) {
        total = join(total, load(Element, a.source, line.of[0] + position(step) * a.source_stride));
    }
    total = join_earlier(a.team, total, neutral());
    if (own != number_of(a.team)) return;
    for (int step = first; step < end; step++) {
        const Number next = join(total, load(Element, a.source, line.of[0] + position(step) * a.source_stride));
        const Bits stored = narrow(Element, Element, a.exclusive != 0 ? total : next);
        store_bits(Element, a.target, line.of[1] + position(step) * a.target_stride, stored);
        total = next;
    }
}
