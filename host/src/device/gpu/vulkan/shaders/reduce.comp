// Reduces any set of axes, a team to an output. Where outputs are too few to fill the GPU, a first
// launch splits each among blocks and a second joins their parts.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "reduction.glsl"

// That in which elements combine.
GIVEN(0) Type Value = F32;
GIVEN(1) Type Output = F32;
// Which of equal elements has its place found.
GIVEN(2) bool LAST = false;

ARGUMENTS {
    Part part;
    Address source, target;
    // [split][output]. Written if the grid has several rows; read if `splits_to_join` is not zero.
    Address parts;
    Team team;
    int output_count, size, splits_to_join;
    Walk2 outputs;
    Walk1 elements;
} a;

LOCATOR(locate_output, a.outputs)
LOCATOR(locate_element, a.elements)

const bool FINDS_PLACE = KIND_ArgMax || KIND_ArgMin;
// So many elements are on their way at a time.
const int AT_ONCE = 8;

// A Number and then its place, which is negative until an element has been seen.
#define Found uvec3

Found join(const Found first, const Found second) {
    const Number x = first.xy, y = second.xy;
    if (!FINDS_PLACE) return Found(combine(Value, x, y), 0);
    const ivec2 places = ivec2(first.z, second.z);
    const bool ties = is_equal(Value, x, y) || (is_nan(Value, x) && is_nan(Value, y));
    const bool beats = is_nan(Value, y) || (KIND_ArgMax ? is_less(Value, x, y) : is_less(Value, y, x));
    const bool wins = ties ? (places.y > places.x) == (LAST && !is_nan(Value, x)) : beats;
    return places.x < 0 || (places.y >= 0 && wins) ? second : first;
}

REDUCER(team_join, Found, join)

void main() {
    // Spare teams repeat the last output, since all must reach the barriers.
    const int own = min(number_of(a.team), a.output_count - 1), member = member_of(a.team);
    const Offsets offsets = locate_output(own);
    const int first = GRID_ROW * a.team.size + member, stride = GRID_ROWS * a.team.size;

    Found found = Found(neutral(), -1);
    if (a.splits_to_join > 0) {
        for (int at = member; at < a.splits_to_join; at += stride) {
            const Placed earlier = load_placed(Value, a.parts, at * a.output_count + own);
            found = join(found, Found(earlier.value, earlier.place));
        }
    } else if (a.elements.inner_rank == 0 && a.size > 2 * stride) {
        // It counts what is left, which cannot overflow.
        ROLLED for (int left = a.size - first; left > 0; left -= AT_ONCE * stride) {
            Number elements[AT_ONCE];
            UNROLLED for (int i = 0; i < AT_ONCE; i++) {
                elements[i] = load(Element, a.source, offsets.of[0] + (a.size - max(left - i * stride, 1)) * a.elements.outermost_stride[0]);
            }
            UNROLLED for (int i = 0; i < AT_ONCE; i++) {
                const Found more = join(found, Found(elements[i], a.size - (left - i * stride)));
                found = left > i * stride ? more : found;
            }
        }
    } else {
        for (int at = first; at < a.size; at += stride) {
            found = join(found, Found(load(Element, a.source, offsets.of[0] + locate_element(at).of[0]), at));
        }
    }
    found = team_join(a.team, found);
    if (own != number_of(a.team) || member != 0) return;

    if (GRID_ROWS > 1) {
        store_placed(Value, a.parts, GRID_ROW * a.output_count + own, Placed(found.xy, int(found.z)));
        return;
    }
    const Number result = FINDS_PLACE ? number(int(found.z)) : KIND_Mean ? mean(Value, found.xy, a.size) : found.xy;
    store_bits(Output, a.target, offsets.of[1], narrow(Output, FINDS_PLACE ? I32 : Value, result));
}
