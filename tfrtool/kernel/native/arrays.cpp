// Decodes features of fixed shapes straight into arrays that have a row for each record.
#include <climits>

#include "array_memory.h"
#include "columns.h"
#include "varints.h"

namespace {

// Records are parsed in blocks of this many, and then each array gets the block's rows. That keeps the loops free of
// branches on the kind, whatever the order of the features in each record.
constexpr size_t BLOCK = 16;

// An array being filled. ArrayLayout in values.py describes the first fields.
struct Array {
    Kind kind = NONE;
    size_t count = 0, width = 0;
    i64 least = 0, most = 0;
    Span default_row;
    char* start = nullptr;  // Of memory with room for a row for each record, which a Python object owns.

    size_t row_size() const { return count * width; }
    bool is_bounded() const { return least != INT64_MIN || most != INT64_MAX; }
};

// Stores `count` int64 values as T. Returns whether all are within the array's bounds.
template <class T>
INLINE bool narrow(const Array& array, const char* from, size_t count, char* to) {
    // `least <= 0 <= most`, so the difference from a bound that is passed is negative, and can't overflow.
    u64 least = array.least, most = array.most, differences = 0;
    for (size_t i = 0; i < count; i++) {
        u64 value = load<u64>(from + 8 * i);
        differences |= (value - least) | (most - value), store(to + sizeof(T) * i, T(value));
    }
    return !(differences >> 63);
}

// Fills `rows` rows of `size` bytes at `to`, each from one of `features` or from the default. write(feature, to) is
// given only a feature of the array's kind and count. Returns whether every feature fits.
template <class Write>
INLINE bool fill_rows(const Array& array, const Feature* features, size_t rows, char* to, size_t size, Write write) {
    const Kind kind = array.kind;
    const size_t count = array.count;
    for (const Feature* feature = features; feature < features + rows; feature++, to += size) {
        if (LIKELY(feature->kind == kind && feature->count == count)) {
            if (UNLIKELY(!write(*feature, to))) return false;
        } else if (feature->kind == NONE && !array.default_row.empty()) {
            copy(to, {array.default_row.data(), size});
        } else {
            return false;
        }
    }
    return true;
}

bool fill_ints(const Array& array, const Feature* features, size_t rows, char* to, Bytes& scratch) {
    const size_t count = array.count;
    auto decode = [count](const Feature& feature, char* values) INLINE_LAMBDA {
        const char* p = feature.body.data();
        if (count == 1) store(values, next_int(p));
        else decode_varints(feature.body, count, values);
        return true;
    };
    if (array.width == 8 && !array.is_bounded()) return fill_rows(array, features, rows, to, 8 * count, decode);
    char* wide = scratch.room(8 * count);
    return fill_rows(array, features, rows, to, array.row_size(), [&](const Feature& feature, char* row) {
        decode(feature, wide);
        switch (array.width) {
            case 1: return narrow<u8>(array, wide, count, row);
            case 2: return narrow<uint16_t>(array, wide, count, row);
            case 4: return narrow<u32>(array, wide, count, row);
            default: return narrow<u64>(array, wide, count, row);
        }
    });
}

bool fill_floats(const Array& array, const Feature* features, size_t rows, char* to) {
    if (array.count == 1)
        return fill_rows(array, features, rows, to, 4, [](const Feature& feature, char* row) INLINE_LAMBDA {
            return store(row, load<u32>(feature.body.data())), true;
        });
    return fill_rows(array, features, rows, to, array.row_size(),
                     [](const Feature& feature, char* row) INLINE_LAMBDA { return copy(row, feature.body), true; });
}

bool fill_strings(const Array& array, const Feature* features, size_t rows, char* to) {
    const size_t count = array.count, width = array.width;
    const bool is_padded = array.least == 0;
    if (is_padded) std::memset(to, 0, rows * array.row_size());
    if (is_padded && count == 1 && width < 128)  // A value that fits then follows a tag and a length of one byte.
        return fill_rows(array, features, rows, to, width, [width](const Feature& feature, char* row) INLINE_LAMBDA {
            Span value(feature.body.data() + 2, feature.body.size() - 2);
            if (value.size() > width || (!feature.body.back() && !value.empty())) return false;
            return copy(row, value), true;
        });
    return fill_rows(array, features, rows, to, array.row_size(), [=](const Feature& feature, char* row) INLINE_LAMBDA {
        const char* p = feature.body.data();
        for (size_t i = 0; i < count; i++) {
            Span value = next_string(p);
            if (is_padded ? value.size() > width || (!value.empty() && !value.back()) : value.size() != width) return false;
            copy(row + i * width, value);
        }
        return true;
    });
}

// Fills the arrays, whose positions are the IDs of their names, and adds the other features to `columns`. Returns
// whether every record fits.
bool fill(const Rows& frames, Parser& record, const std::vector<Array>& arrays, ColumnBuilder& columns) {
    const u32 array_count = u32(arrays.size());
    const size_t block_rows = std::min(BLOCK, frames.count);
    std::vector<Feature> found(arrays.size() * block_rows);  // For each array, its feature in each record of the block.
    Bytes scratch;
    record.keep_arena = true;
    for (size_t first = 0; first < frames.count; first += block_rows) {
        size_t rows = std::min(block_rows, frames.count - first);
        record.arena.clear();
        for (Feature& feature : found) feature.kind = NONE;
        for (size_t row = 0; row < rows; row++) {
            if (record.read(first + row) == RAW) return false;
            for (const Entry& entry : record.lists)
                if (entry.name < array_count) return false;
            for (const Entry& entry : record.features)
                if (entry.name < array_count) found[entry.name * block_rows + row] = entry.feature;
            if (record.name_limit > array_count) columns.add(record, first + row);
        }
        const Feature* features = found.data();
        for (const Array& array : arrays) {
            char* to = array.start + first * array.row_size();
            bool fits = array.kind == INT64   ? fill_ints(array, features, rows, to, scratch)
                        : array.kind == FLOAT ? fill_floats(array, features, rows, to)
                                              : fill_strings(array, features, rows, to);
            if (!fits) return false;
            features += block_rows;
        }
    }
    return true;
}

// Reads an ArrayLayout, and checks everything about it that keeps the writes above inside the array.
Array array_of(PyObject* layout, Arguments& arguments, Names& names) {
    PyObject *name, *default_row;
    int kind, count, width;
    long long least, most;
    if (!PyArg_ParseTuple(layout, "OiiiLLO", &name, &kind, &count, &width, &least, &most, &default_row)) throw PythonError();
    size_t position = names.size();
    require(names.add(arguments.utf8(name)) == position, "a name is repeated");
    bool is_int = kind == INT64 && (width == 1 || width == 2 || width == 4 || width == 8) && least <= 0 && most >= 0;
    bool is_string = kind == BYTES && width > 0 && (least == 0 || least == width) && most == width;
    bool is_float = kind == FLOAT && width == 4;
    require((is_int || is_string || is_float) && count > 0 && count <= INT_MAX / width, "the layout is not valid");
    Array array{Kind(kind), size_t(count), size_t(width), least, most, arguments.bytes(default_row)};
    require(array.default_row.empty() || array.default_row.size() == array.row_size(), "the default is not one row");
    return array;
}

Object decode_arrays(Arguments& arguments) {
    PyObject *object, *layouts, *others;
    int payload;
    arguments.parse("OiOO", &object, &payload, &layouts, &others);
    Rows frames = arguments.rows(object);
    Parser record(frames, payload);
    std::vector<Array> arrays;
    for_each(layouts, [&](PyObject* layout) { arrays.push_back(array_of(layout, arguments, record.names)); });
    for_each(others, [&](PyObject* name) {
        require(record.names.add(arguments.utf8(name)) >= arrays.size(), "a name is repeated");
    });
    record.name_limit = u32(record.names.size());
    Object result = new_list();
    for (Array& array : arrays) {
        // A wrong shape must not cost memory. Each stored value takes at least a byte, and raw bytes take their width.
        size_t least_stored = array.kind == BYTES && array.least ? array.row_size() : array.count;
        if (array.default_row.empty() && frames.count && least_stored > frames.bytes() / frames.count) return borrow(Py_None);
        if (frames.count > SIZE_MAX / 4 / array.row_size()) throw std::bad_alloc();
        append(result, new_array_memory(frames.count * array.row_size(), array.start));
    }
    bool fits = false;
    ColumnBuilder columns(frames, u32(arrays.size()));
    without_gil([&] { fits = fill(frames, record, arrays, columns); });
    return fits ? Object(PyTuple_Pack(2, result.get(), columns.result(record.names).get())) : borrow(Py_None);
}

Object array_memory(Arguments& arguments) {
    Py_ssize_t size;
    arguments.parse("n", &size);
    require(size >= 0, "negative size");
    char* start;
    return Object(PyMemoryView_FromObject(new_array_memory(size, start).get()));
}

}  // namespace

PyMethodDef array_functions[] = {EXPORT(decode_arrays), EXPORT(array_memory), {}};
