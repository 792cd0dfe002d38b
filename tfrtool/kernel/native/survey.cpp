// What records are and what they hold, without keeping their values.
#include "binding.h"
#include "text.h"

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

enum Content { TEXT = 1, BINARY = 2, JPEG = 4, PNG = 8, TENSOR = 16, NOT_UTF8 = 32 };

INLINE int content_of(Span value) {
    if (value.empty()) return 0;
    if (is_plain(value, 0, 0)) return TEXT;
    int encoding = is_utf8(value) ? 0 : NOT_UTF8;
    if (encoding && value.substr(0, 3) == "\xff\xd8\xff") return JPEG | encoding;
    if (encoding && value.substr(0, 8) == "\x89PNG\r\n\x1a\n") return PNG | encoding;
    // A TensorProto opens with its dtype and then its shape.
    if (value[0] == 8 && value.size() >= 4 && value[1] >= 1 && value[1] <= 33 && value[2] == 0x12) return TENSOR | encoding;
    bool has_zero = false;
    for (size_t i = 0; i < value.size() && i < 64; i++) has_zero |= !value[i];
    return (encoding || has_zero ? BINARY : TEXT) | encoding;
}

struct Tally {
    u32 name;
    bool list;
    Kind kind;
    size_t first, last = ~size_t(0), records = 0, values = 0, bytes = 0;
    u32 least = ~0u, most = 0, least_steps = ~0u, most_steps = 0;
    int contents = 0;
};

Object survey(Arguments& arguments) {
    PyObject* object;
    int payload;
    arguments.parse("Oi", &object, &payload);
    Rows frames = arguments.rows(object);
    Parser record(frames, payload);
    std::vector<Tally> tallies;
    Py_ssize_t sequences = 0;
    without_gil([&] {
        std::vector<u32> slots;  // A tally's index plus one, by name, section and kind.
        auto count = [&](size_t row, const Entry& entry, bool list, const Feature& f) INLINE_LAMBDA {
            u32& slot = slots[8 * size_t(entry.name) + 4 * list + f.kind];
            if (!slot) tallies.push_back({entry.name, list, f.kind, row}), slot = u32(tallies.size());
            Tally& t = tallies[slot - 1];
            t.records += t.last != row, t.last = row, t.values += f.count, t.bytes += f.body.size();
            t.least = std::min(t.least, f.count), t.most = std::max(t.most, f.count);
            t.least_steps = std::min(t.least_steps, entry.steps), t.most_steps = std::max(t.most_steps, entry.steps);
            const char* p = f.body.data();
            for (u32 i = 0; f.kind == BYTES && i < f.count; i++) t.contents |= content_of(next_string(p));
        };
        for (size_t row = 0; row < frames.count; row++) {
            sequences += record.read_features(row);
            slots.resize(8 * record.names.size());
            for (const Entry& entry : record.features) count(row, entry, false, entry.feature);
            for (const Entry& entry : record.lists) {
                if (!entry.steps) count(row, entry, true, {});
                for (u32 i = 0; i < entry.steps; i++) {
                    Feature step = record.steps[entry.first + i];
                    if (!step.kind) step.kind = entry.feature.kind;
                    count(row, entry, true, step);
                }
            }
        }
    });
    Object result = new_list();
    for (Tally& t : tallies)
        append(result, make("Tally", Py_BuildValue("ONinnnnIIIIi", text(record.names[t.name]).get(), PyBool_FromLong(t.list),
                                                   t.kind, t.first, t.records, t.values, t.bytes, t.least, t.most,
                                                   t.least_steps, t.most_steps, t.contents)));
    return Object(Py_BuildValue("On", result.get(), sequences));
}

}  // namespace

PyMethodDef survey_functions[] = {EXPORT(classify), EXPORT(survey), {}};
