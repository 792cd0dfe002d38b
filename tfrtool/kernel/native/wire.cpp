// Implements the parser that wire.h declares. Fast paths handle the usual encodings without copying, and the general_
// functions handle everything else that protobuf allows.
#include "wire.h"

#include <array>
#include <numeric>

#include "reader.h"
#include "varints.h"

namespace {

constexpr u32 FIELD_1 = 1 << 3 | 2, FIELD_2 = 2 << 3 | 2;

// Adds the number of varints in a packed field to `count`. Returns false unless every varint is complete and has the
// shortest possible encoding.
INLINE bool count_minimal_varints(Span run, u32& count) {
    if (u32 found = run.size() >= 16 ? count_usual_varints(run) : 0) return count += found, true;
    u32 continued = 0;
    for (char c : run) {
        u8 byte = c;
        if (continued && (byte == 0 || (continued == 9 && byte != 1))) return false;
        continued = byte < 128 ? 0 : continued + 1;
        count += byte < 128;
    }
    return !continued;
}

// Parses a Feature in the encoding that every known writer uses, leaving its body pointing into `bytes`. Returns false
// for any other encoding, and the caller then tries general_feature().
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

// Parses a short entry: a map entry of under 128 bytes that holds one bytes value or one packed field, as most
// entries do. Every length in such an entry is one byte, and follows from the sizes of the entry and its key. `left` is
// the number of readable bytes at `p`. Returns the number of bytes parsed, or 0 for any other entry.
INLINE size_t short_entry(const char* p, size_t left, Span& key, Feature& feature) {
    if (left < 10) return 0;
    size_t size = u8(p[1]), key_size = u8(p[3]);
    // `key_size + 8 <= size` keeps the key and the six bytes read after it inside the entry, and `size + 2 <= left`
    // keeps the entry inside the input.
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

// A signature holds the whole of a key of up to this many bytes, and only a hash of the middle of a longer one.
constexpr size_t SIGNED_KEY_BYTES = 14;

// For each size of key, the bytes of a signature's middle word that belong to the key.
constexpr auto MIDDLE_MASKS = [] {
    std::array<u64, SIGNED_KEY_BYTES + 1> masks = {};
    for (size_t size = 3; size < masks.size(); size++) masks[size] = ~u64(0) << 8 * (size < 10 ? 10 - size : 0);
    return masks;
}();

// Returns the signature of what may be a short entry. The caller ensures that `key_size + 10` bytes can be read at
// `p`. Up to six bytes before `p` are read too, which is safe because a frame's header comes before its payload.
//
//   0a size 0a key_size KEY 12 length kind length 0a length VALUES
//
// `first` is the first eight bytes, without the low seven bits of `size`. `last` is the eight bytes before the values,
// with `size` subtracted from each of the three lengths. `middle` is the part of the key in the eight bytes before.
INLINE Signature signature_of(const char* p, size_t size, size_t key_size) {
    u64 first = load<u64>(p) & ~u64(0x7f00), middle = load<u64>(p + key_size - 6);
    if (LIKELY(key_size <= SIGNED_KEY_BYTES)) middle &= MIDDLE_MASKS[key_size];
    else for (size_t at = 8; at + 6 < key_size; at += 8) middle = middle * 31 + load<u64>(p + at);
    return {first, middle, load<u64>(p + key_size + 2) - size * 0x0100010001000000};
}

// Returns a hash of `64 - shift` bits.
INLINE size_t hash_of(const Signature& signature, int shift) {
    return (signature.first + 9 * signature.middle + signature.last) * 0x9e3779b97f4a7c15 >> shift;
}

// Whether the `size` bytes before `end` are one varint of at most eight bytes, in its shortest encoding. The eight
// bytes before `end` must be readable.
INLINE bool is_one_varint(const char* end, size_t size) {
    u64 word = load<u64>(end - 8);
    if (size - 1 >= 8) return false;
    return !(((word & 0x8080808080808080) ^ 0x0080808080808080) >> (64 - 8 * size)) & (word >> 56 >= u64(size > 1));
}

// Returns the number of varints in a packed field, or 0 unless count_minimal_varints() accepts them.
NO_INLINE u32 varints_in(Span run) {
    u32 count = 0;
    return count_minimal_varints(run, count) ? count : 0;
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

// Parses a Feature in any valid encoding, and stores its re-encoded body in the arena. The Feature may be split into
// `count` parts, which are merged as protobuf merges them: lists of the same kind are concatenated, and a list of
// another kind replaces the earlier values.
bool Parser::general_feature(const Span* parts, size_t count, Feature& feature) {
    feature = {};
    scratch_.cut(0);
    u8 kind_traits = 0;  // The current list's traits, which are discarded if another kind replaces the list.
    int packed_runs = 0, unpacked_values = 0;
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
                feature = {{}, 0, kind}, scratch_.cut(0), kind_traits = packed_runs = unpacked_values = 0;
            } else {
                kind_traits |= RUNS;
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
                    add_int(scratch_, number), feature.count++, unpacked_values = 1;
                } else if (feature.kind == FLOAT && tag == (1 << 3 | 5)) {
                    if (!values.take(4, bytes)) return false;
                    scratch_.add(bytes), feature.count++, unpacked_values = 1;
                } else {
                    kind_traits |= UNKNOWN;
                    if (!values.skip(tag, 4)) return false;
                }
            }
        }
    }
    if (packed_runs + unpacked_values > 1) kind_traits |= RUNS;
    // RUNS is not reported with two kinds: TensorFlow reads only the first kind, so it never reaches these runs.
    traits |= has_two_kinds ? (kind_traits & ~RUNS) | TWO_KINDS : kind_traits;
    feature.body = arena.keep(scratch_);
    return true;
}

