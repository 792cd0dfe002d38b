// A hash table that gives each distinct byte string an ID, counting from 0 in order of first appearance. The table does
// not copy the strings, so their memory must stay valid for as long as the table is used.
#pragma once

#include "buffers.h"

class Names {
   public:
    size_t size() const { return keys_.size(); }
    Span operator[](u32 id) const { return keys_[id].text; }

    // Returns the ID of `text`, adding it if it is new. At most a quarter of the slots are used, so the search ends.
    INLINE u32 add(Span text) {
        Key key = key_of(text);
        for (size_t slot = hash(key) >> shift_;; slot = (slot + 1) & (slots_.size() - 1)) {
            if (!slots_[slot]) return insert(text, slot);
            const Key& known = keys_[slots_[slot] - 1];
            if (known.head == key.head && known.tail == key.tail && known.text.size() == text.size() &&
                (text.size() <= 16 || known.text == text))
                return slots_[slot] - 1;
        }
    }

   private:
    // A string with its first and last bytes (up to eight of each) as integers. Two strings of up to 16 bytes are equal
    // if their sizes, heads and tails are equal, so short names are compared without reading their memory.
    struct Key {
        Span text;
        u64 head, tail;
    };

    static INLINE Key key_of(Span text) {
        const char* p = text.data();
        size_t n = text.size();
        if (n >= 8) return {text, load<u64>(p), load<u64>(p + n - 8)};
        if (n >= 4) return {text, load<u32>(p), load<u32>(p + n - 4)};
        return {text, n ? u64(u8(p[0]) << 16 | u8(p[n / 2]) << 8 | u8(p[n - 1])) : 0, 0};
    }

    static INLINE u64 hash(const Key& key) {
        auto fold = [](u64 h, u64 word) { return (h ^ h >> 32 ^ word) * 0x9e3779b97f4a7c15; };
        u64 h = fold(key.text.size(), key.head);
        for (size_t at = 8; at + 8 < key.text.size(); at += 8) h = fold(h, load<u64>(key.text.data() + at));
        return fold(h, key.tail);
    }

    NO_INLINE u32 insert(Span text, size_t slot) {
        keys_.push_back(key_of(text));
        slots_[slot] = u32(keys_.size());
        if (keys_.size() * 4 > slots_.size()) {
            slots_.assign(slots_.size() * 4, 0), shift_ -= 2;
            for (u32 id = 0; id < keys_.size(); id++) {
                for (slot = hash(keys_[id]) >> shift_; slots_[slot];) slot = (slot + 1) & (slots_.size() - 1);
                slots_[slot] = id + 1;
            }
        }
        return u32(keys_.size() - 1);
    }

    std::vector<Key> keys_;
    std::vector<u32> slots_ = std::vector<u32>(2048);  // Each holds an ID plus one, or 0 if it is free.
    int shift_ = 64 - 11;
};
