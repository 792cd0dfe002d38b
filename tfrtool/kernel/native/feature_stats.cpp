// Detects the message types of records, and gathers statistics on their features without keeping the values.
#include "feature_stats.h"

namespace {

Object classify(Arguments& arguments) {
    PyObject* object;
    int payload;
    arguments.parse("Oi", &object, &payload);
    Rows frames = arguments.rows(object);
    Bytes types, traits;
    without_gil([&] {
        Parser record(frames, payload);
        record.name_limit = 0;
        for (size_t row = 0; row < frames.count; row++) types.put<u8>(record.read(row)), traits.put(record.traits);
    });
    return Object(PyTuple_Pack(2, to_view(types).get(), to_view(traits).get()));
}

Object feature_stats(Arguments& arguments) {
    PyObject* object;
    int payload;
    arguments.parse("Oi", &object, &payload);
    Rows frames = arguments.rows(object);
    Parser record(frames, payload);
    StatsCollector collector;
    without_gil([&] {
        for (size_t row = 0; row < frames.count; row++) collector.add(record, row, record.read_features(row));
    });
    return collector.result(record.names);
}

}  // namespace

PyMethodDef feature_stats_functions[] = {EXPORT(classify), EXPORT(feature_stats), {}};