template <bool LIST>
bool Parser::general_entry(Span body, Span& key, Entry& entry) {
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
    if (!LIST) return general_feature(parts_.data(), parts_.size(), entry.feature);
    entry.first = u32(steps.size());
    for (Span part : parts_) {
        for (Reader fields(part); !fields.done();) {
            u32 tag;
            Span bytes;
            if (!fields.tag(tag)) return false;
            if (tag == FIELD_1) {
                Feature& step = steps.emplace_back();
                if (!fields.sized(bytes) || !(usual_feature(bytes, step) || general_feature(&bytes, 1, step)))
                    return false;
                if (!entry.feature.kind) entry.feature.kind = step.kind;
            } else if (traits |= UNKNOWN; !fields.skip(tag, 3)) {
                return false;
            }
        }
    }
    entry.steps = u32(steps.size()) - entry.first;
    return true;
}

// Returns whether a name is valid UTF-8, and notes whether it has control characters. Each name is examined once.
bool Parser::check_name(u32 name) {
    if (name >= name_states_.size()) name_states_.resize(name + 1);
    NameState& state = name_states_[name];
    if (!state.checked) {
        Span text = names[name];
        state.checked = true, state.valid = is_utf8(text);
        state.has_control = std::any_of(text.begin(), text.end(), [](char c) { return u8(c) < 32; });
    }
    return state.valid;
}

// The fastest path. Records repeat the same few names and kinds, so most entries have the signature of a short entry
// that section() has already parsed. That proves their tags, lengths and name valid, and leaves only the values to
// check. Parses such entries from `p` on, and returns the position of the first other one.
NO_INLINE const char* Parser::familiar_entries(const char* p, const char* end) {
    if (name_states_.empty()) return p;
    NameState* const states = name_states_.data();
    const uint16_t* const guesses = guesses_.data();
    const int shift = guess_shift_;
    const u32 stamp = stamp_, limit = name_limit;
    u32 slot = u32(features.size());
    // `p` is at most `end`, and a frame's CRC follows its payload, so four bytes can always be read.
    for (const char* next; ; p = next) {
        size_t size = u8(p[1]), key_size = u8(p[3]), values = size - key_size - 8;
        if (UNLIKELY(size + 2 > size_t(end - p) || key_size + 8 > size)) return p;
        next = p + size + 2;
        PREFETCH(p + 1024);
        Signature found = signature_of(p, size, key_size);
        u32 name = guesses[hash_of(found, shift)];
        NameState& state = states[name];
        const Signature& known = state.signature;
        if (UNLIKELY((found.first ^ known.first) | (found.middle ^ known.middle) | (found.last ^ known.last))) return p;
        if (UNLIKELY(key_size > SIGNED_KEY_BYTES) && names[name] != Span(p + 4, key_size)) return p;

        if (UNLIKELY(values & state.float_mask)) return p;
        u32 count = 1;
        // The kind is read from the entry and not from `state`, so that a wrongly predicted branch is noticed sooner.
        if (UNLIKELY(p[key_size + 6] == (INT64 << 3 | 2)) && !is_one_varint(next, values)) {
            if (!(count = varints_in({next - values, values}))) return p;
        }
        if (name >= limit) continue;
        if (UNLIKELY(state.stamp[0] == stamp)) return p;
        state.stamp[0] = stamp, state.slot[0] = slot++;
        size_t body_size = values + state.framing;
        Entry& entry = features.emplace_back();
        entry.feature.body = {next - body_size, body_size}, entry.feature.kind = state.kind, entry.name = name;
        entry.feature.count = count + (u32(values / 4 - 1) & -u32(state.float_mask & 1));
    }
}

