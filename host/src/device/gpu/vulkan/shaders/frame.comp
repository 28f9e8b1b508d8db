// Crops, converts and scales a camera frame, a pixel of the result to a thread.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

// Unless the pixels are RGB.
GIVEN(0) bool YCBCR = false;

ARGUMENTS {
    Part part;
    Address bytes, crop, target;
    Fault fault;
    // Each pair is across and then down.
    ivec2 size, sides;
    // Of bytes that their crop describes, in the place of the planes.
    int byte_count, stride;
    int first, pitch, step, colour_step, chroma, chroma_pitch;
    int crop_length, crop_stride;
    // The border's grey, or -1 to stretch the crop.
    int letterbox;
    int chroma_shift, is_blue_first, longest_side;
    vec4 to_rgb[3];
} a;

// As the core's `Planes`.
struct Planes {
    int first, pitch, step, colour_step, chroma, chroma_pitch;
};

float byte_at(const int offset) { return load_bits(U8, a.bytes, offset).x; }

vec3 colour_at(const Planes p, const int row, const int column) {
    const int pixel = p.first + row * p.pitch + column * p.step;
    const int cb = p.chroma + (row >> a.chroma_shift) * p.chroma_pitch + (column & ~1) * p.step;
    const vec4 yuv = YCBCR ? vec4(byte_at(pixel), byte_at(cb), byte_at(cb + p.step), 1) : vec4(0);
    vec3 colour;
    UNROLLED for (int channel = 0; channel < 3; channel++) {
        colour[channel] = YCBCR ? clamp(dot(a.to_rgb[channel], yuv), 0, 255)
                                : byte_at(pixel + (a.is_blue_first != 0 ? 2 - channel : channel) * p.colour_step);
    }
    return colour;
}

int crop_number(const int at) { return load_int(a.crop, at * a.crop_stride); }

// Reads the planes that follow the crop, if they hold its `last` pixel within the bytes.
bool read_planes(out Planes p, const ivec2 last) {
    p = Planes(crop_number(4), crop_number(5), crop_number(6), 1, crop_number(7), crop_number(8));
    const int64_t own = p.first + int64_t(last.y) * p.pitch + int64_t(last.x) * p.step + (YCBCR ? 0 : 2);
    const int64_t cr = p.chroma + int64_t(last.y >> a.chroma_shift) * p.chroma_pitch + int64_t(last.x | 1) * p.step;
    const bool is_negative = (p.first | p.pitch | p.step | p.chroma | p.chroma_pitch) < 0;
    const int64_t furthest = is_negative ? -1l : YCBCR && cr > own ? cr : own;
    if (furthest < 0 || furthest >= a.byte_count) {
        raise_fault(a.fault, furthest, a.byte_count);
        return false;
    }
    const int by = a.stride;
    p = Planes(p.first * by, p.pitch * by, p.step * by, by, p.chroma * by, p.chroma_pitch * by);
    return true;
}

vec3 blend(const vec3 x, const vec3 y, const float share) { return x + (y - x) * share; }

bool is_in_frame(const int start, const int side, const int bound) {
    const int64_t last = int64_t(start) + side - 1;
    if (start >= 0 && side > 0 && last < bound) return true;
    raise_fault(a.fault, start < 0 ? start : side <= 0 ? side - 1l : last, bound);
    return false;
}

int fitted_side(const int side, const int to, const int from) { return max((2 * side * to + from) / (2 * from), 1); }

void main() {
    const int pixel = THREAD_IN_GRID;
    if (pixel >= a.size.x * a.size.y) return;
    ivec2 start = ivec2(0), side = a.sides;
    if (a.crop_length > 0) {
        start = ivec2(crop_number(0), crop_number(1));
        side = ivec2(crop_number(2), crop_number(3));
    }
    const ivec2 bounds = min(a.sides, a.longest_side);
    if (!is_in_frame(start.x, side.x, bounds.x) || !is_in_frame(start.y, side.y, bounds.y)) return;
    Planes p = Planes(a.first, a.pitch, a.step, a.colour_step, a.chroma, a.chroma_pitch);
    if (a.crop_length > 4 && !read_planes(p, start + side - 1)) return;
    // The part of the result that the crop fills.
    ivec2 fitted = a.size;
    if (a.letterbox >= 0) {
        if (side.x * a.size.y >= side.y * a.size.x) fitted.y = fitted_side(side.y, a.size.x, side.x);
        else fitted.x = fitted_side(side.x, a.size.y, side.y);
    }

    const ivec2 at = ivec2(pixel % a.size.x, pixel / a.size.x) - (a.size - fitted) / 2;
    vec3 colour = vec3(a.letterbox);
    if (is_within(at.x, fitted.x) && is_within(at.y, fitted.y)) {
        // The pixels on either side of the result's centre, and the share of the second.
        const ivec2 centre = max((2 * at + 1) * side - fitted, 0), before = centre / (2 * fitted);
        const ivec2 first = start + min(before, side - 1), second = start + min(before + 1, side - 1);
        const vec2 share = vec2(centre % (2 * fitted)) / vec2(2 * fitted);
        colour = blend(blend(colour_at(p, first.y, first.x), colour_at(p, first.y, second.x), share.x),
                       blend(colour_at(p, second.y, first.x), colour_at(p, second.y, second.x), share.x), share.y);
    }
    UNROLLED for (int channel = 0; channel < 3; channel++) store_float(a.target, 3 * pixel + channel, colour[channel]);
}
