// The product of 16 x 16 fragments on each family's matrix unit, for 16-bit floats and 8-bit integers.
// The host defines one of the UNIT_ macros, or NO_UNIT.
//
// Both operands lie in LDS as an LdsTile of lines along K. A unit says which sums of a fragment a
// lane holds, and which chunks it reads for them:
//
//     LANE_ROWS, LANE_COLUMNS    A lane has the sums of rows `lane_row() + ROW_STEP * i`, in columns
//                                `lane_column() + column_step(j)`.
//     ROW_LANES, ROW_SPACING     How many lanes share a row, and how far apart they are.
//     UNIT_CHUNKS                The K of one `multiply`.
//     LeftFragment and           A lane's share of that K, from 16 lines.
//     RightFragment
//     SUMS_ARE_LEFT              Defined if a lane holds the very sums that it would read as a left fragment.
//                                `as_left` then rounds them into one, which spares the trip through LDS.
//     READS_TURNED               Defined if a right fragment can `read_turned`, from lines that run across K.

using Chunk = Quad<u32>;

// Pushes `words` into a chunk from its far end, which fills it in order with no indexing.
template <class Words> DEVICE void push(Chunk& chunk, Words words) {
    constexpr int COUNT = sizeof(Words) / 4;
    struct Split { u32 at[COUNT]; };
#pragma unroll
    for (int i = 0; i < 4; i++) {
        chunk.at[i] = i + COUNT < 4 ? chunk.at[(i + COUNT) % 4] : bits_as<Split>(words).at[i % COUNT];
    }
}

// Each line's chunks are swizzled, so that the same chunk of eight lines lies in all the banks.
template <int COUNT, int CHUNKS> struct LdsTile {
    Chunk chunks[COUNT * CHUNKS];

    static DEVICE u32 swizzle(u32 line) { return (CHUNKS < 8 ? line * CHUNKS / 8 % CHUNKS : line % 8) * sizeof(Chunk); }

    // Where a byte of a line is. A thread works out a few offsets, and reaches all else from them.
    static DEVICE int offset(u32 line, u32 byte) {
        return opaque(line * CHUNKS * sizeof(Chunk) + (byte ^ swizzle(line)));
    }

    // What lies some lines and bytes on from an offset. Adding the bytes, or the lowest three bits of
    // the lines, must not carry. Constants end up in the instruction.
    template <class T> DEVICE T* at(int offset, int lines, int bytes) {
        char* const line = reinterpret_cast<char*>(chunks + lines * CHUNKS) + bytes % sizeof(Chunk);
        return reinterpret_cast<T*>(line + (offset ^ (bytes & -sizeof(Chunk)) ^ swizzle(lines)));
    }

    DEVICE u32* chunk(int offset, int lines, int chunks) { return at<u32>(offset, lines, chunks * sizeof(Chunk)); }
};

constexpr int ROW_STEP = 8;

DEVICE u32 lane_in_wave() { return threadIdx.x % WAVE_SIZE; }

#if defined(UNIT_MMA)
constexpr int LANE_ROWS = 2, LANE_COLUMNS = 4, ROW_LANES = 4, ROW_SPACING = 1, UNIT_CHUNKS = 2;
DEVICE int lane_row() { return lane_in_wave() / 4; }
DEVICE int lane_column() { return lane_in_wave() % 4 * 2; }
DEVICE int column_step(int j) { return j % 2 + j / 2 * 8; }

// Each eight lanes name the lines of one block of 8 x 4 words, and every lane gets a word of each.
template <bool TURNED> DEVICE Chunk load_blocks(const u32* line) {
    Chunk words;
#define LOAD(manner)                                                                         \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" manner ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3]) \
                 : "r"(u32(__cvta_generic_to_shared(line)))                                   \
                 : "memory")
    if constexpr (TURNED) LOAD(".trans");
    else LOAD("");
#undef LOAD
    return words;
}

struct LeftFragment {
    Chunk words;
    static DEVICE int line() { return lane_in_wave() % 16; }
    static DEVICE int chunk() { return lane_in_wave() / 16; }
    template <class From> DEVICE void read(From& from, int offset, int lines, int chunks) {
        words = load_blocks<false>(from.chunk(offset, lines, chunks));
    }
};

