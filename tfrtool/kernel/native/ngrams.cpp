// Hashes the word n-grams of texts, and makes MinHash signatures of them.
#include <array>

#include "binding.h"

namespace {

constexpr u64 ODD = 0x9e3779b97f4a7c15;
constexpr size_t MINHASHES = 128, CODE_POINTS = 0x110000;

// If a UTF-8 character of several bytes starts at text[at], sets `code` and returns its size. Otherwise returns 0.
INLINE size_t wide_character(Span text, size_t at, u32& code) {
    constexpr u32 LEAST[] = {0, 0, 0x80, 0x800, 0x10000};  // A lower code point must be written with fewer bytes.
    u8 first = text[at];
    size_t size = 2 + (first >= 0xe0) + (first >= 0xf0);
    if (first < 0xc0 || first >= 0xf8 || text.size() - at < size) return 0;
    code = first & 0x7f >> size;
    for (size_t i = 1; i < size; i++) {
        if ((text[at + i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[at + i] & 0x3f);
    }
    bool is_surrogate = code >= 0xd800 && code < 0xe000;
    return code >= LEAST[size] && code < CODE_POINTS && !is_surrogate ? size : 0;
}

// Calls visit(at, size, code) for each character of several bytes.
template <class Visit>
INLINE void for_each_wide_character(Span text, Visit visit) {
    for (size_t at = 0; at < text.size();) {
        u32 code;
        if (text.size() - at >= 8 && !(load<u64>(text.data() + at) & 0x8080808080808080)) {
            at += 8;
        } else if (size_t size = wide_character(text, at, code)) {
            visit(at, size, code), at += size;
        } else {
            at++;
        }
    }
}

Object characters(Arguments& arguments) {
    PyObject* object;
    arguments.parse("O", &object);
    Rows texts = arguments.rows(object);
    Bytes out;
    without_gil([&] {
        std::vector<u64> seen(CODE_POINTS / 64);
        for (size_t i = 0; i < texts.count; i++)
            for_each_wide_character(texts[i],
                                    [&](size_t, size_t, u32 code) { seen[code / 64] |= u64(1) << code % 64; });
        for (size_t i = 0; i < seen.size(); i++)
            for (u64 bits = seen[i]; bits; bits &= bits - 1) out.put<i64>(64 * i + lowest_bit(bits));
    });
    return to_view(out, "q");
}

// Each byte as it counts in a word, or 0 for one that separates words.
constexpr std::array<u8, 256> LETTERS = [] {
    std::array<u8, 256> letters = {};
    for (int byte = 0; byte < 256; byte++) {
        if (byte >= 128 || (byte >= '0' && byte <= '9') || (byte >= 'a' && byte <= 'z')) letters[byte] = u8(byte);
        if (byte >= 'A' && byte <= 'Z') letters[byte] = u8(byte - 'A' + 'a');
    }
    return letters;
}();

// Hashes the words of a text that is given piece by piece. The hashes still need mix_bits().
struct Words {
    Bytes hashes;
    u64 state = ODD;
    bool in_word = false;

    // The ends of words can't be predicted, so the state is stored after every byte, and kept only at an end.
    INLINE void add(Span piece) {
        char* to = hashes.room(8 * (piece.size() / 2 + 2));  // At most every second byte ends a word.
        u64 hash = state, was_letter = in_word;
        for (u8 byte : piece) {
            if (UNLIKELY(byte == '\'')) continue;
            u64 letter = LETTERS[byte], is_letter = letter != 0;
            store(to, hash), to += 8 * (was_letter & ~is_letter);
            hash = (((hash ^ letter) * ODD) & -is_letter) | (ODD & (is_letter - 1));
            was_letter = is_letter;
        }
        hashes.advance(to), state = hash, in_word = was_letter;
    }
};

// Appends a hash of each n consecutive words, or of them all if there are fewer.
void add_ngrams(Bytes& out, Span words, size_t n) {
    auto word = [&](size_t i) { return mix_bits(load<u64>(words.data() + 8 * i)); };
    size_t count = words.size() / 8;
    u64 sum = 0, power = 1;
    for (size_t i = 0; i < std::min(n, count); i++) sum = sum * ODD + word(i), power *= ODD;
    out.put(mix_bits(sum));
    for (size_t i = n; i < count; i++) sum = sum * ODD + (word(i) - word(i - n) * power), out.put(mix_bits(sum));
}

Object word_ngrams(Arguments& arguments) {
    PyObject *texts_object, *codes_object, *replacements_object;
    Py_ssize_t n;
    arguments.parse("OnOO", &texts_object, &n, &codes_object, &replacements_object);
    Rows texts = arguments.rows(texts_object), replacements = arguments.rows(replacements_object);
    Ints codes = arguments.ints(codes_object);
    require(n > 0, "n must be positive");
    RowWriter out;
    without_gil([&] {
        std::vector<u32> places;  // For each code point, 1 more than the index of its replacement, or 0.
        for (size_t i = 0; i < codes.size(); i++) {
            u64 code = codes[i];
            require(code < CODE_POINTS, "not a code point");
            places.resize(std::max<size_t>(places.size(), code + 1));
            places[code] = u32(i + 1);
        }
        Words words;
        for (size_t i = 0; i < texts.count; i++) {
            Span text = texts[i];
            size_t done = 0;
            for_each_wide_character(text, [&](size_t at, size_t size, u32 code) {
                if (code >= places.size() || !places[code]) return;
                words.add(text.substr(done, at - done)), words.add(replacements[places[code] - 1]);
                done = at + size;
            });
            words.add(text.substr(done)), words.add(" ");
            if (!words.hashes.size()) {
                u64 hash = ODD;
                for (u8 byte : text) hash = (hash ^ byte) * ODD;
                words.hashes.put(hash);
            }
            add_ngrams(out.data, words.hashes.from(0), n), out.end_row();
            words.hashes.cut(0);
        }
    });
    return to_rows(out);
}

using Signature = std::array<u32, MINHASHES>;

// Compilers turn the inner loop into vector instructions.
INLINE Signature sign(Span ngrams, const Signature& factors) {
    Signature least;
    least.fill(0xffffffff);
    for (size_t at = 0; at + 8 <= ngrams.size(); at += 8) {
        u32 low = load<u32>(ngrams.data() + at), high = load<u32>(ngrams.data() + at + 4);
        for (size_t i = 0; i < MINHASHES; i++) least[i] = std::min(least[i], factors[i] * low + high);
    }
    return least;
}

// The instructions that every x86-64 processor has can neither multiply nor compare vectors of u32.
#if defined(__GNUC__) && defined(__x86_64__)
__attribute__((target("avx2"))) Signature sign_with_avx2(Span ngrams, const Signature& factors) {
    return sign(ngrams, factors);
}

Signature sign_quickly(Span ngrams, const Signature& factors) {
    return __builtin_cpu_supports("avx2") ? sign_with_avx2(ngrams, factors) : sign(ngrams, factors);
}
#else
Signature sign_quickly(Span ngrams, const Signature& factors) { return sign(ngrams, factors); }
#endif

Object minhash(Arguments& arguments) {
    PyObject* object;
    Py_ssize_t bands;
    arguments.parse("On", &object, &bands);
    Rows ngrams = arguments.rows(object);
    require(bands > 0 && size_t(bands) <= MINHASHES, "the number of bands is out of range");
    Bytes keys, sketches;
    without_gil([&] {
        Signature factors;
        for (size_t i = 0; i < MINHASHES; i++) factors[i] = u32(mix_bits(i + 1) >> 32 | 1);
        size_t size = MINHASHES / bands;
        keys.room(8 * bands * ngrams.count), sketches.room(MINHASHES / 2 * ngrams.count);
        for (size_t row = 0; row < ngrams.count; row++) {
            Signature signature = sign_quickly(ngrams[row], factors);
            for (size_t band = 0; band < size_t(bands); band++) {
                u64 sum = band;
                for (size_t i = 0; i < size; i++) sum = sum * ODD + signature[band * size + i];
                keys.put(mix_bits(sum));
            }
            char* to = sketches.extend(MINHASHES / 2);
            for (size_t i = 0; i < MINHASHES; i += 2)
                *to++ = char(signature[i] * ODD >> 60 | signature[i + 1] * ODD >> 60 << 4);
        }
    });
    return Object(PyTuple_Pack(2, to_rows(keys, 8 * bands).get(), to_rows(sketches, MINHASHES / 2).get()));
}

}  // namespace

PyMethodDef ngram_functions[] = {EXPORT(characters), EXPORT(word_ngrams), EXPORT(minhash), {}};
