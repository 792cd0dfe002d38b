// The lowest level of protobuf's wire format: tags, varints and lengths.
#pragma once

#include "buffers.h"

constexpr int MAX_DEPTH = 100;  // How deeply the protobuf library lets messages and groups nest.

// Reads protobuf fields from borrowed, untrusted bytes. Every read is checked against `end`, and each reading method
// returns false if the bytes are malformed.
struct Reader {
    const char *p, *end;
    explicit Reader(Span bytes) : p(bytes.data()), end(p + bytes.size()) {}
    bool done() const { return p == end; }

    INLINE bool varint(u64& value, int max_bytes = 10) {
        if (p < end && u8(*p) < 128) return value = u8(*p++), true;
        value = 0;
        for (int shift = 0; shift < 7 * max_bytes && p < end; shift += 7) {
            u64 byte = u8(*p++);
            value |= (byte & 127) << shift;
            if (byte < 128) return true;
        }
        return false;
    }
    INLINE bool take(u64 size, Span& bytes) {
        if (size > u64(end - p)) return false;
        bytes = {p, size_t(size)}, p += size;
        return true;
    }
    // Reads a length, and then that many bytes.
    INLINE bool sized(Span& bytes) {
        u64 size;
        return varint(size, 5) && take(size, bytes);
    }
    INLINE bool tag(u32& tag) {
        u64 value;
        return varint(value, 5) && value >> 32 == 0 && (tag = u32(value)) >= 8;
    }
    // Reads a length-delimited field, but only if it has exactly this one-byte tag.
    INLINE bool expect(u32 tag, Span& bytes) { return p < end && u8(*p) == tag && (p++, sized(bytes)); }

    // Skips the value of the field whose tag is `opening`. MAX_DEPTH limits the recursion into nested groups.
    bool skip(u32 opening, int depth) {
        u64 number;
        Span bytes;
        switch (opening & 7) {
            case 0: return varint(number);
            case 1: return take(8, bytes);
            case 2: return sized(bytes);
            case 5: return take(4, bytes);
            case 3:
                for (u32 inner; depth < MAX_DEPTH && tag(inner);) {
                    if (inner == opening + 1) return true;
                    if (!skip(inner, depth + 1)) break;
                }
        }
        return false;
    }
};
