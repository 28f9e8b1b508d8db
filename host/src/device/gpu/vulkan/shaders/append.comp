// Adds rows to a KV cache. A block has some columns of one head, and the grid's rows share out its rows.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) Type Element = U32;

const int CACHE = 0, NEW = 1, HELD = 2, DROPPED = 3, TARGET = 4;
WALK_TYPE(Walk5, 5);

ARGUMENTS {
    Part part;
    Address cache, added, held, dropped, target;
    Strides cache_strides, added_strides;
    int cache_rows, added_rows, rows, width;
    Divisor column_blocks;
    Walk5 heads;
} a;

LOCATOR(locate_head, a.heads)

const int COLUMNS = 16, ROWS = THREADS / COLUMNS, AT_ONCE = 4;

void main() {
    int block = BLOCK;
    const int column = take_from(a.column_blocks, block) * COLUMNS + THREAD % COLUMNS;
    const Offsets head = locate_head(block);
    const int held = count_up_to(load_long(a.held, head.of[HELD]), a.cache_rows), all = held + a.added_rows;
    const int dropped = count_up_to(load_long(a.dropped, head.of[DROPPED]), all);
    const bool is_in_place = a.cache == a.target && a.cache_rows > 0;
    // Rows that move up in place must do so in order, so one block moves them all.
    const bool is_ordered = is_in_place && dropped > 0;
    if (is_ordered && GRID_ROW > 0) return;
    const int start = is_in_place && !is_ordered ? held : 0, end = is_in_place ? min(all - dropped, a.rows) : a.rows;
    const int stride = (is_ordered ? 1 : GRID_ROWS) * ROWS * AT_ONCE;

    for (int first = start + GRID_ROW * ROWS * AT_ONCE; first < end; first += stride) {
        Quad elements = NO_QUAD;
        UNROLLED for (int turn = 0; turn < AT_ONCE; turn++) {
            const int row = first + turn * ROWS + THREAD / COLUMNS + dropped;
            if (column >= a.width || row >= all) continue;
            const int offset = row < held ? head.of[CACHE] + row * a.cache_strides.row + column * a.cache_strides.column
                                          : head.of[NEW] + (row - held) * a.added_strides.row + column * a.added_strides.column;
            elements.at[turn] = load_bits(Element, row < held ? a.cache : a.added, offset);
        }
        if (is_ordered) {
            groupMemoryBarrier();
            barrier();
        }
        UNROLLED for (int turn = 0; turn < AT_ONCE; turn++) {
            const int row = first + turn * ROWS + THREAD / COLUMNS;
            if (column >= a.width || row >= end) continue;
            store_bits(Element, a.target, head.of[TARGET] + row * a.width + column, elements.at[turn]);
        }
    }
}