// In this order, the two words of each half of the columns land in neighbouring registers.
struct RightFragment : LeftFragment {
    static DEVICE int line() { return lane_in_wave() % 8 + lane_in_wave() / 16 * 8; }
    static DEVICE int chunk() { return lane_in_wave() / 8 % 2; }

#define READS_TURNED
    // The `offset` is that of a left fragment.
    template <class From> DEVICE void read_turned(From& from, int offset, int lines, int chunks) {
        words = load_blocks<true>(from.chunk(offset, lines, chunks));
    }
};

#define SUMS_ARE_LEFT
template <class Element> DEVICE LeftFragment as_left(const f32 (&sums)[2][4]) {
    LeftFragment left;
#pragma unroll
    for (int word = 0; word < 4; word++) {
        const f32 low = sums[word % 2][word / 2 * 2], high = sums[word % 2][word / 2 * 2 + 1];
        if constexpr (is_same<Element, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(left.words.at[word]) : "f"(high), "f"(low));
        else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(left.words.at[word]) : "f"(high), "f"(low));
    }
    return left;
}

template <class Left, class Right, class Sum>
DEVICE void multiply(const LeftFragment& left, const RightFragment& right, Sum (&sums)[2][4]) {
#define MMA(shape_and_types, kind)                                                                               \
    asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"  \
        : kind(sums[0][j]), kind(sums[0][j + 1]), kind(sums[1][j]), kind(sums[1][j + 1])                         \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[j]), "r"(b[j + 1]))
    const u32 *const a = left.words.at, *const b = right.words.at;
#pragma unroll
    for (int j = 0; j < 4; j += 2) {
        if constexpr (is_same<Left, f16>) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
        else if constexpr (is_same<Left, bf16>) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
        else if constexpr (is_same<Left, i8>) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
        else if constexpr (is_same<Right, i8>) MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
        else MMA("m16n8k32.row.col.s32.u8.u8.s32", "+r");
    }
#undef MMA
}

#elif defined(UNIT_WMMA_RDNA3) || defined(UNIT_WMMA_RDNA4)
// A lane holds one column of WMMA's result, so the operands change places to make that a row.
constexpr int LANE_ROWS = 1, LANE_COLUMNS = 8, ROW_LANES = 2, ROW_SPACING = 16, UNIT_CHUNKS = 2;
DEVICE int lane_row() { return lane_in_wave() % 16; }

#ifdef UNIT_WMMA_RDNA3
// Both halves of the wave give the whole of K.
#define WMMA(types) __builtin_amdgcn_wmma_##types##_w32
constexpr int FRAGMENT_WORDS = 8;
DEVICE int lane_column() { return lane_in_wave() / 16; }
DEVICE int column_step(int j) { return 2 * j; }
#else
// Each half of the wave gives half of K. Which half is all one, as the operands agree.
#define WMMA(types) __builtin_amdgcn_wmma_##types##_w32_gfx12
constexpr int FRAGMENT_WORDS = 4;
DEVICE int lane_column() { return lane_in_wave() / 16 * 8; }
DEVICE int column_step(int j) { return j; }
#endif

typedef _Float16 Halves __attribute__((ext_vector_type(2 * FRAGMENT_WORDS)));
typedef short Shorts __attribute__((ext_vector_type(2 * FRAGMENT_WORDS)));
typedef int Bytes __attribute__((ext_vector_type(FRAGMENT_WORDS / 2)));
typedef float FloatSums __attribute__((ext_vector_type(8)));
typedef int IntegerSums __attribute__((ext_vector_type(8)));

struct LeftFragment {
    Chunk own[FRAGMENT_WORDS / 4];
    static DEVICE int line() { return lane_in_wave() % 16; }
    static DEVICE int chunk() { return FRAGMENT_WORDS == 4 ? lane_in_wave() / 16 : 0; }
    template <class From> DEVICE void read(From& from, int offset, int lines, int chunks) {
#pragma unroll
        for (int i = 0; i < FRAGMENT_WORDS / 4; i++) own[i] = load_aligned(from.chunk(offset, lines, chunks + i));
    }
};
using RightFragment = LeftFragment;

