// Resizes 8-bit pixels with a bilinear filter in fixed point: first down the columns, and then along each row.
// Every x86-64 processor has SSE2, so it is chosen when compiling. The plain loops give the same results elsewhere.
#include <cmath>

#include "binding.h"

#if defined(__SSE2__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#include <emmintrin.h>
#define WITH_SSE2
#endif

namespace {

constexpr int WEIGHT_BITS = 14;   // The weights of one new pixel add up to 2^14.
constexpr int FRACTION_BITS = 7;  // Between the two passes, a sample has this many bits after the point.
constexpr int FIRST_SHIFT = WEIGHT_BITS - FRACTION_BITS, SECOND_SHIFT = WEIGHT_BITS + FRACTION_BITS;
constexpr size_t LANES = 4;  // The most channels that a pixel can have.

// The filter along one axis. New pixel i is a weighted sum of the `taps` old pixels from firsts[i] on. `taps` is even.
// Weights of 0 fill each list up, and those may lie past the image's edge.
struct Filter {
    size_t taps = 0;
    std::vector<size_t> firsts;
    std::vector<int16_t> weights;

    // The caller ensures that 0 <= start < stop <= old_size.
    Filter(size_t old_size, double start, double stop, size_t new_size, bool is_reversed) : firsts(new_size) {
        double reach = std::max(1.0, (stop - start) / new_size);
        std::vector<double> centres(new_size);
        std::vector<size_t> counts(new_size);
        for (size_t i = 0; i < new_size; i++) {
            centres[i] = start + ((is_reversed ? new_size - 1 - i : i) + 0.5) * (stop - start) / new_size;
            firsts[i] = size_t(std::max(0.0, centres[i] - reach + 0.5));
            counts[i] = std::min(old_size, size_t(centres[i] + reach + 0.5)) - firsts[i];
            taps = std::max(taps, counts[i] + counts[i] % 2);
        }
        weights.resize(new_size * taps);
        std::vector<double> sums(taps);
        for (size_t i = 0; i < new_size; i++) {
            double total = 0;
            for (size_t tap = 0; tap < counts[i]; tap++)
                sums[tap] = total += std::max(0.0, reach - std::abs(firsts[i] + tap + 0.5 - centres[i]));
            // Rounding the running sums, and not each weight, keeps their total exact.
            for (size_t tap = 0, before = 0; tap < counts[i]; tap++) {
                size_t so_far = size_t(sums[tap] / total * (1 << WEIGHT_BITS) + 0.5);
                weights[i * taps + tap] = int16_t(so_far - std::exchange(before, so_far));
            }
        }
    }
};

#ifdef WITH_SSE2
INLINE __m128i load_16(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }
INLINE __m128i load_8(const void* from) { return _mm_loadl_epi64(static_cast<const __m128i*>(from)); }
INLINE __m128i weight_pair(const int16_t* two) { return _mm_set1_epi32(load<int>(reinterpret_cast<const char*>(two))); }
#endif

// Writes the weighted sum of `taps` rows, of `size` samples each. TAPS is the same number, or 0 if it is not a constant.
template <size_t TAPS>
void mix_rows(const u8* const* rows, const int16_t* weights, size_t taps, size_t size, int16_t* out) {
    if (TAPS) taps = TAPS;
    size_t at = 0;
#ifdef WITH_SSE2
    const __m128i zero = _mm_setzero_si128(), half = _mm_set1_epi32(1 << (FIRST_SHIFT - 1));
    for (; at + 16 <= size; at += 16) {
        __m128i sums[4] = {half, half, half, half};
        for (size_t tap = 0; tap < taps; tap += 2) {
            __m128i upper = load_16(rows[tap] + at), lower = load_16(rows[tap + 1] + at);
            __m128i pair = weight_pair(weights + tap);
            __m128i left = _mm_unpacklo_epi8(upper, lower), right = _mm_unpackhi_epi8(upper, lower);
            sums[0] = _mm_add_epi32(sums[0], _mm_madd_epi16(_mm_unpacklo_epi8(left, zero), pair));
            sums[1] = _mm_add_epi32(sums[1], _mm_madd_epi16(_mm_unpackhi_epi8(left, zero), pair));
            sums[2] = _mm_add_epi32(sums[2], _mm_madd_epi16(_mm_unpacklo_epi8(right, zero), pair));
            sums[3] = _mm_add_epi32(sums[3], _mm_madd_epi16(_mm_unpackhi_epi8(right, zero), pair));
        }
        for (__m128i& sum : sums) sum = _mm_srai_epi32(sum, FIRST_SHIFT);
        _mm_storeu_si128(reinterpret_cast<__m128i*>(out + at), _mm_packs_epi32(sums[0], sums[1]));
        _mm_storeu_si128(reinterpret_cast<__m128i*>(out + at + 8), _mm_packs_epi32(sums[2], sums[3]));
    }
#endif
    for (; at < size; at++) {
        int sum = 1 << (FIRST_SHIFT - 1);
        for (size_t tap = 0; tap < taps; tap++) sum += rows[tap][at] * weights[tap];
        out[at] = int16_t(sum >> FIRST_SHIFT);
    }
}

// Writes one row of new pixels. Each is read and written as LANES samples, whatever the number of channels, so `row`
// and `out` must both have that many to spare at their ends.
template <size_t TAPS>
void mix_columns(const int16_t* row, const Filter& filter, size_t channels, char* out) {
    const size_t taps = TAPS ? TAPS : filter.taps;
    const int16_t* weights = filter.weights.data();
    for (size_t first : filter.firsts) {
        const int16_t* from = row + first * channels;
#ifdef WITH_SSE2
        __m128i sum = _mm_set1_epi32(1 << (SECOND_SHIFT - 1));
        for (size_t tap = 0; tap < taps; tap += 2, from += 2 * channels) {
            __m128i pixels = _mm_unpacklo_epi16(load_8(from), load_8(from + channels));
            sum = _mm_add_epi32(sum, _mm_madd_epi16(pixels, weight_pair(weights + tap)));
        }
        sum = _mm_srai_epi32(sum, SECOND_SHIFT);
        sum = _mm_packs_epi32(sum, sum);
        store(out, _mm_cvtsi128_si32(_mm_packus_epi16(sum, sum)));
#else
        int sums[LANES] = {};
        for (size_t tap = 0; tap < taps; tap++, from += channels)
            for (size_t lane = 0; lane < LANES; lane++) sums[lane] += from[lane] * weights[tap];
        for (size_t lane = 0; lane < LANES; lane++)
            out[lane] = char((sums[lane] + (1 << (SECOND_SHIFT - 1))) >> SECOND_SHIFT);
#endif
        weights += taps, out += channels;
    }
}

Object resize(Arguments& arguments) {
    PyObject* pixels_object;
    int height, width, channels, new_width, new_height, is_mirrored;
    double left, top, right, bottom;
    arguments.parse("O(iii)(dddd)(ii)p", &pixels_object, &height, &width, &channels, &left, &top, &right, &bottom,
                    &new_width, &new_height, &is_mirrored);
    Span pixels = arguments.bytes(pixels_object);
    require(std::min({height, width, channels, new_width, new_height}) > 0 && size_t(channels) <= LANES &&
                pixels.size() == u64(height) * width * channels,
            "the sizes disagree");
    require(0 <= left && left < right && right <= width && 0 <= top && top < bottom && bottom <= height,
            "the region is not inside the image");
    Bytes out;
    without_gil([&] {
        size_t new_row_size = size_t(new_width) * channels;
        out.room(new_row_size * new_height + LANES);
        Filter across(width, left, right, new_width, is_mirrored), down(height, top, bottom, new_height, false);
        auto [least, most] = std::minmax(across.firsts.front(), across.firsts.back());
        size_t start = least * channels, size = std::min<size_t>(most + across.taps, width) * channels - start;
        std::vector<int16_t> mixed((most + across.taps) * channels + LANES);
        std::vector<const u8*> rows(down.taps);
        auto first_pass = down.taps == 2 ? mix_rows<2> : down.taps == 4 ? mix_rows<4> : mix_rows<0>;
        auto second_pass = across.taps == 2 ? mix_columns<2> : across.taps == 4 ? mix_columns<4> : mix_columns<0>;
        for (size_t y = 0; y < size_t(new_height); y++) {
            for (size_t tap = 0; tap < down.taps; tap++) {
                size_t row = std::min<size_t>(down.firsts[y] + tap, height - 1);
                rows[tap] = reinterpret_cast<const u8*>(pixels.data()) + row * width * channels + start;
            }
            first_pass(rows.data(), &down.weights[y * down.taps], down.taps, size, &mixed[start]);
            second_pass(mixed.data(), across, channels, out.extend(new_row_size));
        }
    });
    return to_view(out);
}

}  // namespace

PyMethodDef resize_functions[] = {EXPORT(resize), {}};
