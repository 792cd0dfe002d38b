// The parser for Example and SequenceExample, used by every C++ function that reads features. It accepts the same
// payloads as the protobuf library.
#pragma once

#include <deque>

#include "crc32c.h"
#include "names.h"

// These must match the constants in tfrtool/kernel/values.py, which describes them.
enum Kind : u8 { NONE, BYTES, FLOAT, INT64 };
enum Payload { LIKELY_EXAMPLE, LIKELY_SEQUENCE, LIKELY_RAW, EXAMPLE, SEQUENCE, RAW };
enum Trait : u8 { MALFORMED = 1, UNKNOWN = 2, LISTS = 4, KINDS = 8, ODD_NAME = 16, CONTEXT = 32, RUNS = 64, TWO_KINDS = 128 };

// The values of one feature, or of one step of a feature list. `body` is borrowed, usually from the frame or from the
// parser's arena.
//
// `body` always holds exactly `count` valid values, in the encoding that tfrtool writes: packed floats; packed varints
// of minimal length; or, for bytes, a tag, a minimal length and the data for each value. Code that reads at most
// `count` values therefore needs no bounds checks.
struct Feature {
    Span body;
    u32 count = 0;
    Kind kind = NONE;
};

// A named feature or feature list. `name` is an ID in Parser::names. A feature list has `steps` steps, which start at
// Parser::steps[first], and `feature.kind` is the kind of its first step that has one.
struct Entry {
    Feature feature;
    u32 name = 0, first = 0, steps = 0;
};

// Reads a varint and advances `p`, with no bounds check. Use it only on a Feature's body, which is already validated.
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

// Writes the tag and the length of a length-delimited field, which take at most 11 bytes. Returns the end.
INLINE char* write_head(char* to, int field, size_t size) {
    *to++ = char(field << 3 | 2);
    return write_varint(to, size);
}

// These append one value to a Feature's body. A varint takes at most 10 bytes, and a tag takes one.
INLINE void add_int(Bytes& body, i64 value) { body.advance(write_varint(body.room(10), value)); }
INLINE void add_string(Bytes& body, Span value) {
    body.advance(copy(write_head(body.room(value.size() + 11), 1, value.size()), value));
}

// These read one value from a Feature's body and advance `p`. The caller must stop after `count` values.
INLINE i64 next_int(const char*& p) { return i64(read_valid_varint(p)); }
INLINE float next_float(const char*& p) { return load<float>((p += 4) - 4); }
INLINE Span next_string(const char*& p) {
    size_t size = read_valid_varint(++p);
    return {(p += size) - size, size};
}

bool is_utf8(Span text);

// Owns copies of feature bodies that can't be borrowed from a frame, such as those that had to be re-encoded. The span
// that keep() returns is valid until clear(), because a deque never moves its elements.
class Arena {
   public:
    Span keep(const Bytes& body) { return kept_.emplace_back(body.from(0)); }
    void clear() {
        if (!kept_.empty()) kept_.clear();
    }

   private:
    std::deque<std::string> kept_;
};

// The bytes of a short map entry that come before its values, with the lengths of the values taken out. Entries with
// the same name and kind have the same signature. signature_of() in wire.cpp describes the words.
struct Signature {
    u64 first = ~u64(0), middle = 0, last = 0;  // The default matches no entry.
};

// Parses the records in `frames`, one at a time, and holds the features of the current record. The frames are borrowed
// and must outlive the parser. A parser must be used by only one thread at a time.
class Parser {
   public:
    Parser(const Rows& frames, int payload) : frames_(frames), payload_(Payload(payload)) {
        // A table of guesses takes longer to clear than a few records take to parse, so those get a small one.
        int bits = frames.count < 2 ? 1 : frames.bytes() < 1 << 16 ? 8 : 14;
        guesses_.resize(size_t(1) << bits), guess_shift_ = 64 - bits;
    }

