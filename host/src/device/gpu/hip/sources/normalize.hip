// Normalises the lines of a dense tensor, a team to a line. The mean is taken out before squares
// are summed, which keeps the variance exact. It is measured from the line's first element, so that
// what all elements share adds no rounding error.
//
// Given: the types Element and Result, and Formula.

struct Arguments {
    const Element* input;
    // Where an operand of the epilogue is not evenly spaced along a line, it is several rows here.
    Elementwise<Formula> result;
    Team team;
    int lines, length, line_rows;
    Divisor row_quads;
    int center;
    f32 epsilon;
};

using Real = Wide<Element>;

// The quads of a line that a thread can hold, with the epilogue's operands for each.
constexpr int HELD = sizeof(Formula::Operands) + sizeof(Quad<Real>) <= 64 ? 4 : 1;

// A thread's share of the sum of `x - origin - shift` over a line, or of its square.
struct Deviations {
    bool squared;
    Real origin, shift, sum;

    // `count` elements lie from the quad's first on.
    DEVICE void add(Quad<Element> quad, int count) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const Real x = i < count ? wide(quad.at[i]) - origin - shift : 0;
            sum = squared ? multiply_add(x, x, sum) : sum + x;
        }
    }
};

// A line's mean from an origin, and the factor that gives it a variance of 1.
struct Moments {
    Real origin, mean, scale;

    // `visit` adds each of this thread's quads to some Deviations.
    template <class Visit> static DEVICE Moments of(const Arguments& a, const Element* line, Visit visit) {
        const Real origin = a.center ? wide(*line) : 0;
        const auto mean_of = [&](bool squared, Real shift) {
            Deviations own = {squared, origin, shift, 0};
            visit(own);
            return a.team.reduce(own.sum, Plus{}) / a.length;
        };
        const Real mean = a.center ? mean_of(false, 0) : 0;
        return {origin, mean, 1 / op::Sqrt(mean_of(true, mean) + a.epsilon)};
    }

    DEVICE Quad<Result> apply(Quad<Element> stored) const {
        Quad<Real> quad = converted<Real>(stored);
#pragma unroll
        for (int i = 0; i < 4; i++) quad.at[i] = (quad.at[i] - origin - mean) * scale;
        return converted<Result>(quad);
    }
};

// For lines of whole quads that fit the team's registers. It waits for memory only once.
DEVICE void normalize_held(const Arguments& a, const Element* line, int number, bool stores) {
    const auto column = [&](int turn) { return 4 * (a.team.member() + turn * a.team.size); };
    Quad<Element> quads[HELD] = {};
    Elementwise<Formula>::Pending pending[HELD] = {};
#pragma unroll
    for (int turn = 0; turn < HELD; turn++) {
        if (!stores || column(turn) >= a.length) continue;
        quads[turn] = load_aligned(line + column(turn));
        pending[turn] = a.result.fetch<true>(number, column(turn), 4);
    }
    const Moments moments = Moments::of(a, line, [&](Deviations& own) {
#pragma unroll
        for (int turn = 0; turn < HELD; turn++) own.add(quads[turn], a.length - column(turn));
    });
#pragma unroll
    for (int turn = 0; turn < HELD; turn++) {
        if (stores && column(turn) < a.length) a.result.finish<true>(pending[turn], moments.apply(quads[turn]));
    }
}

// For any line. The later passes find it in the cache.
DEVICE void normalize_streamed(const Arguments& a, const Element* line, int number, bool stores) {
    const Moments moments = Moments::of(a, line, [&](Deviations& own) {
        for (int at = 4 * a.team.member(); at < a.length; at += 4 * a.team.size) {
            own.add(load_quad(line + at, 1, a.length - at), a.length - at);
        }
    });
    if (!stores) return;
    for (int item = a.team.member(); item < a.line_rows * a.row_quads.value; item += a.team.size) {
        int row = item;
        const int column = 4 * a.row_quads.take_from(row), count = a.result.columns - column;
        const auto pending = a.result.fetch(number * a.line_rows + row, column, count);
        a.result.finish(pending, moments.apply(load_quad(line + (row * a.result.columns + column), 1, count)));
    }
}

KERNEL(BLOCK)(const Arguments a) {
    // Spare teams repeat the last line, since all must reach the barriers.
    const int number = smaller(a.team.number(), a.lines - 1);
    const Element* const line = a.input + number * a.length;
    const bool stores = number == a.team.number();
    const bool is_whole = a.line_rows == 1 && a.length % 4 == 0 && is_whole_quad(a.input, 1, 4) && a.result.is_whole(0, 4);
    if (is_whole && a.length <= 4 * HELD * a.team.size) normalize_held(a, line, number, stores);
    else normalize_streamed(a, line, number, stores);
}
