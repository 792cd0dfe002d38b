// Lays out a column of single values as Arrow does, with a place for every record.
#include "binding.h"

namespace {

Object spread(Arguments& arguments) {
    PyObject *rows_object, *offsets_object, *items_object;
    Py_ssize_t width, count;
    arguments.parse("OOOnn", &rows_object, &offsets_object, &items_object, &width, &count);
    Ints rows = arguments.ints(rows_object), offsets = arguments.ints(offsets_object);
    Span items = arguments.bytes(items_object);
    require(width == 0 || width == 4 || width == 8, "the width must be 0, 4 or 8");
    require(count >= 0 && count < Py_ssize_t(1) << 40 && offsets.size() == rows.size() + 1, "the sizes disagree");
    Bytes valid, out;
    // The GIL is held throughout, since a typical column takes less time than handing it to another thread.
    char* bits = valid.extend((count + 7) / 8);
    char* to = out.extend(width ? width * count : 8 * (count + 1));
    std::fill_n(bits, valid.size(), 0), std::fill_n(to, out.size(), 0);
    size_t filled = 0, available = width ? items.size() / width : std::max<size_t>(items.size() / 8, 1) - 1;
    for (size_t i = 0; i < rows.size(); i++) {
        u64 row = rows[i], at = offsets[i];
        if (u64(offsets[i + 1]) == at) continue;
        require(u64(offsets[i + 1]) == at + 1, "a record has several values");
        require(row < u64(count) && at < available, "index out of range");
        bits[row / 8] |= char(1 << row % 8);
        if (width == 4) {
            store(to + 4 * row, load<u32>(items.data() + 4 * at));
        } else if (width == 8) {
            store(to + 8 * row, load<u64>(items.data() + 8 * at));
        } else {
            while (filled <= row) store(to + 8 * filled++, load<u64>(items.data() + 8 * at));
        }
    }
    if (!width) {
        require(items.size() >= 8, "offsets are empty");
        while (filled <= size_t(count)) store(to + 8 * filled++, load<u64>(items.data() + 8 * available));
    }
    return Object(PyTuple_Pack(2, to_view(valid).get(), to_view(out).get()));
}

}  // namespace

PyMethodDef spread_functions[] = {EXPORT(spread), {}};