    // The record last read. Names are unique within `features` and within `lists`. Each body points into the record's
    // frame or into the arena, and the next read() clears the arena.
    std::vector<Entry> features, lists;
    std::vector<Feature> steps;
    u8 traits = 0;
    Names names;
    Arena arena;
    bool keep_arena = false;  // Stops read() from clearing the arena, for a caller that holds several records.
    // Entries whose name ID is this or more are checked like any other, but are left out of `features` and `lists`.
    u32 name_limit = ~0u;

    // Parses the record at `row`, and returns its type: EXAMPLE, SEQUENCE or RAW. read() in reference/wire.py describes
    // how the type is chosen. After RAW, the features may be incomplete and must not be used.
    Payload read(size_t row);

    // Like read(), but throws KernelError for a raw record. Returns whether the record is a SequenceExample.
    bool read_features(size_t row) {
        Payload found = read(row);
        if (found == RAW) throw KernelError{"not-example", row};
        return found == SEQUENCE;
    }

    // Like read_features(), for a caller that will rewrite the record. Rewriting drops unknown fields, so a record that
    // has any throws KernelError unless `lossy` is true.
    bool read_whole(size_t row, bool lossy) {
        bool sequence = read_features(row);
        if (traits & UNKNOWN && !lossy) throw KernelError{"unknown-fields", row};
        return sequence;
    }

    // Makes find() return null for every name until the next read().
    void forget() { stamp_++; }

    bool is_forced() const { return payload_ == EXAMPLE || payload_ == SEQUENCE; }

    // Sorts entries by name. No two entries may have the same name.
    void sort(std::vector<Entry>& entries);

    // Returns the positions in `features` (or in `lists`, if `list`) in order of name. They are valid until the next
    // call. The entries must be as read() left them, and this may sort() them.
    const u32* name_order(bool list);

    // Returns the current record's feature (or feature list, if `list`) with this name ID, or null if there is none. Do
    // not call it after sort(), which moves the entries.
    const Entry* find(u32 name, bool list) const {
        if (name >= name_states_.size() || name_states_[name].stamp[list] != stamp_) return nullptr;
        return &(list ? lists : features)[name_states_[name].slot[list]];
    }

   private:
    // What the parser knows about one name. Index 0 of the arrays is for features, and index 1 for feature lists. If
    // `stamp` equals stamp_, the current record has the name, at position `slot`. Each read() increments stamp_, so
    // nothing needs clearing between records. `signature` and `kind` are those of the name's latest short entry.
    struct NameState {
        Signature signature;
        u32 stamp[2] = {0, 0}, slot[2] = {0, 0};
        Kind kind = NONE;
        // These follow from `kind`, and spare familiar_entries() a branch on it that is hard to predict.
        u8 float_mask = 0;  // 3 for floats, whose size must be a multiple of four. Otherwise 0.
        u8 framing = 0;     // 2 for bytes, whose body includes the value's tag and length. Otherwise 0.
        bool checked = false, valid = false, has_control = false;
    };
    // These parse the whole payload, its map of features or of feature lists, one map entry, and one Feature. Each
    // returns false if the bytes are malformed.
    bool message(Span payload);
    template <bool LIST>
    bool section(Span body);
    template <bool LIST>
    bool general_entry(Span body, Span& key, Entry& entry);
    bool general_feature(const Span* parts, size_t count, Feature& feature);
    bool check_name(u32 name);
    bool rank_names(size_t entry_count);
    const char* familiar_entries(const char* p, const char* end);

    Rows frames_;
    Payload payload_;
    u32 stamp_ = 0;
    std::vector<NameState> name_states_;
    std::vector<uint16_t> guesses_;  // For each hash of a signature, the ID of a name that may have that signature.
    int guess_shift_;
    std::vector<Span> parts_;
    Bytes scratch_;
    std::vector<u32> order_, rank_;  // The name IDs in sorted order, and the place of each ID in that order.
    std::vector<u32> positions_;
    std::vector<u64> present_;
    std::vector<Entry> by_rank_;
    size_t sorted_without_ranks_ = 0;
};
