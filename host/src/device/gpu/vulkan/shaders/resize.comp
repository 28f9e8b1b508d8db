// Resizes up to AXES axes. A thread makes a quad along an axis that stays as it is.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "interpolation.glsl"

// See the host's `ResizeAxis`.
struct ResizeAxis {
    Divisor outputs;
    int size, stride, target_stride, is_symmetric;
    float shift, share, numerator, denominator, offset, widening;
};

ARGUMENTS {
    Part part;
    Address source, target;
    // What lies outside the input, if it `crops`.
    uint64_t fill;
    int crops, threads, columns;
    Divisor column_quads;
    Interpolator interpolator;
    ResizeAxis axes[AXES];  // From the innermost.
    Walk2 others;
} a;

LOCATOR(locate_others, a.others)

void main() {
    int rest = THREAD_IN_GRID;
    if (rest >= a.threads) return;
    const int column = 4 * take_from(a.column_quads, rest), count = a.columns - column;
    int target = column;
    bool inside = true;
    UNROLLED for (int i = 0; i < AXES; i++) {
        const ResizeAxis axis = a.axes[i];
        const int at = take_from(axis.outputs, rest);
        precise const float steps = (at + axis.shift) * axis.share * axis.numerator;
        precise const float where = axis.is_symmetric != 0 ? float(axis.offset + double(steps) / axis.denominator - 0.5)
                                                           : Div(steps, axis.denominator) + axis.offset;
        probes[i] = Probe(within_reach(where), axis.widening, axis.size, axis.stride);
        inside = inside && where >= 0 && where <= float(axis.size) - 1;
        target += at * axis.target_stride;
    }
    const Offsets others = locate_others(rest);
    Packed quad = pack(Element, quad_of(number(a.fill).xxxx, number(a.fill).yyyy));
    if (inside || a.crops == 0) {
        quad = interpolate(a.interpolator, place(Element, a.source, others.of[0] + column * a.interpolator.column_stride), count);
    }
    store_quad(Element, place(Element, a.target, others.of[1] + target), 1, count, quad);
}
