// Finds, checks and builds frames. A frame is a record's payload with its length header and CRCs.
#include "binding.h"
#include "crc32c.h"

#if defined(__GLIBC__)
#include <malloc.h>
#endif

namespace {

// Whether a frame's length is within the limit and matches its CRC. `p` must have HEADER readable bytes.
INLINE bool is_valid_header(const char* p) {
    return load<u64>(p) <= MAX_RECORD && masked_crc_of(p, 8) == load<u32>(p + 8);
}

Object allocate(Arguments& arguments) {
    Py_ssize_t size;
    arguments.parse("n", &size);
    require(size >= 0, "negative size");
    Bytes block;
    block.extend(size);
    return to_view(block);
}

Object keep_freed_memory(Arguments& arguments) {
    int size = 12 * HUGE_PAGE;
    arguments.parse("|i", &size);
#if defined(__GLIBC__)
    mallopt(M_MMAP_THRESHOLD, 3 * HUGE_PAGE), mallopt(M_TRIM_THRESHOLD, size);
    // Use one heap for all threads, so that memory freed by one file's reader thread can be reused by the next.
    mallopt(M_ARENA_MAX, 1);
#endif
    return borrow(Py_None);
}

Object masked_crc(Arguments& arguments) {
    PyObject* buffer;
    arguments.parse("O", &buffer);
    Span data = arguments.bytes(buffer);
    return Object(PyLong_FromUnsignedLong(masked_crc_of(data.data(), data.size())));
}

constexpr size_t SCOUTED_BYTES = 2 << 20;

// Brings the headers in `data` into the processor's cache, and has no other effect. A header tells where the next one is
// only once it has come from memory. So this looks for a header at several places, and follows them all side by side.
void scout(Span data) {
    constexpr size_t SCOUTS = 16, LONGEST_SEARCH = 4096;
    size_t part = data.size() / SCOUTS, at[SCOUTS], ends[SCOUTS];
    if (part < LONGEST_SEARCH + HEADER || load<u64>(data.data()) > LONGEST_SEARCH) return;
    for (size_t i = 0; i < SCOUTS; i++) {
        size_t last = i * part + LONGEST_SEARCH;
        at[i] = i * part, ends[i] = (i + 1) * part - HEADER;  // A header before the end is inside `data`.
        while (at[i] < last && !is_valid_header(data.data() + at[i])) at[i]++;
        if (at[i] == last) at[i] = ends[i];
    }
    for (bool is_moving = true; std::exchange(is_moving, false);)
        for (size_t i = 0; i < SCOUTS; i++) {
            if (at[i] >= ends[i]) continue;
            at[i] += std::min<u64>(load<u64>(data.data() + at[i]), part) + OVERHEAD, is_moving = true;
            PREFETCH(data.data() + std::min(at[i], ends[i]) + HEADER - 1);
            PREFETCH(data.data() + std::min(at[i], ends[i]));
        }
}

Object scan(Arguments& arguments) {
    PyObject* buffer;
    int verify;
    arguments.parse("Op", &buffer, &verify);
    Span data = arguments.bytes(buffer);
    Bytes offsets;
    without_gil([&] {
        offsets.put<i64>(0);
        // Neighbouring records often have the same length, so remember the last length and its CRC.
        u64 known_length = 0;
        u32 known_crc = masked_crc_of("\0\0\0\0\0\0\0", 8);
        size_t scouted = verify || data.size() < 2 * SCOUTED_BYTES ? data.size() : 0;
        for (size_t at = 0; data.size() - at >= OVERHEAD;) {
            if (UNLIKELY(at >= scouted)) scout(data.substr(at, SCOUTED_BYTES)), scouted = at + SCOUTED_BYTES;
            const char* p = data.data() + at;
            u64 length = load<u64>(p);
            // The loop condition makes the header readable, and this check does the same for the payload and its CRC.
            if (length > std::min<u64>(data.size() - at - OVERHEAD, MAX_RECORD)) break;
            if (length != known_length) known_length = length, known_crc = masked_crc_of(p, 8);
            if (known_crc != load<u32>(p + 8)) break;
            if (verify && masked_crc_of(p + HEADER, length) != load<u32>(p + HEADER + length)) break;
            offsets.put<i64>(at += length + OVERHEAD);
        }
    });
    return to_view(offsets, "q");
}

// Computes the masked CRC of any range of a borrowed buffer in nearly constant time, from CRC states saved every STEP
// bytes. Damaged data can hold a valid header every twelve bytes, each claiming a payload of megabytes, and checking
// each of those directly would take quadratic time. Ranges are checked directly until their sizes add up to the
// buffer's size. The caller must keep each range inside the buffer.
class RangeCrc {
   public:
    explicit RangeCrc(Span data) : data_(data) {}
    u32 masked(size_t start, size_t size) {
        if (size <= direct_budget_ || size <= 2 * STEP) {
            direct_budget_ -= std::min(size, direct_budget_);
            return masked_crc_of(data_.data() + start, size);
        }
        return mask(~(prefix(start + size) ^ crc_skip(~prefix(start), size)));
    }

