// Resizes 8-bit pixels with a bilinear filter in fixed point: first down the columns, and then along each row.
#include <cmath>

#include "avx2.h"
#include "binding.h"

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

// In the functions below, TAPS is the number of taps, or 0 if that is not a constant.
#define FOR_TAPS(taps, pass) (taps == 2 ? pass<2> : taps == 4 ? pass<4> : taps == 6 ? pass<6> : pass<0>)

// The first pass. Writes the weighted sum of `taps` rows, of `size` samples each.
template <size_t TAPS>
void mix_rows(const u8* const* __restrict rows, const int16_t* __restrict weights, size_t taps, size_t size,
              int16_t* __restrict out) {
    for (size_t at = 0; at < size; at++) {
        int sum = 1 << (FIRST_SHIFT - 1);
        for (size_t tap = 0; tap < (TAPS ? TAPS : taps); tap++) sum += rows[tap][at] * weights[tap];
        out[at] = int16_t(sum >> FIRST_SHIFT);
    }
}

// The second pass. Writes a row's new pixels from the number `x` on.
template <size_t TAPS>
void mix_columns(const int16_t* row, const Filter& filter, size_t channels, size_t x, char* __restrict out) {
    const size_t taps = TAPS ? TAPS : filter.taps;
    for (; x < filter.firsts.size(); x++) {
        const int16_t *from = row + filter.firsts[x] * channels, *weights = &filter.weights[x * taps];
        for (size_t channel = 0; channel < channels; channel++) {
            int sum = 1 << (SECOND_SHIFT - 1);
            for (size_t tap = 0; tap < taps; tap++) sum += from[tap * channels + channel] * weights[tap];
            out[x * channels + channel] = char(sum >> SECOND_SHIFT);
        }
    }
}

#ifdef WITH_AVX2
WITH_AVX2 INLINE __m128i load_16(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }
WITH_AVX2 INLINE __m256i load_32(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
INLINE int weight_pair(const int16_t* two) { return load<int>(reinterpret_cast<const char*>(two)); }

// `size` must be at least 32.
template <size_t TAPS>
WITH_AVX2 void mix_rows_with_avx2(const u8* const* __restrict rows, const int16_t* __restrict weights, size_t taps,
                                  size_t size, int16_t* __restrict out) {
    const __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(1 << (FIRST_SHIFT - 1));
    for (size_t next = 0; next < size; next += 32) {
        size_t at = std::min(next, size - 32);        // The last step overlaps the one before it.
        __m256i sums[4] = {half, half, half, half};  // Each has four of the first 16 samples, and four of the last 16.
        for (size_t tap = 0; tap < (TAPS ? TAPS : taps); tap += 2) {
            __m256i upper = load_32(rows[tap] + at), lower = load_32(rows[tap + 1] + at);
            __m256i low = _mm256_unpacklo_epi8(upper, lower), high = _mm256_unpackhi_epi8(upper, lower);
            __m256i pair = _mm256_set1_epi32(weight_pair(weights + tap));
            sums[0] = _mm256_add_epi32(sums[0], _mm256_madd_epi16(_mm256_unpacklo_epi8(low, zero), pair));
            sums[1] = _mm256_add_epi32(sums[1], _mm256_madd_epi16(_mm256_unpackhi_epi8(low, zero), pair));
            sums[2] = _mm256_add_epi32(sums[2], _mm256_madd_epi16(_mm256_unpacklo_epi8(high, zero), pair));
            sums[3] = _mm256_add_epi32(sums[3], _mm256_madd_epi16(_mm256_unpackhi_epi8(high, zero), pair));
        }
        for (__m256i& sum : sums) sum = _mm256_srai_epi32(sum, FIRST_SHIFT);
        __m256i low = _mm256_packs_epi32(sums[0], sums[1]), high = _mm256_packs_epi32(sums[2], sums[3]);
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at), _mm256_permute2x128_si256(low, high, 0x20));
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at + 16), _mm256_permute2x128_si256(low, high, 0x31));
    }
}

