// Splits each record into several: one for each item of some of its lists.
#include <optional>

#include "binding.h"
#include "record_writer.h"

namespace {

constexpr u32 DROPPED = ~0u;

// An ItemLayout of tfrtool/kernel/values.py, with its names as IDs in the parser's name table.
struct Layout {
    u32 name, new_name;
    u64 width = 1;
    i64 lengths = -1;
};

// One exploded feature of the current record. Both bodies are borrowed from the parser. A missing feature has no kind.
struct Cursor {
    Layout layout;
    Feature rest;       // The values of the items still to come.
    Feature item = {};  // The values of the current item.

    // Moves the first `count` values of `rest` to `item`. The caller ensures that `rest` has that many.
    void advance(u32 count) {
        const char *start = rest.body.data(), *p = start;
        if (rest.kind == FLOAT) p += 4 * size_t(count);
        for (u32 i = 0; rest.kind == INT64 && i < count; i++) next_int(p);
        for (u32 i = 0; rest.kind == BYTES && i < count; i++) next_string(p);
        item = {{start, size_t(p - start)}, count, rest.kind};
        rest.body.remove_prefix(p - start), rest.count -= count;
    }
};

// Adds up row lengths. Returns nothing if one of them can't be the length of a list. Both the number of lengths and
// each length fit in 32 bits, so the sum can't overflow.
std::optional<u64> sum_of(const Feature& lengths) {
    if (lengths.count && lengths.kind != INT64) return {};
    const char* p = lengths.body.data();
    u64 sum = 0;
    for (u32 i = 0; i < lengths.count; i++) {
        u64 length = next_int(p);
        if (length >> 32) return {};
        sum += length;
    }
    return sum;
}

// Goes through the items of the record that a parser has just read. The layouts' names must have the IDs 0, 1, 2 and so
// on, and a layout's `lengths` must refer to an earlier layout.
class Exploder {
   public:
    Exploder(Parser& record, Span name, const std::vector<Layout>& layouts) : record_(record), name_(name), layouts_(layouts) {}

    // Checks the parser's current record, and returns its number of items. next_item() may be called that many times.
    u32 start(size_t row) {
        divide_features();
        check_names(row);
        std::optional<u32> count;
        auto agree = [&](u32 items) {
            if (count && *count != items) throw KernelError{"uneven-items", row};
            count = items;
        };
        for (const Cursor& cursor : cursors_) check_layout(cursor, row);
        for (const Cursor& cursor : cursors_)
            if (cursor.rest.kind && cursor.layout.lengths < 0) agree(u32(cursor.rest.count / cursor.layout.width));
        for (const Entry& list : exploded_lists_) agree(list.steps);
        return count.value_or(0);
    }

    // Moves every cursor to its next item. start() has checked that the items use up exactly the values of each.
    void next_item() {
        for (Cursor& cursor : cursors_) {
            if (!cursor.rest.kind) continue;
            u64 rows = cursor.layout.lengths < 0 ? 1 : *sum_of(cursors_[cursor.layout.lengths].item);
            cursor.advance(u32(rows * cursor.layout.width));
        }
    }

    // Writes the record for the current item, whose number is `item`.
    void write(RowWriter& out, u32 item) {
        record_.features = kept_, record_.lists = kept_lists_;
        for (const Cursor& cursor : cursors_)
            if (is_written(cursor)) record_.features.push_back({cursor.item, cursor.layout.new_name});
        for (const Entry& list : exploded_lists_)
            if (const Feature& step = record_.steps[list.first + item]; step.kind) record_.features.push_back({step, list.name});
        add_record(out, record_, !kept_lists_.empty());
    }

   private:
    static bool is_written(const Cursor& cursor) { return cursor.rest.kind && cursor.layout.new_name != DROPPED; }

    bool is_exploded(u32 id) const {
        Span name = record_.names[id];
        return name.substr(0, name_.size()) == name_ && (name.size() == name_.size() || name[name_.size()] == '/');
    }

    // Divides the record's features and feature lists into those to explode and those to repeat.
    void divide_features() {
        cursors_.clear(), kept_.clear(), exploded_lists_.clear(), kept_lists_.clear();
        for (const Layout& layout : layouts_) cursors_.push_back({layout, {}});
        for (const Entry& entry : record_.features) {
            if (entry.feature.kind && entry.name < layouts_.size()) cursors_[entry.name].rest = entry.feature;
            else if (entry.feature.kind && is_exploded(entry.name)) cursors_.push_back({{entry.name, entry.name}, entry.feature});
            else kept_.push_back(entry);
        }
        for (const Entry& list : record_.lists) (is_exploded(list.name) ? exploded_lists_ : kept_lists_).push_back(list);
    }

