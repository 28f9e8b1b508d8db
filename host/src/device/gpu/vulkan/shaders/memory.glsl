// Loads and stores, by address.

#define Address uint64_t
#define POINTER(name, type, alignment) \
    layout(buffer_reference, scalar, buffer_reference_align = alignment) buffer name { type at; }

POINTER(Byte, uint8_t, 1);
POINTER(Short, uint16_t, 2);
POINTER(Word, uint, 4);
POINTER(TwoWords, uvec2, 8);
POINTER(FourWords, uvec4, 16);

Address place(const Type t, const Address start, const int offset) {
    return start + Address(int64_t(offset) * size_of(t));
}

Bits load_bits(const Type t, const Address start, const int offset) {
    const Address address = place(t, start, offset);
    switch (size_of(t)) {
        case 1: return Bits(Byte(address).at, 0);
        case 2: return Bits(Short(address).at, 0);
        case 4: return Bits(Word(address).at, 0);
    }
    return TwoWords(address).at;
}

void store_bits(const Type t, const Address start, const int offset, const Bits bits) {
    const Address address = place(t, start, offset);
    switch (size_of(t)) {
        case 1: Byte(address).at = uint8_t(bits.x); break;
        case 2: Short(address).at = uint16_t(bits.x); break;
        case 4: Word(address).at = bits.x; break;
        default: TwoWords(address).at = bits;
    }
}

Number load(const Type t, const Address start, const int offset) { return wide(t, load_bits(t, start, offset)); }
int load_int(const Address start, const int offset) { return int(Word(place(I32, start, offset)).at); }
float load_float(const Address start, const int offset) { return intBitsToFloat(load_int(start, offset)); }
int64_t load_long(const Address start, const int offset) { return i64(TwoWords(place(I64, start, offset)).at); }

void store_int(const Address start, const int offset, const int x) { Word(place(I32, start, offset)).at = x; }
void store_float(const Address start, const int offset, const float x) { store_int(start, offset, floatBitsToInt(x)); }
void store_long(const Address start, const int offset, const int x) { TwoWords(place(I64, start, offset)).at = number(x); }

// Four neighbouring elements as they lie in memory. Nothing waits for them until they are taken apart.
struct Packed { uvec4 low, high; };
const Packed ZEROS = Packed(uvec4(0), uvec4(0));

// Four Numbers, or the Bits of four elements.
struct Quad { Number at[4]; };
const Quad NO_QUAD = Quad(Number[](Number(0), Number(0), Number(0), Number(0)));

Quad quad_of(const uvec4 low, const uvec4 high) {
    return Quad(Number[](Number(low.x, high.x), Number(low.y, high.y), Number(low.z, high.z), Number(low.w, high.w)));
}

uvec4 words_of(const Quad quad, const int word) {
    return uvec4(quad.at[0][word], quad.at[1][word], quad.at[2][word], quad.at[3][word]);
}

vec4 floats_of(const Quad quad) { return uintBitsToFloat(words_of(quad, 0)); }
Quad quad_of(const vec4 x) { return quad_of(floatBitsToUint(x), uvec4(0)); }

Quad unpack(const Type t, const Packed all) {
    switch (size_of(t)) {
        case 1: return quad_of(all.low.xxxx >> uvec4(0, 8, 16, 24), uvec4(0));
        case 2: return quad_of(all.low.xxyy >> uvec4(0, 16, 0, 16), uvec4(0));
        case 4: return quad_of(all.low, uvec4(0));
    }
    return Quad(Number[](all.low.xy, all.low.zw, all.high.xy, all.high.zw));
}

Packed pack(const Type t, const Quad bits) {
    const uvec4 low = words_of(bits, 0), bytes = (low & 0xff) << uvec4(0, 8, 16, 24);
    switch (size_of(t)) {
        case 1: return Packed(uvec4(bytes.x | bytes.y | bytes.z | bytes.w, 0, 0, 0), uvec4(0));
        case 2: return Packed(uvec4(low.xz & 0xffff | low.yw << 16, 0, 0), uvec4(0));
        case 4: return Packed(low, uvec4(0));
    }
    return Packed(uvec4(bits.at[0], bits.at[1]), uvec4(bits.at[2], bits.at[3]));
}

Quad wide(const Type t, const Packed all) {
    Quad quad = unpack(t, all);
    UNROLLED for (int i = 0; i < 4; i++) quad.at[i] = wide(t, quad.at[i]);
    return quad;
}

Packed narrow(const Type to, const Type from, Quad quad) {
    if (to == F16 && (from == F16 || from == F32)) {
        // One instruction rounds a pair.
        const vec4 x = floats_of(quad);
        return Packed(uvec4(packFloat2x16(f16vec2(x.xy)), packFloat2x16(f16vec2(x.zw)), 0, 0), uvec4(0));
    }
    UNROLLED for (int i = 0; i < 4; i++) quad.at[i] = narrow(to, from, quad.at[i]);
    return pack(to, quad);
}

bool is_whole_quad(const Type t, const Address first, const int stride, const int count) {
    return stride == 1 && count >= 4 && (uint(first) & (4 * size_of(t) - 1)) == 0;
}

Packed load_aligned(const Type t, const Address first) {
    Packed all = ZEROS;
    switch (size_of(t)) {
        case 1: all.low.x = Word(first).at; break;
        case 2: all.low.xy = TwoWords(first).at; break;
        default: all.low = FourWords(first).at;
    }
    if (IS_LONG(t)) all.high = FourWords(first + 16).at;
    return all;
}

void store_aligned(const Type t, const Address first, const Packed all) {
    switch (size_of(t)) {
        case 1: Word(first).at = all.low.x; break;
        case 2: TwoWords(first).at = all.low.xy; break;
        default: FourWords(first).at = all.low;
    }
    if (IS_LONG(t)) FourWords(first + 16).at = all.high;
}

// Up to four elements `stride` apart, and zeros after the `count` that exist.
Packed load_quad(const Type t, const Address first, const int stride, const int count) {
    if (is_whole_quad(t, first, stride, count)) return load_aligned(t, first);
    Quad bits = NO_QUAD;
    UNROLLED for (int i = 0; i < 4; i++) {
        if (i < count) bits.at[i] = load_bits(t, first, i * stride);
    }
    return pack(t, bits);
}

void store_quad(const Type t, const Address first, const int stride, const int count, const Packed all) {
    if (is_whole_quad(t, first, stride, count)) {
        store_aligned(t, first, all);
        return;
    }
    Quad bits = unpack(t, all);
    UNROLLED for (int i = 0; i < 4; i++) {
        if (i < count) store_bits(t, first, i * stride, bits.at[i]);
    }
}

// A Number of type `t` and where it was found. In memory each takes four bytes or, if that is long, eight.
struct Placed { Number value; int place; };

Placed load_placed(const Type t, const Address start, const int offset) {
    if (IS_LONG(t)) {
        const uvec4 words = FourWords(start + 16 * Address(offset)).at;
        return Placed(words.xy, int(words.z));
    }
    const uvec2 words = load_bits(U64, start, offset);
    return Placed(is_signed(t) ? number(int(words.x)) : Number(words.x, 0), int(words.y));
}

void store_placed(const Type t, const Address start, const int offset, const Placed x) {
    if (IS_LONG(t)) FourWords(start + 16 * Address(offset)).at = uvec4(x.value, x.place, 0);
    else store_bits(U64, start, offset, Bits(x.value.x, x.place));
}
