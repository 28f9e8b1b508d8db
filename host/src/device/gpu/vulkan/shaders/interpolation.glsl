// Reading a tensor between its elements, as the host's `Filter` defines it.

GIVEN(140) Type Element = F32;
GIVEN(141) int AXES = 2;
GIVEN(142) bool FILTER_Nearest = false;
GIVEN(143) bool FILTER_Linear = false;
GIVEN(144) bool FILTER_Cubic = false;

const int HALF_DOWN = 0, HALF_UP = 1, HALF_EVEN = 2, DOWN = 3, UP = 4;
// What stands for a tap outside the tensor. A SKIPPED one does not count towards the weights.
const int NOTHING = 0, EDGE = 1, MIRROR_AT_CENTERS = 2, MIRROR_AT_EDGES = 3, SKIPPED = 4;

// Each read gives a quad along an axis that is not probed, of this `column_stride`.
struct Interpolator { int rounding, border; float cubic; int column_stride; };

// Where one axis is read.
struct Probe { float place, widening; int size, stride; };
Probe probes[AXES];

// Keeps a place where its taps fit an int. NaN goes far before the start.
float within_reach(const float place) { return isnan(place) ? -power_of_two(30) : clamp(place, -power_of_two(30), power_of_two(30)); }

// The element that stands for a tap, or -1.
int element_for(const Interpolator how, const int tap, const int size) {
    if (is_within(tap, size)) return tap;
    if (how.border == NOTHING || how.border == SKIPPED || size == 0) return -1;
    if (how.border == EDGE) return tap < 0 ? 0 : size - 1;
    const int repeats_edge = int(how.border == MIRROR_AT_EDGES);
    const int period = max(2 * (size - 1 + repeats_edge), 1), phase = modulo(tap, period);
    return min(phase, period - repeats_edge - phase);
}

int nearest(const Interpolator how, const float place) {
    if (how.rounding == HALF_EVEN) return int(roundEven(place));
    if (how.rounding == UP) return int(ceil(place));
    // `Rounding::TIE`.
    precise const float tie = 1e-6, past_half = place - floor(place) - 0.5;
    return int(floor(place)) + int(how.rounding == HALF_DOWN ? past_half > tie : how.rounding == HALF_UP && past_half >= -tie);
}

// The taps that a probe reaches, counted from the element below it.
struct Taps { int below, first, count; Real fraction, narrowing; };

Taps taps_of(const Probe probe) {
    const Real fraction = Real(probe.place) - floor(probe.place), reach = (FILTER_Linear ? 1 : 2) * probe.widening;
    const int first = int(floor(fraction - reach)) + 1;
    return Taps(int(floor(probe.place)), first, int(ceil(fraction + reach)) - first, fraction, Div(1, Real(probe.widening)));
}

Real weight_of(const Interpolator how, const Taps taps, const int tap) {
    precise const Real x = abs((taps.first + tap - taps.fraction) * taps.narrowing);
    if (FILTER_Linear) return 1 - x;
    precise const Real cubic = x <= 1 ? ((Real(how.cubic) + 2) * (x - 1) - 1) * x * x + 1 : how.cubic * (x - 1) * (x - 2) * (x - 2);
    return cubic;
}

// Goes through all the taps as an odometer does, since GLSL has no recursion.
Real4 blend(const Interpolator how, const Address first, const int count) {
    Taps taps[AXES];
    int tap[AXES];
    Real all = 1;
    UNROLLED for (int axis = 0; axis < AXES; axis++) {
        taps[axis] = taps_of(probes[axis]), tap[axis] = 0;
        Real total = 0;
        ROLLED for (int i = 0; i < taps[axis].count; i++) {
            const bool is_inside = is_within(taps[axis].below + taps[axis].first + i, probes[axis].size);
            if (is_inside || how.border != SKIPPED) total += weight_of(how, taps[axis], i);
        }
        all *= total;
    }
    Real4 sum = Real4(0);
    bool carries = all == 0;
    ROLLED while (!carries) {
        Real share = 1;
        int offset = 0;
        bool counts = true;
        carries = true;
        UNROLLED for (int axis = 0; axis < AXES; axis++) {
            const int at = element_for(how, taps[axis].below + taps[axis].first + tap[axis], probes[axis].size);
            share *= weight_of(how, taps[axis], tap[axis]);
            offset += at * probes[axis].stride;
            counts = counts && at >= 0;
            tap[axis] += int(carries);
            carries = tap[axis] == taps[axis].count;
            if (carries) tap[axis] = 0;
        }
        // A tap of no weight would make NaN of an infinity.
        if (counts && share != 0) sum += share * reals_of(Element, load_quad(Element, place(Element, first, offset), how.column_stride, count));
    }
    return all == 0 ? sum : sum * Div(1, all);
}

// What the probes find from `first`, where their axes are at zero.
Packed interpolate(const Interpolator how, const Address first, int count) {
    if (!FILTER_Nearest) return narrow(Element, REAL, numbers_of(blend(how, first, count)));
    int offset = 0;
    UNROLLED for (int axis = 0; axis < AXES; axis++) {
        const int at = element_for(how, nearest(how, probes[axis].place), probes[axis].size);
        if (at < 0) count = 0;
        offset += at * probes[axis].stride;
    }
    return load_quad(Element, place(Element, first, offset), how.column_stride, count);
}