template <bool LIST>
bool Parser::section(Span body) {
    std::vector<Entry>& entries = LIST ? lists : features;
    const u32 stamp = stamp_;
    bool has_kinds = false;
    for (Reader fields(body); !fields.done();) {
        if (!LIST && u8(fields.p[1]) < 128) {  // The frame's CRC follows the payload, so that byte can be read.
            const char* unfamiliar = familiar_entries(fields.p, fields.end);
            has_kinds |= unfamiliar != fields.p, fields.p = unfamiliar;
            if (fields.done()) break;
        }
        Span key;
        Feature feature;
        u32 first = 0, step_count = 0;
        size_t short_size = LIST ? 0 : short_entry(fields.p, fields.end - fields.p, key, feature);
        if (short_size) {
            fields.p += short_size;
        } else {
            // Work on copies, so that the fast path's variables never have their address taken and can stay in
            // registers.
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
            if (!is_usual && !general_entry<LIST>(bytes, name, entry)) return false;
            key = name, feature = entry.feature, first = entry.first, step_count = entry.steps;
        }
        u32 name = names.add(key);
        if ((name >= name_states_.size() || !name_states_[name].valid) && !check_name(name)) return false;
        NameState& state = name_states_[name];
        if (feature.kind) has_kinds = true;
        else if (state.has_control) traits |= ODD_NAME;
        if (short_size) {
            state.signature = signature_of(fields.p - short_size, short_size - 2, key.size());
            state.kind = feature.kind;
            state.float_mask = feature.kind == FLOAT ? 3 : 0, state.framing = feature.kind == BYTES ? 2 : 0;
            guesses_[hash_of(state.signature, guess_shift_)] = uint16_t(name);
        }
        if (name >= name_limit) continue;
        // If a name occurs twice, the later entry replaces the earlier one, as in a protobuf map.
        if (state.stamp[LIST] != stamp)
            state.stamp[LIST] = stamp, state.slot[LIST] = u32(entries.size()), entries.emplace_back();
        Entry& entry = entries[state.slot[LIST]];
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
    int signs_of_raw = !(traits & KINDS) + bool(traits & (UNKNOWN | ODD_NAME)) + (payload_ == LIKELY_RAW);
    if (signs_of_raw > 1) return RAW;
    return traits & LISTS || payload_ == LIKELY_SEQUENCE ? SEQUENCE : EXAMPLE;
}

// Returns whether all known names have a rank. They are ranked anew only once the entries that were sorted without ranks
// are as many as the names, so that a stream of new names does not make every record sort them all.
bool Parser::rank_names(size_t entry_count) {
    if (rank_.size() < names.size() && (sorted_without_ranks_ += entry_count) >= names.size()) {
        order_.resize(names.size());
        std::iota(order_.begin(), order_.end(), 0);
        std::sort(order_.begin(), order_.end(), [&](u32 a, u32 b) { return names[a] < names[b]; });
        rank_.resize(order_.size()), by_rank_.resize(order_.size()), present_.resize(order_.size() / 64 + 1);
        for (u32 rank = 0; rank < order_.size(); rank++) rank_[order_[rank]] = rank;
        name_states_.resize(names.size()), sorted_without_ranks_ = 0;
    }
    return rank_.size() == names.size();
}

// Most records have most of the known names. Going through those in order is then faster than moving any entry.
const u32* Parser::name_order(bool list) {
    std::vector<Entry>& entries = list ? lists : features;
    positions_.resize(entries.size() + 1);  // The loop below writes one position past those that it keeps.
    if (names.size() <= 4 * entries.size() && rank_names(entries.size())) {
        u32 *to = positions_.data(), stamp = stamp_;
        for (u32 name : order_) *to = name_states_[name].slot[list], to += name_states_[name].stamp[list] == stamp;
    } else {
        sort(entries), std::iota(positions_.begin(), positions_.end(), 0);
    }
    return positions_.data();
}

// Avoids comparing strings for each record. All known names are ranked once, and a record is then sorted by setting the
// bit for each entry's rank and reading the bits in order. If new names keep appearing, or the record has only a few of
// very many names, an ordinary comparison sort is used instead.
void Parser::sort(std::vector<Entry>& entries) {
    if (entries.size() < 2) return;
    if (!rank_names(entries.size()) || present_.size() > 8 * entries.size())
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
