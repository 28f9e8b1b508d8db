// Scatters updates that replace elements, one to a thread. Of several for one element the last
// must win, so three launches clear the claims, stake them, and let the winners write.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) Type Element = U32;

const int CLEAR = 0, CLAIM = 1;

ARGUMENTS {
    Part part;
    Address target, indices, updates;
    Fault fault;
    // An int for each element of the output.
    Address claims;
    int count, pass;
    // The output, without the axes that indices address; the indices; and the updates.
    Walk3 elements;
    Coordinates coordinates;
} a;

#include "coordinates.glsl"

LOCATOR(locate, a.elements)

void main() {
    const uint own = THREAD_IN_GRID;
    if (own >= a.count) return;
    Offsets at = locate(THREAD_IN_GRID);
    if (!follow(at.of[1], at.of[0])) return;
    Word claim = Word(place(U32, a.claims, at.of[0]));
    if (a.pass == CLEAR) claim.at = 0;
    else if (a.pass == CLAIM) atomicMax(claim.at, own);
    else if (claim.at == own) store_bits(Element, a.target, at.of[0], load_bits(Element, a.updates, at.of[2]));
}
