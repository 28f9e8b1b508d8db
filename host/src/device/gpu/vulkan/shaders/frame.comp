// Crops, converts and scales a camera frame, a pixel of the result to a thread.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

// For NV12.
GIVEN(0) bool PLANAR = false;

ARGUMENTS {
    Address bytes, crop, target, fault;
    // Each pair is across and then down.
    ivec2 size, bounds;
    // The border's grey, or -1 to stretch the crop.
    int letterbox;
    int first_channel, channel_stride, column_stride, row_stride, crop_stride, chroma_start;
    vec4 to_rgb[3];
} a;

float byte_at(const int offset) { return load_bits(U8, a.bytes, offset).x; }

vec3 colour_at(const int row, const int column) {
    const int pixel = row * a.row_stride + column * a.column_stride;
    const int chroma = (a.chroma_start + row / 2) * a.row_stride + (column & ~1) * a.column_stride;
    const vec4 yuv = PLANAR ? vec4(byte_at(pixel), byte_at(chroma), byte_at(chroma + a.column_stride), 1) : vec4(0);
    vec3 colour;
    UNROLLED for (int channel = 0; channel < 3; channel++) {
        colour[channel] = PLANAR ? clamp(dot(a.to_rgb[channel], yuv), 0, 255)
                                 : byte_at(pixel + a.first_channel + channel * a.channel_stride);
    }
    return colour;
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
    const ivec2 start = ivec2(load_int(a.crop, 0), load_int(a.crop, a.crop_stride));
    const ivec2 side = ivec2(load_int(a.crop, 2 * a.crop_stride), load_int(a.crop, 3 * a.crop_stride));
    if (!is_in_frame(start.x, side.x, a.bounds.x) || !is_in_frame(start.y, side.y, a.bounds.y)) return;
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
        colour = blend(blend(colour_at(first.y, first.x), colour_at(first.y, second.x), share.x),
                       blend(colour_at(second.y, first.x), colour_at(second.y, second.x), share.x), share.y);
    }
    UNROLLED for (int channel = 0; channel < 3; channel++) store_float(a.target, 3 * pixel + channel, colour[channel]);
}
