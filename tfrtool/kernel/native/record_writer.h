// Serialises Examples and SequenceExamples. Every record that the C++ kernel encodes is written here, in one form:
// features sorted by name, each name before its value, and each list of numbers as a single packed field.
//
// The write_ functions do no bounds checks. add_record() first computes the exact size with the _size functions and
// reserves it, so the two sets of functions must agree.
#pragma once

#include "wire.h"

namespace record_writer {

INLINE size_t field_size(size_t body) { return 1 + varint_size(body) + body; }
INLINE size_t list_size(const Feature& f) { return f.kind == BYTES || !f.count ? f.body.size() : field_size(f.body.size()); }
INLINE size_t feature_size(const Feature& f) { return f.kind ? field_size(list_size(f)) : 0; }

INLINE char* write_feature(char* to, const Feature& f) {
    if (!f.kind) return to;
    to = write_head(to, f.kind, list_size(f));
    if (f.kind != BYTES && f.count) to = write_head(to, 1, f.body.size());
    return copy(to, f.body);
}

// Returns the size of a feature's map entry, without the entry's own tag and length, if write_short_entry() can write
// it. That needs at least one value and a size under 128, so that every length takes one byte. Otherwise returns 0.
INLINE size_t short_size(Span name, const Feature& f) {
    size_t size = name.size() + f.body.size() + (f.kind == BYTES ? 6 : 8);
    return f.count && size < 128 ? size : 0;
}

INLINE char* write_short_entry(char* to, Span name, const Feature& f, size_t size) {
    size_t value = size - name.size() - 4;
    to = copy(store<u32>(to, u32(0x0a | size << 8 | 0x0a << 16 | name.size() << 24)), name);
    to = store<u32>(to, u32(0x12 | value << 8 | (f.kind << 3 | 2) << 16 | (value - 2) << 24));
    return copy(f.kind == BYTES ? to : store<uint16_t>(to, uint16_t(0x0a | f.body.size() << 8)), f.body);
}

template <bool LIST>
INLINE size_t value_size(const Parser& record, const Entry& entry) {
    if (!LIST) return feature_size(entry.feature);
    size_t size = 0;
    for (u32 i = 0; i < entry.steps; i++) size += field_size(feature_size(record.steps[entry.first + i]));
    return size;
}

template <bool LIST>
INLINE size_t section_size(const Parser& record, const std::vector<Entry>& entries) {
    size_t size = 0;
    for (const Entry& entry : entries) {
        Span name = record.names[entry.name];
        size_t known = LIST ? 0 : short_size(name, entry.feature);
        size += known ? known + 2 : field_size(field_size(name.size()) + field_size(value_size<LIST>(record, entry)));
    }
    return size;
}

template <bool LIST>
INLINE char* write_section(char* to, const Parser& record, const std::vector<Entry>& entries) {
    for (const Entry& entry : entries) {
        Span name = record.names[entry.name];
        if (size_t size = LIST ? 0 : short_size(name, entry.feature)) {
            to = write_short_entry(to, name, entry.feature, size);
            continue;
        }
        size_t value = value_size<LIST>(record, entry);
        to = write_head(to, 1, field_size(name.size()) + field_size(value));
        to = write_head(copy(write_head(to, 1, name.size()), name), 2, value);
        if (!LIST) to = write_feature(to, entry.feature);
        for (u32 i = 0; LIST && i < entry.steps; i++) {
            const Feature& step = record.steps[entry.first + i];
            to = write_feature(write_head(to, 1, feature_size(step)), step);
        }
    }
    return to;
}

}  // namespace record_writer

// Appends a frame that holds the parser's current features, and its feature lists too if `sequence` is true. This sorts
// the parser's entries, so find() can't be used afterwards.
inline void add_record(RowWriter& out, Parser& record, bool sequence) {
    using namespace record_writer;
    record.sort(record.features), record.sort(record.lists);
    size_t features = section_size<false>(record, record.features), lists = section_size<true>(record, record.lists);
    add_frame(out, field_size(features) + (sequence ? field_size(lists) : 0), [&](char* to) {
        to = write_section<false>(write_head(to, 1, features), record, record.features);
        if (sequence) write_section<true>(write_head(to, 2, lists), record, record.lists);
    });
}
