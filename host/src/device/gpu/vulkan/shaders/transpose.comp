// A copy whose two sides are contiguous along different axes. Tiles turn in LDS, so that both the
// reads and the writes coalesce.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) Type Element = U32;

ARGUMENTS {
    Part part;
    Address source, target;
    // The input is contiguous along rows, and the output along columns.
    int rows, columns;
    int source_column_stride, target_row_stride;
    Divisor column_tiles, row_tiles;
    Walk2 planes;
} a;

LOCATOR(locate_plane, a.planes)

const int SIDE = 32, WORDS = IS_LONG(Element) ? 2 : 1;
shared uint tile[SIDE * (SIDE + 1) * WORDS];

int slot(const int line, const int along, const int word) { return (word * SIDE + line) * (SIDE + 1) + along; }

void main() {
    int block = BLOCK;
    const int first_column = take_from(a.column_tiles, block) * SIDE, first_row = take_from(a.row_tiles, block) * SIDE;
    const Offsets plane = locate_plane(block);
    const int along = THREAD % SIDE;
    UNROLLED for (int turn = 0; turn < SIDE; turn += THREADS / SIDE) {
        const int line = THREAD / SIDE + turn, row = first_row + along, column = first_column + line;
        if (row >= a.rows || column >= a.columns) continue;
        const Bits bits = load_bits(Element, a.source, plane.of[0] + column * a.source_column_stride + row);
        UNROLLED for (int word = 0; word < WORDS; word++) tile[slot(line, along, word)] = bits[word];
    }
    barrier();
    UNROLLED for (int turn = 0; turn < SIDE; turn += THREADS / SIDE) {
        const int line = THREAD / SIDE + turn, row = first_row + line, column = first_column + along;
        if (row >= a.rows || column >= a.columns) continue;
        const Bits bits = Bits(tile[slot(along, line, 0)], tile[slot(along, line, WORDS - 1)]);
        store_bits(Element, a.target, plane.of[1] + row * a.target_row_stride + column, bits);
    }
}