   private:
    static constexpr size_t STEP = 512;
    // The CRC state after the first `end` bytes, starting from a state of 0.
    u32 prefix(size_t end) {
        while (checkpoints_.size() <= end / STEP)
            checkpoints_.push_back(
                crc_update(checkpoints_.back(), data_.data() + (checkpoints_.size() - 1) * STEP, STEP));
        return crc_update(checkpoints_[end / STEP], data_.data() + end - end % STEP, end % STEP);
    }
    Span data_;
    size_t direct_budget_ = data_.size();
    std::vector<u32> checkpoints_{0};
};

enum Verdict { GOOD, BAD, LOST };

Object salvage(Arguments& arguments) {
    PyObject* buffer;
    int verify, final;
    arguments.parse("Opp", &buffer, &verify, &final);
    Span data = arguments.bytes(buffer);
    struct Range {
        Verdict verdict;
        Py_ssize_t start, end;
    };
    std::vector<Range> ranges;
    without_gil([&] {
        RangeCrc crc(data);
        size_t at = 0;
        auto take = [&](Verdict verdict, size_t size) {
            if (ranges.empty() || verdict == BAD || ranges.back().verdict != verdict)
                ranges.push_back({verdict, Py_ssize_t(at), 0});
            ranges.back().end = at += size;
        };
        while (size_t left = data.size() - at) {
            const char* p = data.data() + at;
            if (left < HEADER && !final) break;
            if (left < HEADER || !is_valid_header(p)) {
                // Skip four positions at a time where none can start a header. If p[lost + 7] is not zero, each of the
                // four would have a length of 2^32 or more. If the next 16 bytes are zero, each would be all zeros,
                // which fails the CRC. The loop's first test keeps those 16 bytes inside the data.
                size_t lost = 1;
                while (lost + 4 + HEADER <= left && (p[lost + 7] || !(load<u64>(p + lost) | load<u64>(p + lost + 8))))
                    lost += 4;
                take(LOST, lost);
                continue;
            }
            size_t length = load<u64>(p), size = length + OVERHEAD;
            if (size <= left && (!verify || crc.masked(at + HEADER, length) == load<u32>(p + size - 4))) take(GOOD, size);
            else if (size + HEADER > left && !final) break;
            else if (size == left || (size + HEADER <= left && is_valid_header(p + size))) take(BAD, size);
            else take(LOST, 1);
        }
    });
    Object result = new_list();
    for (Range& r : ranges) append(result, Object(Py_BuildValue("inn", r.verdict, r.start, r.end)));
    return result;
}

// Finds a single flipped bit by running the CRC computation backwards on the difference between the stored and the
// computed CRC. If one data bit was flipped, the difference becomes 1 at that bit's position.
Object find_flip(Arguments& arguments) {
    PyObject* buffer;
    arguments.parse("O", &buffer);
    Span checked = arguments.bytes(buffer);
    require(checked.size() >= 4, "the data is too short to end in a 4-byte CRC");
    size_t size = checked.size() - 4;
    i64 found = -1;
    without_gil([&] {
        u32 computed = masked_crc_of(checked.data(), size), stored = load<u32>(checked.data() + size);
        for (int bit = 0; bit < 32; bit++)
            if ((computed ^ stored) == u32(1) << bit) found = 8 * size + bit;
        auto unmask = [](u32 crc) { return crc -= 0xa282ead8u, crc << 15 | crc >> 17; };
        u32 difference = unmask(computed) ^ unmask(stored);
        for (size_t bit = 8 * size; bit-- && found < 0 && difference;) {
            difference = difference << 1 ^ (difference >> 31 ? 0x05ec76f1u : 0);
            if (difference == 1) found = bit;
        }
    });
    return Object(PyLong_FromLongLong(found));
}

Object frame(Arguments& arguments) {
    PyObject* object;
    arguments.parse("O", &object);
    Rows payloads = arguments.rows(object);
    RowWriter out;
    without_gil([&] {
        out.data.room(payloads.bytes() + OVERHEAD * payloads.count);
        for (size_t i = 0; i < payloads.count; i++) add_frame(out, payloads[i]);
    });
    return to_rows(out);
}

Object unframe(Arguments& arguments) {
    PyObject *object, *ending;
    arguments.parse("OO", &object, &ending);
    Rows frames = arguments.rows(object);
    Span end = arguments.bytes(ending);
    RowWriter out;
    without_gil([&] {
        out.data.room(frames.bytes());
        for (size_t i = 0; i < frames.count; i++) out.data.add(payload_of(frames[i])), out.data.add(end), out.end_row();
    });
    return to_rows(out);
}

}  // namespace

PyMethodDef frame_functions[] = {EXPORT(allocate), EXPORT(masked_crc), EXPORT(scan), EXPORT(salvage),
                                 EXPORT(frame),    EXPORT(unframe),    EXPORT(find_flip),  EXPORT(keep_freed_memory),
                                 {}};
