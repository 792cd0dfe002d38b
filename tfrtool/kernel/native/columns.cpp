// Implements columns.h.
#include "columns.h"

#include "varints.h"

INLINE void ColumnBuilder::Column::add(const Feature& feature) {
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

INLINE ColumnBuilder::Column& ColumnBuilder::column_for(u32 name, bool list, Kind kind) {
    Column*& slot = slots_[8 * size_t(name) + 4 * list + kind];
    if (!slot) {
        slot = &columns_.emplace_back(Column{name, list, kind});
        slot->offsets.put<i64>(0), slot->ends.put<i64>(0), slot->steps.put<i64>(0);
        // Most features occur in most records, so reserve room for every record. Data with more than 256
        // columns is probably sparse, so later columns grow on demand.
        if (columns_.size() <= 256)
            for (Bytes* bytes : {&slot->rows, &slot->offsets, &slot->values, kind == BYTES ? &slot->ends : &slot->rows})
                bytes->room(8 * rows_);
    }
    return *slot;
}

void ColumnBuilder::add(const Parser& record, size_t row) {
    if (slots_.size() < 8 * record.names.size()) slots_.resize(8 * record.names.size());
    for (const Entry& entry : record.features) {
        if (entry.name < first_name_) continue;
        Column& column = column_for(entry.name, false, entry.feature.kind);
        // Lists of one length are common, and growing a large buffer by steps is slow. A value takes at least
        // one stored byte, which bounds the guess when the first list is unusually long.
        if (!row && column.kind == INT64) {
            size_t guess = std::min(size_t(entry.feature.count) * rows_, spare_values_);
            column.values.room(8 * guess), spare_values_ -= guess;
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

Object ColumnBuilder::result(const Names& names) {
    Object result = new_list();
    for (Column& c : columns_) {
        auto view_if = [](bool used, Bytes& bytes) { return used ? to_view(bytes) : borrow(Py_None); };
        append(result, make("Column", Py_BuildValue("OiOOOOOO", text(names[c.name]).get(), c.kind,
                                                    to_view(c.rows).get(), to_view(c.offsets).get(), to_view(c.values).get(),
                                                    view_if(c.kind == BYTES, c.ends).get(), view_if(c.list, c.steps).get(),
                                                    view_if(c.list, c.step_has_kind).get())));
    }
    return result;
}
