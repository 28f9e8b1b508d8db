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

// A Number and then its place, which is negative until an element has been seen.
#define Part uvec3

Part join(const Part first, const Part second) {
    const Number x = first.xy, y = second.xy;
    if (!FINDS_PLACE) return Part(combine(Value, x, y), 0);
    const ivec2 places = ivec2(first.z, second.z);
    const bool ties = is_equal(Value, x, y) || (is_nan(Value, x) && is_nan(Value, y));
    const bool beats = is_nan(Value, y) || (KIND_ArgMax ? is_less(Value, x, y) : is_less(Value, y, x));
    const bool wins = ties ? (places.y > places.x) == (LAST && !is_nan(Value, x)) : beats;
    return places.x < 0 || (places.y >= 0 && wins) ? second : first;
}

REDUCER(team_join, Part, join)

void main() {
    // Spare teams repeat the last output, since all must reach the barriers.
    const int own = min(number_of(a.team), a.output_count - 1), member = member_of(a.team);
    const Offsets offsets = locate_output(own);
    const int stride = GRID_ROWS * a.team.size;

    Part part = Part(neutral(), -1);
    if (a.splits_to_join > 0) {
        for (int at = member; at < a.splits_to_join; at += stride) {
            const Placed earlier = load_placed(Value, a.parts, at * a.output_count + own);
            part = join(part, Part(earlier.value, earlier.place));
        }
    } else {
        for (int at = GRID_ROW * a.team.size + member; at < a.size; at += stride) {
            part = join(part, Part(load(Element, a.source, offsets.of[0] + locate_element(at).of[0]), at));
        }
    }
    part = team_join(a.team, part);
    if (own != number_of(a.team) || member != 0) return;

    if (GRID_ROWS > 1) {
        store_placed(Value, a.parts, GRID_ROW * a.output_count + own, Placed(part.xy, int(part.z)));
        return;
    }
    const Number result = FINDS_PLACE ? number(int(part.z)) : KIND_Mean ? mean(Value, part.xy, a.size) : part.xy;
    store_bits(Output, a.target, offsets.of[1], narrow(Output, FINDS_PLACE ? I32 : Value, result));
}
