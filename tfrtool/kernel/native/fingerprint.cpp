// Hashes each row to 16 bytes with BLAKE2b, as defined in RFC 7693.
#include "binding.h"

namespace {

constexpr u64 IV[8] = {0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
                       0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};

// The order in which each round reads the block's 16 words (SIGMA in the RFC). Each hex digit is one word's index.
constexpr u64 SCHEDULE[10] = {0x0123456789abcdef, 0xea489fd61c02b753, 0xb8c052fdae367194, 0x7931dcbe265a40f8,
                              0x905724afe1bc683d, 0x2c6a0b834d75fe19, 0xc51fed4a0763928b, 0xdb7ec13950f4862a,
                              0x6fe9b308c2d714a5, 0xa2847615fb9e3cd0};

INLINE u64 rotate(u64 x, int by) { return x >> by | x << (64 - by); }

// The RFC's mixing function G. STEP counts its calls: eight in each of the twelve rounds.
template <size_t STEP>
INLINE void mix(u64* v, const char* block) {
    constexpr int lane = STEP % 4, diagonal = STEP / 4 % 2;  // A round mixes four columns, then four diagonals.
    constexpr u64 words = SCHEDULE[STEP / 8 % 10] >> (56 - 8 * (STEP % 8));
    u64 &a = v[lane], &b = v[4 + (lane + diagonal) % 4], &c = v[8 + (lane + 2 * diagonal) % 4],
        &d = v[12 + (lane + 3 * diagonal) % 4];
    a += b + load<u64>(block + 8 * (words >> 4 & 15)), d = rotate(d ^ a, 32), c += d, b = rotate(b ^ c, 24);
    a += b + load<u64>(block + 8 * (words & 15)), d = rotate(d ^ a, 16), c += d, b = rotate(b ^ c, 63);
}

// The RFC's compression function F. `block` must have 128 readable bytes, so the caller pads the last block.
template <size_t... STEPS>
void compress(u64* state, const char* block, u64 bytes_so_far, bool last, std::index_sequence<STEPS...>) {
    u64 v[16];
    for (int i = 0; i < 8; i++) v[i] = state[i], v[8 + i] = IV[i];
    v[12] ^= bytes_so_far;
    if (last) v[14] = ~v[14];
    (mix<STEPS>(v, block), ...);
    for (int i = 0; i < 8; i++) state[i] ^= v[i] ^ v[8 + i];
}

void add_digest(Bytes& out, Span row) {
    constexpr std::make_index_sequence<12 * 8> steps;
    u64 state[8];
    std::copy(IV, IV + 8, state);
    state[0] ^= 0x01010010;  // The parameters: sequential mode, no key, and a 16-byte digest.
    size_t at = 0;
    for (; row.size() - at > 128; at += 128) compress(state, row.data() + at, at + 128, false, steps);
    char tail[128] = {};
    copy(tail, row.substr(at));
    compress(state, tail, row.size(), true, steps);
    out.put(state[0]), out.put(state[1]);
}

void add_identity(Bytes& out, Span row) {
    if (row.size() >= 16) return add_digest(out, row);
    char padded[16] = {};
    copy(padded, row);
    padded[15] = char(row.size());
    u64 second = load<u64>(padded + 8);
    out.put(mix_bits(load<u64>(padded) ^ mix_bits(second))), out.put(second);
}

// Returns the 16 bytes that add() appends for each row.
Object hash_rows(Arguments& arguments, void (*add)(Bytes&, Span)) {
    PyObject* object;
    arguments.parse("O", &object);
    Rows rows = arguments.rows(object);
    Bytes out;
    without_gil([&] {
        out.room(16 * rows.count);
        for (size_t i = 0; i < rows.count; i++) add(out, rows[i]);
    });
    return to_rows(out, 16);
}

Object fingerprint(Arguments& arguments) { return hash_rows(arguments, add_digest); }

Object identify(Arguments& arguments) { return hash_rows(arguments, add_identity); }

}  // namespace

PyMethodDef fingerprint_functions[] = {EXPORT(fingerprint), EXPORT(identify), {}};
