// The numbers from zero.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

ARGUMENTS {
    Part part;
    Address target;
    int count;
} a;

void main() {
    if (THREAD_IN_GRID < a.count) store_long(a.target, THREAD_IN_GRID, THREAD_IN_GRID);
}
