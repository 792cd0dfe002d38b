// Picks restart intervals from the coded data of a JPEG file, without decoding them.
#include "binding.h"

namespace {

constexpr u8 FIRST_RESTART = 0xd0, END_OF_IMAGE = 0xd9;

// The position of the next marker's 0xff from `at` on, or npos. The marker's code is always inside `data`.
size_t next_marker(Span data, size_t at) {
    for (; (at = data.find('\xff', at)) != Span::npos && at + 1 < data.size(); at += 2)
        if (data[at + 1]) return at;
    return Span::npos;
}

Object restart_intervals(Arguments& arguments) {
    PyObject* scan_object;
    Py_ssize_t count, first, stop;
    arguments.parse("Onnn", &scan_object, &count, &first, &stop);
    Span scan = arguments.bytes(scan_object);
    require(0 <= first && first < stop && stop <= count, "index out of range");
    // The GIL is held throughout, since a typical photo takes less time than handing it to another thread.
    Bytes out;
    out.room(scan.size());
    size_t start = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        size_t end = next_marker(scan, start);
        if (end == Span::npos || u8(scan[end + 1]) != (i + 1 < count ? FIRST_RESTART + i % 8 : END_OF_IMAGE))
            return borrow(Py_None);
        if (first <= i && i < stop) {
            out.add(scan.substr(start, end + 1 - start));
            out.put(u8(i + 1 < stop ? FIRST_RESTART + (i - first) % 8 : END_OF_IMAGE));
        }
        start = end + 2;
    }
    return to_view(out);
}

}  // namespace

PyMethodDef restart_functions[] = {EXPORT(restart_intervals), {}};
