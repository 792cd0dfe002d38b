// Counts how often each value of a feature occurs, for statistics.
#include "binding.h"
#include "names.h"

namespace {

Object count_rows(Arguments& arguments) {
    PyObject *list, *given;
    arguments.parse("OO", &list, &given);
    std::vector<Rows> parts;
    size_t total = 0;
    for_each(list, [&](PyObject* part) { total += parts.emplace_back(arguments.rows(part)).count; });
    bool is_weighted = given != Py_None;
    Ints weights = is_weighted ? arguments.ints(given) : Ints();
    require(!is_weighted || weights.size() == total, "each row needs one weight");
    RowWriter values;
    Bytes counts;
    without_gil([&] {
        Names seen;
        std::vector<u64> sums;
        size_t at = 0, bytes = 0;
        for (const Rows& rows : parts) {
            for (size_t i = 0; i < rows.count; i++) {
                Span row = rows[i];
                u32 id = seen.add(row);
                if (id == sums.size()) sums.push_back(0), bytes += row.size();
                sums[id] += is_weighted ? weights[at++] : 1;
            }
        }
        values.data.room(bytes), values.offsets.room(8 * sums.size()), counts.room(8 * sums.size());
        for (u32 id = 0; id < sums.size(); id++) values.data.add(seen[id]), values.end_row(), counts.put(sums[id]);
    });
    return Object(PyTuple_Pack(2, to_rows(values).get(), to_view(counts, "q").get()));
}

// Holds the GIL throughout, since a typical column takes less time than handing the GIL to another thread.
Object longest_row(Arguments& arguments) {
    PyObject* object;
    arguments.parse("O", &object);
    Rows rows = arguments.rows(object);
    size_t longest = 0;
    for (size_t i = 0; i < rows.count; i++) longest = std::max(longest, rows[i].size());
    return Object(PyLong_FromSize_t(longest));
}

}  // namespace

PyMethodDef counting_functions[] = {EXPORT(count_rows), EXPORT(longest_row), {}};
