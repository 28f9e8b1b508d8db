// Applies the formula to strided operands: all of a map, and the last stage of other kernels. The
// arguments have an Elementwise that is named `result`.

// As which the formula takes a kernel's results.
GIVEN(125) Type Result = F32;

LOCATOR(locate_result_row, a.result.rows)

Type tensor_type(const int tensor) { return tensor == OPERANDS ? Output : int(OPERAND_TYPES >> 8 * tensor) & 0xff; }

// A quad whose operands are on their way. Fetching several before finishing any hides latency.
struct Pending {
    Packed operands[MAX_INPUTS];
    int target, count;
};

// Whether the rows are evenly spaced, and every tensor has a whole aligned quad at `column` in each.
// Then `fetch` and `finish` may be told WHOLE, which saves most of their instructions.
bool is_whole(const int column, const int count) {
    bool is_whole = a.result.rows.inner_rank == 0;
    UNROLLED for (int i = 0; i < TENSORS; i++) {
        const Type t = tensor_type(i);
        const bool starts_well = is_whole_quad(t, place(t, a.result.starts[i], column), a.result.column_stride[i], count);
        is_whole = is_whole && starts_well && (a.result.rows.outermost_stride[i] & 3) == 0;
    }
    return is_whole;
}

// Starts on the `count` columns from `column`, or on the first four of them.
Pending fetch(const bool WHOLE, const int row, const int column, const int count) {
    Offsets offsets;
    if (!WHOLE) offsets = locate_result_row(row);
    Pending pending;
    pending.count = count;
    UNROLLED for (int i = 0; i < TENSORS; i++) {
        const int stride = a.result.column_stride[i];
        const int offset = WHOLE ? row * a.result.rows.outermost_stride[i] + column : offsets.of[i] + column * stride;
        const Type t = tensor_type(i);
        if (i == OPERANDS) pending.target = offset;
        else if (WHOLE) pending.operands[i] = load_aligned(t, place(t, a.result.starts[i], offset));
        else pending.operands[i] = load_quad(t, place(t, a.result.starts[i], offset), stride, count);
    }
    return pending;
}

// A map has no `results`. Those of other kernels are of type `Sum`.
void finish(const bool WHOLE, Pending pending, const Type Sum, Quad results) {
    Quad operands[MAX_INPUTS];
    UNROLLED for (int i = 0; i < OPERANDS; i++) operands[i] = wide(tensor_type(i), pending.operands[i]);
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
