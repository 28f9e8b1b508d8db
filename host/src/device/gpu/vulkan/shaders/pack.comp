// Lays a computed right operand out as the host packs weights: each matrix as [K / SLAB][N][SLAB], padded
// with zeros. A thread makes RUN elements of that.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) Type Element = U32;
GIVEN(1) int SLAB = 1;
// A kernel's taps along so many axes are dealt out among the matrices, so that some of those lack the last.
GIVEN(2) int TAP_AXES = 0;

const int RUN = SLAB > 1 ? 16 / SIZE_OF(Element) : 4;
WALK_TYPE(TapWalk, 1 + TAP_AXES);

ARGUMENTS {
    Part part;
    Address source, target;
    int threads, k, n, n_stride;
    int kernel[3];
    Divisor pitch, slabs;
    // These add up to an element's offset, and then to its tap along each axis.
    TapWalk matrices, rows;
} a;

LOCATOR(locate_matrix, a.matrices)
LOCATOR(locate_row, a.rows)

void main() {
    const int thread = THREAD_IN_GRID;
    if (thread >= a.threads) return;
    int rest = thread * RUN / SLAB;
    const int first_column = take_from(a.pitch, rest), first_row = take_from(a.slabs, rest) * SLAB + thread * RUN % SLAB;
    const Offsets matrix = locate_matrix(rest);

    for (int first = 0; first < RUN; first += 4) {
        Quad bits = NO_QUAD;
        UNROLLED for (int i = 0; i < 4; i++) {
            const int k = first_row + (SLAB > 1 ? first + i : 0), column = first_column + (SLAB > 1 ? 0 : i);
            const Offsets row = locate_row(min(k, a.k - 1));
            bool exists = k < a.k && column < a.n;
            UNROLLED for (int axis = 0; axis < TAP_AXES; axis++) exists = exists && matrix.of[1 + axis] + row.of[1 + axis] < a.kernel[axis];
            if (exists) bits.at[i] = load_bits(Element, a.source, matrix.of[0] + row.of[0] + column * a.n_stride);
        }
        store_aligned(Element, place(Element, a.target, thread * RUN + first), pack(Element, bits));
    }
}
