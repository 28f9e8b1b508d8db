// Sliding reductions, written channels last. A thread makes four channels of one pixel. The largest
// element of a window is its first NaN, if it has any.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "reduction.glsl"

GIVEN(0) Type Output = F32;
GIVEN(1) int RANK = 2;

struct PoolAxis {
    Divisor outputs, taps;
    int size, stride, window_stride, dilation, padding;
    // Taps from `first_counted` up to `end_counted` count towards an average.
    int first_counted, end_counted;
};

ARGUMENTS {
    Part part;
    Address source, target;
    int threads, channels;
    Divisor channel_quads;
    int target_pixel_stride, image_stride, channel_stride, window_taps;
    PoolAxis axes[RANK];  // From the innermost.
} a;

void main() {
    int image = THREAD_IN_GRID;
    if (image >= a.threads) return;
    const int channel = 4 * take_from(a.channel_quads, image), count = a.channels - channel;
    const Address target = place(Output, a.target, image * a.target_pixel_stride + channel);
    int origin[RANK];
    UNROLLED for (int i = 0; i < RANK; i++) {
        origin[i] = take_from(a.axes[i].outputs, image) * a.axes[i].window_stride - a.axes[i].padding;
    }

    Quad values = NO_QUAD;
    ivec4 places = ivec4(-1);
    int counted = 0;
    for (int tap = 0; tap < a.window_taps; tap++) {
        int rest = tap, offset = image * a.image_stride + channel * a.channel_stride, position = 0, positions = 1;
        bool inside = true, counts = true;
        UNROLLED for (int i = 0; i < RANK; i++) {
            const PoolAxis axis = a.axes[i];
            const int at = origin[i] + take_from(axis.taps, rest) * axis.dilation;
            inside = inside && is_within(at, axis.size);
            counts = counts && at >= axis.first_counted && at < axis.end_counted;
            offset += at * axis.stride;
            position += at * positions;
            positions *= axis.size;
        }
        counted += int(counts);
        if (!inside) continue;
        Quad quad = wide(Element, load_quad(Element, place(Element, a.source, offset), a.channel_stride, count));
        UNROLLED for (int i = 0; i < 4; i++) {
            const Number x = quad.at[i], best = values.at[i];
            if (KIND_Sum || KIND_Mean) {
                values.at[i] = Add(Element, best, x);
            } else if (places[i] < 0 || is_less(Element, best, x) || (is_nan(Element, x) && !is_nan(Element, best))) {
                values.at[i] = x;
                places[i] = position;
            }
        }
    }

    UNROLLED for (int i = 0; i < 4; i++) {
        if (KIND_Mean) values.at[i] = mean(Element, values.at[i], max(counted, 1));
        if (KIND_Max && places[i] < 0) values.at[i] = neutral();
        if (KIND_ArgMax) values.at[i] = number(places[i]);
    }
    store_quad(Output, target, 1, count, narrow(Output, KIND_ArgMax ? I32 : Element, values));
}
