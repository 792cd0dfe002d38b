// Gathers statistics on features: one FeatureStats for each name and kind, with feature lists counted separately.
#pragma once

#include "binding.h"
#include "text.h"

enum Content { TEXT = 1, BINARY = 2, JPEG = 4, PNG = 8, TENSOR = 16, NOT_UTF8 = 32 };

// Guesses what a bytes value holds, as Content flags.
INLINE int content_of(Span value) {
    if (value.empty()) return 0;
    if (is_plain(value, 0, 0)) return TEXT;
    int encoding = is_utf8(value) ? 0 : NOT_UTF8;
    if (encoding && value.substr(0, 3) == "\xff\xd8\xff") return JPEG | encoding;
    if (encoding && value.substr(0, 8) == "\x89PNG\r\n\x1a\n") return PNG | encoding;
    // A serialised TensorProto starts with its dtype field, followed by its shape field.
    if (value[0] == 8 && value.size() >= 4 && value[1] >= 1 && value[1] <= 33 && value[2] == 0x12) return TENSOR | encoding;
    bool has_zero = false;
    for (size_t i = 0; i < value.size() && i < 64; i++) has_zero |= !value[i];
    return (encoding || has_zero ? BINARY : TEXT) | encoding;
}

class StatsCollector {
   public:
    // Counts the features of the record that the parser read last.
    INLINE void add(const Parser& record, size_t row, bool is_sequence) {
        sequences_ += is_sequence;
        if (slots_.size() < 8 * record.names.size()) slots_.resize(8 * record.names.size());
        for (const Entry& entry : record.features) count(row, entry, false, entry.feature);
        for (const Entry& entry : record.lists) {
            if (!entry.steps) count(row, entry, true, {});
            for (u32 i = 0; i < entry.steps; i++) {
                Feature step = record.steps[entry.first + i];
                if (!step.kind) step.kind = entry.feature.kind;
                count(row, entry, true, step);
            }
        }
    }

    // Returns the Python tuple (list of FeatureStats, number of SequenceExamples). The GIL must be held.
    Object result(const Names& names) const {
        Object list = new_list();
        for (const FeatureStats& t : stats_)
            append(list, make("FeatureStats", Py_BuildValue("ONinnnnIIIIi", text(names[t.name]).get(), PyBool_FromLong(t.list),
                                                     t.kind, t.first, t.records, t.values, t.bytes, t.least, t.most,
                                                     t.min_steps, t.max_steps, t.contents)));
        return Object(Py_BuildValue("On", list.get(), sequences_));
    }

   private:
    struct FeatureStats {
        u32 name;
        bool list;
        Kind kind;
        size_t first, last = ~size_t(0), records = 0, values = 0, bytes = 0;
        u32 least = ~0u, most = 0, min_steps = ~0u, max_steps = 0;
        int contents = 0;
    };

    INLINE void count(size_t row, const Entry& entry, bool list, const Feature& f) {
        u32& slot = slots_[8 * size_t(entry.name) + 4 * list + f.kind];
        if (!slot) stats_.push_back({entry.name, list, f.kind, row}), slot = u32(stats_.size());
        FeatureStats& t = stats_[slot - 1];
        t.records += t.last != row, t.last = row, t.values += f.count, t.bytes += f.body.size();
        t.least = std::min(t.least, f.count), t.most = std::max(t.most, f.count);
        t.min_steps = std::min(t.min_steps, entry.steps), t.max_steps = std::max(t.max_steps, entry.steps);
        const char* p = f.body.data();
        for (u32 i = 0; f.kind == BYTES && i < f.count; i++) t.contents |= content_of(next_string(p));
    }

    std::vector<FeatureStats> stats_;
    // An index into stats_ plus one, or 0 if unused. Each name has eight slots: four kinds, as a feature and as a
    // feature list. add() sizes this for all known names before count() indexes it.
    std::vector<u32> slots_;
    Py_ssize_t sequences_ = 0;
};
