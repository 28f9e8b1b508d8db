// The course of a block of both GEMM shaders, which define what it calls.
//
// It computes one tile of the result, stepping along K. While it multiplies one step's operands out of
// LDS, the next step's are on their way into registers. LDS holds only one step, which leaves room
// for more blocks. Results leave through it too, PASS_ROWS at a time, so that stores coalesce.

const int ROW_QUADS = TILE_N / 4, STORE_TURNS = TURNS_FOR(PASS_ROWS, ROW_QUADS);
// The rows whose operands are on their way at once, as far as registers allow.
const int MOST_AT_ONCE = OPERANDS <= (TILE_M * TILE_N < 128 * 128 ? 3 : 1) ? 4 : OPERANDS <= 5 ? 2 : 1;
const int AT_ONCE = STORE_TURNS < MOST_AT_ONCE ? STORE_TURNS : MOST_AT_ONCE;
// A small tile fetches the epilogue's operands with those of its first step, and so waits once less.
const int PASSES = TILE_M / PASS_ROWS;
const bool FETCHES_EARLY = PASSES * STORE_TURNS <= 2 && MOST_AT_ONCE > 1;
const int PENDING = FETCHES_EARLY ? PASSES * AT_ONCE : AT_ONCE;
Pending pending[PENDING];

// This thread's first column of the output, and how many there are from it on.
int own_column() { return product.of[3] + first_column + 4 * item_among(ROW_QUADS); }
int columns_left() { return a.n - first_column - 4 * item_among(ROW_QUADS); }
bool stores_whole() { return GRID_ROWS == 1 && is_whole(own_column(), columns_left()); }

// The output's row for this thread's line of a pass, or -1.
int row_for(const int top, const int turn) {
    const int row = top + line_in(turn, ROW_QUADS);
    return has_line(turn, PASS_ROWS, ROW_QUADS) && row < a.m ? target_row(row) : -1;
}

// With a branch around it, each load would be waited for before the next began.
void fetch_rows(const int top, const int turn) {
    UNROLLED for (int i = 0; i < PENDING; i++) {
        pending[i] = fetch(true, max(row_for(top + i / AT_ONCE * PASS_ROWS, turn + i % AT_ONCE), 0), own_column(), 4);
    }
}

void store_rows(const int top) {
    const int quad = item_among(ROW_QUADS), column = own_column(), count = columns_left();
    if (stores_whole()) {
        ROLLED for (int turn = 0; turn < STORE_TURNS; turn += AT_ONCE) {
            if (!FETCHES_EARLY) fetch_rows(top, turn);
            UNROLLED for (int i = 0; i < AT_ONCE; i++) {
                if (row_for(top, turn + i) >= 0) finish(true, pending[i], Sum, finished_sums(line_in(turn + i, ROW_QUADS), quad));
            }
        }
    } else if (GRID_ROWS > 1 && count > 0) {
        UNROLLED for (int turn = 0; turn < STORE_TURNS; turn++) {
            const int row = row_for(top, turn);
            const Address partial = place(Sum, a.partials, GRID_ROW * a.split_stride + row * a.result.columns + column);
            if (row >= 0) store_quad(Sum, partial, 1, count, pack(Sum, finished_sums(line_in(turn, ROW_QUADS), quad)));
        }
    } else if (count > 0) {
        ROLLED for (int turn = 0; turn < STORE_TURNS; turn++) {
            const int row = row_for(top, turn);
            if (row >= 0) finish(false, fetch(false, row, column, count), Sum, finished_sums(line_in(turn, ROW_QUADS), quad));
        }
    }
}

void main() {
    find_tile();
    start();
    int k = k_start;
    fetch_step(k);
    if (FETCHES_EARLY && stores_whole()) fetch_rows(first_row, 0);
    deliver();
    // A step is delivered in the turn that fetches it. What a compiler carries around a loop it may copy, and so wait for.
    ROLLED do {
        fetch_step(k += TILE_K);
        barrier();
        add_products();
        barrier();
        deliver();
    } while (k < k_end);
    ROLLED for (int pass = 0; pass < PASSES; pass++) {
        barrier();
        write_rows(pass);
        barrier();
        store_rows(first_row + pass * PASS_ROWS);
        if (PENDING > AT_ONCE) pending[0] = pending[PENDING - 1];
    }
}