#ifdef UNIT_WMMA_RDNA4
#define SUMS_ARE_LEFT
template <class Element> DEVICE LeftFragment as_left(const f32 (&sums)[1][8]) {
    struct { Element at[8]; } rounded;
#pragma unroll
    for (int j = 0; j < 8; j++) rounded.at[j] = narrow<Element>(sums[0][j]);
    return bits_as<LeftFragment>(rounded);
}
#endif

template <class Left, class Right, class Sum>
DEVICE void multiply(const LeftFragment& left, const RightFragment& right, Sum (&sums)[1][8]) {
    struct Row { Sum at[8]; };
    Row row;
#pragma unroll
    for (int j = 0; j < 8; j++) row.at[j] = sums[0][j];
    if constexpr (is_same<Left, f16>) {
        const Halves a = bits_as<Halves>(right), b = bits_as<Halves>(left);
        row = bits_as<Row>(WMMA(f32_16x16x16_f16)(a, b, bits_as<FloatSums>(row)));
    } else if constexpr (is_same<Left, bf16>) {
        const Shorts a = bits_as<Shorts>(right), b = bits_as<Shorts>(left);
        row = bits_as<Row>(WMMA(f32_16x16x16_bf16)(a, b, bits_as<FloatSums>(row)));
    } else {
        struct Twice { Bytes at[2]; };
#pragma unroll
        for (int i = 0; i < 2; i++) {
            row = bits_as<Row>(WMMA(i32_16x16x16_iu8)(is_signed<Right>, bits_as<Twice>(right).at[i], is_signed<Left>,
                                                      bits_as<Twice>(left).at[i], bits_as<IntegerSums>(row), false));
        }
    }
#pragma unroll
    for (int j = 0; j < 8; j++) sums[0][j] = row.at[j];
}
#undef WMMA

#elif defined(UNIT_DOT) || defined(UNIT_MIXED)
// Each lane works alone, a word of K to an instruction.
constexpr int LANE_ROWS = 64 / WAVE_SIZE, LANE_COLUMNS = 4, ROW_LANES = 4, ROW_SPACING = 1, UNIT_CHUNKS = 1;
DEVICE int lane_row() { return lane_in_wave() / 4; }
DEVICE int lane_column() { return lane_in_wave() % 4; }
DEVICE int column_step(int j) { return 4 * j; }

template <int COUNT, int STEP> struct Fragment {
    Chunk own[COUNT];
    static DEVICE int line() { return STEP == ROW_STEP ? lane_row() : lane_column(); }
    static DEVICE int chunk() { return 0; }
    template <class From> DEVICE void read(From& from, int offset, int lines, int chunks) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) own[i] = load_aligned(from.chunk(offset, lines + i * STEP, chunks));
    }
};
using LeftFragment = Fragment<LANE_ROWS, ROW_STEP>;
using RightFragment = Fragment<LANE_COLUMNS, 4>;

typedef _Float16 Pair __attribute__((ext_vector_type(2)));

#ifdef UNIT_DOT
// There is no dot product of unsigned with signed bytes, so the unsigned ones are lowered by 128.
#define LOWERS_UNSIGNED_LEFT

template <class Left, class Right, class Sum> DEVICE Sum add_chunks(const Chunk& left, const Chunk& right, Sum sum) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const u32 a = left.at[i], b = right.at[i];
        if constexpr (is_same<Left, f16>) sum = __builtin_amdgcn_fdot2(bits_as<Pair>(a), bits_as<Pair>(b), sum, false);
        else if constexpr (is_same<Right, u8>) sum = __builtin_amdgcn_udot4(a, b, sum, false);
        else sum = __builtin_amdgcn_sdot4(is_same<Left, u8> ? a ^ 0x80808080 : a, b, sum, false);
    }
    return sum;
}
#else
// Vega's packed arithmetic would round sums to f16, where they can overflow. Its mixed arithmetic
// reads either half of a register and sums in f32. The compiler shuns it unless f32 denormals are flushed.
#if defined(__gfx904__) || defined(__gfx1010__) || defined(__gfx1013__)
#define MIX "v_fma_mix_f32"
#else
#define MIX "v_mad_mix_f32"
#endif
template <class Left, class Right> DEVICE f32 add_chunks(const Chunk& left, const Chunk& right, f32 sum) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const u32 a = left.at[i], b = right.at[i];
#ifdef __clang__
        asm(MIX " %0, %1, %2, %0 op_sel_hi:[1,1,0]" : "+v"(sum) : "v"(a), "v"(b));
        asm(MIX " %0, %1, %2, %0 op_sel:[1,1,0] op_sel_hi:[1,1,0]" : "+v"(sum) : "v"(a), "v"(b));
