// CRC32C, and the frame that TFRecord builds with it.
#pragma once

#include "buffers.h"

// Feeds bytes to a bare CRC register: the caller does the inversions.
extern u32 (*crc_update)(u32 state, const char* data, size_t size);

// Fills the tables and sets crc_update. Returns the method's name.
const char* choose_crc32c();

// The register after `count` zero bytes, in time logarithmic in the count.
u32 crc_skip(u32 state, u64 count);

INLINE u32 mask(u32 crc) { return (crc >> 15 | crc << 17) + 0xa282ead8u; }
INLINE u32 masked_crc_of(const char* data, size_t size) { return mask(~crc_update(~0u, data, size)); }

constexpr size_t HEADER = 12, OVERHEAD = 16;
constexpr u64 MAX_RECORD = u64(1) << 31;

INLINE Span payload_of(Span frame) {
    require(frame.size() >= OVERHEAD, "a frame is shorter than its framing");
    return {frame.data() + HEADER, frame.size() - OVERHEAD};
}

// Appends a frame, whose `size` payload bytes `fill(char*)` writes.
template <class Fill>
INLINE void add_frame(RowWriter& out, size_t size, Fill fill) {
    if (size > MAX_RECORD) throw KernelError{"too-large", out.count()};
    char* frame = out.data.extend(size + OVERHEAD);
    store<u64>(frame, size);
    store(frame + 8, masked_crc_of(frame, 8));
    fill(frame + HEADER);
    store(frame + HEADER + size, masked_crc_of(frame + HEADER, size));
    out.end_row();
}

inline void add_frame(RowWriter& out, Span payload) {
    add_frame(out, payload.size(), [&](char* to) { copy(to, payload); });
}
