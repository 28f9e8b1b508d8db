// Finding elements. Sizes and strides are arguments, in elements, and fit 31 bits.

const int MAX_RANK = 12, MAX_TENSORS = 9;

// A positive number, with what turns dividing by it into a multiplication.
struct Divisor { int value; uint multiplier, shift; };

// Divides `number`, which is not negative, and returns the remainder.
int take_from(const Divisor divisor, inout int number) {
    uint high, low;
    umulExtended(uint(number), divisor.multiplier, high, low);
    const int quotient = int((high + uint(number)) >> divisor.shift), remainder = number - quotient * divisor.value;
    number = quotient;
    return remainder;
}

// Of the sign of the divisor, which is positive. GLSL's own is undefined below zero.
int modulo(const int x, const int divisor) { return x >= 0 ? x % divisor : divisor - 1 - (-1 - x) % divisor; }

bool is_within(const int at, const int size) { return uint(at) < uint(size); }

// A count that comes from data, held between 0 and `most`.
int count_up_to(const int64_t count, const int most) { return count < 0 ? 0 : count > most ? most : int(count); }

// Visits so many strided tensors of one shape together. Inner axes are listed from the innermost.
#define WALK_TYPE(name, tensors)                               \
    struct name##Axis { Divisor size; int stride[tensors]; }; \
    struct name { int inner_rank; int outermost_stride[tensors]; name##Axis inner[MAX_RANK - 1]; }

WALK_TYPE(Walk1, 1);
WALK_TYPE(Walk2, 2);
WALK_TYPE(Walk3, 3);
WALK_TYPE(Walk4, 4);

struct Offsets { int of[MAX_TENSORS]; };

// Defines where each tensor of `walk` has the element with a row-major index. A function that took
// the walk would copy it out of the arguments. NVIDIA's compiler unrolls any loop that it can count.
#define LOCATOR(name, walk)                                                                            \
    Offsets name(int index) {                                                                          \
        Offsets offsets = Offsets(int[](0, 0, 0, 0, 0, 0, 0, 0, 0));                                   \
        ROLLED for (int axis = 0, left = 1 << walk.inner_rank; left > 1; axis++, left >>= 1) {         \
            const int at = take_from(walk.inner[axis].size, index);                                    \
            UNROLLED for (int i = 0; i < walk.outermost_stride.length(); i++) {                        \
                offsets.of[i] += at * walk.inner[axis].stride[i];                                      \
            }                                                                                          \
        }                                                                                              \
        UNROLLED for (int i = 0; i < walk.outermost_stride.length(); i++) {                            \
            offsets.of[i] += index * walk.outermost_stride[i];                                         \
        }                                                                                              \
        return offsets;                                                                                \
    }

struct Axis { int size, stride; };
struct Strides { int row, column; };

// Where a kernel reports an index from the data that is out of range, and as which step, counting from 1.
struct Fault { Address record; int64_t step; };

// Tells the host, at its next wait. The first fault is kept, since later ones may only follow from it.
void raise_fault(const Fault fault, const int64_t index, const int size) {
    if (FourWords(fault.record).at.w == 0) FourWords(fault.record).at = uvec4(number(index), size, int(fault.step));
}

// Resolves an index that may count from the end of an axis, or reports it and returns -1.
int checked_index(const int64_t index, const int size, const Fault fault) {
    if (index >= -int64_t(size) && index < size) return int(index < 0 ? index + size : index);
    raise_fault(fault, index, size);
    return -1;
}

// How a gather or scatter turns the coordinates that it reads into an offset in the data.
struct Coordinates { int count, spacing; Axis axes[MAX_RANK]; };

// Threads of a block that share one line of a tensor: those whose numbers differ only in `size`
// consecutive multiples of `spacing`. Both are powers of two.
struct Team { int size, spacing; };

int member_of(const Team team) { return THREAD >> findLSB(team.spacing) & (team.size - 1); }

// The number of this thread's team in the grid.
int number_of(const Team team) {
    const int within = team.spacing == 1 ? THREAD >> findLSB(team.size) : THREAD & (team.spacing - 1);
    return BLOCK * (THREADS >> findLSB(team.size)) + within;
}

// Defines how the members' values are joined, in a fixed order and for all of them. The whole block calls it.
#define REDUCER(name, T, join)                                                                           \
    shared T name##_values[THREADS];                                                                     \
    T name(const Team team, T value) {                                                                   \
        const int end = team.size * team.spacing;                                                        \
        int mask = team.spacing;                                                                         \
        for (; mask < min(end, WAVE_SIZE); mask *= 2) value = join(value, subgroupShuffleXor(value, mask)); \
        if (mask >= end) return value;                                                                   \
        barrier();                                                                                       \
        name##_values[THREAD] = value;                                                                   \
        barrier();                                                                                       \
        const int first = THREAD & ~(end - mask);                                                        \
        value = name##_values[first];                                                                    \
        for (int other = mask; other < end; other += mask) value = join(value, name##_values[first + other]); \
        return value;                                                                                    \
    }

// Likewise, for the values of the members before this one.
#define SCANNER(name, T, join)                                                    \
    shared T name##_values[THREADS];                                              \
    T name(const Team team, const T value, T neutral) {                           \
        barrier();                                                                \
        name##_values[THREAD] = value;                                            \
        barrier();                                                                \
        for (int back = member_of(team); back > 0; back--) {                      \
            neutral = join(neutral, name##_values[THREAD - back * team.spacing]); \
        }                                                                         \
        return neutral;                                                           \
    }

#define PLUS(a, b) ((a) + (b))