#else
        // The stand-in runs no assembly. This is the same sum.
        sum = __builtin_amdgcn_fdot2(bits_as<Pair>(a), bits_as<Pair>(b), sum, false);
#endif
    }
    return sum;
}
#undef MIX
#endif

template <class Left, class Right, class Sum>
DEVICE void multiply(const LeftFragment& left, const RightFragment& right, Sum (&sums)[LANE_ROWS][4]) {
#pragma unroll
    for (int at = 0; at < LANE_ROWS * 4; at++) {
        sums[at / 4][at % 4] = add_chunks<Left, Right>(left.own[at / 4], right.own[at % 4], sums[at / 4][at % 4]);
    }
}
#endif

#ifndef NO_UNIT
// Where a lane reads its part of the 16 lines from `first`.
template <class Fragment, class From> DEVICE int fragment_offset(int first) {
    return From::offset(first + Fragment::line(), Fragment::chunk() * sizeof(Chunk));
}

// A wave's accumulators: DOWN x ACROSS fragments, whose rows start ROW_STRIDE lines apart.
template <class Left, class Right, class Sum, int DOWN, int ACROSS, int ROW_STRIDE = 16> struct WarpTile {
#ifdef LOWERS_UNSIGNED_LEFT
    static constexpr bool IS_LOWERED = is_same<Left, u8> && is_same<Right, i8>;
#else
    static constexpr bool IS_LOWERED = false;
#endif
    Sum at[DOWN][ACROSS][LANE_ROWS][LANE_COLUMNS];
    // What lowering makes of a row of zeros, and so adds to every row.
    Sum excess[ACROSS][LANE_ROWS][LANE_COLUMNS];

    // Adds the products of the left lines from one `fragment_offset` with the right ones from another.
    template <int ROWS, int COLUMNS, int CHUNKS>
    DEVICE void add(LdsTile<ROWS, CHUNKS>& left, int left_offset, LdsTile<COLUMNS, CHUNKS>& right, int right_offset) {
        // A unit that works by lanes has hundreds of instructions for each chunk.
#pragma unroll(UNIT_CHUNKS == 1 ? 1 : CHUNKS)
        for (int chunk = 0; chunk < CHUNKS; chunk += UNIT_CHUNKS) {
            LeftFragment rows[DOWN];
#pragma unroll
            for (int i = 0; i < DOWN; i++) rows[i].read(left, left_offset, i * ROW_STRIDE, chunk);
#pragma unroll
            for (int j = 0; j < ACROSS; j++) {
                RightFragment columns;
                columns.read(right, right_offset, j * 16, chunk);
#pragma unroll
                for (int i = 0; i < DOWN; i++) multiply<Left, Right>(rows[i], columns, at[i][j]);
                if constexpr (IS_LOWERED) multiply<Left, Right>({}, columns, excess[j]);
            }
        }
    }

    // A lane's sums in a row of fragments are LANE_ROWS x OWN, and number `j` is this far along.
    static constexpr int OWN = ACROSS * LANE_COLUMNS;
    static DEVICE int step(int j) { return j / LANE_COLUMNS * 16 + column_step(j % LANE_COLUMNS); }

    DEVICE Sum& sum(int down, int i, int j) { return at[down][j / LANE_COLUMNS][i][j % LANE_COLUMNS]; }

    DEVICE Sum result(int down, int i, int j) {
        return IS_LOWERED ? op::Sub(sum(down, i, j), excess[j / LANE_COLUMNS][0][j % LANE_COLUMNS]) : sum(down, i, j);
    }
};

// Joins the values of the lanes that share a row, for all of them.
template <class Join> DEVICE f32 across_row(f32 value, Join join) {
#pragma unroll
    for (int mask = 1; mask < ROW_LANES; mask *= 2) value = join(value, exchange(value, mask * ROW_SPACING));
    return value;
}
#endif
