// Selects, sorts, groups and hashes byte strings (rows) without parsing them.
#include "binding.h"
#include "names.h"

namespace {

std::vector<Rows> parts_of(Arguments& arguments, PyObject* list) {
    std::vector<Rows> parts;
    for_each(list, [&](PyObject* part) { parts.push_back(arguments.rows(part)); });
    return parts;
}

// Returns the row at `index`, which is part << 32 | row. Both the part and the row are bounds-checked.
INLINE Span row_at(const std::vector<Rows>& parts, u64 index) { return parts.at(index >> 32)[u32(index)]; }

// Returns the fixed row width that all parts have, or 0 if they have none in common.
size_t shared_width(const std::vector<Rows>& parts) {
    for (const Rows& part : parts)
        if (part.width != parts[0].width) return 0;
    return parts.empty() ? 0 : parts[0].width;
}

Object gather(Arguments& arguments) {
    PyObject *list, *picks;
    arguments.parse("OO", &list, &picks);
    std::vector<Rows> parts = parts_of(arguments, list);
    Ints indexes = arguments.ints(picks);
    size_t width = shared_width(parts), count = indexes.size();
    RowWriter out;
    without_gil([&] {
        // Locate all the rows first and copy them second. The output is then allocated only once, and each pass can
        // prefetch 16 rows ahead.
        std::vector<Span> spans(count);
        size_t total = 0;
        for (size_t i = 0; i < count; i++) {
            if (u64 ahead = i + 16 < count ? indexes[i + 16] : 0; ahead >> 32 < parts.size() && !width)
                if (const Rows& part = parts[ahead >> 32]; u32(ahead) < part.offsets.size())
                    PREFETCH(part.offsets.bytes.data() + 8 * size_t(u32(ahead)));
            total += (spans[i] = row_at(parts, indexes[i])).size();
        }
        char* to = out.data.extend(total);
        if (!width) out.offsets.room(8 * count);
        for (size_t i = 0; i < count; i++) {
            if (i + 16 < count) PREFETCH(spans[i + 16].data()), PREFETCH(spans[i + 16].data() + spans[i + 16].size());
            to = copy(to, spans[i]);
            if (!width) out.offsets.put<i64>(to - out.data.data());
        }
    });
    return width ? to_rows(out.data, width) : to_rows(out);
}

Object all_indexes(Arguments& arguments) {
    PyObject* object;
    arguments.parse("O", &object);
    Ints counts = arguments.ints(object);
    Bytes out;
    for (u64 part = 0; part < counts.size(); part++)
        for (u32 row = 0; row < u32(counts[part]); row++) out.put(part << 32 | row);
    return to_view(out, "q");
}

// A row being sorted: eight bytes of its key as a big-endian number, and its index.
struct Item {
    u64 prefix, index;
    bool operator<(const Item& other) const { return prefix != other.prefix ? prefix < other.prefix : index < other.index; }
};

// Sorts `items` by prefix and then index, with a radix sort over the range of their prefixes. It switches to comparisons
// for small groups and for equal prefixes. `spare` is scratch space for `count` items.
void sort_items(Item* items, Item* spare, size_t count) {
    u64 low = ~u64(0), high = 0;
    if (count > 24)
        for (size_t i = 0; i < count; i++) low = std::min(low, items[i].prefix), high = std::max(high, items[i].prefix);
    if (low >= high) {
        if (!std::is_sorted(items, items + count)) std::sort(items, items + count);
        return;
    }
    size_t buckets = count > 16384 ? 1024 : count;
    int shift = 0;
    while ((high - low) >> shift >= buckets) shift++;
    std::vector<size_t> ends(buckets + 1);
    for (size_t i = 0; i < count; i++) ends[((items[i].prefix - low) >> shift) + 1]++;
    for (size_t b = 0; b < buckets; b++) ends[b + 1] += ends[b];
    for (size_t i = 0; i < count; i++) spare[ends[(items[i].prefix - low) >> shift]++] = items[i];
    for (size_t b = 0, start = 0; b < buckets; start = ends[b++])
        if (ends[b] - start > 8) sort_items(spare + start, items + start, ends[b] - start);
    // Copy back with an insertion sort. Only buckets of up to eight items are still unsorted, so no item moves far.
    for (size_t i = 0; i < count; i++) {
        size_t at = i;
        for (; at && spare[i] < items[at - 1]; at--) items[at] = items[at - 1];
        items[at] = spare[i];
    }
}

// Finishes sorting items that are in the order of their prefixes, by comparing the whole keys of those whose prefixes are
// equal. Those keys lie all over memory, so they are prefetched.
void sort_ties(Item* items, size_t count, const std::vector<Rows>& parts) {
    auto less = [&](const Item& a, const Item& b) {
        int sign = row_at(parts, a.index).compare(row_at(parts, b.index));
        return sign ? sign < 0 : a.index < b.index;
    };
    for (size_t start = 0, end = 1; start < count; start = end++) {
        for (; end < count && items[end].prefix == items[start].prefix; end++)
            if (end + 32 < count)
                for (size_t ahead : {end + 31, end + 32}) PREFETCH(row_at(parts, items[ahead].index).data());
        if (!std::is_sorted(items + start, items + end, less)) std::sort(items + start, items + end, less);
    }
}

// Returns the first eight bytes of a key as a big-endian number. A shorter key is padded with zeros.
INLINE u64 big_endian_prefix(Span key) {
    char padded[8] = {};
    u64 x = load<u64>(key.size() >= 8 ? key.data() : (copy(padded, key), padded));
    x = x << 32 | x >> 32;  // Compilers turn these three lines into one byte-swap instruction.
    x = (x & 0x0000ffff0000ffff) << 16 | (x >> 16 & 0x0000ffff0000ffff);
    return (x & 0x00ff00ff00ff00ff) << 8 | (x >> 8 & 0x00ff00ff00ff00ff);
}

Object sort(Arguments& arguments) {
    PyObject* list;
    arguments.parse("O", &list);
    std::vector<Rows> parts = parts_of(arguments, list);
    Bytes order;
    without_gil([&] {
        size_t count = 0, width = shared_width(parts);
        // The bytes that all keys start with. They can't affect the order, so each Item's prefix is taken after them.
        Span common;
        for (const Rows& part : parts) {
            if (!count && part.count) common = part[0];
            count += part.count;
            for (size_t i = 0; i < part.count && !common.empty(); i++)
                while (part[i].substr(0, common.size()) != common) common.remove_suffix(1);
        }
        Bytes memory;
        Item *items = reinterpret_cast<Item*>(memory.extend(2 * count * sizeof(Item))), *item = items;
        for (u64 p = 0; p < parts.size(); p++)
            for (size_t i = 0; i < parts[p].count; i++)
                *item++ = {big_endian_prefix(parts[p][i].substr(common.size())), p << 32 | i};
        sort_items(items, items + count, count);
        bool prefix_is_all = width && width <= common.size() + 8;
        if (!prefix_is_all) sort_ties(items, count, parts);
        order.room(8 * count);
        for (size_t i = 0; i < count; i++) order.put(items[i].index);
    });
    return to_view(order, "q");
}

Object distinct(Arguments& arguments) {
    PyObject* object;
    arguments.parse("O", &object);
    Rows rows = arguments.rows(object);
    Bytes codes, firsts;
    without_gil([&] {
        Names seen;
        for (size_t i = 0; i < rows.count; i++) {
            u32 code = seen.add(rows[i]);
            if (code == firsts.size() / 8) firsts.put<i64>(i);
            codes.put<i64>(code);
        }
    });
    return Object(PyTuple_Pack(2, to_view(codes, "q").get(), to_view(firsts, "q").get()));
}

Object bucket(Arguments& arguments) {
    PyObject *object, *list;
    arguments.parse("OO", &object, &list);
    Ints values = arguments.ints(object);
    std::vector<u64> bounds;
    for_each(list, [&](PyObject* bound) { bounds.push_back(PyLong_AsUnsignedLongLong(bound)); });
    Bytes codes;
    without_gil([&] {
        for (size_t i = 0; i < values.size(); i++)
            codes.put<i64>(std::upper_bound(bounds.begin(), bounds.end(), u64(values[i])) - bounds.begin());
    });
    return to_view(codes, "q");
}

Object partition(Arguments& arguments) {
    PyObject* object;
    unsigned last;
    arguments.parse("OI", &object, &last);
    Ints codes = arguments.ints(object);
    Bytes order, starts;
    without_gil([&] {
        std::vector<size_t> next(size_t(last) + 2);
        for (size_t i = 0; i < codes.size(); i++) next[std::min<u64>(codes[i], last) + 1]++;
        for (size_t code = 0; code <= last; code++) next[code + 1] += next[code];
        for (size_t start : next) starts.put<i64>(start);
        char* to = order.extend(8 * codes.size());
        for (size_t i = 0; i < codes.size(); i++) store<i64>(to + 8 * next[std::min<u64>(codes[i], last)]++, i);
    });
    return Object(PyTuple_Pack(2, to_view(order, "q").get(), to_view(starts, "q").get()));
}

Object rebase(Arguments& arguments) {
    PyObject* object;
    arguments.parse("O", &object);
    Ints offsets = arguments.ints(object);
    Bytes out;
    out.room(8 * offsets.size());
    for (size_t i = 0; i < offsets.size(); i++) out.put(u64(offsets[i]) - u64(offsets[0]));
    return to_view(out, "q");
}

Object origins(Arguments& arguments) {
    PyObject* object;
    unsigned long long first_record_id, shift;
    arguments.parse("OKK", &object, &first_record_id, &shift);
    Ints offsets = arguments.ints(object);
    Bytes out;
    without_gil([&] {
        out.room(24 * offsets.size());
        for (size_t i = 0; i + 1 < offsets.size(); i++)
            out.put<u64>(first_record_id + i), out.put<u64>(first_record_id + i), out.put<u64>(offsets[i] + shift);
    });
    return to_rows(out, 24);
}

Object scramble(Arguments& arguments) {
    PyObject* object;
    unsigned long long salt;
    arguments.parse("OK", &object, &salt);
    Rows rows = arguments.rows(object);
    require(rows.width >= 8, "rows must have a fixed width of at least 8 bytes");
    Bytes out;
    without_gil([&] {
        out.room(8 * rows.count);
        for (size_t i = 0; i < rows.count; i++) out.put(mix_bits(mix_bits(load<u64>(rows[i].data()) ^ salt) + salt));
    });
    return to_rows(out, 8);
}

}  // namespace

PyMethodDef row_functions[] = {EXPORT(gather),    EXPORT(sort),    EXPORT(distinct), EXPORT(bucket),
                               EXPORT(partition), EXPORT(rebase),  EXPORT(origins),  EXPORT(scramble),
                               EXPORT(all_indexes), {}};
