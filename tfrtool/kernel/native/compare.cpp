// Filters records by comparing their features with constants.
#include "binding.h"
#include "wire.h"

namespace {

// These must match Order in tfrtool/kernel/values.py.
enum Order { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

template <class T>
INLINE int order_of(T value, T constant) {
    int order = (value < constant) * LESS | (value == constant) * EQUAL | (value > constant) * GREATER;
    return order ? order : UNORDERED;
}

// A Comparison from values.py, with its constant converted for each kind that it can be compared with.
struct Comparison {
    u32 name;
    int accepted, needs_value;
    bool is_comparable[4] = {};
    Span as_bytes;
    float as_float = 0;
    i64 as_int = 0;
    Kind kind = NONE;  // The kind that the feature has had since `first_row`.
    size_t first_row = 0;

    Comparison(Arguments& arguments, PyObject* item, Names& names) {
        PyObject *feature, *constant;
        Arguments(item).parse("OiOp", &feature, &accepted, &constant, &needs_value);
        name = names.add(arguments.utf8(feature));
        if (PyBytes_Check(constant)) {
            as_bytes = arguments.bytes(constant), is_comparable[BYTES] = true;
        } else if (PyFloat_Check(constant)) {
            as_float = float(PyFloat_AsDouble(constant)), is_comparable[FLOAT] = true;
        } else {
            as_int = integer(constant), as_float = float(as_int), is_comparable[INT64] = is_comparable[FLOAT] = true;
        }
    }

    // Clears `passes` if the parser's current record fails the test. Returns false if the record is unusual.
    INLINE bool test(const Parser& record, size_t row, bool& passes) {
        const Entry* entry = record.find(name, false);
        Feature feature = entry ? entry->feature : Feature();
        if (record.find(name, true) || feature.count > 1) return false;
        if (feature.kind && feature.kind != kind) {
            if (kind || !is_comparable[feature.kind]) return false;
            kind = feature.kind, first_row = row;
        }
        if (!feature.count) return passes = false, !needs_value;
        const char* p = feature.body.data();
        int order = kind == INT64   ? order_of(next_int(p), as_int)
                    : kind == FLOAT ? order_of(next_float(p), as_float)
                                    : order_of(next_string(p).compare(as_bytes), 0);
        return passes &= bool(order & accepted), true;
    }
};

Object compare(Arguments& arguments) {
    PyObject *object, *items;
    int payload;
    arguments.parse("OiO", &object, &payload, &items);
    Rows frames = arguments.rows(object);
    Parser record(frames, payload);
    std::vector<Comparison> comparisons;
    for_each(items, [&](PyObject* item) { comparisons.emplace_back(arguments, item, record.names); });
    record.name_limit = u32(record.names.size());
    Bytes rows;
    bool is_usual = true;
    without_gil([&] {
        for (size_t row = 0; is_usual && row < frames.count; row++) {
            bool passes = true;
            is_usual = record.read(row) != RAW;
            for (Comparison& comparison : comparisons) is_usual = is_usual && comparison.test(record, row, passes);
            // Every row is written and only some are kept, because a branch on `passes` would be hard to predict.
            rows.advance(store<i64>(rows.room(8), row) - 8 * !passes);
        }
    });
    if (!is_usual) return borrow(Py_None);
    Object first_kinds = new_list();
    for (const Comparison& comparison : comparisons) {
        if (!comparison.kind) return borrow(Py_None);
        append(first_kinds, Object(Py_BuildValue("in", comparison.kind, comparison.first_row)));
    }
    return Object(PyTuple_Pack(2, to_view(rows, "q").get(), first_kinds.get()));
}

}  // namespace

PyMethodDef compare_functions[] = {EXPORT(compare), {}};
