// The buffer types that the kernel reads and writes. Span, Ints and Rows borrow memory; Bytes and RowWriter own it.
// Nothing here needs the GIL.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#if defined(__linux__)
#include <sys/mman.h>
#endif

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The native kernel needs a little-endian processor."
#endif

#if defined(__GNUC__)
#define INLINE inline __attribute__((always_inline))
#define INLINE_LAMBDA __attribute__((always_inline))
#define NO_INLINE __attribute__((noinline))
#define PREFETCH(address) __builtin_prefetch(address)
#define LIKELY(condition) __builtin_expect(bool(condition), true)
#define UNLIKELY(condition) __builtin_expect(bool(condition), false)
#else
#define INLINE inline
#define INLINE_LAMBDA
#define NO_INLINE
#define PREFETCH(address)
#define LIKELY(condition) (condition)
#define UNLIKELY(condition) (condition)
#endif

using u8 = uint8_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i64 = int64_t;

// A view of bytes that another object owns.
using Span = std::string_view;

// load() and store() read and write a value at any alignment. The caller ensures that sizeof(T) bytes are there.
template <class T>
INLINE T load(const char* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class T>
INLINE char* store(char* to, T value) {
    std::memcpy(to, &value, sizeof value);
    return to + sizeof value;
}

// Copies `from` to `to`, which must have room for it, and returns the end of the copy. Most spans are a few bytes long,
// and for those two overlapping moves are faster than a call to memcpy. No move goes outside the span.
INLINE char* copy(char* to, Span from) {
    const char* p = from.data();
    size_t n = from.size();
    if (n > 16) {
        std::memcpy(to, p, n);
    } else if (n >= 8) {
        store(to, load<u64>(p)), store(to + n - 8, load<u64>(p + n - 8));
    } else if (n >= 4) {
        store(to, load<u32>(p)), store(to + n - 4, load<u32>(p + n - 4));
    } else if (n) {
        to[0] = p[0], to[n / 2] = p[n / 2], to[n - 1] = p[n - 1];
    }
    return to + n;
}

// The position of the lowest bit that is set. `bits` must not be 0.
INLINE int lowest_bit(u64 bits) {
#if defined(__GNUC__)
    return __builtin_ctzll(bits);
#else
    int at = 0;
    for (; !(bits & 1); bits >>= 1) at++;
    return at;
#endif
}

// The finalizer of the SplitMix64 generator. Seeded orders depend on it, so it must never change.
INLINE u64 mix_bits(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

// The position of the highest bit that is set. `bits` must not be 0.
INLINE int highest_bit(u64 bits) {
#if defined(__GNUC__)
    return 63 - __builtin_clzll(bits);
#else
    int at = 0;
    for (int step = 32; step; step /= 2) at += bits >> (at + step) ? step : 0;
    return at;
#endif
}

constexpr size_t HUGE_PAGE = 1 << 21;

// Asks Linux to back a block with huge pages, which makes filling it and reading it at random several times faster.
inline void prefer_huge_pages([[maybe_unused]] char* block, [[maybe_unused]] size_t size) {
#if defined(MADV_HUGEPAGE)
    // madvise() needs a page-aligned address. The call is only a hint, so its result is ignored.
    size_t before = reinterpret_cast<uintptr_t>(block) % 4096;
    madvise(block - before, size + before, MADV_HUGEPAGE);
#endif
}

// A growable output buffer. It owns its memory until release() returns the pointer, which the new owner must free().
// Growing may move the memory, which invalidates all pointers and spans into it.
class Bytes {
   public:
    Bytes() = default;
    Bytes(Bytes&& other) noexcept { *this = std::move(other); }
    Bytes& operator=(Bytes&& other) noexcept {
        std::swap(begin_, other.begin_), std::swap(end_, other.end_), std::swap(limit_, other.limit_);
        return *this;
    }
    ~Bytes() { std::free(begin_); }

    char* data() const { return begin_; }
    size_t size() const { return end_ - begin_; }
    Span from(size_t start) const { return {begin_ + start, size() - start}; }

    // Makes room for n more bytes, and returns where to write them. The size does not change until the caller passes
    // the end of what it wrote to advance().
    INLINE char* room(size_t n) {
        if (size_t(limit_ - end_) < n) grow(n);
        return end_;
    }
    void advance(char* end) { end_ = end; }
    // Adds n uninitialised bytes, and returns their start.
    char* extend(size_t n) { return (end_ = room(n) + n) - n; }
    // Truncates the buffer. `size` must not exceed the current size.
    void cut(size_t size) { end_ = begin_ + size; }

    INLINE void add(Span text) { end_ = copy(room(text.size()), text); }
    template <class T>
    INLINE void put(T value) {
        end_ = store(room(sizeof value), value);
    }
    char* release() { return end_ = limit_ = nullptr, std::exchange(begin_, nullptr); }

   private:
    NO_INLINE void grow(size_t n) {
        size_t used = size(), capacity = std::max({used + n, used * 2, size_t(64)});
        char* block = static_cast<char*>(std::realloc(begin_, capacity));
        if (!block) throw std::bad_alloc();
        if (capacity >= 2 * HUGE_PAGE) prefer_huge_pages(block, capacity);
        begin_ = block, end_ = block + used, limit_ = block + capacity;
    }
    char *begin_ = nullptr, *end_ = nullptr, *limit_ = nullptr;
};

// Checks a condition on the caller's input. A failure reaches Python as a ValueError.
inline void require(bool holds, const char* what) {
    if (!holds) throw std::invalid_argument(what);
}

// A borrowed array of int64, at any alignment. at() checks its index. With [], the caller must ensure i < size().
struct Ints {
    Span bytes;
    size_t size() const { return bytes.size() / 8; }
    i64 operator[](size_t i) const { return load<i64>(bytes.data() + 8 * i); }
    i64 at(size_t i) const { return require(i < size(), "index out of range"), (*this)[i]; }
};

// A borrowed sequence of `count` byte strings in `data`. If `width` is not 0, each row has that many bytes, and `data`
// holds at least count * width. Otherwise `offsets` has count + 1 entries, which mark the rows' boundaries.
struct Rows {
    Span data;
    Ints offsets;
    size_t width = 0, count = 0;

    // Returns row i. The index and both offsets are checked, so the result lies inside `data` whatever Python passed.
    INLINE Span operator[](size_t i) const {
        require(i < count, "row out of range");
        if (width) return {data.data() + i * width, width};
        u64 start = offsets[i], end = offsets[i + 1];
        require(start <= end && end <= data.size(), "offsets out of range");
        return {data.data() + start, size_t(end - start)};
    }
    // The total size of the rows, for reserving output space. It never exceeds data.size(), even if offsets are wrong.
    size_t bytes() const {
        return width || !count ? data.size() : std::min<u64>(offsets[count] - offsets[0], data.size());
    }
};

// Builds a sequence of byte strings, and owns their memory. For each row, append to `data` and then call end_row().
struct RowWriter {
    Bytes data, offsets;
    RowWriter() { offsets.put<i64>(0); }
    INLINE void end_row() { offsets.put<i64>(data.size()); }
    size_t count() const { return offsets.size() / 8 - 1; }
};

// Thrown for a record that a function can't handle. Python receives it as tfrtool.kernel.values.KernelError, whose
// docstring describes the fields.
struct KernelError {
    const char* reason;
    size_t row;
    std::string name = {};
    i64 other = -1;
};
