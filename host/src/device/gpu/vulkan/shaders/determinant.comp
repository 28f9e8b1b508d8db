// Gaussian elimination with partial pivoting, a team to a matrix. It is done in f64, since the
// product of the pivots can leave the range of f32 where the determinant does not.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) Type Element = F32;

ARGUMENTS {
    Part part;
    Address source, target;
    // A matrix of doubles for each team, spare ones included.
    Address copies;
    Team team;
    int count, size, row_stride, column_stride;
    Divisor columns;
    Walk1 matrices;
} a;

layout(buffer_reference, scalar, buffer_reference_align = 8) coherent buffer Matrix { double at[]; };

LOCATOR(locate_matrix, a.matrices)

void meet() {
    groupMemoryBarrier();
    barrier();
}

void main() {
    // Spare teams repeat the last matrix, since all must reach the barriers.
    const int own = number_of(a.team), member = member_of(a.team), size = a.size;
    const int start = locate_matrix(min(own, a.count - 1)).of[0];
    Matrix matrix = Matrix(place(F64, a.copies, own * size * size));
    for (int at = member; at < size * size; at += a.team.size) {
        int row = at;
        const int column = take_from(a.columns, row);
        matrix.at[at] = to_f64(Element, load(Element, a.source, start + row * a.row_stride + column * a.column_stride));
    }

    double product = 1;
    for (int step = 0; step < size; step++) {
        meet();
        const int top = step * size;
        int pivot_row = step;
        double pivot = matrix.at[top + step];
        for (int row = step + 1; row < size; row++) {
            const double candidate = matrix.at[row * size + step];
            if (abs(candidate) > abs(pivot)) pivot = candidate, pivot_row = row;
        }
        product *= pivot_row == step ? pivot : -pivot;

        meet();
        for (int column = step + member; column < size; column += a.team.size) {
            const double displaced = matrix.at[top + column];
            matrix.at[top + column] = matrix.at[pivot_row * size + column];
            matrix.at[pivot_row * size + column] = displaced;
        }

        meet();
        for (int at = top + size + member; at < size * size; at += a.team.size) {
            int row = at;
            const int column = take_from(a.columns, row);
            const double leading = matrix.at[row * size + step];
            if (column > step && leading != 0) matrix.at[at] -= leading / pivot * matrix.at[top + column];
        }
    }
    if (member == 0 && own < a.count) store_bits(Element, a.target, own, narrow(Element, F64, number(product)));
}
