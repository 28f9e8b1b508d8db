// Each row by the matrix that it chooses, for weights that are not quantised. A team to a result.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) Type Left = F32;
GIVEN(1) Type Right = F32;

ARGUMENTS {
    Part part;
    Address left, right, chosen, target;
    Fault fault;
    Strides left_strides, right_strides;
    int chosen_stride, count, k, groups;
    Divisor n;
    Team team;
} a;

REDUCER(team_sum, Real, PLUS)

void main() {
    // Spare teams repeat the last result, since all must reach the barriers.
    int row = min(number_of(a.team), a.count - 1);
    const int column = take_from(a.n, row);
    const int group = checked_index(load_long(a.chosen, row * a.chosen_stride), a.groups, a.fault);
    const Address inputs = place(Left, a.left, row * a.left_strides.row);
    const Address weights = place(Right, a.right, (max(group, 0) * a.n.value + column) * a.right_strides.column);
    Real sum = 0;
    for (int k = member_of(a.team); k < a.k; k += a.team.size) {
        sum += load_real(Left, inputs, k * a.left_strides.column) * load_real(Right, weights, k * a.right_strides.row);
    }
    sum = team_sum(a.team, sum);
    if (number_of(a.team) < a.count && member_of(a.team) == 0) store_real(Left, a.target, number_of(a.team), sum);
}
