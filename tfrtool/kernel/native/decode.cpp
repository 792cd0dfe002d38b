// Decodes records into columns of values, and into sort keys.
#include "columns.h"
#include "feature_stats.h"
#include "varints.h"

namespace {

// Decodes the features that the parser gives, and returns a Python list of Columns. If `collector` is not null, it also
// gathers statistics on them.
Object columns_of(const Rows& frames, Parser& record, StatsCollector* collector) {
    ColumnBuilder columns(frames, 0);
    without_gil([&] {
        for (size_t row = 0; row < frames.count; row++) {
            bool is_sequence = record.read_features(row);
            if (collector) collector->add(record, row, is_sequence);
            columns.add(record, row);
        }
    });
    return columns.result(record.names);
}

Object decode(Arguments& arguments) {
    PyObject *object, *wanted;
    int payload;
    arguments.parse("OiO", &object, &payload, &wanted);
    Rows frames = arguments.rows(object);
    Parser record(frames, payload);
    if (wanted == Py_None) return columns_of(frames, record, nullptr);
    for_each(wanted, [&](PyObject* name) { record.names.add(arguments.utf8(name)); });
    record.name_limit = u32(record.names.size());
    return columns_of(frames, record, nullptr);
}

// A feature's values: a list of bytes, or a bytearray of int64 or float32.
Object stored_values(const Feature& feature) {
    const char* p = feature.body.data();
    if (feature.kind == FLOAT) return Object(PyByteArray_FromStringAndSize(p, feature.body.size()));
    if (feature.kind == INT64) {
        Object numbers(PyByteArray_FromStringAndSize(nullptr, 8 * Py_ssize_t(feature.count)));
        decode_varints(feature.body, feature.count, PyByteArray_AsString(numbers.get()));
        return numbers;
    }
    Object strings = new_list();
    for (u32 i = 0; i < feature.count; i++) {
        Span string = next_string(p);
        append(strings, Object(PyBytes_FromStringAndSize(string.data(), string.size())));
    }
    return strings;
}

// Holds the GIL throughout, since a typical record takes less time than handing the GIL to another thread.
Object decode_frame(Arguments& arguments) {
    PyObject *buffer, *wanted;
    int payload;
    arguments.parse("OiO", &buffer, &payload, &wanted);
    Rows frames;
    frames.data = arguments.bytes(buffer), frames.width = frames.data.size(), frames.count = 1;
    require(frames.width >= OVERHEAD, "the frame is too short");
    Parser record(frames, payload);
    record.read_features(0);
    Object result = new_list();
    for_each(wanted, [&](PyObject* item) {
        PyObject* name;
        int kind;
        if (!PyArg_ParseTuple(item, "Oi", &name, &kind)) throw PythonError();
        const Entry* entry = record.find(record.names.add(arguments.utf8(name)), false);
        append(result, entry && kind && entry->feature.kind == kind ? stored_values(entry->feature) : borrow(Py_None));
    });
    return result;
}

Object feature_stats_and_decode(Arguments& arguments) {
    PyObject* object;
    int payload;
    arguments.parse("Oi", &object, &payload);
    Rows frames = arguments.rows(object);
    Parser record(frames, payload);
    StatsCollector collector;
    Object columns = columns_of(frames, record, &collector);
    return Object(PyTuple_Pack(2, collector.result(record.names).get(), columns.get()));
}

void add_big_endian(Bytes& key, u64 value, int bytes) {
    while (bytes--) key.put<u8>(u8(value >> 8 * bytes));
}

// Appends a feature's values in an encoding whose byte order is the order of the values. keys() in reference/decode.py
// describes the format, which must never change.
void add_to_key(Bytes& key, const Feature& feature) {
    const char* p = feature.body.data();
    for (u32 i = 0; i < feature.count; i++) {
        key.put<u8>(feature.kind);
        if (feature.kind == INT64) {
            add_big_endian(key, u64(next_int(p)) ^ u64(1) << 63, 8);
        } else if (feature.kind == FLOAT) {
            u32 bits = load<u32>((p += 4) - 4), magnitude = bits & 0x7fffffff;
            if (magnitude > 0x7f800000) bits = 0x7fc00000;
            if (!magnitude) bits = 0;
            add_big_endian(key, bits >> 31 ? ~bits : bits | 1u << 31, 4);
        } else {
            for (char byte : next_string(p)) {
                key.put(byte);
                if (!byte) key.put<u8>(1);
            }
            add_big_endian(key, 0, 2);
        }
    }
}

Object keys(Arguments& arguments) {
    PyObject *object, *wanted;
    int payload, descending;
    arguments.parse("OiOp", &object, &payload, &wanted, &descending);
    Rows frames = arguments.rows(object);
    Parser record(frames, payload);
    u32 name = record.names.add(arguments.utf8(wanted));
    record.name_limit = name + 1;
    RowWriter out;
    Py_ssize_t first_rows[4] = {-1, -1, -1, -1};
    without_gil([&] {
        for (size_t row = 0; row < frames.count; row++) {
            record.read_features(row);
            size_t start = out.data.size();
            auto add = [&](const Feature& feature) {
                if (feature.count && first_rows[feature.kind] < 0) first_rows[feature.kind] = row;
                add_to_key(out.data, feature);
            };
            if (const Entry* entry = record.find(name, false)) add(entry->feature);
            else if ((entry = record.find(name, true)))
                for (u32 i = 0; i < entry->steps; i++) add(record.steps[entry->first + i]);
            bool missing = out.data.size() == start;
            if (missing && first_rows[NONE] < 0) first_rows[NONE] = row;
            out.data.put<u8>(missing ? 255 : 0);
            for (size_t at = start; descending && !missing && at < out.data.size(); at++) out.data.data()[at] ^= char(255);
            out.end_row();
        }
    });
    return Object(Py_BuildValue("O[nnnn]", to_rows(out).get(),
                                first_rows[0], first_rows[1], first_rows[2], first_rows[3]));
}

}  // namespace

PyMethodDef decode_functions[] = {EXPORT(decode), EXPORT(decode_frame), EXPORT(feature_stats_and_decode), EXPORT(keys), {}};
