// The one parser of Example and SequenceExample. It accepts what the protobuf library accepts.
#pragma once

#include <deque>

#include "crc32c.h"
#include "names.h"

// These mirror tfrtool/kernel/values.py.
enum Kind : u8 { NONE, BYTES, FLOAT, INT64 };
enum Payload { LIKELY_EXAMPLE, LIKELY_SEQUENCE, LIKELY_RAW, EXAMPLE, SEQUENCE, RAW };
enum Trait : u8 { MALFORMED = 1, UNKNOWN = 2, LISTS = 4, KINDS = 8, ODD_NAME = 16, CONTEXT = 32, RUNS = 64, TWO_KINDS = 128 };

// `body` is valid and in the one form that we write: packed floats, packed minimal varints, or
// for bytes a tag, a minimal length and the value, `count` times. So its readers need no checks.
struct Feature {
    Span body;
    u32 count = 0;
    Kind kind = NONE;
};

// A feature, or a feature list: `steps` of the parser's steps, from `first`.
struct Entry {
    Feature feature;
    u32 name = 0, first = 0, steps = 0;
};

INLINE u64 read_valid_varint(const char*& p) {
    u64 value = u8(*p++);
    if (value < 128) return value;
    value &= 127;
    for (int shift = 7;; shift += 7) {
        u64 byte = u8(*p++);
        value |= (byte & 127) << shift;
        if (byte < 128) return value;
    }
}

INLINE size_t varint_size(u64 value) {
    if (value < 128) return 1;
    size_t size = 2;
    for (; value >= 1 << 14; value >>= 7) size++;
    return size;
}

INLINE char* write_varint(char* to, u64 value) {
    for (; value >= 128; value >>= 7) *to++ = char(value | 128);
    *to++ = char(value);
    return to;
}

INLINE char* write_head(char* to, int field, size_t size) {
    *to++ = char(field << 3 | 2);
    return write_varint(to, size);
}

// Append one value to a Feature's body.
INLINE void add_int(Bytes& body, i64 value) { body.advance(write_varint(body.room(10), value)); }
INLINE void add_string(Bytes& body, Span value) {
    body.advance(copy(write_head(body.room(value.size() + 11), 1, value.size()), value));
}

// Read one value from a Feature's body.
INLINE i64 next_int(const char*& p) { return i64(read_valid_varint(p)); }
INLINE float next_float(const char*& p) { return load<float>((p += 4) - 4); }
INLINE Span next_string(const char*& p) {
    size_t size = read_valid_varint(++p);
    return {(p += size) - size, size};
}

bool is_utf8(Span text);

// Keeps bodies that had to be rewritten, at fixed addresses.
class Arena {
   public:
    Span keep(const Bytes& body) { return kept_.emplace_back(body.from(0)); }
    void clear() {
        if (!kept_.empty()) kept_.clear();
    }

   private:
    std::deque<std::string> kept_;
};

class Parser {
   public:
    Parser(const Rows& frames, int payload) : frames_(frames), payload_(Payload(payload)) {}

    // The record last read: no name twice in a section. Spans point into its frame or the arena.
    std::vector<Entry> features, lists;
    std::vector<Feature> steps;
    u8 traits = 0;
    Names names;
    Arena arena;
    bool keep_arena = false;  // For a caller that holds several records, and clears the arena itself.

    // Returns what the record is to be taken for: EXAMPLE, SEQUENCE or RAW.
    Payload read(size_t row);

    // As read(), for a caller that needs features. Returns whether it is a SequenceExample.
    bool read_features(size_t row) {
        Payload found = read(row);
        if (found == RAW) throw KernelError{"not-example", row};
        return found == SEQUENCE;
    }

    // As read_features(), for a caller that writes the record anew.
    bool read_whole(size_t row, bool lossy) {
        bool sequence = read_features(row);
        if (traits & UNKNOWN && !lossy) throw KernelError{"unknown-fields", row};
        return sequence;
    }

    // Makes find() find nothing.
    void forget() { stamp_++; }

    bool is_forced() const { return payload_ == EXAMPLE || payload_ == SEQUENCE; }

    // Orders entries, whose names must differ, by name.
    void sort(std::vector<Entry>& entries);

    // The entry of this name in the record last read, or null. Not valid after sort().
    const Entry* find(u32 name, bool list) const {
        if (name >= uses_.size() || uses_[name].stamp[list] != stamp_) return nullptr;
        return &(list ? lists : features)[uses_[name].slot[list]];
    }

   private:
    struct Use {
        u32 stamp[2] = {0, 0}, slot[2] = {0, 0};
        bool checked = false, valid = false, has_control = false;
    };
    bool message(Span payload);
    template <bool LIST>
    bool section(Span body);
    template <bool LIST>
    bool any_entry(Span body, Span& key, Entry& entry);
    bool any_feature(const Span* parts, size_t count, Feature& feature);
    bool check_name(u32 name);

    Rows frames_;
    Payload payload_;
    u32 stamp_ = 0;
    std::vector<Use> uses_;
    std::vector<Span> parts_;
    Bytes scratch_;
    std::vector<u32> rank_;
    std::vector<u64> present_;
    std::vector<Entry> by_rank_;
    size_t sorted_without_ranks_ = 0;
};
