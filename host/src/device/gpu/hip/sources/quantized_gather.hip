// Picks rows of a block-quantised table, which is packed as the columns of weights. A quad to a thread.
//
// Given: the types Index and Weights.

struct Arguments {
    Weights table;
    const Index* indices;
    f32* output;
    Fault fault;
    int quads, rows, width;
    Divisor row_quads;
    Walk<1> picks;
};

KERNEL(BLOCK)(const Arguments a) {
    int pick = thread_in_grid();
    if (pick >= a.quads) return;
    const int at = 4 * a.row_quads.take_from(pick);
    const int row = checked_index(i64(wide(a.indices[a.picks.locate(pick).of[0]])), a.rows, a.fault);
    store_quad(a.output + (pick * a.width + at), 1, a.width - at, row < 0 ? Quad<f32>{} : a.table.down(at, row));
}
