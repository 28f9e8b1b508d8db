// RoiAlign and MaxRoiPool, written channels last. A thread makes one channel of one bin.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) Type Element = F32;
GIVEN(1) Type Corner = F32;

const int MEAN_OF_SAMPLES = 0, MAX_OF_SAMPLES = 1, MAX_OF_ELEMENTS = 2;

struct BinnedAxis { Divisor bins; int size, stride; };

ARGUMENTS {
    Part part;
    Address source, regions, owners, target;
    Fault fault;
    int threads, mode, half_pixel, samples, most_samples;
    float scale;
    Divisor channels;
    int images, image_stride, channel_stride;
    int region_stride, corner_stride, owner_stride;
    BinnedAxis axes[2];  // Across, and then down.
} a;

// One bin of a region, along one axis.
struct Side { float origin, extent, bin; int size, stride, samples; };

// The two neighbours of a sample along one axis.
struct Neighbours { bool inside; ivec2 offsets; Real2 weights; };

// NaN gives `least`.
float at_least(const float x, const float least) { return x > least ? x : least; }
float away_from_zero(const float x) { return trunc(x) + (abs(x - trunc(x)) >= 0.5 ? sign(x) : 0); }

// A size above 2^24 may round up as a float, so here and below the integer is bounded too.
int edge(const Side side, const float distance) { return min(int(min(at_least(side.origin + distance, 0), side.size)), side.size); }

Neighbours neighbours_of(const Side side, const int sample_number) {
    precise const float where = side.origin + side.bin * side.extent + Div((sample_number + 0.5) * side.extent, side.samples);
    const float kept = at_least(where < side.size - 1 ? where : side.size - 1, 0);
    const int low = min(int(kept), side.size - 1);
    const Real fraction = kept - low;
    const bool inside = side.size > 0 && where >= -1 && where <= side.size;
    return Neighbours(inside, ivec2(low, min(low + 1, side.size - 1)) * side.stride, Real2(1 - fraction, fraction));
}

Side side_of(const int region, const int axis, const int bin) {
    const Address corners = place(Corner, a.regions, region * a.region_stride + axis * a.corner_stride);
    precise const float start = to_f32(Corner, load(Corner, corners, 0)) * a.scale;
    precise const float end = to_f32(Corner, load(Corner, corners, 2 * a.corner_stride)) * a.scale;
    precise float origin = a.half_pixel != 0 ? start - 0.5 : start, whole = a.half_pixel != 0 ? end - start : at_least(end - start, 1);
    if (a.mode == MAX_OF_ELEMENTS) origin = away_from_zero(start), whole = at_least(away_from_zero(end) - origin + 1, 1);
    const float extent = Div(whole, a.axes[axis].bins.value);
    const int samples = a.samples > 0 ? a.samples : int(min(at_least(ceil(extent), 0), a.most_samples));
    return Side(origin, extent, bin, a.axes[axis].size, a.axes[axis].stride, samples);
}

Real over_elements(const Address image, const Side across, const Side down) {
    const ivec2 first = ivec2(edge(across, floor(across.bin * across.extent)), edge(down, floor(down.bin * down.extent)));
    const ivec2 end = ivec2(edge(across, ceil((across.bin + 1) * across.extent)), edge(down, ceil((down.bin + 1) * down.extent)));
    Real peak = -INFINITY;
    for (int y = first.y; y < end.y; y++) {
        for (int x = first.x; x < end.x; x++) peak = Max(peak, load_real(Element, image, y * down.stride + x * across.stride));
    }
    return all(lessThan(first, end)) ? peak : 0;
}

Real over_samples(const Address image, const Side across, const Side down) {
    Real peak = -INFINITY, sum = 0;
    for (int row = 0; row < down.samples; row++) {
        const Neighbours y = neighbours_of(down, row);
        for (int column = 0; column < across.samples; column++) {
            const Neighbours x = neighbours_of(across, column);
            UNROLLED for (int i = 0; i < 4; i++) {
                const Real weight = y.weights[i / 2] * x.weights[i % 2];
                // A neighbour of no weight would make NaN of an infinity.
                const bool counts = y.inside && x.inside && weight != 0;
                const Real term = counts ? weight * load_real(Element, image, y.offsets[i / 2] + x.offsets[i % 2]) : 0;
                peak = Max(peak, term);
                sum += term;
            }
        }
    }
    const int count = down.samples * across.samples;
    return count == 0 ? 0 : a.mode == MAX_OF_SAMPLES ? peak : sum / count;
}

void main() {
    int region = THREAD_IN_GRID;
    if (region >= a.threads) return;
    const int channel = take_from(a.channels, region);
    const int column = take_from(a.axes[0].bins, region), row = take_from(a.axes[1].bins, region);
    const int64_t owner = load_long(a.owners, region * a.owner_stride);
    if (owner < 0 || owner >= a.images) {
        raise_fault(a.fault, owner, a.images);
        return;
    }
    const Address image = place(Element, a.source, int(owner) * a.image_stride + channel * a.channel_stride);
    const Side across = side_of(region, 0, column), down = side_of(region, 1, row);
    const Real result = a.mode == MAX_OF_ELEMENTS ? over_elements(image, across, down) : over_samples(image, across, down);
    store_real(Element, a.target, THREAD_IN_GRID, result);
}
