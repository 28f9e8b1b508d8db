// Adds rows to a KV cache. A block has some columns of one head, and the grid's rows share out its rows.
//
// Given: the type Element.

enum { CACHE, NEW, HELD, DROPPED, OUTPUT, TENSORS };

struct Arguments {
    const Element* cache;
    const Element* added;
    const i64* held;
    const i64* dropped;
    Element* output;
    struct { int row, column; } cache_strides, added_strides;
    int cache_rows, added_rows, rows, width;
    Divisor column_blocks;
    Walk<TENSORS> heads;
};

constexpr int COLUMNS = 16, ROWS = BLOCK / COLUMNS, TURNS = 4;

KERNEL(BLOCK)(const Arguments a) {
    int number = blockIdx.x;
    const int column = a.column_blocks.take_from(number) * COLUMNS + threadIdx.x % COLUMNS;
    const Offsets<TENSORS> head = a.heads.locate(number);
    const int held = count_up_to(a.held[head.of[HELD]], a.cache_rows), all = held + a.added_rows;
    const int dropped = count_up_to(a.dropped[head.of[DROPPED]], all);
    const bool is_in_place = a.cache == a.output && a.cache_rows > 0;
    // Rows that move up in place must do so in order, so one block moves them all.
    const bool is_ordered = is_in_place && dropped > 0;
    if (is_ordered && blockIdx.y > 0) return;
    const int start = is_in_place && !is_ordered ? held : 0;
    const int end = is_in_place ? smaller(all - dropped, a.rows) : a.rows;
    const int stride = (is_ordered ? 1 : gridDim.y) * ROWS * TURNS;

    for (int first = start + blockIdx.y * ROWS * TURNS; first < end; first += stride) {
        Element elements[TURNS] = {};
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            const int source = first + turn * ROWS + threadIdx.x / COLUMNS + dropped;
            if (column >= a.width || source >= all) continue;
            elements[turn] = source < held
                ? a.cache[head.of[CACHE] + source * a.cache_strides.row + column * a.cache_strides.column]
                : a.added[head.of[NEW] + (source - held) * a.added_strides.row + column * a.added_strides.column];
        }
        if (is_ordered) __syncthreads();
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            const int row = first + turn * ROWS + threadIdx.x / COLUMNS;
            if (column < a.width && row < end) a.output[head.of[OUTPUT] + row * a.width + column] = elements[turn];
        }
    }
}
