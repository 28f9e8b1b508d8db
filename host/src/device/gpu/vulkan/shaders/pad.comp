// Pads and crops, an element to a thread.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) Type Element = U32;

const int FILL = 0, REFLECT = 1, EDGE = 2, WRAP = 3;

struct PaddedAxis { Divisor outputs; int size, stride, before; };

ARGUMENTS {
    Part part;
    Address source, fill, target;
    int count, mode, rank;
    // In the output's order, from the innermost.
    PaddedAxis axes[MAX_RANK];
} a;

// The element that stands for position `at`, which is outside an axis of `size`.
int source_of(const int at, const int size) {
    if (a.mode == EDGE || size == 1) return at < 0 ? 0 : size - 1;
    if (a.mode == WRAP) return modulo(at, size);
    const int period = 2 * (size - 1), phase = modulo(at, period);
    return min(phase, period - phase);
}

void main() {
    int rest = THREAD_IN_GRID, offset = 0;
    if (rest >= a.count) return;
    bool is_fill = false;
    ROLLED for (int i = 0; i < a.rank; i++) {
        const PaddedAxis axis = a.axes[i];
        int at = take_from(axis.outputs, rest) - axis.before;
        if (!is_within(at, axis.size)) {
            if (a.mode == FILL || axis.size == 0) is_fill = true;
            else at = source_of(at, axis.size);
        }
        offset += at * axis.stride;
    }
    store_bits(Element, a.target, THREAD_IN_GRID, load_bits(Element, is_fill ? a.fill : a.source, is_fill ? 0 : offset));
}
