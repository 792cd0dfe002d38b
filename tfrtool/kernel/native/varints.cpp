// Implements varints.h, in portable code and with AVX2.
#include "varints.h"

#include <array>

#include "avx2.h"
#include "wire.h"

namespace {

// Compilers vectorise these loops.
u32 count_portably(Span run) {
    u32 ends = u8(run[0]) < 128, suspects = 0;
    for (size_t i = 1; i < run.size(); i++) {
        u8 byte = run[i], before = run[i - 1];
        ends += byte < 128, suspects += (before >> 7) & (byte == 0);
    }
    // Nine continuation bytes in a row, as in a ten-byte varint, always cover one of these four-byte words.
    for (size_t i = 0; i + 4 <= run.size(); i += 4) suspects += (load<u32>(run.data() + i) & 0x80808080) == 0x80808080;
    return suspects ? 0 : ends;
}

// The value of a varint of `size` bytes, at most four, that starts in the lowest byte of `word`.
INLINE u64 short_varint(u64 word, int size) {
    word &= (u64(1) << 8 * size) - 1;
    return (word & 0x7f) | (word >> 1 & 0x3f80) | (word >> 2 & 0x1fc000) | (word >> 3 & 0xfe00000);
}

// Lists such as token IDs mix sizes unpredictably, so this finds the sizes of short varints without branching on each
// byte.
void decode_portably(const char* p, size_t count, char* to) {
    constexpr u64 HIGH_BITS = 0x8080808080808080;
    while (count >= 8) {  // Each value takes at least one byte, so eight bytes can be read.
        u64 word = load<u64>(p), ends = ~word & HIGH_BITS, later_ends = ends & (ends - 1);
        if (ends == HIGH_BITS) {
            for (int i = 0; i < 8; i++) to = store<u64>(to, word >> 8 * i & 0x7f);
            p += 8, count -= 8;
            continue;
        }
        int first = later_ends ? lowest_bit(ends) / 8 + 1 : 8, both = later_ends ? lowest_bit(later_ends) / 8 + 1 : 8;
        if (first <= 4 && both - first <= 4) {
            to = store(store(to, short_varint(word, first)), short_varint(word >> 8 * first, both - first));
            p += both, count -= 2;
        } else {
            to = store(to, next_int(p)), count--;
        }
    }
    while (count--) to = store(to, next_int(p));
}

#ifdef WITH_AVX2
WITH_AVX2 INLINE __m256i load_32(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
WITH_AVX2 INLINE void store_32(void* to, __m256i bytes) { _mm256_storeu_si256(static_cast<__m256i*>(to), bytes); }

// For the 32 bytes at `p`, returns a bit for each that continues a varint. Sets bits in `suspects` for a zero that
// follows such a byte, and for four such bytes in a row. A run of nine has four in one block wherever the blocks are
// cut. The byte before `p` must be readable.
WITH_AVX2 INLINE u32 continuations(const char* p, u32& suspects) {
    __m256i bytes = load_32(p), is_zero = _mm256_cmpeq_epi8(bytes, _mm256_setzero_si256());
    u32 high = _mm256_movemask_epi8(bytes), pairs = high & high >> 1;
    suspects |= _mm256_movemask_epi8(_mm256_and_si256(is_zero, load_32(p - 1))) | (pairs & pairs >> 2);
    return high;
}

// `run` has more than 32 bytes. The last block overlaps the one before it.
WITH_AVX2 u32 count_with_avx2(Span run) {
    const char *p = run.data() + 1, *last = run.data() + run.size() - 32;
    u32 continued = u8(run[0]) >> 7, suspects = 0;
    for (; p < last; p += 32) continued += __builtin_popcount(continuations(p, suspects));
    continued += __builtin_popcount(continuations(last, suspects) >> (p - last));
    return suspects ? 0 : u32(run.size()) - continued;
}

// For each set of positions among eight bytes, the shuffle that puts the four bytes from each position on in a lane of
// 32 bits. The lanes that are left over become zero.
alignas(32) constexpr auto WINDOWS = [] {
    std::array<std::array<u8, 32>, 256> shuffles = {};
    for (size_t starts = 0; starts < 256; starts++) {
        size_t at = 0;
        for (u8 position = 0; position < 8; position++)
            for (u8 i = 0; i < 4 && (starts >> position & 1); i++) shuffles[starts][at++] = u8(position + i);
        while (at < 32) shuffles[starts][at++] = 128;
    }
    return shuffles;
}();

// Turns eight varints of one byte each into int64 values.
WITH_AVX2 INLINE void widen_8(const char* p, char* to) {
    store_32(to, _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(load<int>(p))));
    store_32(to + 32, _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(load<int>(p + 4))));
}

// Each step decodes the varints that start in the next eight bytes, so its position does not wait for the step before.
// It writes eight values, of which later steps overwrite the unused ones. Once every remaining varint has one byte, as
// in a mask or in padding, they are only widened.
WITH_AVX2 void decode_with_avx2(Span run, size_t count, char* to) {
    const char *p = run.data(), *end = p + run.size();
    u32 is_inside = 0;  // 1 if the byte at `p` belongs to a varint that is already decoded.
    for (; count >= 8 && end - p >= 16 && size_t(end - p) != count; p += 8) {
        __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(p));
        u32 continued = _mm_movemask_epi8(bytes), pairs = continued & continued >> 1;
        if (UNLIKELY(pairs & pairs >> 2)) break;  // A varint has more than four bytes.
        u32 starts = ~(continued << 1 | is_inside) & 255, found = __builtin_popcount(starts);
        __m256i words = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytes), load_32(WINDOWS[starts].data()));
        // Subtracting 1 sets every bit below the high bit of a lane's first byte that ends a varint.
        __m256i ends = _mm256_andnot_si256(words, _mm256_set1_epi8(-128));
        __m256i own_bits = _mm256_and_si256(_mm256_sub_epi32(ends, _mm256_set1_epi32(1)), _mm256_set1_epi8(127));
        // Join the groups of seven bits: first with the factors 1 and 2^7, and then with 1 and 2^14.
        __m256i halves = _mm256_maddubs_epi16(_mm256_set1_epi16(1 - 0x8000), _mm256_and_si256(words, own_bits));
        __m256i values = _mm256_madd_epi16(halves, _mm256_set1_epi32(0x40000001));
        store_32(to, _mm256_cvtepu32_epi64(_mm256_castsi256_si128(values)));
        store_32(to + 32, _mm256_cvtepu32_epi64(_mm256_extracti128_si256(values, 1)));
        to += 8 * found, count -= found, is_inside = continued >> 7 & 1;
    }
    while (is_inside) is_inside = u8(*p++) >> 7;
    if (count < 8 || size_t(end - p) != count) return decode_portably(p, count, to);
    for (size_t i = 0; i + 8 < count; i += 8) widen_8(p + i, to + 8 * i);
    widen_8(end - 8, to + 8 * (count - 8));
}
#endif

}  // namespace

u32 count_usual_varints(Span run) {
    if (u8(run.back()) >= 128) return 0;
#ifdef WITH_AVX2
    if (has_avx2 && run.size() > 32) return count_with_avx2(run);
#endif
    return count_portably(run);
}

void decode_varints(Span run, size_t count, char* to) {
#ifdef WITH_AVX2
    if (has_avx2 && count >= 8) return decode_with_avx2(run, count, to);
#endif
    decode_portably(run.data(), count, to);
}
