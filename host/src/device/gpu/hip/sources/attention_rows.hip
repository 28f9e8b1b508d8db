// Attention of any head size, a block to a query and COLUMNS of its output. Also the faster kernel for
// the single query of a decoder's step.
//
// Given: the parameters of AttentionArguments.

using Arguments = AttentionArguments<Element, Mask, Sink, BOUNDED, CAPPED, HIDING>;
using Real = Wide<Element>;

// LANES threads share each key and its value. Each such team keeps a softmax of its own until the
// end, so that no barrier holds up the loads, and has TURNS keys and values on their way at once.
constexpr int LANES = 16, COLUMNS = 4 * LANES, TEAMS = BLOCK / LANES, TURNS = sizeof(Element) == 2 ? 8 : 4;

// A quad of each of a team's rows from `first` on. Rows from `end` on repeat the last, since a branch
// around each load would make it wait for the one before.
DEVICE void load_turns(const Arguments& a, int matrix, const Arguments::Head& head, int first, int end,
                       int column, int columns, Quad<Element> (&quads)[TURNS]) {
    const auto strides = a.strides[matrix];
    const Element* const top = a.starts[matrix] + head.of[matrix] + column * strides.column;
    const auto row = [&](int turn) { return top + smaller(first + turn * TEAMS, end - 1) * strides.row; };
    if (strides.row % 4 == 0 && is_whole_quad(top, strides.column, columns - column)) {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) quads[turn] = load_aligned(row(turn));
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) quads[turn].at[i] = Element{};
        if (column + i >= columns) continue;
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) quads[turn].at[i] = row(turn)[i * strides.column];
    }
}

KERNEL(BLOCK)(const Arguments a) {
    const Team lanes = {LANES, 1}, same_columns = {TEAMS, LANES};
    int number = blockIdx.x;
    const int query = a.query_tiles.take_from(number);
    const auto head = a.heads.locate(number);
    const int column = blockIdx.y * COLUMNS + 4 * lanes.member();

    const KeyRange keys = a.seen(head, query);
    bool attends = false;
    RunningSoftmax<Real> softmax;
    Quad<Real> sums = {};
    for (int start = keys.start; start < keys.end; start += TURNS * TEAMS) {
        const int first = start + same_columns.member();
        Quad<Element> values[TURNS];
        Real scores[TURNS] = {}, highest = -infinity();
        load_turns(a, a.VALUES, head, first, keys.end, column, a.value_head_size, values);
        for (int at = 4 * lanes.member(); at < a.head_size; at += COLUMNS) {
            Quad<Element> rows[TURNS];
            load_turns(a, a.KEYS, head, first, keys.end, at, a.head_size, rows);
            const auto left = converted<Real>(a.quad(a.QUERIES, head, query, a.query_count, at, a.head_size));
#pragma unroll
            for (int turn = 0; turn < TURNS; turn++) {
                const auto right = converted<Real>(rows[turn]);
#pragma unroll
                for (int i = 0; i < 4; i++) scores[turn] = multiply_add(left.at[i], right.at[i], scores[turn]);
            }
        }
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            const Real product = lanes.reduce(scores[turn], Plus{});
            scores[turn] = a.score(head, query, keys, first + turn * TEAMS, product, attends);
            highest = op::Max(highest, scores[turn]);
        }
        const Real decay = softmax.raise(highest);
#pragma unroll
        for (int i = 0; i < 4; i++) sums.at[i] *= decay;
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            const Real weight = softmax.weigh(scores[turn]);
            const auto row = converted<Real>(first + turn * TEAMS < keys.end ? values[turn] : Quad<Element>{});
#pragma unroll
            for (int i = 0; i < 4; i++) sums.at[i] = multiply_add(weight, row.at[i], sums.at[i]);
        }
    }

    const Real decay = softmax.raise(same_columns.reduce(softmax.peak, Largest{}));
    if (a.MAY_BLIND) attends = same_columns.reduce(Real(attends), Largest{}) > 0;
    const Real divisor = a.divisor(head, query, same_columns.reduce(softmax.total, Plus{}), softmax.peak, attends);
#pragma unroll
    for (int i = 0; i < 4; i++) sums.at[i] = same_columns.reduce(sums.at[i] * decay, Plus{});
    if (same_columns.member() == 0) a.store(head, query, column, sums, divisor);
}
