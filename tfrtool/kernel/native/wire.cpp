#include "wire.h"

#include <numeric>

namespace {

constexpr int MAX_DEPTH = 100;
constexpr u32 FIELD_1 = 1 << 3 | 2, FIELD_2 = 2 << 3 | 2;

// Reads fields from untrusted bytes. Every read is bounded by `end`; false means malformed.
struct Reader {
    const char *p, *end;
    explicit Reader(Span bytes) : p(bytes.data()), end(p + bytes.size()) {}
    bool done() const { return p == end; }

    INLINE bool varint(u64& value, int most_bytes = 10) {
        if (p < end && u8(*p) < 128) return value = u8(*p++), true;
        value = 0;
        for (int shift = 0; shift < 7 * most_bytes && p < end; shift += 7) {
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
    INLINE bool sized(Span& bytes) {
        u64 size;
        return varint(size, 5) && take(size, bytes);
    }
    INLINE bool tag(u32& tag) {
        u64 value;
        return varint(value, 5) && value >> 32 == 0 && (tag = u32(value)) >= 8;
    }
    // A length-delimited field with exactly this one-byte tag.
    INLINE bool expect(u32 tag, Span& bytes) { return p < end && u8(*p) == tag && (p++, sized(bytes)); }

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

// Counts packed varints, provided that each is as we would write it.
INLINE bool count_minimal_varints(Span run, u32& count) {
    // Where no varint is long, which is usual, two sums decide it, in a loop that compilers vectorise.
    if (run.size() >= 16 && u8(run.back()) < 128) {
        u32 ends = u8(run[0]) < 128, doubts = 0;
        for (size_t i = 1; i < run.size(); i++) {
            u8 byte = run[i], before = run[i - 1];
            ends += byte < 128, doubts += (before >> 7) & (byte == 0);
        }
        for (size_t i = 0; i + 4 <= run.size(); i += 4)  // Any nine bytes that continue take in such a word.
            doubts += (load<u32>(run.data() + i) & 0x80808080) == 0x80808080;
        if (!doubts) return count += ends, true;
    }
    u32 continued = 0;
    for (char c : run) {
        u8 byte = c;
        if (continued && (byte == 0 || (continued == 9 && byte != 1))) return false;
        continued = byte < 128 ? 0 : continued + 1;
        count += byte < 128;
    }
    return !continued;
}

// The form that every known writer uses, which needs no copy. False leaves it to any_feature().
INLINE bool usual_feature(Span bytes, Feature& feature) {
    feature = {};
    if (bytes.empty()) return true;
    u8 tag = bytes[0];
    Span list;
    Reader outer(bytes);
    if ((tag & ~0x18) != 2 || tag == 2 || !outer.expect(tag, list) || !outer.done()) return false;
    feature.kind = Kind(tag >> 3);
    Reader values(list);
    if (feature.kind == BYTES) {
        feature.body = list;
        for (Span value; !values.done(); feature.count++) {
            const char* start = values.p;
            if (!values.expect(FIELD_1, value) || (value.data() - start > 2 && !value.data()[-1])) return false;
        }
        return true;
    }
    if (list.empty()) return true;
    if (!values.expect(FIELD_1, feature.body) || !values.done()) return false;
    if (feature.kind == INT64) return count_minimal_varints(feature.body, feature.count);
    feature.count = u32(feature.body.size() / 4);
    return feature.body.size() % 4 == 0;
}

// An entry of under 128 bytes, as most are: each of its lengths is one byte, so all follow from the first two.
// It holds one text, or one packed run. Returns its size with its tag, or 0 to leave it to the general path.
INLINE size_t short_entry(const char* p, size_t left, Span& key, Feature& feature) {
    if (left < 10) return 0;
    size_t size = u8(p[1]), key_size = u8(p[3]);
    // The second test leaves room for the key and the six bytes read after it; the third bounds the whole.
    if (size >= 128 || key_size + 8 > size || size + 2 > left || p[0] != FIELD_1 || p[2] != FIELD_1) return 0;
    const char* at = p + 4 + key_size;
    u64 values = size - key_size - 8, head = load<u32>(at) | u64(load<uint16_t>(at + 4)) << 32;
    u64 kind = head >> 19 & 3;
    u64 usual = FIELD_2 | (values + 4) << 8 | (kind << 3 | 2) << 16 | (values + 2) << 24 | u64(FIELD_1) << 32 | values << 40;
    if (head != usual || !kind) return 0;
    key = {p + 4, key_size}, feature.kind = Kind(kind);
    size_t framing = kind == BYTES ? 2 : 0;
    feature.body = {at + 6 - framing, size_t(values + framing)};
    feature.count = kind == BYTES ? 1 : kind == FLOAT ? u32(values / 4) : 0;
    bool valid = kind == INT64 ? count_minimal_varints(feature.body, feature.count) : kind == BYTES || values % 4 == 0;
    return valid ? size + 2 : 0;
}

INLINE int lowest_bit(u64 bits) {
#if defined(__GNUC__)
    return __builtin_ctzll(bits);
#else
    int at = 0;
    for (; !(bits & 1); bits >>= 1) at++;
    return at;
#endif
}

}  // namespace

bool is_utf8(Span text) {
    for (size_t at = 0, size = text.size(); at < size;) {
        if (size - at >= 8 && !(load<u64>(&text[at]) & 0x8080808080808080)) {
            at += 8;
            continue;
        }
        u8 lead = text[at++];
        if (lead < 128) continue;
        size_t more = lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
        if (lead < 0xc2 || lead > 0xf4 || size - at < more) return false;
        u32 point = lead & 0x3f >> more;
        for (size_t i = 0; i < more; i++, at++) {
            if ((text[at] & 0xc0) != 0x80) return false;
            point = point << 6 | (text[at] & 0x3f);
        }
        if (more == 2 && (point < 0x800 || (point >= 0xd800 && point < 0xe000))) return false;
        if (more == 3 && (point < 0x10000 || point > 0x10ffff)) return false;
    }
    return true;
}

// Merges the parts as protobuf does: values of one kind add up, and another kind starts anew.
bool Parser::any_feature(const Span* parts, size_t count, Feature& feature) {
    feature = {};
    scratch_.cut(0);
    u8 of_kind = 0;  // Traits that go when their kind is replaced.
    int packed_runs = 0, loose_values = 0;
    bool has_two_kinds = false;
    for (size_t part = 0; part < count; part++) {
        for (Reader outer(parts[part]); !outer.done();) {
            u32 tag;
            Span list, bytes;
            if (!outer.tag(tag)) return false;
            if ((tag & 7) != 2 || tag >> 3 > INT64) {
                traits |= UNKNOWN;
                if (!outer.skip(tag, 3)) return false;
                continue;
            }
            if (!outer.sized(list)) return false;
            if (Kind kind = Kind(tag >> 3); kind != feature.kind) {
                has_two_kinds |= feature.kind != NONE;
                feature = {{}, 0, kind}, scratch_.cut(0), of_kind = packed_runs = loose_values = 0;
            } else {
                of_kind |= RUNS;
            }
            for (Reader values(list); !values.done();) {
                u64 number;
                if (!values.tag(tag)) return false;
                if (tag == FIELD_1) {
                    if (!values.sized(bytes)) return false;
                    packed_runs += feature.kind != BYTES;
                    if (feature.kind == BYTES) {
                        add_string(scratch_, bytes), feature.count++;
                    } else if (feature.kind == FLOAT) {
                        if (bytes.size() % 4) return false;
                        scratch_.add(bytes), feature.count += u32(bytes.size() / 4);
                    } else {
                        for (Reader run(bytes); !run.done(); add_int(scratch_, number), feature.count++)
                            if (!run.varint(number)) return false;
                    }
                } else if (feature.kind == INT64 && tag == (1 << 3 | 0)) {
                    if (!values.varint(number)) return false;
                    add_int(scratch_, number), feature.count++, loose_values = 1;
                } else if (feature.kind == FLOAT && tag == (1 << 3 | 5)) {
                    if (!values.take(4, bytes)) return false;
                    scratch_.add(bytes), feature.count++, loose_values = 1;
                } else {
                    of_kind |= UNKNOWN;
                    if (!values.skip(tag, 4)) return false;
                }
            }
        }
    }
    if (packed_runs + loose_values > 1) of_kind |= RUNS;
    traits |= has_two_kinds ? (of_kind & ~RUNS) | TWO_KINDS : of_kind;  // TensorFlow never gets to such runs.
    feature.body = arena.keep(scratch_);
    return true;
}

template <bool LIST>
bool Parser::any_entry(Span body, Span& key, Entry& entry) {
    key = {};
    parts_.clear();
    for (Reader fields(body); !fields.done();) {
        u32 tag;
        if (!fields.tag(tag)) return false;
        if (tag == FIELD_1) {
            if (!fields.sized(key) || !is_utf8(key)) return false;
        } else if (tag == FIELD_2) {
            if (!fields.sized(parts_.emplace_back())) return false;
        } else if (traits |= UNKNOWN; !fields.skip(tag, 2)) {
            return false;
        }
    }
    if (!LIST) return any_feature(parts_.data(), parts_.size(), entry.feature);
    entry.first = u32(steps.size());
    for (Span part : parts_) {
        for (Reader fields(part); !fields.done();) {
            u32 tag;
            Span bytes;
            if (!fields.tag(tag)) return false;
            if (tag == FIELD_1) {
                Feature& step = steps.emplace_back();
                if (!fields.sized(bytes) || !(usual_feature(bytes, step) || any_feature(&bytes, 1, step))) return false;
                if (!entry.feature.kind) entry.feature.kind = step.kind;
            } else if (traits |= UNKNOWN; !fields.skip(tag, 3)) {
                return false;
            }
        }
    }
    entry.steps = u32(steps.size()) - entry.first;
    return true;
}

bool Parser::check_name(u32 name) {
    if (name >= uses_.size()) uses_.resize(name + 1);
    Use& use = uses_[name];
    if (!use.checked) {
        Span text = names[name];
        use.checked = true, use.valid = is_utf8(text);
        use.has_control = std::any_of(text.begin(), text.end(), [](char c) { return u8(c) < 32; });
    }
    return use.valid;
}

template <bool LIST>
bool Parser::section(Span body) {
    std::vector<Entry>& entries = LIST ? lists : features;
    const u32 stamp = stamp_;
    bool has_kinds = false;
    for (Reader fields(body); !fields.done();) {
        Span key;
        Feature feature;
        u32 first = 0, step_count = 0;
        if (size_t size = LIST ? 0 : short_entry(fields.p, fields.end - fields.p, key, feature)) {
            fields.p += size;
        } else {
            // Copies, so that the variables of the path above never have their address taken.
            Reader rest = fields;
            Span bytes, name, value;
            Entry entry;
            u32 tag;
            if (!rest.tag(tag) || !(tag == FIELD_1 ? rest.sized(bytes) : rest.skip(tag, 1))) return false;
            fields = rest;
            if (tag != FIELD_1) {
                traits |= UNKNOWN;
                continue;
            }
            Reader usual(bytes);
            bool is_usual = !LIST && usual.expect(FIELD_1, name) && usual.expect(FIELD_2, value) && usual.done() &&
                            usual_feature(value, entry.feature);
            if (!is_usual && !any_entry<LIST>(bytes, name, entry)) return false;
            key = name, feature = entry.feature, first = entry.first, step_count = entry.steps;
        }
        u32 name = names.add(key);
        if ((name >= uses_.size() || !uses_[name].valid) && !check_name(name)) return false;
        Use& use = uses_[name];
        if (feature.kind) has_kinds = true;
        else if (use.has_control) traits |= ODD_NAME;
        if (use.stamp[LIST] != stamp) use.stamp[LIST] = stamp, use.slot[LIST] = u32(entries.size()), entries.emplace_back();
        Entry& entry = entries[use.slot[LIST]];
        entry.feature.body = feature.body, entry.feature.count = feature.count, entry.feature.kind = feature.kind;
        entry.name = name, entry.first = first, entry.steps = step_count;
    }
    traits |= has_kinds ? KINDS : 0;
    return true;
}

bool Parser::message(Span payload) {
    for (Reader fields(payload); !fields.done();) {
        u32 tag;
        Span body;
        if (!fields.tag(tag)) return false;
        if (tag == FIELD_1) {
            if (traits |= CONTEXT; !fields.sized(body) || !section<false>(body)) return false;
        } else if (tag == FIELD_2 && payload_ != EXAMPLE) {
            if (traits |= LISTS; !fields.sized(body) || !section<true>(body)) return false;
        } else if (traits |= UNKNOWN; !fields.skip(tag, 0)) {
            return false;
        }
    }
    return true;
}

Payload Parser::read(size_t row) {
    features.clear(), lists.clear(), steps.clear();
    if (!keep_arena) arena.clear();
    traits = 0, stamp_++;
    if (payload_ == RAW) return RAW;
    if (!message(payload_of(frames_[row]))) return traits = MALFORMED, RAW;
    if (is_forced()) return payload_;
    int doubts = !(traits & KINDS) + bool(traits & (UNKNOWN | ODD_NAME)) + (payload_ == LIKELY_RAW);
    if (doubts > 1) return RAW;
    return traits & LISTS || payload_ == LIKELY_SEQUENCE ? SEQUENCE : EXAMPLE;
}

// Ranks the table's names once, and then orders a record by setting a bit for each of its entries.
// Where new names keep coming, or a record has few of many, it compares names instead.
void Parser::sort(std::vector<Entry>& entries) {
    if (entries.size() < 2) return;
    if (rank_.size() < names.size() && (sorted_without_ranks_ += entries.size()) >= names.size()) {
        std::vector<u32> order(names.size());
        std::iota(order.begin(), order.end(), 0);
        std::sort(order.begin(), order.end(), [&](u32 a, u32 b) { return names[a] < names[b]; });
        rank_.resize(order.size()), by_rank_.resize(order.size()), present_.resize(order.size() / 64 + 1);
        for (u32 rank = 0; rank < order.size(); rank++) rank_[order[rank]] = rank;
        sorted_without_ranks_ = 0;
    }
    if (rank_.size() < names.size() || present_.size() > 8 * entries.size())
        return std::sort(entries.begin(), entries.end(),
                         [&](const Entry& a, const Entry& b) { return names[a.name] < names[b.name]; });
    for (const Entry& entry : entries) {
        u32 rank = rank_[entry.name];
        by_rank_[rank] = entry, present_[rank / 64] |= u64(1) << rank % 64;
    }
    Entry* to = entries.data();
    for (size_t word = 0; word < present_.size(); word++)
        for (u64 bits = std::exchange(present_[word], 0); bits; bits &= bits - 1)
            *to++ = by_rank_[64 * word + lowest_bit(bits)];
}
