// Each row by the matrix that it chooses, for weights that are not quantised. A team to a result.
//
// Given: the types Left and Right.

struct Arguments {
    const Left* left;
    const Right* right;
    const i64* chosen;
    Left* output;
    Fault fault;
    struct { int row, column; } left_strides, right_strides;
    int chosen_stride, count, k, groups;
    Divisor n;
    Team team;
};

using Real = Wide<Left>;

KERNEL(BLOCK)(const Arguments a) {
    // Spare teams repeat the last result, since all must reach the barriers.
    int row = smaller(a.team.number(), a.count - 1);
    const int column = a.n.take_from(row);
    const int group = checked_index(a.chosen[row * a.chosen_stride], a.groups, a.fault);
    const Left* const inputs = a.left + row * a.left_strides.row;
    const Right* const weights = a.right + (larger(group, 0) * a.n.value + column) * a.right_strides.column;
    Real sum = 0;
#pragma unroll 4
    for (int k = a.team.member(); k < a.k; k += a.team.size) {
        const Real weight = wide(weights[k * a.right_strides.row]);
        sum = multiply_add(Real(wide(inputs[k * a.left_strides.column])), weight, sum);
    }
    sum = a.team.reduce(sum, Plus{});
    if (a.team.number() < a.count && a.team.member() == 0) a.output[a.team.number()] = narrow<Left>(sum);
}
