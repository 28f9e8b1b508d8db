// What both GEMM shaders are given, and how they find the left operand: a strided matrix, or the
// im2col matrix of a convolution, which is never stored. `left_operand.h` of the HIP kernels tells how
// a transposed convolution slides.

#include "formula.glsl"
#include "quantized.glsl"

GIVEN(160) Type Left = F32;
GIVEN(161) Type Right = F32;
GIVEN(162) Type Sum = F32;
GIVEN(163) int TILE_M = 64;
GIVEN(164) int TILE_N = 64;
GIVEN(165) int TILE_K = 32;
// So many elements along the left operand's K are whole and aligned.
GIVEN(166) int LEFT_RUN = 1;
GIVEN(167) bool LeftShape_Im2col = false;
GIVEN(168) int RANK = 1;
GIVEN(169) bool SLIDING_Phased = false;
GIVEN(170) bool SLIDING_Spread = false;
// K runs over channels and then taps, and otherwise the other way.
GIVEN(171) bool CHANNELS_INNERMOST = false;

// Blocks that run together go down a stack of tiles first, so that they share the right operand in
// the cache, and then across. The last stacks of a product may be lower.
struct TileOrder { Divisor product_tiles, layer_tiles, height, last_height; int last_layer; };

struct WindowAxis {
    Divisor windows, taps;
    int size, stride;
    // Tap `t` of window `w` is at `w * window_stride + t * dilation - padding`.
    int window_stride, dilation, padding;
    // For a transposed convolution: its stride, its kernel's size, its output's, and where that starts.
    Divisor spread;
    int kernel, outputs, crop;
    // For its phases: their period, and the distance between the outputs of one and of the next.
    Divisor period;
    int phase_step;
};

// Under split-K, sums go to `partials`. The `batch` gives each product's left and right operand, and
// its first row and column.
#define GEMM_FIELDS                          \
    Part part;                               \
    Address left, right, partials;           \
    Elementwise result;                      \
    int m, n, k, k_per_split, split_stride;  \
    TileOrder order;                         \
    int right_k_stride, right_n_stride;      \
    Walk4 batch;

// Two views of the same arguments.
ARGUMENTS {
    GEMM_FIELDS
    int k_stride;
    Walk1 rows;
} a;

layout(binding = 0, scalar) uniform ConvolutionArguments {
    GEMM_FIELDS
    int image_stride, channel_stride;
    Divisor channels;
    WindowAxis axes[RANK];  // From the innermost.
} windows;

#include "elementwise.glsl"

LOCATOR(locate_product, a.batch)
LOCATOR(locate_left_row, a.rows)

// This block's product, where its tile starts, and its part of K.
Offsets product;
int first_row, first_column, k_start, k_end;
#define PHASE product.of[2]

// A row, or a step along K: an offset, and then a coordinate for each axis of a window.
#define Position ivec4

Position row_at(int row) {
    Position found = Position(product.of[0], 0, 0, 0);
    if (!LeftShape_Im2col) return found + Position(locate_left_row(row).of[0], 0, 0, 0);
    UNROLLED for (int i = 0; i < RANK; i++) {
        found[1 + i] = take_from(windows.axes[i].windows, row) * windows.axes[i].window_stride - windows.axes[i].padding;
        if (!SLIDING_Spread) found.x += found[1 + i] * windows.axes[i].stride;
    }
    found.x += row * windows.image_stride;
    return found;
}

Position step_at(int k) {
    if (!LeftShape_Im2col) return Position(k * a.k_stride, 0, 0, 0);
    Position found = Position(CHANNELS_INNERMOST ? take_from(windows.channels, k) : 0, 0, 0, 0);
    int phase = PHASE;
    UNROLLED for (int i = 0; i < RANK; i++) {
        const WindowAxis axis = windows.axes[i];
        const int tap = CHANNELS_INNERMOST && i == RANK - 1 ? k : take_from(axis.taps, k);
        found[1 + i] = tap * axis.dilation;
        if (!SLIDING_Spread) found.x += found[1 + i] * axis.stride;
        // The later phases may lack the last tap. Its weight of zero would make NaN of an infinity, so
        // it is put before the input.
        if (SLIDING_Phased && tap * axis.period.value + take_from(axis.spread, phase) >= axis.kernel) {
            found[1 + i] = axis.padding - axis.windows.value;
        }
    }
    if (!CHANNELS_INNERMOST) found.x += k * windows.channel_stride;
    return found;
}

// Finds the element at the sum of a row and a step. Returns false for a tap in the padding.
bool locate_left(const Position both, out Address element) {
    int offset = both.x;
    bool inside = true;
    UNROLLED for (int i = 0; i < (LeftShape_Im2col ? RANK : 0); i++) {
        int at = both[1 + i];
        if (SLIDING_Spread) {
            inside = at >= 0 && take_from(windows.axes[i].spread, at) == 0 && inside;
            offset += at * windows.axes[i].stride;
        }
        inside = inside && uint(at) < uint(windows.axes[i].size);
    }
    element = place(Left, a.left, offset);
    return inside;
}

// Where a row's results belong in the output, or -1 for a pixel that is cropped.
int target_row(int row) {
    if (!LeftShape_Im2col) return product.of[2] + row;
    if (!SLIDING_Phased) return row;
    int pixel = 0, pixels = 1, phase = PHASE;
    bool inside = true;
    UNROLLED for (int i = 0; i < RANK; i++) {
        const WindowAxis axis = windows.axes[i];
        const int window = take_from(axis.windows, row);
        // The phases with no taps fill the gaps after those that have some.
        int gap = take_from(axis.spread, phase);
        const int first_tap = take_from(axis.period, gap);
        const int at = window * axis.spread.value + first_tap * axis.phase_step + gap - axis.crop;
        inside = inside && is_within(at, axis.outputs);
        pixel += at * pixels;
        pixels *= axis.outputs;
    }
    return inside ? row * pixels + pixel : -1;
}

void find_tile() {
    int block = BLOCK, layer = take_from(a.order.product_tiles, block), across = take_from(a.order.layer_tiles, layer);
    const int down = take_from(layer == a.order.last_layer ? a.order.last_height : a.order.height, across);
    product = locate_product(block);
    first_row = (layer * a.order.height.value + down) * TILE_M, first_column = across * TILE_N;
    k_start = GRID_ROW * a.k_per_split, k_end = min(k_start + a.k_per_split, a.k);
    // All the sums of a phase that has no taps are zero.
    int phase = PHASE;
    UNROLLED for (int i = 0; i < (SLIDING_Phased ? RANK : 0); i++) {
        if (take_from(windows.axes[i].spread, phase) >= windows.axes[i].period.value) k_end = 0;
    }
}

Weights quantized_right() { return Weights(a.right, a.right_n_stride); }

// The threads share out `lines` of `items` each. A thread keeps to one item, and takes a line in each turn.
#define TURNS_FOR(lines, items) (((lines) * (items) + THREADS - 1) / THREADS)
int item_among(const int items) { return THREAD & (items - 1); }
int line_in(const int turn, const int items) { return int(uint(THREAD) / items) + turn * (THREADS / items); }
bool has_line(const int turn, const int lines, const int items) { return lines * items >= THREADS || line_in(turn, items) < lines; }
