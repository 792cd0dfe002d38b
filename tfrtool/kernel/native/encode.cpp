// Writes new records from existing records and from columns of values.
#include "binding.h"
#include "record_writer.h"

namespace {

constexpr u32 DROPPED = ~0u;

// Tracks which feature names occur in the records. The parser's name table can't tell, because it also holds the names
// that the caller passed in.
struct SeenNames {
    std::vector<char> flags;
    void note(const Parser& record) {
        flags.resize(record.names.size());
        for (const Entry& entry : record.features) flags[entry.name] = true;
        for (const Entry& entry : record.lists) flags[entry.name] = true;
    }
    Object frames_and_names(RowWriter& out, const Parser& record) const {
        Object names = new_list();
        for (u32 name = 0; name < flags.size(); name++)
            if (flags[name]) append(names, text(record.names[name]));
        return Object(PyTuple_Pack(2, to_rows(out).get(), names.get()));
    }
};

// A Column passed in from Python. Its buffers are borrowed through Arguments. Their contents are not trusted, so every
// index is checked where it is used.
struct Column {
    u32 name;
    Kind kind;
    bool list;
    Ints rows, offsets, steps;
    Span values, step_has_kind;
    Rows strings;
    size_t next = 0;

    Column(Arguments& arguments, PyObject* object, Names& names) {
        auto buffer = [&](const char* field) {
            Object value = attribute(object, field);
            return value.get() == Py_None ? Span() : arguments.bytes(value.get());
        };
        name = names.add(arguments.utf8(attribute(object, "name").get()));
        kind = Kind(integer(attribute(object, "kind").get()) & 3);
        rows = {buffer("rows")}, offsets = {buffer("offsets")}, steps = {buffer("steps")};
        values = buffer("values"), step_has_kind = buffer("step_has_kind"), list = steps.size();
        Ints ends{buffer("ends")};
        if (kind == BYTES) strings = {values, ends, 0, ends.size() ? ends.size() - 1 : 0};
    }

    // Estimates how many bytes this column adds to the output, so that the output need not be copied as it grows.
    // Integers are assumed to encode in two bytes. `values` may be a larger buffer, of which this column uses only the
    // share that its offsets span.
    size_t expected_bytes(const Names& names) const {
        size_t count = kind == BYTES ? strings.count : values.size() / (kind == FLOAT ? 4 : 8);
        size_t used = offsets.size() ? size_t(offsets[offsets.size() - 1] - offsets[0]) : 0;
        size_t size = used < count ? values.size() / count * used : values.size();
        size_t body = std::min(size / (kind == INT64 ? 4 : 1), size_t(1) << 24);
        return body + rows.size() * (names[name].size() + 10);
    }

    // Encodes the values of item i (a record or a step), and appends them to `bodies`. Only the size of the returned
    // body is valid, because `bodies` may still move. ColumnFeeder::feed() sets the pointer afterwards.
    INLINE Feature feature(size_t i, Bytes& bodies) const {
        u64 start = offsets.at(i), end = offsets.at(i + 1);
        if (!kind || (!step_has_kind.empty() && !step_has_kind.at(i))) return {};
        size_t limit = kind == BYTES ? strings.count : values.size() / (kind == FLOAT ? 4 : 8), before = bodies.size();
        require(start <= end && end <= limit, "offsets out of range");
        // Prefetch by hand, because more buffers are being read at once than the hardware prefetcher can track.
        PREFETCH(rows.bytes.data() + 8 * next + 64), PREFETCH(offsets.bytes.data() + 8 * i + 64);
        if (kind == BYTES && start < end)
            PREFETCH(strings.offsets.bytes.data() + 8 * start + 64), PREFETCH(strings[start].data() + 64);
        else if (kind != BYTES) PREFETCH(values.data() + (kind == FLOAT ? 4 : 8) * start + 64);
        if (kind == FLOAT) bodies.add(values.substr(4 * start, 4 * (end - start)));
        for (u64 at = start; kind == INT64 && at < end; at++) add_int(bodies, Ints{values}[at]);
        for (u64 at = start; kind == BYTES && at < end; at++) add_string(bodies, strings[at]);
        return {{"", bodies.size() - before}, u32(end - start), kind};
    }
};

// Adds the columns' values to records, one row at a time. Each row has a linked list of the columns whose next value
// belongs to that row, so a sparse column costs nothing in the rows that it skips. heads_[row] is the first column in a
// row's list, links_[column] is the next, and -1 ends the list.
class ColumnFeeder {
   public:
    ColumnFeeder(std::vector<Column>& columns, size_t count) : columns_(columns), heads_(count, -1), links_(columns.size()) {
        for (size_t c = 0; c < columns.size(); c++) queue(c, 0);
    }
    // Adds this row's features to `record`. Their bodies point into bodies_, and are valid until the next call.
    void feed(size_t row, Parser& record) {
        size_t first_feature = record.features.size(), first_step = record.steps.size();
        bodies_[0].cut(0), bodies_[1].cut(0);
        for (i64 c = heads_[row], following; c >= 0; c = following) {
            Column& column = columns_[c];
            size_t i = column.next++;
            if (column.list) {
                u32 first = u32(record.steps.size());
                for (i64 step = column.steps.at(i); step < column.steps.at(i + 1); step++)
                    record.steps.push_back(column.feature(step, bodies_[1]));
                record.lists.push_back({{}, column.name, first, u32(record.steps.size()) - first});
            } else {
                Entry& entry = record.features.emplace_back();
                entry.feature = column.feature(i, bodies_[0]), entry.name = column.name;
            }
            following = links_[c], queue(c, row + 1);
        }
        auto place = [](Feature& f, const char*& p) { f.body = {p, f.body.size()}, p += f.body.size(); };
        const char *p = bodies_[0].data(), *q = bodies_[1].data();
        for (size_t i = first_feature; i < record.features.size(); i++) place(record.features[i].feature, p);
        for (size_t i = first_step; i < record.steps.size(); i++) place(record.steps[i], q);
    }

