// Computes CRC32C with the processor's CRC instruction where there is one, and with lookup tables otherwise.
#include "crc32c.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define WITH_CLMUL __attribute__((target("sse4.2,pclmul")))
#if !defined(__APPLE__) && (__GNUC__ >= 9 || __clang_major__ >= 8)
#define WITH_VECTORS __attribute__((target("sse4.2,pclmul,avx512f,vpclmulqdq")))
#endif
#define HARDWARE "SSE4.2"
#define WITH_CRC __attribute__((target("sse4.2")))
#define CRC_8 _mm_crc32_u64
#define CRC_4 _mm_crc32_u32
#define CRC_1 _mm_crc32_u8
static bool has_hardware() { return __builtin_cpu_supports("sse4.2"); }
#elif defined(_M_X64) && !defined(_M_ARM64EC) && !defined(__clang__)  // MSVC allows any intrinsic in any function.
#include <intrin.h>
#define HARDWARE "SSE4.2"
#define WITH_CRC
#define CRC_8 _mm_crc32_u64
#define CRC_4 _mm_crc32_u32
#define CRC_1 _mm_crc32_u8
static bool has_hardware() {
    int registers[4];
    __cpuid(registers, 1);
    return registers[2] >> 20 & 1;  // Bit 20 of ECX stands for SSE4.2.
}
#elif defined(__aarch64__) && (defined(__ARM_FEATURE_CRC32) || (defined(__linux__) && !defined(__clang__)))
#include <arm_acle.h>
#define HARDWARE "ARMv8"
#define CRC_8 __crc32cd
#define CRC_4 __crc32cw
#define CRC_1 __crc32cb
#if defined(__ARM_FEATURE_CRC32)
#define WITH_CRC
static bool has_hardware() { return true; }
#else
#include <sys/auxv.h>
#define WITH_CRC __attribute__((target("+crc")))
static bool has_hardware() { return getauxval(AT_HWCAP) & HWCAP_CRC32; }
#endif
#endif

u32 (*crc_update)(u32, const char*, size_t);

