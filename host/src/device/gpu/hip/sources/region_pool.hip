// RoiAlign and MaxRoiPool, written channels last. A thread makes one channel of one bin.
//
// Given: the types Element and Corner.

enum Mode { MEAN_OF_SAMPLES, MAX_OF_SAMPLES, MAX_OF_ELEMENTS };

struct Arguments {
    const Element* input;
    const Corner* regions;
    const i64* owners;
    Element* output;
    Fault fault;
    int threads, mode, half_pixel, samples, most_samples;
    f32 scale;
    Divisor channels;
    int images, image_stride, channel_stride;
    int region_stride, corner_stride, owner_stride;
    struct {
        Divisor bins;
        int size, stride;
    } axes[2];  // Across, and then down.
};

using Real = Wide<Element>;

// The two neighbours of a sample along one axis.
struct Sample {
    bool inside;
    int offsets[2];
    Real weights[2];
};

// One bin of a region, along one axis.
struct Side {
    f32 origin, length, bin;
    int size, stride, samples;

    // A size above 2^24 may round up as an f32, so here and in `sample` the integer is bounded too.
    DEVICE int edge(f32 distance) const { return smaller(int(fminf(fmaxf(origin + distance, 0), size)), size); }
    DEVICE int first() const { return edge(floorf(bin * length)); }
    DEVICE int end() const { return edge(ceilf((bin + 1) * length)); }

    DEVICE Sample sample(int number) const {
        const f32 place = origin + bin * length + (number + 0.5f) * length / samples;
        const f32 kept = fmaxf(fminf(place, size - 1), 0);
        const int low = smaller(int(kept), size - 1);
        const Real fraction = kept - low;
        const bool inside = size > 0 && place >= -1 && place <= size;
        return {inside, {low * stride, smaller(low + 1, size - 1) * stride}, {1 - fraction, fraction}};
    }
};

DEVICE Side side_of(const Arguments& a, int region, int axis, int bin) {
    const Corner* const corners = a.regions + (region * a.region_stride + axis * a.corner_stride);
    const f32 start = f32(wide(corners[0])) * a.scale, end = f32(wide(corners[2 * a.corner_stride])) * a.scale;
    f32 origin = a.half_pixel ? start - 0.5f : start, extent = a.half_pixel ? end - start : fmaxf(end - start, 1);
    if (a.mode == MAX_OF_ELEMENTS) {
        origin = roundf(start);
        extent = fmaxf(roundf(end) - origin + 1, 1);
    }
    const f32 length = extent / a.axes[axis].bins.value;
    const int samples = a.samples > 0 ? a.samples : int(fminf(fmaxf(ceilf(length), 0), a.most_samples));
    return {origin, length, f32(bin), a.axes[axis].size, a.axes[axis].stride, samples};
}

DEVICE Real over_elements(const Element* image, Side across, Side down) {
    Real peak = -infinity();
    for (int y = down.first(); y < down.end(); y++) {
        for (int x = across.first(); x < across.end(); x++) {
            peak = op::Max(peak, wide(image[y * down.stride + x * across.stride]));
        }
    }
    return down.first() < down.end() && across.first() < across.end() ? peak : 0;
}

DEVICE Real over_samples(const Element* image, Side across, Side down, bool finds_peak) {
    Real peak = -infinity(), sum = 0;
    for (int row = 0; row < down.samples; row++) {
        const Sample y = down.sample(row);
        for (int column = 0; column < across.samples; column++) {
            const Sample x = across.sample(column);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const Real weight = y.weights[i / 2] * x.weights[i % 2];
                // A neighbour of no weight would make NaN of an infinity.
                const bool counts = y.inside && x.inside && weight != 0;
                const Real term = counts ? weight * wide(image[y.offsets[i / 2] + x.offsets[i % 2]]) : 0;
                peak = op::Max(peak, term);
                sum += term;
            }
        }
    }
    const int count = down.samples * across.samples;
    return count == 0 ? 0 : finds_peak ? peak : sum / count;
}

KERNEL(BLOCK)(const Arguments a) {
    int region = thread_in_grid();
    if (region >= a.threads) return;
    const int channel = a.channels.take_from(region);
    const int column = a.axes[0].bins.take_from(region), row = a.axes[1].bins.take_from(region);
    const i64 owner = a.owners[region * a.owner_stride];
    if (owner < 0 || owner >= a.images) {
        a.fault.raise(owner, a.images);
        return;
    }
    const Element* const image = a.input + (int(owner) * a.image_stride + channel * a.channel_stride);
    const Side across = side_of(a, region, 0, column), down = side_of(a, region, 1, row);
    const Real result = a.mode == MAX_OF_ELEMENTS ? over_elements(image, across, down)
                                                  : over_samples(image, across, down, a.mode == MAX_OF_SAMPLES);
    a.output[thread_in_grid()] = narrow<Element>(result);
}
