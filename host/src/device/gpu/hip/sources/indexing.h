// Finding and moving elements. Sizes and strides are arguments, in elements, and fit 31 bits.
// The host writes these structs field by field: see launch/arguments.rs.

constexpr int MAX_RANK = 12;

DEVICE int thread_in_grid() { return blockIdx.x * BLOCK + threadIdx.x; }

// A positive number, with what turns dividing by it into a multiplication: GPUs have no divider.
struct Divisor {
    int value;
    u32 multiplier, shift;

    // Divides `number`, which is not negative, and returns the remainder.
    DEVICE int take_from(int& number) const {
        const int quotient = (u32(u64(u32(number)) * multiplier >> 32) + number) >> shift;
        const int remainder = number - quotient * value;
        number = quotient;
        return remainder;
    }
};

template <int N> struct Offsets { int of[N]; };

// Visits N strided tensors of one shape together. The host merges axes where it can, so most walks
// have only the outermost, and divide nothing.
template <int N> struct Walk {
    int inner_rank;
    int outermost_stride[N];
    struct { Divisor size; int stride[N]; } inner[MAX_RANK - 1];  // From the innermost.

    // Where each tensor has the element with this row-major `index`.
    DEVICE Offsets<N> locate(int index) const {
        Offsets<N> offsets = {};
#pragma unroll 1
        for (int axis = 0; axis < inner_rank; axis++) {
            const int at = inner[axis].size.take_from(index);
#pragma unroll
            for (int i = 0; i < N; i++) offsets.of[i] += at * inner[axis].stride[i];
        }
        return along_outermost(index, offsets);
    }

    DEVICE Offsets<N> along_outermost(int index, Offsets<N> offsets = {}) const {
#pragma unroll
        for (int i = 0; i < N; i++) offsets.of[i] += index * outermost_stride[i];
        return offsets;
    }
};

// Four neighbouring elements, which move in one instruction.
template <class T> struct alignas(4 * sizeof(T)) Quad { T at[4]; };

template <class T> DEVICE bool is_whole_quad(const T* first, int stride, int count) {
    return stride == 1 && count >= 4 && u64(first) % sizeof(Quad<T>) == 0;
}

// Clang takes a struct apart and then moves it in pieces, so there a Quad moves as a vector.
#ifdef __clang__
template <class T> struct VectorOf { typedef u32 Type __attribute__((vector_size(sizeof(Quad<T>)))); };

template <class T> DEVICE Quad<T> load_aligned(const T* first) {
    return bits_as<Quad<T>>(*reinterpret_cast<const typename VectorOf<T>::Type*>(first));
}

template <class T> DEVICE void store_aligned(T* first, Quad<T> quad) {
    *reinterpret_cast<typename VectorOf<T>::Type*>(first) = bits_as<typename VectorOf<T>::Type>(quad);
}
#else
template <class T> DEVICE Quad<T> load_aligned(const T* first) { return *reinterpret_cast<const Quad<T>*>(first); }
template <class T> DEVICE void store_aligned(T* first, Quad<T> quad) { *reinterpret_cast<Quad<T>*>(first) = quad; }
#endif

// For words that are read only once. On NVIDIA they are the first to leave the cache, so a decoder's
// weights do not flush out the code and the arguments of the small kernels between its products.
DEVICE Quad<u32> load_streaming(const u32* first) {
#if defined(__CUDACC_RTC__) && __CUDA_ARCH__ >= 800
    Quad<u32> quad;
    asm volatile("ld.global.cs.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(quad.at[0]), "=r"(quad.at[1]), "=r"(quad.at[2]), "=r"(quad.at[3]) : "l"(first));
    return quad;
#else
    return load_aligned(first);
#endif
}

// Up to four elements `stride` apart, and zeros after the `count` that exist.
template <class T> DEVICE Quad<T> load_quad(const T* first, int stride, int count) {
    if (is_whole_quad(first, stride, count)) return load_aligned(first);
    Quad<T> quad = {};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if (i < count) quad.at[i] = first[i * stride];
    }
    return quad;
}

template <class T> DEVICE void store_quad(T* first, int stride, int count, Quad<T> quad) {
    if (is_whole_quad(first, stride, count)) return store_aligned(first, quad);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if (i < count) first[i * stride] = quad.at[i];
    }
}

template <class To, class From> DEVICE Quad<To> converted(Quad<From> quad) {
    Quad<To> result;
#pragma unroll
    for (int i = 0; i < 4; i++) result.at[i] = narrow<To>(wide(quad.at[i]));
    return result;
}

template <class T> DEVICE void accumulate(Quad<T>& sum, Quad<T> more) {
#pragma unroll
    for (int i = 0; i < 4; i++) sum.at[i] = op::Add(sum.at[i], more.at[i]);
}

// How a kernel reports an index from the data that is out of range. The host reads the record when it
// next waits.
struct Fault {
    struct Record {
        i64 index;
        i32 size, step;
    };

    Record* record;
    // Counts from 1.
    i64 step;

    // The first fault is kept, since later ones may only follow from it.
    DEVICE void raise(i64 index, int size) const {
        if (record->step == 0) *record = {index, size, i32(step)};
    }
};

// Resolves an index that may count from the end of an axis, or reports it and returns -1.
DEVICE int checked_index(i64 index, int size, Fault fault) {
    if (index >= -i64(size) && index < size) return int(index < 0 ? index + size : index);
    fault.raise(index, size);
    return -1;
}

// How a gather or scatter turns the coordinates that it reads into an offset in the data.
struct Coordinates {
    int count, spacing;
    struct { int size, stride; } axes[MAX_RANK];

    // Adds to `offset`, and returns whether all coordinates were in range.
    template <class Index> DEVICE bool follow(const Index* first, int& offset, Fault fault) const {
#pragma unroll 1
        for (int axis = 0; axis < count; axis++) {
            const int at = checked_index(i64(wide(first[axis * spacing])), axes[axis].size, fault);
            if (at < 0) return false;
            offset += at * axes[axis].stride;
        }
        return true;
    }
};

// A count that comes from data, held between 0 and `most`.
DEVICE int count_up_to(i64 count, int most) { return count < 0 ? 0 : count > most ? most : int(count); }
