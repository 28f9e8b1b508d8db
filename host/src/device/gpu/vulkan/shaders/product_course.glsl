// The course of a block of both GEMM shaders, which define what it calls.
//
// It computes one tile of the result, stepping along K. While it multiplies one step's operands out of
// LDS, the next step's are on their way into registers. Results leave through LDS too, PASS_ROWS at a
// time, so that stores coalesce and the epilogue's code is there once.

const int ROW_QUADS = TILE_N / 4, STORE_TURNS = TURNS_FOR(PASS_ROWS, ROW_QUADS);

// The output's row for this thread's line of a pass, or -1.
int row_for(const int top, const int turn) {
    const int row = top + line_in(turn, ROW_QUADS);
    return has_line(turn, PASS_ROWS, ROW_QUADS) && row < a.m ? target_row(row) : -1;
}

void store_rows(const int top) {
    const int quad = item_among(ROW_QUADS), column = product.of[3] + first_column + 4 * quad;
    const int count = a.n - first_column - 4 * quad;
    if (count <= 0) return;
    if (GRID_ROWS > 1 || !is_whole(column, count)) {
        ROLLED for (int turn = 0; turn < STORE_TURNS; turn++) {
            const int row = row_for(top, turn);
            if (row < 0) continue;
            const Quad sums = finished_sums(line_in(turn, ROW_QUADS), quad);
            const Address partial = place(Sum, a.partials, GRID_ROW * a.split_stride + row * a.result.columns + column);
            if (GRID_ROWS > 1) store_quad(Sum, partial, 1, count, pack(Sum, sums));
            else finish(false, fetch(false, row, column, count), Sum, sums);
        }
        return;
    }
    // The next row's operands are on their way while this one is finished.
    Pending next = fetch(true, max(row_for(top, 0), 0), column, 4);
    ROLLED for (int turn = 0; turn < STORE_TURNS; turn++) {
        const Pending pending = next;
        if (turn + 1 < STORE_TURNS) next = fetch(true, max(row_for(top, turn + 1), 0), column, 4);
        if (row_for(top, turn) >= 0) finish(true, pending, Sum, finished_sums(line_in(turn, ROW_QUADS), quad));
    }
}

void main() {
    find_tile();
    start();
    fetch_step(k_start);
    ROLLED for (int k = k_start, stage = 0; k < k_end; stage ^= STAGES - 1) {
        deliver(stage);
        barrier();
        k += TILE_K;
        if (k < k_end) fetch_step(k);
        add_products(stage);
        if (STAGES == 1) barrier();
    }
    ROLLED for (int pass = 0; pass < TILE_M / PASS_ROWS; pass++) {
        barrier();
        write_rows(pass);
        barrier();
        store_rows(first_row + pass * PASS_ROWS);
    }
}
