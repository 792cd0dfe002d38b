// Makes a JPEG file of part of another one, without decoding it. The GIL is held throughout, since a typical photo takes
// less time than handing it to another thread.
#include <optional>

#include "binding.h"

namespace {

constexpr u8 BASELINE = 0xc0, PROGRESSIVE = 0xc2, HUFFMAN_TABLES = 0xc4, FIRST_RESTART = 0xd0, END_OF_IMAGE = 0xd9,
             SCAN = 0xda, QUANTISATION_TABLES = 0xdb, RESTART_INTERVAL = 0xdd, JFIF = 0xe0, ADOBE = 0xee,
             LAST_APPLICATION = 0xef, COMMENT = 0xfe;
constexpr size_t LEAST_WIDTH = 32;  // libjpeg does not interpolate the colours of a very narrow image.

size_t number_at(Span data, size_t at) { return u8(data[at]) << 8 | u8(data[at + 1]); }
void set_number(char* at, size_t number) { at[0] = char(number >> 8), at[1] = char(number); }
size_t units_in(size_t pixels, size_t unit) { return (pixels + unit - 1) / unit; }

struct Jpeg {
    Bytes header;  // Without metadata.
    Span scan;     // All that follows the header.
    size_t width = 0, height = 0, unit_width = 8, unit_height = 8;
    size_t size_at = 0, interval_at = 0;  // Positions in the header.
    bool restarts_each_row = false;
};

std::optional<Jpeg> parse(Span data) {
    if (data.substr(0, 2) != "\xff\xd8") return {};
    Jpeg jpeg;
    jpeg.header.add(data.substr(0, 2));
    data.remove_prefix(2);
    size_t components = 0, interval = 0;
    while (true) {
        while (data.substr(0, 2) == "\xff\xff") data.remove_prefix(1);
        if (data.size() < 4 || data[0] != '\xff') return {};
        size_t size = 2 + number_at(data, 2);
        if (size < 4 || size > data.size()) return {};
        Span segment = data.substr(0, size);  // Each branch checks its size before it reads past the first four bytes.
        data.remove_prefix(size);
        u8 code = segment[1];
        if (code == COMMENT || (JFIF < code && code <= LAST_APPLICATION && code != ADOBE)) continue;
        size_t at = jpeg.header.size();
        jpeg.header.add(segment);
        if (BASELINE <= code && code <= PROGRESSIVE) {
            if (components || (size != 13 && size != 19) || segment[4] != 8) return {};
            jpeg.size_at = at + 5, jpeg.height = number_at(segment, 5), jpeg.width = number_at(segment, 7);
            components = u8(segment[9]);
            if (size != 10 + 3 * components || !jpeg.height || !jpeg.width) return {};
            for (size_t sampling = 11; components == 3 && sampling < size; sampling += 3) {
                jpeg.unit_width = std::max<size_t>(jpeg.unit_width, 8 * (u8(segment[sampling]) >> 4));
                jpeg.unit_height = std::max<size_t>(jpeg.unit_height, 8 * (segment[sampling] & 15));
            }
        } else if (code == RESTART_INTERVAL && size == 6) {
            jpeg.interval_at = at + 4, interval = number_at(segment, 4);
        } else if (code == SCAN && size > 4 && components) {
            jpeg.scan = data;
            jpeg.restarts_each_row = u8(segment[4]) == components && interval == units_in(jpeg.width, jpeg.unit_width);
            return jpeg;
        } else if (code != HUFFMAN_TABLES && code != QUANTISATION_TABLES && code != JFIF && code != ADOBE) {
            return {};
        }
    }
}

// The position of the next marker's 0xff from `at` on, or npos. The marker's code is always inside `data`.
size_t next_marker(Span data, size_t at) {
    for (; (at = data.find('\xff', at)) != Span::npos && at + 1 < data.size(); at += 2)
        if (data[at + 1]) return at;
    return Span::npos;
}

// Adds the restart intervals from `first` up to `stop`. Returns false unless the scan has `count` of them, in order.
bool add_intervals(Span scan, size_t count, size_t first, size_t stop, Bytes& out) {
    for (size_t i = 0, start = 0; i < count; i++) {
        size_t end = next_marker(scan, start);
        if (end == Span::npos || u8(scan[end + 1]) != (i + 1 < count ? FIRST_RESTART + i % 8 : END_OF_IMAGE))
            return false;
        if (first <= i && i < stop) {
            out.add(scan.substr(start, end + 1 - start));
            out.put(u8(i + 1 < stop ? FIRST_RESTART + (i - first) % 8 : END_OF_IMAGE));
        }
        start = end + 2;
    }
    return true;
}

Object jpeg_size(Arguments& arguments) {
    PyObject* data;
    arguments.parse("O", &data);
    std::optional<Jpeg> jpeg = parse(arguments.bytes(data));
    return jpeg ? Object(Py_BuildValue("ii", int(jpeg->width), int(jpeg->height))) : borrow(Py_None);
}

Object cut_jpeg(Arguments& arguments) {
    PyObject* data;
    Py_ssize_t top, right, bottom;
    arguments.parse("Onnn", &data, &top, &right, &bottom);
    std::optional<Jpeg> jpeg = parse(arguments.bytes(data));
    require(jpeg.has_value(), "it is an unusual JPEG file");
    size_t width = jpeg->width, height = jpeg->height, unit_width = jpeg->unit_width, unit_height = jpeg->unit_height;
    require(0 <= top && top < bottom && size_t(top) < height && right > 0, "the region is not inside the image");
    size_t first = top / unit_height, stop = units_in(std::min<size_t>(bottom, height), unit_height), skipped = 0;
    Bytes& out = jpeg->header;
    size_t header_size = out.size();
    out.room(jpeg->scan.size());
    if (jpeg->restarts_each_row && add_intervals(jpeg->scan, units_in(height, unit_height), first, stop, out)) {
        size_t units = units_in(std::min(std::max<size_t>(right, LEAST_WIDTH), width), unit_width);
        width = std::min(width, units * unit_width), skipped = first * unit_height;
        set_number(out.data() + jpeg->interval_at, units);
    } else {
        out.cut(header_size);
        out.add(jpeg->scan);
    }
    height = std::min(height, stop * unit_height) - skipped;
    set_number(out.data() + jpeg->size_at, height);
    set_number(out.data() + jpeg->size_at + 2, width);
    return Object(Py_BuildValue("O(ii)i", to_view(out).get(), int(width), int(height), int(skipped)));
}

}  // namespace

PyMethodDef jpeg_functions[] = {EXPORT(jpeg_size), EXPORT(cut_jpeg), {}};
