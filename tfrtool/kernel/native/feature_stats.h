// Gathers statistics on features: one FeatureStats for each name and kind, with feature lists counted separately.
#pragma once

#include "binding.h"
#include "text.h"

enum Content { TEXT = 1, BINARY = 2, JPEG = 4, PNG = 8, TENSOR = 16, NOT_TEXT = 32, ZLIB = 64, GZIP = 128 };

// Whether any byte is 00 to 08, or 0E to 1F except ESC. Text does not have these.
INLINE bool has_control_bytes(Span value) {
    u8 found = 0;
    for (u8 byte : value) found |= (byte < 0x20) & (u8(byte - 0x09) > 4) & (byte != 0x1b);
    return found;
}

// Guesses what a bytes value holds if it is not plain ASCII.
NO_INLINE inline int unusual_content_of(Span value) {
    if (is_utf8(value) && !has_control_bytes(value)) return TEXT;
    if (value.substr(0, 3) == "\xff\xd8\xff") return JPEG | NOT_TEXT;
    if (value.substr(0, 8) == "\x89PNG\r\n\x1a\n") return PNG | NOT_TEXT;
    if (value.substr(0, 3) == "\x1f\x8b\x08") return GZIP | NOT_TEXT;
    if (value[0] == 0x78 && value.size() >= 8 && Span("\x01\x5e\x9c\xda").find(value[1]) != Span::npos) return ZLIB | NOT_TEXT;
    // A serialised TensorProto starts with its dtype field, followed by its shape field.
    if (value[0] == 8 && value.size() >= 4 && value[1] >= 1 && value[1] <= 33 && value[2] == 0x12) return TENSOR | NOT_TEXT;
    return BINARY | NOT_TEXT;
}

// Guesses what a bytes value holds, as Content flags.
INLINE int content_of(Span value) {
    if (value.empty()) return 0;
    return is_plain(value, 0, 0) ? TEXT : unusual_content_of(value);
}

// The encoded size of a length-delimited field whose contents take `size` bytes.
INLINE size_t delimited_size(size_t size) { return 1 + varint_size(size) + size; }

// The encoded size of a field that holds this Feature, in protobuf's usual encoding.
INLINE size_t stored_size(const Feature& f) {
    size_t list = f.kind == BYTES || !f.count ? f.body.size() : delimited_size(f.body.size());
    return delimited_size(f.kind ? delimited_size(list) : 0);
}

class StatsCollector {
   public:
    // Counts the features of the record that the parser read last.
    INLINE void add(const Parser& record, size_t row, bool is_sequence) {
        sequences_ += is_sequence;
        if (slots_.size() < 8 * record.names.size()) slots_.resize(8 * record.names.size());
        auto entry_size = [&](const Entry& entry, size_t value) INLINE_LAMBDA {
            return delimited_size(delimited_size(record.names[entry.name].size()) + value);
        };
        for (const Entry& entry : record.features) {
            const Feature& f = entry.feature;
            // In a short entry, each of the five tags and five lengths takes one byte. A BYTES body includes one pair.
            size_t size = record.names[entry.name].size() + f.body.size() + 10 - 2 * (f.kind == BYTES);
            count(row, entry, false, f, LIKELY(size < 128 && f.count) ? size : entry_size(entry, stored_size(f)));
        }
        for (const Entry& entry : record.lists) {
            if (!entry.steps) count(row, entry, true, {}, 0);
            size_t steps_size = 0;
            for (u32 i = 0; i < entry.steps; i++) {
                Feature step = record.steps[entry.first + i];
                size_t size = stored_size(step);
                if (!step.kind) step.kind = entry.feature.kind;
                count(row, entry, true, step, size), steps_size += size;
            }
            // The name, and the tags around the steps, count towards the list's first kind.
            FeatureStats& t = stats_[slots_[8 * size_t(entry.name) + 4 + entry.feature.kind] - 1];
            t.stored += entry_size(entry, delimited_size(steps_size)) - steps_size;
        }
    }

    // Returns the Python tuple (list of FeatureStats, number of SequenceExamples). The GIL must be held.
    Object result(const Names& names) const {
        Object list = new_list();
        for (const FeatureStats& t : stats_)
            append(list, make("FeatureStats", Py_BuildValue("ONinnnnIIIIin", text(names[t.name]).get(), PyBool_FromLong(t.list),
                                                     t.kind, t.first, t.records, t.values, t.bytes, t.least, t.most,
                                                     t.min_steps, t.max_steps, t.contents, t.stored)));
        return Object(Py_BuildValue("On", list.get(), sequences_));
    }

   private:
    struct FeatureStats {
        u32 name;
        bool list;
        Kind kind;
        size_t first, last = ~size_t(0), records = 0, values = 0, bytes = 0, stored = 0;
        u32 least = ~0u, most = 0, min_steps = 0, max_steps = 0;
        int contents = 0;
    };

    // Adds empty statistics, and returns their slot.
    NO_INLINE u32 start(size_t row, const Entry& entry, bool list, Kind kind) {
        stats_.push_back({entry.name, list, kind, row});
        stats_.back().min_steps = entry.steps;
        return u32(stats_.size());
    }

    INLINE void count(size_t row, const Entry& entry, bool list, const Feature& f, size_t stored) {
        u32& slot = slots_[8 * size_t(entry.name) + 4 * list + f.kind];
        if (UNLIKELY(!slot)) slot = start(row, entry, list, f.kind);
        FeatureStats& t = stats_[slot - 1];
        t.values += f.count, t.bytes += f.body.size(), t.stored += stored;
        t.least = std::min(t.least, f.count), t.most = std::max(t.most, f.count);
        if (list) {
            t.records += t.last != row, t.last = row;
            t.min_steps = std::min(t.min_steps, entry.steps), t.max_steps = std::max(t.max_steps, entry.steps);
        } else {
            t.records++;
        }
        if (f.kind != BYTES) return;
        const char* p = f.body.data();
        for (u32 i = 0; i < f.count; i++) t.contents |= content_of(next_string(p));
    }

    std::vector<FeatureStats> stats_;
    // An index into stats_ plus one, or 0 if unused. Each name has eight slots: four kinds, as a feature and as a
    // feature list. add() sizes this for all known names before count() indexes it.
    std::vector<u32> slots_;
    Py_ssize_t sequences_ = 0;
};
