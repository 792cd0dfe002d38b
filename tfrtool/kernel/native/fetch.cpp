// Fetches records at random for the loader: permutes positions, and copies checked frames or rows of arrays.
#include "array_memory.h"
#include "crc32c.h"

namespace {

constexpr size_t CACHE_LINE = 64, AHEAD = 12;  // So many rows are on their way from memory while one is handled.

// Starts to load a row. The processor follows a long one by itself.
INLINE void prefetch_row(Span row) {
    size_t size = std::min<size_t>(row.size(), 16 * CACHE_LINE);
    for (size_t at = 0; at < size; at += CACHE_LINE) PREFETCH(row.data() + at);
    PREFETCH(row.data() + size);
}

// Whether the bytes are exactly one frame. Its payload's CRC is checked only with `verify`.
INLINE bool is_frame(Span frame, bool verify) {
    const char* p = frame.data();
    size_t length = frame.size() - OVERHEAD;
    if (frame.size() < OVERHEAD || length > MAX_RECORD || load<u64>(p) != length) return false;
    if (masked_crc_of(p, 8) != load<u32>(p + 8)) return false;
    return !verify || masked_crc_of(p + HEADER, length) == load<u32>(p + HEADER + length);
}

Object gather_frames(Arguments& arguments) {
    PyObject *object, *indexes;
    int verify;
    arguments.parse("OOp", &object, &indexes, &verify);
    Rows frames = arguments.rows(object);
    Ints picks = arguments.ints(indexes);
    RowWriter out;
    without_gil([&] {
        std::vector<Span> spans(picks.size());
        size_t total = 0;
        for (size_t i = 0; i < spans.size(); i++) total += (spans[i] = frames[picks[i]]).size();
        out.data.room(total), out.offsets.room(8 * spans.size());
        for (size_t i = 0; i < std::min(AHEAD, spans.size()); i++) prefetch_row(spans[i]);
        for (size_t i = 0; i < spans.size(); i++) {
            if (i + AHEAD < spans.size()) prefetch_row(spans[i + AHEAD]);
            out.data.add(spans[i]), out.end_row();
        }
        // The copy is what is checked, since the source may be a mapped file that somebody writes to.
        size_t sound = 0, size = 0;
        while (sound < spans.size() && is_frame({out.data.data() + size, spans[sound].size()}, verify))
            size += spans[sound++].size();
        out.data.cut(size), out.offsets.cut(8 * (sound + 1));
    });
    return to_rows(out);
}

Object feistel(Arguments& arguments) {
    PyObject* objects[4];
    arguments.parse("OOOO", &objects[0], &objects[1], &objects[2], &objects[3]);
    Ints numbers = arguments.ints(objects[0]), counts = arguments.ints(objects[1]);
    Ints heights = arguments.ints(objects[2]), keys = arguments.ints(objects[3]);
    Bytes out;
    struct Cell {
        u64 moved, fixed, height, width, count, key;
        size_t at;
    };
    auto entry = [](Ints values, size_t i) { return u64(values.at(values.size() == 1 ? 0 : i)); };
    without_gil([&] {
        out.extend(8 * numbers.size());
        std::vector<Cell> cells;
        // Each round goes over many cells, so that the processor can work on several at once.
        for (size_t next = 0; next < numbers.size() || !cells.empty();) {
            for (; next < numbers.size() && cells.size() < 256; next++) {
                u64 number = numbers[next], count = entry(counts, next), height = entry(heights, next);
                require(number < count && count >> 63 == 0, "a position is past the end");
                require(height && height >> 32 == 0 && count / height >> 32 == 0, "the grid's height doesn't fit");
                u64 width = (count + height - 1) / height;
                cells.push_back({number / width, number % width, height, width, count, entry(keys, next), next});
            }
            for (u64 round = 0; round < 6; round++)
                for (Cell& cell : cells) {
                    u64 draw = mix_bits(mix_bits((cell.fixed + cell.key) ^ round) + round);
                    u64 moved = cell.moved + ((draw >> 32) * cell.height >> 32);
                    cell.moved = std::exchange(cell.fixed, std::min(moved, moved - cell.height));
                    std::swap(cell.height, cell.width);
                }
            size_t outside = 0;
            for (const Cell& cell : cells) {
                u64 number = cell.moved * cell.width + cell.fixed;
                store(out.data() + 8 * cell.at, number);
                if (number >= cell.count) cells[outside++] = cell;
            }
            cells.resize(outside);
        }
    });
    return to_view(out, "q");
}

// How a table stores a field of int64. The reference implementation of `gather_fields` has the same numbers.
enum Form { WHOLE, UINT8, UINT16, INT16, INT32, FORMS };
constexpr size_t NARROW_BYTES[FORMS] = {8, 1, 2, 2, 4};

template <class Narrow>
INLINE void widen(char* __restrict to, const char* __restrict from, size_t count) {
    for (size_t i = 0; i < count; i++) store<i64>(to + 8 * i, load<Narrow>(from + sizeof(Narrow) * i));
}

INLINE void copy_field(char* to, const char* from, size_t size, Form form) {
    if (form == WHOLE) copy(to, {from, size});
    else if (form == UINT8) widen<u8>(to, from, size / 8);
    else if (form == UINT16) widen<uint16_t>(to, from, size / 8);
    else if (form == INT16) widen<int16_t>(to, from, size / 8);
    else widen<int32_t>(to, from, size / 8);
}

struct Field {
    Form form;
    size_t start;  // In the frame.
};

// Where each table has each field. It checks that a table's fields fill its frames, which makes reading them safe.
std::vector<Field> fields_of(const std::vector<Rows>& tables, Ints forms, Ints sizes) {
    std::vector<Field> fields;
    for (const Rows& table : tables) {
        size_t start = HEADER;
        for (size_t field = 0; field < sizes.size(); field++) {
            u64 form = forms.at(fields.size()), size = sizes[field];
            require(form < FORMS && size <= MAX_RECORD && (form == WHOLE || size % 8 == 0), "a field is not valid");
            fields.push_back({Form(form), start});
            start += form == WHOLE ? size : size / 8 * NARROW_BYTES[form];
        }
        require(table.width == start + OVERHEAD - HEADER, "the fields don't fill a row");
    }
    return fields;
}

Object gather_fields(Arguments& arguments) {
    PyObject *list, *objects[3];
    arguments.parse("OOOO", &list, &objects[0], &objects[1], &objects[2]);
    std::vector<Rows> tables;
    for_each(list, [&](PyObject* table) { tables.push_back(arguments.rows(table)); });
    Ints forms = arguments.ints(objects[0]), sizes = arguments.ints(objects[1]), picks = arguments.ints(objects[2]);
    std::vector<Field> fields = fields_of(tables, forms, sizes);
    size_t count = picks.size();
    require(!tables.empty(), "there is no table");
    std::vector<char*> arrays(sizes.size());
    Object result = new_list();
    for (size_t field = 0; field < sizes.size(); field++) {
        if (sizes[field] && count > SIZE_MAX / 4 / sizes[field]) throw std::bad_alloc();
        Object memory = new_array_memory(count * sizes[field], arrays[field]);
        append(result, Object(PyMemoryView_FromObject(memory.get())));
    }
    without_gil([&] {
        std::vector<Span> rows(count);
        for (size_t i = 0; i < count; i++) rows[i] = tables.at(u64(picks[i]) >> 32)[u32(picks[i])];
        constexpr size_t TILE = 16;  // A few rows are checked, and then copied field by field while they are at hand.
        for (size_t first = 0; first < count; first += TILE) {
            size_t tile = std::min(TILE, count - first);
            const Field* own[TILE];
            for (size_t i = 0, row = first; i < tile; i++, row++) {
                if (row + TILE < count) prefetch_row(rows[row + TILE]);
                if (!is_frame(rows[row], true)) throw KernelError{"damaged", row};
                own[i] = fields.data() + (picks[row] >> 32) * sizes.size();
            }
            for (size_t field = 0; field < sizes.size(); field++) {
                size_t size = sizes[field];
                char* to = arrays[field] + first * size;
                for (size_t i = 0; i < tile; i++, to += size)
                    copy_field(to, rows[first + i].data() + own[i][field].start, size, own[i][field].form);
            }
        }
    });
    return result;
}

}  // namespace

PyMethodDef fetch_functions[] = {EXPORT(gather_frames), EXPORT(feistel), EXPORT(gather_fields), {}};
