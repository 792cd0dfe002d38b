// The CRC32C checksum, and TFRecord's frame: an 8-byte length, the length's CRC, the payload, and the payload's CRC.
#pragma once

#include "buffers.h"

// Updates a CRC state with `size` bytes, and returns the new state. The caller does the bit inversions that CRC32C
// requires at the start and the end.
extern u32 (*crc_update)(u32 state, const char* data, size_t size);

// Points crc_update at the hardware or the table implementation, fills the lookup tables, and returns the name of the
// method. It must be called before any CRC is computed. TFRTOOL_CRC=table forces the table implementation.
const char* choose_crc32c();

// Returns the CRC state after `count` more zero bytes, in O(log count) time.
u32 crc_skip(u32 state, u64 count);

// TFRecord stores each CRC masked: rotated, and with a constant added.
INLINE u32 mask(u32 crc) { return (crc >> 15 | crc << 17) + 0xa282ead8u; }
INLINE u32 masked_crc_of(const char* data, size_t size) { return mask(~crc_update(~0u, data, size)); }

constexpr size_t HEADER = 12, OVERHEAD = 16;
constexpr u64 MAX_RECORD = u64(1) << 31;

INLINE Span payload_of(Span frame) {
    require(frame.size() >= OVERHEAD, "a frame is shorter than its framing");
    return {frame.data() + HEADER, frame.size() - OVERHEAD};
}

// Appends a frame with a payload of `size` bytes. fill(char*) must write exactly that many bytes, and must not grow
// `out`.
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
