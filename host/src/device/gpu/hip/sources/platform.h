// All that differs between AMD and NVIDIA, and between waves of 32 and 64 lanes.
// The host defines WAVE_SIZE.

#define DEVICE __device__ inline __attribute__((always_inline))

// Starts the one kernel of a .hip file, whose blocks have `threads` threads, with registers for
// `resident` threads to run on a compute unit at once.
#ifdef __CUDACC_RTC__
// Left alone, NVIDIA's compiler spends registers until only one block fits a multiprocessor.
#define KERNEL_AMONG(threads, resident) \
    extern "C" __global__ void __launch_bounds__(threads, (resident) / (threads)) KERNEL_NAME
#else
#define KERNEL_AMONG(threads, resident) extern "C" __global__ void __launch_bounds__(threads) KERNEL_NAME
#endif
#define KERNEL(threads) KERNEL_AMONG(threads, 512)

// Every term of a formula is rounded, so products and sums fuse only where a kernel asks for it.
// NVIDIA's compiler is told so by an option.
#ifdef __clang__
#pragma clang fp contract(off)
#endif

// The threads in a block of every kernel that has no tiles.
constexpr int BLOCK = 256;

template <class To, class From> DEVICE To bits_as(From from) {
    static_assert(sizeof(To) == sizeof(From));
    union { From from; To to; } both = {from};
    return both.to;
}

#ifdef __CUDACC_RTC__
// Loads that should overlap the work after a barrier go before it here, which stops the compiler
// from putting them off. On AMD the barrier would wait for them.
constexpr bool BARRIER_AWAITS_LOADS = false;

DEVICE int exchange_word(int word, int mask) { return __shfl_xor_sync(~0u, word, mask); }
DEVICE int leading_zeros(int number) { return __clz(number); }

// The `value` of one `lane` of the four that this one is among. The whole wave calls it.
DEVICE float from_neighbour(float value, int lane) { return __shfl_sync(~0u, value, lane, 4); }

// Given two constants, the compiler would spend an instruction on each.
DEVICE unsigned and_or(unsigned word, unsigned mask, unsigned bits) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(bits));
    return word;
}

// One instruction each: within a few ulp, and zero where the result is not a normal number.
DEVICE float rough_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float rough_exp2(float power) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
}

DEVICE float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#else
constexpr bool BARRIER_AWAITS_LOADS = true;

DEVICE int exchange_word(int word, int mask) { return __shfl_xor(word, mask); }
DEVICE float from_neighbour(float value, int lane) { return __shfl(value, lane, 4); }
DEVICE int leading_zeros(int number) { return __builtin_clz(number); }
DEVICE unsigned and_or(unsigned word, unsigned mask, unsigned bits) { return (word & mask) | bits; }
DEVICE float rough_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
DEVICE float rough_exp2(float power) { return __builtin_amdgcn_exp2f(power); }
DEVICE float half_to_float(unsigned short bits) { return bits_as<_Float16>(bits); }
DEVICE unsigned short float_to_half(float value) { return bits_as<unsigned short>(_Float16(value)); }
#endif

// Hides where a number came from. The compiler then keeps it, and does not work it out again in a
// loop, nor take all that follows from it out of a loop and run out of registers.
DEVICE int opaque(int number) {
#ifdef __clang__
    asm volatile("" : "+v"(number));
#else
    asm volatile("" : "+r"(number));
#endif
    return number;
}

// The `value` of the lane whose number differs from this one's by `mask`. The whole wave calls it.
template <class T> DEVICE T exchange(T value, int mask) {
    struct Words { int at[sizeof(T) / 4]; };
    Words words = bits_as<Words>(value);
#pragma unroll
    for (int i = 0; i < int(sizeof(T) / 4); i++) words.at[i] = exchange_word(words.at[i], mask);
    return bits_as<T>(words);
}

// Divides by a `power` of two. GPUs have no divider, and a small kernel's time follows its instructions.
DEVICE int over(unsigned number, int power) { return number >> (31 - leading_zeros(power)); }

// Threads of a BLOCK that share one line of a tensor: those whose numbers differ only in `size`
// consecutive multiples of `spacing`. Both are powers of two. Members are neighbours where the
// line is contiguous, and teams are neighbours where it is not, so that reads always coalesce.
struct Team {
    int size, spacing;

    DEVICE int member() const { return over(threadIdx.x, spacing) & (size - 1); }

    // The number of this thread's team in the grid.
    DEVICE int number() const {
        const int within = spacing == 1 ? over(threadIdx.x, size) : threadIdx.x & (spacing - 1);
        return blockIdx.x * over(BLOCK, size) + within;
    }

    // Joins the members' values in a fixed order, for all of them. The whole block calls it.
    template <class T, class Join> DEVICE T reduce(T value, Join join) const {
        __shared__ T values[BLOCK];
        const int end = size * spacing;
        int mask = spacing;
        for (; mask < end && mask < WAVE_SIZE; mask *= 2) value = join(value, exchange(value, mask));
        if (mask >= end) return value;
        __syncthreads();
        values[threadIdx.x] = value;
        __syncthreads();
        const int first = threadIdx.x & ~(end - mask);
        value = values[first];
        // Every index is in range, so all the waves' values may be on their way at once.
#pragma unroll
        for (int wave = 1; wave < BLOCK / WAVE_SIZE; wave++) {
            const T more = values[first + (wave * mask & (end - 1))];
            value = wave * mask < end ? join(value, more) : value;
        }
        return value;
    }

    // Joins the values of the members before this one. The whole block calls it.
    template <class T, class Join> DEVICE T before(T value, T neutral, Join join) const {
        __shared__ T values[BLOCK];
        __syncthreads();
        values[threadIdx.x] = value;
        __syncthreads();
        for (int distance = member(); distance > 0; distance--) {
            neutral = join(neutral, values[threadIdx.x - distance * spacing]);
        }
        return neutral;
    }
};