namespace {

// Polynomials are stored with their bits reversed: bit 31 is the coefficient of x^0.
constexpr u32 POLYNOMIAL = 0x82f63b78, ONE = 1u << 31;

// Multiplies two polynomials modulo the CRC polynomial.
u32 multiply(u32 a, u32 b) {
    u32 product = 0;
    for (; a; a <<= 1) {
        if (a & ONE) product ^= b;
        b = b >> 1 ^ (b & 1 ? POLYNOMIAL : 0);
    }
    return product;
}

// powers[k] is x^(8 * 2^k). Multiplying a CRC state by it has the same effect as processing 2^k zero bytes.
u32 powers[64];

// Computes crc_skip() for one fixed count with four table lookups, one for each byte of the state.
struct Skip {
    u32 table[4][256];
    void fill(u64 count) {
        for (int byte = 0; byte < 4; byte++) {
            table[byte][0] = 0;
            for (u32 bit = 1; bit < 256; bit <<= 1) {
                u32 image = crc_skip(bit << 8 * byte, count);
                for (u32 low = 0; low < bit; low++) table[byte][bit | low] = image ^ table[byte][low];
            }
        }
    }
    INLINE u32 operator()(u32 s) const {
        return table[0][s & 255] ^ table[1][s >> 8 & 255] ^ table[2][s >> 16 & 255] ^ table[3][s >> 24];
    }
};

Skip skip_4, skip_8;

u32 by_table(u32 state, const char* p, size_t n) {
    for (; n >= 8; p += 8, n -= 8) state = skip_8(state ^ load<u32>(p)) ^ skip_4(load<u32>(p + 4));
    for (; n; p++, n--) state = state >> 8 ^ skip_4.table[3][(state ^ u8(*p)) & 255];
    return state;
}

#ifdef HARDWARE
constexpr size_t LONG_LANE = 1024, SHORT_LANE = 64;
Skip skip_long, skip_short;

// Processes blocks of 3 * LANE bytes while that many remain, advancing `p` and reducing `n`. The CRC instruction takes
// three cycles but a new one can start every cycle, so the thirds of a block are computed side by side and then
// combined.
template <size_t LANE>
WITH_CRC INLINE u32 three_lanes(u32 state, const char*& p, size_t& n, const Skip& skip) {
    for (; n >= 3 * LANE; p += 3 * LANE, n -= 3 * LANE) {
        u64 a = state, b = 0, c = 0;
        for (size_t i = 0; i < LANE; i += 8) {
            a = CRC_8(a, load<u64>(p + i));
            b = CRC_8(b, load<u64>(p + LANE + i));
            c = CRC_8(c, load<u64>(p + 2 * LANE + i));
        }
        state = skip(skip(u32(a)) ^ u32(b)) ^ u32(c);
    }
    return state;
}

WITH_CRC INLINE u32 word_by_word(u32 state, const char* p, size_t n) {
    for (; n >= 8; p += 8, n -= 8) state = u32(CRC_8(state, load<u64>(p)));
    if (n >= 4) state = CRC_4(state, load<u32>(p)), p += 4, n -= 4;
    for (; n; p++, n--) state = CRC_1(state, u8(*p));
    return state;
}

WITH_CRC u32 by_hardware(u32 state, const char* p, size_t n) {
    if (n >= 3 * SHORT_LANE) {
        state = three_lanes<LONG_LANE>(state, p, n, skip_long);
        state = three_lanes<SHORT_LANE>(state, p, n, skip_short);
    }
    return word_by_word(state, p, n);
}
#endif

#ifdef WITH_CLMUL
// word_powers[k] is x^(64 * k - 33). A carry-less multiplication and then CRC_8 supply the other 33 powers of x.
u32 word_powers[2 * LONG_LANE / 8];

// Returns eight bytes whose CRC, from a state of 0, equals crc_skip(state, 8 * words).
WITH_CLMUL INLINE u64 skip_words(u64 state, size_t words) {
    return _mm_cvtsi128_si64(_mm_clmulepi64_si128(_mm_cvtsi64_si128(state), _mm_cvtsi32_si128(word_powers[words]), 0));
}

// Processes n < 24 bytes with no branch, since a record's length is hard to predict. `p` must have 24 readable bytes.
WITH_CLMUL INLINE u32 first_bytes(u32 state, const char* p, size_t n) {
    u64 after_words[3] = {state, CRC_8(state, load<u64>(p))};
    after_words[2] = CRC_8(after_words[1], load<u64>(p + 8));
    u64 before = after_words[n / 8], word = load<u64>(p + n / 8 * 8), bits = n % 8 * 8;
    // The shift drops the bytes beyond n, and puts zeros in front, which leave a state of 0 unchanged.
    return u32(CRC_8(0, (before ^ word) << 1 << (63 - bits)) ^ before >> bits);
}

// Carry-less multiplication can combine lanes of any length, so a short record needs only one block of three lanes.
WITH_CLMUL u32 by_fitted_lanes(u32 state, const char* p, size_t n) {
    if (n >= 3 * LONG_LANE) state = three_lanes<LONG_LANE>(state, p, n, skip_long);
    if (n < 48) return word_by_word(state, p, n);
    size_t words = n / 24, lane = 8 * words;
    u64 a = first_bytes(state, p, n % 24), b = 0, c = 0;
    p += n % 24;
    for (size_t i = 0; i < lane; i += 8) {
        a = CRC_8(a, load<u64>(p + i));
        b = CRC_8(b, load<u64>(p + lane + i));
        c = CRC_8(c, load<u64>(p + 2 * lane + i));
    }
    return u32(CRC_8(0, skip_words(a, 2 * words) ^ skip_words(b, words)) ^ c);
}
#endif

#ifdef WITH_VECTORS
// The two factors that move 16 bytes forward by so many words: one for their first eight bytes, and one for the rest.
WITH_VECTORS INLINE __m128i factors(size_t words) { return _mm_set_epi64x(word_powers[words], word_powers[words + 1]); }

// Returns 64 bytes that have the CRC of `earlier` followed, at the distance that `by` is for, by `later`.
WITH_VECTORS INLINE __m512i fold(__m512i earlier, __m512i by, __m512i later) {
    __m512i first = _mm512_clmulepi64_epi128(earlier, by, 0x00), second = _mm512_clmulepi64_epi128(earlier, by, 0x11);
    return _mm512_ternarylogic_epi64(first, second, later, 0x96);  // The XOR of all three.
}

// Folds the data into 64 bytes that have the same CRC, with eight carry-less multiplications for each 64 bytes.
WITH_VECTORS u32 by_vectors(u32 state, const char* p, size_t n) {
    if (n < 256) return by_fitted_lanes(state, p, n);
    state = first_bytes(state, p, n % 8);
    p += n % 8;
    const char* end = p + n / 8 * 8;
    // Zeros in front make the rest a whole number of blocks. They leave a state of 0 unchanged.
    unsigned zero_words = -(n / 8) % 8;
    __m512i a = _mm512_maskz_expand_epi64(__mmask8(0xff << zero_words), _mm512_loadu_si512(p));
    a = _mm512_xor_si512(a, _mm512_maskz_set1_epi64(__mmask8(1 << zero_words), state));
    p += 64 - 8 * zero_words;
    const __m512i by_one = _mm512_maskz_broadcast_i32x4(0xffff, factors(8));
    const __m512i by_two = _mm512_maskz_broadcast_i32x4(0xffff, factors(16));
    __m512i b = _mm512_loadu_si512(p);
    for (p += 64; end - p >= 128; p += 128)
        a = fold(a, by_two, _mm512_loadu_si512(p)), b = fold(b, by_two, _mm512_loadu_si512(p + 64));
    a = fold(a, by_one, b);
    if (p < end) a = fold(a, by_one, _mm512_loadu_si512(p));
    u64 words[8], first = 0, second = 0;
    _mm512_storeu_si512(words, a);
    for (int i = 0; i < 4; i++) first = CRC_8(first, words[i]), second = CRC_8(second, words[4 + i]);
    return u32(CRC_8(0, skip_words(first, 4)) ^ second);
}
#endif

}  // namespace

u32 crc_skip(u32 state, u64 count) {
    for (int k = 0; count; k++, count >>= 1)
        if (count & 1) state = multiply(powers[k], state);
    return state;
}

const char* choose_crc32c() {
    powers[0] = ONE >> 8;
    for (int k = 1; k < 64; k++) powers[k] = multiply(powers[k - 1], powers[k - 1]);
#ifdef HARDWARE
    const char* wanted = std::getenv("TFRTOOL_CRC");
    if (has_hardware() && !(wanted && Span(wanted) == "table")) {
        skip_long.fill(LONG_LANE), skip_short.fill(SHORT_LANE);
        crc_update = by_hardware;
#ifdef WITH_CLMUL
        word_powers[1] = ONE >> 31;
        for (size_t k = 2; k < std::size(word_powers); k++) word_powers[k] = multiply(powers[3], word_powers[k - 1]);
        if (__builtin_cpu_supports("pclmul")) crc_update = by_fitted_lanes;
#endif
#ifdef WITH_VECTORS
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq")) crc_update = by_vectors;
#endif
        return HARDWARE;
    }
#endif
    skip_4.fill(4), skip_8.fill(8);
    crc_update = by_table;
    return "table";
}
