// Crops, converts and scales a camera frame, a pixel of the result to a thread.
//
// Given: the flag YCBCR, unless the pixels are RGB.

// As the core's `Planes`.
struct Planes {
    int first, pitch, step, colour_step, chroma, chroma_pitch;
};

struct Arguments {
    const u8* bytes;
    const int* crop;
    float* output;
    Fault fault;
    // Each pair is across and then down.
    int size[2], sides[2];
    // Of bytes that their crop describes, in the place of `planes`.
    int length, stride;
    Planes planes;
    int crop_length, crop_stride;
    // The border's grey, or -1 to stretch the crop.
    int letterbox;
    int chroma_shift, is_blue_first, longest_side;
    float to_rgb[3][4];
};

struct Colour {
    float of[3];
};

DEVICE Colour colour_at(const Arguments& a, const Planes& p, int row, int column) {
    const u8* pixel = a.bytes + (p.first + row * p.pitch + column * p.step);
    Colour colour;
#pragma unroll
    for (int channel = 0; channel < 3; channel++) {
        if (YCBCR) {
            const u8* cb = a.bytes + (p.chroma + (row >> a.chroma_shift) * p.chroma_pitch + (column & ~1) * p.step);
            const float* factors = a.to_rgb[channel];
            const float value = factors[0] * *pixel + factors[1] * cb[0] + factors[2] * cb[p.step] + factors[3];
            colour.of[channel] = fminf(fmaxf(value, 0.0f), 255.0f);
        } else {
            colour.of[channel] = pixel[(a.is_blue_first ? 2 - channel : channel) * p.colour_step];
        }
    }
    return colour;
}

DEVICE int crop_number(const Arguments& a, int at) { return a.crop[at * a.crop_stride]; }

// Reads the planes that follow the crop, if they hold its last `row` and `column` within the bytes.
DEVICE bool read_planes(const Arguments& a, Planes& p, int row, int column) {
    p = {crop_number(a, 4), crop_number(a, 5), crop_number(a, 6), 1, crop_number(a, 7), crop_number(a, 8)};
    const i64 own = p.first + i64(row) * p.pitch + i64(column) * p.step + (YCBCR ? 0 : 2);
    const i64 cr = p.chroma + i64(row >> a.chroma_shift) * p.chroma_pitch + i64(column | 1) * p.step;
    const bool is_negative = (p.first | p.pitch | p.step | p.chroma | p.chroma_pitch) < 0;
    const i64 last = is_negative ? -1 : YCBCR && cr > own ? cr : own;
    if (last < 0 || last >= a.length) {
        a.fault.raise(last, a.length);
        return false;
    }
    const int by = a.stride;
    p = {p.first * by, p.pitch * by, p.step * by, by, p.chroma * by, p.chroma_pitch * by};
    return true;
}

DEVICE Colour blend(Colour a, Colour b, float share) {
#pragma unroll
    for (int channel = 0; channel < 3; channel++) a.of[channel] += (b.of[channel] - a.of[channel]) * share;
    return a;
}

// The crop along one axis, and the part of the result that it fills.
struct Span {
    int start, side, fitted;

    DEVICE bool is_within(int bound, Fault fault) const {
        const i64 last = i64(start) + side - 1;
        if (start >= 0 && side > 0 && last < bound) return true;
        fault.raise(start < 0 ? start : side <= 0 ? side - i64(1) : last, bound);
        return false;
    }

    DEVICE int scaled(int to, int from) const {
        const int rounded = (2 * side * to + from) / (2 * from);
        return rounded < 1 ? 1 : rounded;
    }
};

// The two pixels on either side of a result's centre, and the share of the second.
struct Taps {
    int first, second;
    float share;
    bool is_border;

    DEVICE Taps(Span span, int size, int at) {
        at -= (size - span.fitted) / 2;
        is_border = at < 0 || at >= span.fitted;
        const int twice_fitted = 2 * span.fitted, unclamped = (2 * at + 1) * span.side - span.fitted;
        const int centre = unclamped < 0 ? 0 : unclamped;
        first = span.start + smaller(centre / twice_fitted, span.side - 1);
        second = span.start + smaller(centre / twice_fitted + 1, span.side - 1);
        share = float(centre % twice_fitted) / float(twice_fitted);
    }
};

KERNEL(BLOCK)(const Arguments a) {
    const int number = thread_in_grid(), width = a.size[0], height = a.size[1];
    if (number >= width * height) return;
    Span across = {0, a.sides[0], width}, down = {0, a.sides[1], height};
    if (a.crop_length > 0) {
        across = {crop_number(a, 0), crop_number(a, 2), width};
        down = {crop_number(a, 1), crop_number(a, 3), height};
    }
    if (!across.is_within(smaller(a.sides[0], a.longest_side), a.fault)) return;
    if (!down.is_within(smaller(a.sides[1], a.longest_side), a.fault)) return;
    Planes p = a.planes;
    if (a.crop_length > 4 && !read_planes(a, p, down.start + down.side - 1, across.start + across.side - 1)) return;
    if (a.letterbox >= 0) {
        if (across.side * height >= down.side * width) down.fitted = down.scaled(width, across.side);
        else across.fitted = across.scaled(height, down.side);
    }

    const Taps x(across, width, number % width), y(down, height, number / width);
    const float grey = a.letterbox;
    Colour colour = {{grey, grey, grey}};
    if (!x.is_border && !y.is_border) {
        colour = blend(blend(colour_at(a, p, y.first, x.first), colour_at(a, p, y.first, x.second), x.share),
                       blend(colour_at(a, p, y.second, x.first), colour_at(a, p, y.second, x.second), x.share), y.share);
    }
#pragma unroll
    for (int channel = 0; channel < 3; channel++) a.output[3 * number + channel] = colour.of[channel];
}
