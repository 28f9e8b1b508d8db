// Reads images at the points of a grid, written channels last. A thread makes four channels.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "interpolation.glsl"

GIVEN(0) Type Coordinate = F32;

// What the grid's -1 and 1 stand for. Otherwise it counts elements.
const int EDGES = 0, CENTERS = 1;

ARGUMENTS {
    Part part;
    Address source, grid, target;
    int threads, channels, units, coordinate_stride;
    Divisor channel_quads;
    Interpolator interpolator;
    Axis axes[AXES];  // From the innermost, as the coordinates are.
    // The image and the coordinates of each point.
    Walk2 points;
} a;

LOCATOR(locate_point, a.points)

void main() {
    int point = THREAD_IN_GRID;
    if (point >= a.threads) return;
    const int channel = 4 * take_from(a.channel_quads, point), count = a.channels - channel;
    const Offsets offsets = locate_point(point);
    UNROLLED for (int i = 0; i < AXES; i++) {
        const float size = a.axes[i].size;
        precise float where = to_f32(Coordinate, load(Coordinate, a.grid, offsets.of[1] + i * a.coordinate_stride));
        if (a.units == EDGES) where = ((where + 1) * size - 1) * 0.5;
        if (a.units == CENTERS) where = (where + 1) * 0.5 * (size - 1);
        probes[i] = Probe(within_reach(where), 1, a.axes[i].size, a.axes[i].stride);
    }
    const Address image = place(Element, a.source, offsets.of[0] + channel * a.interpolator.column_stride);
    store_quad(Element, place(Element, a.target, point * a.channels + channel), 1, count, interpolate(a.interpolator, image, count));
}
