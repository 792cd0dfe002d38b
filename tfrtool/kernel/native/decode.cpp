// Decodes records into columns of values, and into sort keys.
#include "feature_stats.h"
#include "varints.h"

namespace {

// A column being built; Column in values.py describes the fields. It owns its buffers until they pass to Python.
struct Column {
    u32 name;
    bool list;
    Kind kind;
    Bytes rows = {}, offsets = {}, values = {}, ends = {}, steps = {}, step_has_kind = {};
    i64 value_count = 0;

    INLINE void add(const Feature& feature) {
        const char* p = feature.body.data();
        size_t count = feature.count;
        if (kind == FLOAT) {
            values.add(feature.body);
        } else if (kind == INT64) {
            if (count == 1) values.put(next_int(p));
            else decode_varints(feature.body, count, values.extend(8 * count));
        } else if (kind == BYTES) {
            // The body holds the strings plus their tags and lengths, so its size is enough room for the strings.
            char *to = values.room(feature.body.size()), *start = values.data(), *end = ends.extend(8 * count);
            for (size_t i = 0; i < count; i++) to = copy(to, next_string(p)), end = store<i64>(end, to - start);
            values.advance(to);
        }
        offsets.put<i64>(value_count += count);
        // Prefetch by hand, because more buffers are being written at once than the hardware prefetcher can track.
        for (Bytes* bytes : {&rows, &offsets, &values, &ends}) PREFETCH(bytes->data() + bytes->size() + 64);
    }
};

// Decodes the features that the parser gives, and returns a Python list of Columns. If `collector` is not null, it also
// gathers statistics on them.
Object columns_of(const Rows& frames, Parser& record, StatsCollector* collector) {
    std::deque<Column> columns;
    without_gil([&] {
        // Eight slots for each name: four kinds, as a feature and as a feature list. The slots point into `columns`,
        // which is a deque so that adding a column does not move the others.
        std::vector<Column*> slots;
        auto column_for = [&](u32 name, bool list, Kind kind) INLINE_LAMBDA -> Column& {
            Column*& slot = slots[8 * size_t(name) + 4 * list + kind];
            if (!slot) {
                slot = &columns.emplace_back(Column{name, list, kind});
                slot->offsets.put<i64>(0), slot->ends.put<i64>(0), slot->steps.put<i64>(0);
                // Most features occur in most records, so reserve room for every record. Data with more than 256
                // columns is probably sparse, so later columns grow on demand.
                if (columns.size() <= 256)
                    for (Bytes* bytes : {&slot->rows, &slot->offsets, &slot->values, kind == BYTES ? &slot->ends : &slot->rows})
                        bytes->room(8 * frames.count);
            }
            return *slot;
        };
        size_t spare_values = frames.bytes();
        for (size_t row = 0; row < frames.count; row++) {
            bool is_sequence = record.read_features(row);
            if (collector) collector->add(record, row, is_sequence);
            if (slots.size() < 8 * record.names.size()) slots.resize(8 * record.names.size());
            for (const Entry& entry : record.features) {
                Column& column = column_for(entry.name, false, entry.feature.kind);
                // Lists of one length are common, and growing a large buffer by steps is slow. A value takes at least
                // one stored byte, which bounds the guess when the first list is unusually long.
                if (!row && column.kind == INT64) {
                    size_t guess = std::min(size_t(entry.feature.count) * frames.count, spare_values);
                    column.values.room(8 * guess), spare_values -= guess;
                }
                column.rows.put<i64>(row), column.add(entry.feature);
            }
            for (const Entry& entry : record.lists) {
                const Feature* steps = record.steps.data() + entry.first;
                bool has[4] = {};
                for (u32 i = 0; i < entry.steps; i++) has[steps[i].kind] = true;
                has[NONE] = !entry.feature.kind;
                for (Kind kind : {NONE, BYTES, FLOAT, INT64}) {
                    if (!has[kind]) continue;
                    Column& column = column_for(entry.name, true, kind);
                    for (u32 i = 0; i < entry.steps; i++) {
                        bool matches = kind && steps[i].kind == kind;
                        column.add(matches ? steps[i] : Feature()), column.step_has_kind.put<u8>(matches);
                    }
                    column.rows.put<i64>(row), column.steps.put<i64>(column.step_has_kind.size());
                }
            }
        }
    });
    Object result = new_list();
    for (Column& c : columns) {
        auto view_if = [](bool used, Bytes& bytes) { return used ? to_view(bytes) : borrow(Py_None); };
        append(result, make("Column", Py_BuildValue("OiOOOOOO", text(record.names[c.name]).get(), c.kind,
                                                    to_view(c.rows).get(), to_view(c.offsets).get(), to_view(c.values).get(),
                                                    view_if(c.kind == BYTES, c.ends).get(), view_if(c.list, c.steps).get(),
                                                    view_if(c.list, c.step_has_kind).get())));
    }
    return result;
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
