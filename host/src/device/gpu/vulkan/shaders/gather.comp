// All three kinds of gather, an element to a thread.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) Type Element = U32;

ARGUMENTS {
    Part part;
    Address data, indices, target;
    Fault fault;
    int count;
    // The data, without the axes that indices address; the indices; and the output.
    Walk3 elements;
    Coordinates coordinates;
} a;

#include "coordinates.glsl"

LOCATOR(locate, a.elements)

void main() {
    if (THREAD_IN_GRID >= a.count) return;
    Offsets at = locate(THREAD_IN_GRID);
    const bool exists = follow(at.of[1], at.of[0]);
    store_bits(Element, a.target, at.of[2], exists ? load_bits(Element, a.data, at.of[0]) : Bits(0));
}