   private:
    // Puts column c on the list of the next row that it has a value for.
    INLINE void queue(size_t c, size_t earliest) {
        const Column& column = columns_[c];
        if (column.next == column.rows.size()) return;
        u64 row = column.rows[column.next];
        require(row >= earliest && row < heads_.size(), "a column's rows must be in ascending order and in range");
        links_[c] = std::exchange(heads_[row], c);
    }
    std::vector<Column>& columns_;
    std::vector<i64> heads_, links_;
    Bytes bodies_[2];
};

Object encode(Arguments& arguments) {
    PyObject *object, *renames, *added;
    int payload, keep_rest, lossy;
    arguments.parse("OiO!pOp", &object, &payload, &PyDict_Type, &renames, &keep_rest, &added, &lossy);
    Rows frames = arguments.rows(object);
    Parser record(frames, payload);
    for_each(renames, [&](PyObject* name) { record.names.add(arguments.utf8(name)); });
    // The new name ID for each old one. The keys of `renames` were added first, so their IDs count up from 0.
    std::vector<u32> targets;
    for_each(Object(PyDict_Values(renames)).get(), [&](PyObject* name) {
        targets.push_back(name == Py_None ? DROPPED : record.names.add(arguments.utf8(name)));
    });
    std::vector<Column> columns;
    for_each(added, [&](PyObject* column) { columns.emplace_back(arguments, column, record.names); });
    RowWriter out;
    SeenNames seen;
    without_gil([&] {
        ColumnFeeder feeder(columns, frames.count);
        // Detects duplicate names. For each name, as a feature and as a feature list: the last row that had it, plus 1.
        std::vector<size_t> used;
        size_t expected = keep_rest ? frames.bytes() + frames.bytes() / 8 : 0;
        for (const Column& column : columns) expected += column.expected_bytes(record.names);
        out.data.room(expected);
        for (size_t row = 0; row < frames.count; row++) {
            bool sequence = record.read_whole(row, lossy);
            seen.note(record);
            for (auto* entries : {&record.features, &record.lists}) {
                size_t kept = 0;
                for (Entry& entry : *entries) {
                    u32 name = entry.name < targets.size() ? targets[entry.name] : keep_rest ? entry.name : DROPPED;
                    if (name != DROPPED) ((*entries)[kept++] = entry).name = name;
                }
                entries->resize(kept);
            }
            feeder.feed(row, record);
            used.resize(2 * record.names.size());
            for (bool list : {false, true})
                for (const Entry& entry : list ? record.lists : record.features)
                    if (std::exchange(used[2 * size_t(entry.name) + list], row + 1) == row + 1)
                        throw KernelError{"name-clash", row, std::string(record.names[entry.name])};
            add_record(out, record, sequence || !record.lists.empty());
        }
    });
    return seen.frames_and_names(out, record);
}

Object canonical(Arguments& arguments) {
    PyObject* object;
    int payload;
    arguments.parse("Oi", &object, &payload);
    Rows frames = arguments.rows(object);
    RowWriter out;
    without_gil([&] {
        Parser record(frames, payload);
        out.data.room(frames.bytes());
        for (size_t row = 0; row < frames.count; row++) {
            if (record.read(row) == RAW || record.traits & UNKNOWN) add_frame(out, payload_of(frames[row]));
            else add_record(out, record, !record.lists.empty());
        }
    });
    return to_rows(out);
}

Object stack(Arguments& arguments) {
    PyObject *object, *bounds, *context_names;
    int payload, flat, lossy;
    arguments.parse("OiOOpp", &object, &payload, &bounds, &context_names, &flat, &lossy);
    Rows frames = arguments.rows(object);
    Ints groups = arguments.ints(bounds);
    Parser record(frames, payload);
    for_each(context_names, [&](PyObject* name) { record.names.add(arguments.utf8(name)); });
    size_t context_limit = record.names.size();
    RowWriter out;
    SeenNames seen;
    without_gil([&] {
        struct NameInGroup {
            size_t group = ~size_t(0), row_with_kind = 0;
            u32 slot = 0;
        };
        std::vector<NameInGroup> uses;
        // For each merged feature (slot), a step for each record of the group. The parser resets its own `steps` for
        // each record, so they are collected here and swapped in once the group has been read.
        std::vector<Feature> steps;
        std::vector<Entry> context, joined;
        Bytes body;
        // A group's features are all needed at once, so the arena is cleared for each group and not for each record.
        record.keep_arena = true;
        for (size_t group = 0; group + 1 < groups.size(); group++) {
            size_t start = groups[group], end = groups[group + 1];
            require(start <= end, "group offsets must be in ascending order");
            require(end <= frames.count, "row out of range");
            size_t size = end - start;
            record.arena.clear(), steps.clear(), context.clear(), joined.clear();
            for (size_t row = start; row < end; row++) {
                if (record.read_whole(row, lossy) && !record.lists.empty()) throw KernelError{"nested", row};
                seen.note(record), uses.resize(record.names.size());
                for (const Entry& entry : record.features) {
                    if (entry.name < context_limit) {
                        if (row == start) context.push_back(entry);
                        continue;
                    }
                    NameInGroup& use = uses[entry.name];
                    if (use.group != group) {
                        use = {group, 0, u32(joined.size())}, joined.push_back({{}, entry.name});
                        if (joined.size() * size > MAX_RECORD / 2) throw KernelError{"too-large", start};
                        // Growing holds the old and the new steps at once, so leave room for features yet to be seen.
                        if (joined.size() == 1) steps.reserve(std::min(2 * record.features.size() * size, size_t(1) << 26));
                        steps.resize(joined.size() * size);
                    }
                    Kind &kind = joined[use.slot].feature.kind, found = entry.feature.kind;
                    if (found && !kind) kind = found, use.row_with_kind = row;
                    if (found && found != kind)
                        throw KernelError{"kind-clash", row, std::string(record.names[entry.name]),
                                          i64(use.row_with_kind)};
                    steps[use.slot * size + row - start] = entry.feature;
                }
            }
            record.steps.swap(steps);
            record.features = context, record.lists.clear();
            for (size_t slot = 0; slot < joined.size(); slot++) {
                Entry entry = joined[slot];
                entry.first = u32(slot * size), entry.steps = u32(size);
                if (flat) {
                    body.cut(0);
                    for (size_t i = entry.first; i < entry.first + size; i++)
                        body.add(record.steps[i].body), entry.feature.count += record.steps[i].count;
                    entry.feature.body = record.arena.keep(body);
                }
                (flat ? record.features : record.lists).push_back(entry);
            }
            try {
                add_record(out, record, !flat);
            } catch (KernelError& error) {
                error.row = start;
                throw;
            }
        }
    });
    return seen.frames_and_names(out, record);
}

Object unstack(Arguments& arguments) {
    PyObject* object;
    int payload, lossy;
    Py_ssize_t first_step, byte_limit;
    arguments.parse("Oinnp", &object, &payload, &first_step, &byte_limit, &lossy);
    Rows frames = arguments.rows(object);
    RowWriter out;
    Bytes parents, steps;
    without_gil([&] {
        Parser record(frames, payload);
        std::vector<Entry> context, lists;
        for (size_t row = 0; row < frames.count; row++) {
            if (!record.read_whole(row, lossy)) throw KernelError{"not-sequence", row};
            u32 count = 0;
            for (const Entry& list : record.lists) {
                if (record.find(list.name, false)) throw KernelError{"name-clash", row, std::string(record.names[list.name])};
                count = std::max(count, list.steps);
            }
            context = record.features, lists = record.lists, record.lists.clear();
            for (u32 step = row ? 0 : u32(first_step); byte_limit && step < count; step++) {
                record.features = context;
                for (const Entry& list : lists)
                    if (step < list.steps && record.steps[list.first + step].kind)
                        record.features.push_back({record.steps[list.first + step], list.name});
                add_record(out, record, false), parents.put<i64>(row), steps.put<i64>(step);
                if (out.data.size() >= size_t(byte_limit)) return;
            }
        }
    });
    return Object(PyTuple_Pack(3, to_rows(out).get(), to_view(parents, "q").get(), to_view(steps, "q").get()));
}

}  // namespace

PyMethodDef encode_functions[] = {EXPORT(encode), EXPORT(canonical), EXPORT(stack), EXPORT(unstack), {}};
