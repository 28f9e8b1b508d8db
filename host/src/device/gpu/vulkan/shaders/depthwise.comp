// Convolution in which each output channel has one input channel, channels last. A thread makes four channels
// of PIXELS neighbours in a line, and reads each input that they share once. It loops over the other AXES.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "formula.glsl"

GIVEN(0) Type Element = F32;
GIVEN(1) Type Weight = F32;
GIVEN(2) Type Sum = F32;
GIVEN(3) int PIXELS = 1;
// Along the line.
GIVEN(4) int TAPS = 3;
GIVEN(5) int STRIDE = 1;
GIVEN(6) int DILATION = 1;
GIVEN(7) int AXES = 1;
GIVEN(8) bool TRANSPOSED = false;
// An input channel feeds several outputs.
GIVEN(9) bool MULTIPLIED = false;
// The channels of the input, and by padding those of the weights, come in whole aligned quads.
GIVEN(10) bool QUADS = false;
GIVEN(11) bool PACKED = false;

struct LoopedAxis { Divisor outputs, window_stride, dilation; int size, stride, taps, padding; };

ARGUMENTS {
    Part part;
    Address source;
    // [tap of each other axis][tap of the line][output channel].
    Address weights;
    Elementwise result;
    int threads;
    Divisor channel_quads, runs, multiplier;
    int width, target_width, padding;
    int image_stride, channel_stride, pixel_stride;
    LoopedAxis axes[AXES];  // From the outermost.
} a;

#include "elementwise.glsl"

const int SPAN = (PIXELS - 1) * STRIDE + (TAPS - 1) * DILATION + 1;
// The usual window has several LINES on their way at once, as far as registers allow.
const bool IS_USUAL = AXES == 1 && !TRANSPOSED && QUADS;
const int LINES = SPAN + TAPS <= 12 ? 3 : SPAN + TAPS <= 18 ? 2 : 1;

// This thread's outputs, and the offset of each of their four input channels.
int channel, count, first_pixel, position[AXES];
ivec4 sources;
Quad sums[PIXELS];

Packed load_pixel(const int offset) {
    const Address first = place(Element, a.source, offset + sources[0]);
    if (!MULTIPLIED) return QUADS ? load_aligned(Element, first) : load_quad(Element, first, a.channel_stride, count);
    Quad bits;
    UNROLLED for (int i = 0; i < 4; i++) bits.at[i] = load_bits(Element, a.source, offset + sources[i]);
    return pack(Element, bits);
}

// Adds the line of the input at `offset`, if it `exists`, by line number `line` of the weights.
void add_line(const int offset, const int line, const bool exists) {
    Packed inputs[SPAN];
    UNROLLED for (int i = 0; i < SPAN; i++) {
        const int at = first_pixel * STRIDE - a.padding + i;
        inputs[i] = exists && is_within(at, a.width) ? load_pixel(offset + at * a.pixel_stride) : ZEROS;
    }
    UNROLLED for (int tap = 0; tap < TAPS; tap++) {
        const int pitch = PACKED ? a.channel_quads.value * 4 : a.result.columns;
        const Address first = place(Weight, a.weights, (line * TAPS + tap) * pitch + channel);
        Quad weights = wide(Weight, !exists ? ZEROS : PACKED ? load_aligned(Weight, first) : load_quad(Weight, first, 1, count));
        UNROLLED for (int pixel = 0; pixel < PIXELS; pixel++) {
            Quad quad = wide(Element, inputs[pixel * STRIDE + tap * DILATION]);
            UNROLLED for (int i = 0; i < 4; i++) sums[pixel].at[i] = multiply_add(Sum, quad.at[i], weights.at[i], sums[pixel].at[i]);
        }
    }
}

// How many turns an axis takes. A transposed one goes from the nearest input backwards, so that none
// goes to the gaps between inputs.
int turns_along(const LoopedAxis axis) {
    int reach = (axis.taps - 1) * axis.dilation.value;
    take_from(axis.window_stride, reach);
    return TRANSPOSED ? reach + 1 : axis.taps;
}

// Whether a `turn` meets the input, and if so `at` which element and with which `tap`.
bool meets(const LoopedAxis axis, const int position, const int turn, out int at, out int tap) {
    if (!TRANSPOSED) {
        tap = turn, at = position * axis.window_stride.value - axis.padding + turn * axis.dilation.value;
        return is_within(at, axis.size);
    }
    at = max(position + axis.padding, 0);
    tap = take_from(axis.window_stride, at) + turn * axis.window_stride.value;
    at -= turn;
    return take_from(axis.dilation, tap) == 0 && tap < axis.taps && is_within(at, axis.size) && position + axis.padding >= 0;
}

void main() {
    int image = THREAD_IN_GRID;
    if (image >= a.threads) return;
    channel = 4 * take_from(a.channel_quads, image);
    count = a.result.columns - channel;
    first_pixel = PIXELS * take_from(a.runs, image);
    const int first_row = image * a.target_width + first_pixel;
    int turn[AXES];
    UNROLLED for (int axis = AXES - 1; axis >= 0; axis--) position[axis] = take_from(a.axes[axis].outputs, image), turn[axis] = 0;
    UNROLLED for (int i = 0; i < 4; i++) {
        int source = channel + min(i, count - 1);
        if (MULTIPLIED) take_from(a.multiplier, source);
        sources[i] = source * a.channel_stride;
    }
    UNROLLED for (int pixel = 0; pixel < PIXELS; pixel++) sums[pixel] = NO_QUAD;

    ROLLED for (int first = 0; IS_USUAL && first < a.axes[0].taps; first += LINES) {
        UNROLLED for (int i = 0; i < LINES; i++) {
            const int line = first + i;
            int at, tap;
            const bool exists = meets(a.axes[0], position[0], line, at, tap) && line < a.axes[0].taps;
            add_line(image * a.image_stride + at * a.axes[0].stride, line, exists);
        }
    }
    // Otherwise the turns of the other axes count up as an odometer does.
    ROLLED for (bool carries = IS_USUAL; !carries;) {
        int offset = image * a.image_stride, line = 0;
        bool counts = true;
        UNROLLED for (int axis = 0; axis < AXES; axis++) {
            int at, tap;
            counts = meets(a.axes[axis], position[axis], turn[axis], at, tap) && counts;
            offset += at * a.axes[axis].stride, line = line * a.axes[axis].taps + tap;
        }
        if (counts) add_line(offset, line, true);
        carries = true;
        UNROLLED for (int axis = AXES - 1; axis >= 0; axis--) {
            turn[axis] += int(carries);
            carries = carries && turn[axis] >= turns_along(a.axes[axis]);
            if (carries) turn[axis] = 0;
        }
    }

    // The sums move down a place each time, so that the epilogue's code is there once.
    ROLLED for (int pixel = 0; pixel < min(PIXELS, a.target_width - first_pixel); pixel++) {
        finish(false, fetch(false, first_row + pixel, channel, count), Sum, sums[0]);
        UNROLLED for (int i = 1; i < PIXELS; i++) sums[i - 1] = sums[i];
    }
}
