// What records are and what they hold, without keeping their values.
#include "tallies.h"

namespace {

Object classify(Arguments& arguments) {
    PyObject* object;
    int payload;
    arguments.parse("Oi", &object, &payload);
    Rows frames = arguments.rows(object);
    Bytes types, traits;
    without_gil([&] {
        Parser record(frames, payload);
        for (size_t row = 0; row < frames.count; row++) types.put<u8>(record.read(row)), traits.put(record.traits);
    });
    return Object(PyTuple_Pack(2, to_view(types).get(), to_view(traits).get()));
}

Object survey(Arguments& arguments) {
    PyObject* object;
    int payload;
    arguments.parse("Oi", &object, &payload);
    Rows frames = arguments.rows(object);
    Parser record(frames, payload);
    Tallies tallies;
    without_gil([&] {
        for (size_t row = 0; row < frames.count; row++) tallies.add(record, row, record.read_features(row));
    });
    return tallies.result(record.names);
}

}  // namespace

PyMethodDef survey_functions[] = {EXPORT(classify), EXPORT(survey), {}};
