// Attention of any head size, a block to a query and COLUMNS of its output. Also the faster kernel for
// the single query of a decoder's step.
//
// Given: the parameters of AttentionArguments.

using Arguments = AttentionArguments<Element, Mask, Sink, BOUNDED, CAPPED, HIDING>;
using Real = Wide<Element>;

// LANES threads share each key and its value. Each such team keeps a softmax of its own until the
// end, so that no barrier holds up the loads, and has TURNS keys and values on their way at once. Each
// lane scores only one of those keys.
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

// Sums each turn's `parts` over a team's lanes, and leaves a lane that of its own turn alone. Each
// exchange halves the turns that it has, so there are about as many exchanges as turns.
DEVICE Real sum_of_own_turn(Real (&parts)[TURNS]) {
#pragma unroll
    for (int half = TURNS / 2; half > 0; half /= 2) {
        const bool is_upper = threadIdx.x & half;
#pragma unroll
        for (int turn = 0; turn < half; turn++) {
            const Real lower = parts[turn], upper = parts[turn + half];
            parts[turn] = (is_upper ? upper : lower) + exchange(is_upper ? lower : upper, half);
        }
    }
    return Team{LANES / TURNS, TURNS}.reduce(parts[0], Plus{});
}

// The way back: gives every lane `all` the turns' numbers.
DEVICE void share_own_turn(Real own, Real (&all)[TURNS]) {
    all[0] = own;
#pragma unroll
    for (int half = 1; half < TURNS; half *= 2) {
        const bool is_upper = threadIdx.x & half;
#pragma unroll
        for (int turn = 0; turn < half; turn++) {
            const Real kept = all[turn], other = exchange(kept, half);
            all[turn] = is_upper ? other : kept;
            all[turn + half] = is_upper ? kept : other;
        }
    }
}

// What a team has found for four columns, relative to the block's peak.
struct Share {
    Real sums[4], total, attending;

    DEVICE Share operator+(Share more) const {
#pragma unroll
        for (int i = 0; i < 4; i++) more.sums[i] += sums[i];
        more.total += total;
        more.attending += attending;
        return more;
    }
};

KERNEL(BLOCK)(const Arguments a) {
    const Team lanes = {LANES, 1}, turns = {TURNS, 1}, same_columns = {TEAMS, LANES};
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
        Real products[TURNS] = {}, weights[TURNS];
        load_turns(a, a.VALUES, head, first, keys.end, column, a.value_head_size, values);
        for (int at = 4 * lanes.member(); at < a.head_size; at += COLUMNS) {
            Quad<Element> rows[TURNS];
            load_turns(a, a.KEYS, head, first, keys.end, at, a.head_size, rows);
            const auto left = converted<Real>(a.quad(a.QUERIES, head, query, a.query_count, at, a.head_size));
#pragma unroll
            for (int turn = 0; turn < TURNS; turn++) {
                const auto right = converted<Real>(rows[turn]);
#pragma unroll
                for (int i = 0; i < 4; i++) products[turn] = multiply_add(left.at[i], right.at[i], products[turn]);
            }
        }
        const Real score = a.score(head, query, keys, first + turns.member() * TEAMS, sum_of_own_turn(products), attends);
        const Real decay = softmax.raise(turns.reduce(score, Largest{}));
        share_own_turn(softmax.weigh(score), weights);
#pragma unroll
        for (int i = 0; i < 4; i++) sums.at[i] *= decay;
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            const auto row = converted<Real>(first + turn * TEAMS < keys.end ? values[turn] : Quad<Element>{});
#pragma unroll
            for (int i = 0; i < 4; i++) sums.at[i] = multiply_add(weights[turn], row.at[i], sums.at[i]);
        }
    }

    const Real decay = softmax.raise(same_columns.reduce(softmax.peak, Largest{}));
    Share own = {{}, turns.reduce(softmax.total, Plus{}), turns.reduce(Real(attends), Plus{})};
#pragma unroll
    for (int i = 0; i < 4; i++) own.sums[i] = sums.at[i] * decay;
    const Share all = same_columns.reduce(own, [](Share sum, Share more) { return sum + more; });
    if (same_columns.member() > 0) return;
    const Real divisor = a.divisor(head, query, all.total, softmax.peak, all.attending > 0);
    a.store(head, query, column, {all.sums[0], all.sums[1], all.sums[2], all.sums[3]}, divisor);
}