// Makes four RGB pixels at a time, two in each vector, and returns how many it made. `pairs` has each pair of weights
// once for each lane. `row` and `out` must have LANES samples to spare at their ends.
template <size_t TAPS>
WITH_AVX2 size_t mix_columns_with_avx2(const int16_t* row, const Filter& filter, const int* pairs, char* out) {
    // These put each channel's two taps side by side, and the results in order without their fourth lanes.
    const __m256i by_channel =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11, -1, -1, -1, -1));
    const __m128i in_order = _mm_setr_epi8(0, 1, 2, 8, 9, 10, 4, 5, 6, 12, 13, 14, -1, -1, -1, -1);
    const size_t *firsts = filter.firsts.data(), count = filter.firsts.size() / 4 * 4, taps = TAPS ? TAPS : filter.taps;
    for (size_t x = 0; x < count; x += 4) {
        __m256i sums[2];
        for (size_t half = 0; half < 2; half++) {
            const int16_t *left = row + 3 * firsts[x + 2 * half], *right = row + 3 * firsts[x + 2 * half + 1];
            __m256i sum = _mm256_set1_epi32(1 << (SECOND_SHIFT - 1));
            for (size_t tap = 0; tap < taps; tap += 2, pairs += 2 * LANES) {
                __m256i both = _mm256_castsi128_si256(load_16(left + 3 * tap));
                both = _mm256_shuffle_epi8(_mm256_inserti128_si256(both, load_16(right + 3 * tap), 1), by_channel);
                __m256i weights = load_32(pairs);
                sum = _mm256_add_epi32(sum, _mm256_madd_epi16(both, weights));
            }
            sums[half] = _mm256_srai_epi32(sum, SECOND_SHIFT);
        }
        __m256i words = _mm256_packs_epi32(sums[0], sums[1]);
        __m128i bytes = _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
        _mm_storeu_si128(reinterpret_cast<__m128i*>(out + 3 * x), _mm_shuffle_epi8(bytes, in_order));
    }
    return count;
}

// A filter's weights in the order in which mix_columns_with_avx2() reads them.
std::vector<int> pairs_for_lanes(const Filter& filter) {
    std::vector<int> pairs(filter.weights.size() / 2 * LANES);
    int* to = pairs.data();
    for (size_t x = 0; x + 1 < filter.firsts.size(); x += 2)
        for (size_t tap = 0; tap < filter.taps; tap += 2)
            for (size_t pixel : {x, x + 1})
                to = std::fill_n(to, LANES, weight_pair(&filter.weights[pixel * filter.taps + tap]));
    return pairs;
}
#endif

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
        auto first_pass = FOR_TAPS(down.taps, mix_rows);
#ifdef WITH_AVX2
        if (has_avx2 && size >= 32) first_pass = FOR_TAPS(down.taps, mix_rows_with_avx2);
        std::vector<int> pairs = pairs_for_lanes(across);
#endif
        for (size_t y = 0; y < size_t(new_height); y++) {
            for (size_t tap = 0; tap < down.taps; tap++) {
                size_t row = std::min<size_t>(down.firsts[y] + tap, height - 1);
                rows[tap] = reinterpret_cast<const u8*>(pixels.data()) + row * width * channels + start;
            }
            first_pass(rows.data(), &down.weights[y * down.taps], down.taps, size, &mixed[start]);
            char* new_row = out.extend(new_row_size);
            size_t done = 0;
#ifdef WITH_AVX2
            if (has_avx2 && channels == 3)
                done = FOR_TAPS(across.taps, mix_columns_with_avx2)(mixed.data(), across, pairs.data(), new_row);
#endif
            FOR_TAPS(across.taps, mix_columns)(mixed.data(), across, channels, done, new_row);
        }
    });
    return to_view(out);
}

}  // namespace

PyMethodDef resize_functions[] = {EXPORT(resize), {}};