    void check_names(size_t row) {
        used_.resize(record_.names.size());
        auto use = [&](u32 name) {
            if (std::exchange(used_[name], row + 1) == row + 1) throw error("name-clash", row, name);
        };
        for (const Entry& entry : kept_) use(entry.name);
        for (const Entry& list : exploded_lists_) use(list.name);
        for (const Cursor& cursor : cursors_)
            if (is_written(cursor)) use(cursor.layout.new_name);
    }

    void check_layout(const Cursor& cursor, size_t row) const {
        const auto& [name, new_name, width, lengths] = cursor.layout;
        bool is_whole = cursor.rest.count % width == 0;
        if (lengths < 0) {
            if (!is_whole) throw error("partial-item", row, name);
            return;
        }
        const Feature& row_lengths = cursors_[lengths].rest;
        bool lacks_lengths = cursor.rest.kind && !row_lengths.kind;
        if (lacks_lengths || !is_whole || sum_of(row_lengths) != cursor.rest.count / width)
            throw error("bad-row-lengths", row, name);
    }

    KernelError error(const char* reason, size_t row, u32 name) const { return {reason, row, std::string(record_.names[name])}; }

    Parser& record_;
    Span name_;
    const std::vector<Layout>& layouts_;
    std::vector<Cursor> cursors_;  // One for each layout, in order, and then one for each other exploded feature.
    std::vector<Entry> kept_, exploded_lists_, kept_lists_;
    std::vector<size_t> used_;  // For each name, the last row whose results have it, plus 1.
};

std::vector<Layout> read_layouts(Arguments& arguments, PyObject* objects, Names& names) {
    std::vector<Layout> layouts;
    std::vector<std::optional<Span>> new_names;
    for_each(objects, [&](PyObject* object) {
        u32 name = names.add(arguments.utf8(attribute(object, "name").get()));
        i64 width = integer(attribute(object, "width").get()), lengths = integer(attribute(object, "lengths").get());
        require(name == layouts.size(), "two layouts have the same name");
        require(width > 0, "a layout's width must be positive");
        require(lengths < i64(layouts.size()), "a layout's lengths must be an earlier layout");
        layouts.push_back({name, DROPPED, u64(width), lengths});
        Object new_name = attribute(object, "new_name");
        new_names.emplace_back();
        if (new_name.get() != Py_None) new_names.back() = arguments.utf8(new_name.get());
    });
    // The new names are added last, so that each layout's own name has its index as its ID.
    for (size_t i = 0; i < layouts.size(); i++)
        if (new_names[i]) layouts[i].new_name = names.add(*new_names[i]);
    return layouts;
}

Object explode(Arguments& arguments) {
    PyObject *object, *name, *layout_objects;
    int payload, lossy;
    Py_ssize_t first_item, byte_limit;
    arguments.parse("OiOOnnp", &object, &payload, &name, &layout_objects, &first_item, &byte_limit, &lossy);
    Rows frames = arguments.rows(object);
    Parser record(frames, payload);
    std::vector<Layout> layouts = read_layouts(arguments, layout_objects, record.names);
    Exploder exploder(record, arguments.utf8(name), layouts);
    RowWriter out;
    Bytes parents, items;
    without_gil([&] {
        for (size_t row = 0; row < frames.count; row++) {
            record.read_whole(row, lossy);
            u32 count = exploder.start(row);
            for (u32 item = 0; byte_limit && item < count; item++) {
                exploder.next_item();
                if (row == 0 && i64(item) < first_item) continue;
                try {
                    exploder.write(out, item);
                } catch (KernelError& error) {
                    error.row = row;
                    throw;
                }
                parents.put<i64>(row), items.put<i64>(item);
                if (out.data.size() >= size_t(byte_limit)) return;
            }
        }
    });
    return Object(PyTuple_Pack(3, to_rows(out).get(), to_view(parents, "q").get(), to_view(items, "q").get()));
}

}  // namespace

PyMethodDef explode_functions[] = {EXPORT(explode), {}};
