// One pass of Stockham's transform: merges interleaved transforms into fewer that are `radix` times as
// long. A thread makes one bin. Bluestein's method, for a length with a large prime factor, is three such
// transforms of a power of two, whose products are done in the first and last passes' loads and stores.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) Type Element = F32;

// FROM_CHIRPED_INPUT is the input times the chirp, and then zeros; one more line holds the filter.
// FROM_FILTERED is the conjugate of each line's product with the filter's, which inverts the transform.
const int FROM_WORKSPACE = 0, FROM_INPUT = 1, FROM_CHIRPED_INPUT = 2, FROM_FILTERED = 3;
const int TO_WORKSPACE = 0, TO_OUTPUT = 1, TO_CHIRPED_OUTPUT = 2;

#define Complex Real2
layout(buffer_reference, scalar, buffer_reference_align = 8) buffer Bins { Complex at[]; };

ARGUMENTS {
    Part part;
    Address signal, spectrum, from, to;
    int threads, source, target, radix;
    int signal_lines, signal_size, is_complex, signal_stride, part_stride;
    // The length of the whole transform, the number of interleaved ones after this pass, and their
    // length before it.
    Divisor size, count, done;
    Walk1 lines;
} a;

LOCATOR(locate_line, a.lines)

Complex times(const Complex x, const Complex y) { return Complex(x.x * y.x - x.y * y.y, x.x * y.y + x.y * y.x); }
Complex conjugate(const Complex x) { return Complex(x.x, -x.y); }

// The root of unity that is `part / whole` of a turn clockwise. The shorter way round loses fewer digits.
Complex root(const uint part, const uint whole) {
    const Real angle = Real(-2 * DOUBLE_PI) * Div(Real(int(part > whole / 2 ? part - whole : part)), Real(whole));
    return Complex(Cos(angle), Sin(angle));
}

// Bluestein's factor for position `at` of the signal.
Complex chirp(const uint at) { return root(uint(uint64_t(at) * at % (2 * uint(a.signal_size))), 2 * uint(a.signal_size)); }

Complex load_term(const int line, int at) {
    const int size = a.size.value;
    if (a.source == FROM_WORKSPACE) return Bins(a.from).at[line * size + at];
    if (a.source == FROM_FILTERED) {
        return conjugate(times(Bins(a.from).at[line * size + at], Bins(a.from).at[a.signal_lines * size + at]));
    }
    const bool is_filter = line == a.signal_lines;
    if (is_filter) at = min(at, size - at);
    if (at >= a.signal_size) return Complex(0);
    const Complex factor = a.source == FROM_CHIRPED_INPUT ? chirp(at) : Complex(0);
    if (is_filter) return conjugate(factor);
    const Address parts = place(Element, a.signal, locate_line(line).of[0] + at * a.signal_stride);
    const Complex x = Complex(load_real(Element, parts, 0), a.is_complex != 0 ? load_real(Element, parts, a.part_stride) : 0);
    return a.source == FROM_INPUT ? x : times(x, factor);
}

void main() {
    int line = THREAD_IN_GRID;
    if (line >= a.threads) return;
    const int at = take_from(a.size, line);
    if (a.target == TO_CHIRPED_OUTPUT && at >= a.signal_size) return;
    int frequency = at;
    const int transform = take_from(a.count, frequency);
    const Complex step = root(frequency, a.done.value * a.radix);
    const int first = take_from(a.done, frequency) * a.radix * a.count.value + transform;

    // Horner's rule, in the powers of `step`.
    Complex sum = Complex(0);
    ROLLED for (int part = a.radix - 1; part >= 0; part--) sum = times(sum, step) + load_term(line, first + part * a.count.value);

    if (a.target == TO_WORKSPACE) {
        Bins(a.to).at[line * a.size.value + at] = sum;
        return;
    }
    if (a.target == TO_CHIRPED_OUTPUT) sum = times(conjugate(sum) / a.size.value, chirp(at));
    UNROLLED for (int part = 0; part < 2; part++) store_real(Element, a.spectrum, 2 * (line * a.signal_size + at) + part, sum[part]);
}
