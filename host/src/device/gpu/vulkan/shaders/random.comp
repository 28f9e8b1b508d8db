// The host's `Distribution::draw`: SplitMix64, and for normal numbers the Box-Muller transform.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) bool NORMAL = false;

ARGUMENTS {
    Part part;
    Address key, target;
    int count;
} a;

uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ul;
    x = (x ^ x >> 27) * 0x94d049bb133111ebul;
    return x ^ x >> 31;
}

void main() {
    const int at = THREAD_IN_GRID;
    if (at >= a.count) return;
    const uint64_t bits = scramble(scramble(uint64_t(load_long(a.key, 0))) + uint64_t(at + 1) * 0x9e3779b97f4a7c15ul);
    const vec2 both = vec2(uint(bits >> 40), uint(bits) & 0xffffff) * power_of_two(-24);
    store_float(a.target, at, NORMAL ? Sqrt(-2 * Log(1 - both.x)) * Cos(2 * PI * both.y) : both.x);
}
