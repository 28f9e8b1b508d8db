// Scatters updates that the formula combines with elements. Sums of floats depend on their order, so
// each element has one owner, which goes through all updates that could reach it.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "formula.glsl"

GIVEN(0) Type Element = F32;

ARGUMENTS {
    Part part;
    Address target, indices, updates;
    Fault fault;
    int threads, rival_count;
    Divisor owners;
    // Both walk the output, the indices and the updates: along the axes on which updates cannot
    // meet, and along those on which they can.
    Walk3 apart, rivals;
    Coordinates coordinates;
} a;

#include "coordinates.glsl"

LOCATOR(locate_apart, a.apart)
LOCATOR(locate_rival, a.rivals)

void main() {
    int line = THREAD_IN_GRID;
    if (line >= a.threads) return;
    const int owner = take_from(a.owners, line);
    const Offsets first = locate_apart(line);
    for (int rival = 0; rival < a.rival_count; rival++) {
        const Offsets at = locate_rival(rival);
        int offset = first.of[0];
        if (!follow(first.of[1] + at.of[1], offset)) continue;
        int rest = offset;
        if (take_from(a.owners, rest) != owner) continue;
        Inputs both;
        both.at[0] = load(Element, a.target, offset);
        both.at[1] = load(Element, a.updates, first.of[2] + at.of[2]);
        store_bits(Element, a.target, offset, narrow(Element, Element, formula(both)));
    }
}
