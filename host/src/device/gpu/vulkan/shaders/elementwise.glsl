// Applies the formula to strided operands: all of a map, and the last stage of other kernels. The
// arguments have an Elementwise that is named `result`.

// As which the formula takes a kernel's results.
GIVEN(125) Type Result = F32;

LOCATOR(locate_result_row, a.result.rows)

Type operand_type(const int i) { return (i < 4 ? LOW_TYPES : HIGH_TYPES) >> 8 * (i & 3) & 0xff; }

// A loop over the operands, written out so that the code for other types than each one's is dropped.
#define FOR_OPERAND(number, statement) if (number < OPERANDS) { const int i = number; statement; }
#define FOR_OPERANDS(s) \
    FOR_OPERAND(0, s) FOR_OPERAND(1, s) FOR_OPERAND(2, s) FOR_OPERAND(3, s) \
    FOR_OPERAND(4, s) FOR_OPERAND(5, s) FOR_OPERAND(6, s) FOR_OPERAND(7, s)

// A quad whose operands are on their way. Fetching several before finishing any hides latency.
struct Pending {
    Packed operands[MAX_INPUTS];
    int target, count;
};

// What is not zero if some row of a tensor has no aligned quad at `column`.
uint misfit(const Type t, const int tensor, const int column) {
    const uint start = uint(a.result.starts[tensor]) + column * size_of(t);
    return start & 4 * size_of(t) - 1 | a.result.column_stride[tensor] ^ 1 | a.result.rows.outermost_stride[tensor] & 3;
}

// Whether the rows are evenly spaced, and every tensor has a whole aligned quad at `column` in each.
// Then `fetch` and `finish` may be told WHOLE, which saves most of their instructions.
bool is_whole(const int column, const int count) {
    uint misfits = a.result.rows.inner_rank | misfit(Output, OPERANDS, column);
    FOR_OPERANDS(misfits |= misfit(operand_type(i), i, column))
    return misfits == 0 && count >= 4;
}

int offset_of(const bool WHOLE, const int tensor, const Offsets located, const int row, const int column) {
    return WHOLE ? row * a.result.rows.outermost_stride[tensor] + column : located.of[tensor] + column * a.result.column_stride[tensor];
}

Packed load_operand(const bool WHOLE, const int i, const int offset, const int count) {
    const Type t = operand_type(i);
    const Address first = place(t, a.result.starts[i], offset);
    return WHOLE ? load_aligned(t, first) : load_quad(t, first, a.result.column_stride[i], count);
}

// Starts on the `count` columns from `column`, or on the first four of them.
Pending fetch(const bool WHOLE, const int row, const int column, const int count) {
    Offsets located;
    if (!WHOLE) located = locate_result_row(row);
    Pending pending;
    FOR_OPERANDS(pending.operands[i] = load_operand(WHOLE, i, offset_of(WHOLE, i, located, row, column), count))
    pending.target = offset_of(WHOLE, OPERANDS, located, row, column), pending.count = count;
    return pending;
}

// A map has no `results`. Those of other kernels are of type `Sum`.
void finish(const bool WHOLE, Pending pending, const Type Sum, Quad results) {
    Quad operands[MAX_INPUTS];
    FOR_OPERANDS(operands[i] = wide(operand_type(i), pending.operands[i]))
    Inputs inputs;
    UNROLLED for (int i = 0; i < SCALES; i++) inputs.at[MAX_INPUTS + i] = number(a.result.scales[i]);
    UNROLLED for (int lane = 0; lane < 4; lane++) {
        inputs.at[0] = Sum == Result ? results.at[lane] : cast_to(Result, Sum, results.at[lane]);
        UNROLLED for (int i = 0; i < OPERANDS; i++) inputs.at[RESULTS + i] = operands[i].at[lane];
        results.at[lane] = formula(inputs);
    }
    const Address target = place(Output, a.result.starts[OPERANDS], pending.target);
    const Packed stored = narrow(Output, Output, results);
    if (WHOLE) store_aligned(Output, target, stored);
    else store_quad(Output, target, a.result.column_stride[OPERANDS], pending.count, stored);
}
