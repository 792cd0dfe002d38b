// Parses protobuf messages of any type, guided by their definitions. It gives the same values as the protobuf library.
#include <unordered_map>

#include "binding.h"
#include "reader.h"
#include "wire.h"

namespace {

// The types of fields, with the numbers that descriptor.proto gives them.
enum class Type {
    Double = 1, Float, Int64, Uint64, Int32, Fixed64, Fixed32, Bool, String,
    Group, Message, Bytes, Uint32, Enum, Sfixed32, Sfixed64, Sint32, Sint64
};
enum WireType : u32 { VARINT = 0, EIGHT_BYTES = 1, SIZED = 2, GROUP = 3, FOUR_BYTES = 5 };

WireType wire_type_of(Type type) {
    switch (type) {
        case Type::Double: case Type::Fixed64: case Type::Sfixed64: return EIGHT_BYTES;
        case Type::Float: case Type::Fixed32: case Type::Sfixed32: return FOUR_BYTES;
        case Type::String: case Type::Message: case Type::Bytes: return SIZED;
        case Type::Group: return GROUP;
        default: return VARINT;
    }
}

// A FieldRule of tfrtool/kernel/messages.py, which describes it.
struct Field {
    Type type;
    WireType wire_type;
    int is_repeated, oneof, message, needs_utf8;
    std::vector<i64> allowed;
    size_t width;  // The bytes that one value takes in the result, or 0 if the values are not numbers.

    bool holds_message() const { return type == Type::Message || type == Type::Group; }
};

// The fields of one message type.
class Definition {
   public:
    std::vector<Field> fields;

    explicit Definition(PyObject* rules) {
        for_each(rules, [&](PyObject* rule) {
            Field& field = fields.emplace_back();
            unsigned number;
            int type;
            PyObject* allowed;
            Arguments(rule).parse("IipiipO", &number, &type, &field.is_repeated, &field.oneof, &field.message,
                                  &field.needs_utf8, &allowed);
            for_each(allowed, [&](PyObject* value) { field.allowed.push_back(integer(value)); });
            std::sort(field.allowed.begin(), field.allowed.end());
            field.type = Type(type), field.wire_type = wire_type_of(field.type);
            field.width = field.wire_type == SIZED || field.wire_type == GROUP ? 0 : field.type == Type::Float ? 4 : 8;
            (number < LOW_NUMBERS ? low_[number] : high_[number]) = u32(fields.size());
        });
    }

    // Returns the field with this number, or null.
    INLINE const Field* find(u32 number) const {
        if (LIKELY(number < LOW_NUMBERS)) return low_[number] ? &fields[low_[number] - 1] : nullptr;
        auto found = high_.find(number);
        return found == high_.end() ? nullptr : &fields[found->second - 1];
    }

   private:
    // Both tables give the position in `fields` plus one, for a field's number.
    static constexpr u32 LOW_NUMBERS = 128;
    u32 low_[LOW_NUMBERS] = {};
    std::unordered_map<u32, u32> high_;
};

// Reads one number of a field. An integer is widened to 64 bits, and a float or double keeps its bits.
INLINE bool read_number(Reader& reader, const Field& field, u64& value) {
    if (field.wire_type == VARINT) {
        if (!reader.varint(value)) return false;
    } else {
        Span bytes;
        if (!reader.take(field.wire_type == FOUR_BYTES ? 4 : 8, bytes)) return false;
        value = field.wire_type == FOUR_BYTES ? load<u32>(bytes.data()) : load<u64>(bytes.data());
    }
    switch (field.type) {
        case Type::Int32: case Type::Enum: case Type::Sfixed32: value = u64(i64(int32_t(value))); break;
        case Type::Uint32: value = u32(value); break;
        case Type::Bool: value = value != 0; break;
        case Type::Sint32: value = (u32(value) >> 1) ^ (0 - (value & 1)); break;
        case Type::Sint64: value = (value >> 1) ^ (0 - (value & 1)); break;
        default: break;
    }
    return true;
}

// Reads the fields of a group whose opening tag has just been read, and gives them without the closing tag.
bool read_group(Reader& reader, u32 opening, int depth, Span& body) {
    const char* start = reader.p;
    for (u32 tag; depth < MAX_DEPTH;) {
        body = {start, size_t(reader.p - start)};
        if (!reader.tag(tag)) break;
        if (tag == opening + 1) return true;
        if (!reader.skip(tag, depth + 1)) break;
    }
    return false;
}

// Shows each value of one message to the visitor, in the order of the bytes, and returns false if they are malformed.
// All reads go through Reader, which checks their bounds. The visitor has three methods: number(field, bits),
// bytes(field, span, depth), which returns false for a malformed value, and unknown().
template <class Visitor>
bool walk(const Definition& definition, Span message, int depth, Visitor& visitor) {
    auto number = [&](Reader& from, const Field& field) INLINE_LAMBDA {
        u64 value;
        if (!read_number(from, field, value)) return false;
        if (field.allowed.empty() || std::binary_search(field.allowed.begin(), field.allowed.end(), i64(value)))
            visitor.number(field, value);
        else visitor.unknown();
        return true;
    };
    for (Reader reader(message); !reader.done();) {
        u32 tag;
        Span body;
        if (!reader.tag(tag)) return false;
        const Field* field = definition.find(tag >> 3);
        u32 wire_type = tag & 7;
        if (field && wire_type == field->wire_type && field->width) {
            if (!number(reader, *field)) return false;
        } else if (field && wire_type == field->wire_type) {
            bool is_whole = wire_type == GROUP ? read_group(reader, tag, depth, body) : reader.sized(body);
            if (!is_whole || !visitor.bytes(*field, body, depth)) return false;
        } else if (field && wire_type == SIZED && field->is_repeated && field->width) {
            if (!reader.sized(body)) return false;
            for (Reader packed(body); !packed.done();)
                if (!number(packed, *field)) return false;
        } else {
            if (!reader.skip(tag, depth)) return false;
            visitor.unknown();
        }
    }
    return true;
}

// Checks a message, and those inside it to a depth of MAX_DEPTH.
struct Checker {
    const std::vector<Definition>& definitions;
    bool has_unknown = false;

    void number(const Field&, u64) {}
    void unknown() { has_unknown = true; }
    bool bytes(const Field& field, Span body, int depth) {
        if (!field.holds_message()) return !field.needs_utf8 || is_utf8(body);
        return depth < MAX_DEPTH && walk(definitions.at(field.message), body, depth + 1, *this);
    }
};

Object check_messages(Arguments& arguments) {
    PyObject *object, *rules;
    arguments.parse("OO", &object, &rules);
    Rows messages = arguments.rows(object);
    std::vector<Definition> definitions;
    for_each(rules, [&](PyObject* fields) { definitions.emplace_back(fields); });
    Bytes traits;
    without_gil([&] {
        for (size_t row = 0; row < messages.count; row++) {
            Checker checker{definitions};
            bool is_valid = walk(definitions.at(0), messages[row], 0, checker);
            traits.put(u8(!is_valid ? MALFORMED : checker.has_unknown ? UNKNOWN : 0));
        }
    });
    return to_view(traits);
}

// The values of one field in all the messages so far. The last owner's values are at the end of `values`, so they can
// be extended or taken back. `values.offsets` is used only if the values are not numbers.
struct Collected {
    Bytes owners, starts;
    RowWriter values;
    i64 count = 0, last_owner = -1;

    // Takes back the last value.
    void remove_value(size_t width) {
        count--;
        if (!width) values.offsets.cut(8 * (count + 1));
        values.data.cut(width ? width * count : load<i64>(values.offsets.data() + 8 * count));
    }
};

// Collects the values of each field, one message after another.
class Splitter {
   public:
    std::vector<Collected> collected;
    i64 row = 0;
    bool has_unknown = false;

    explicit Splitter(const Definition& definition) : collected(definition.fields.size()), fields_(definition.fields) {
        for (const Field& field : fields_) {
            require(field.oneof < i64(fields_.size()), "a oneof's number is out of range");
            require(field.oneof < 0 || !field.is_repeated, "a oneof can't have a repeated field");
        }
        chosen_.resize(fields_.size());
    }

    void unknown() { has_unknown = true; }

    INLINE void number(const Field& field, u64 value) {
        Collected& to = of(field);
        if (is_given_again(field, to)) to.remove_value(field.width);
        if (field.width == 4) to.values.data.put(u32(value));
        else to.values.data.put(value);
        to.count++;
    }

    INLINE bool bytes(const Field& field, Span body, int) {
        Collected& to = of(field);
        if (is_given_again(field, to)) {
            // Joining the bytes of two messages merges them.
            if (field.holds_message()) to.values.offsets.cut(8 * to.count--);
            else to.remove_value(0);
        }
        to.values.data.add(body), to.values.end_row(), to.count++;
        return true;
    }

   private:
    Collected& of(const Field& field) { return collected[&field - fields_.data()]; }

    // Notes that the current message has the field. Returns whether the field takes one value, and has it already.
    INLINE bool is_given_again(const Field& field, Collected& to) {
        if (to.last_owner == row) return !field.is_repeated;
        if (field.oneof >= 0) choose(field);
        to.last_owner = row, to.owners.put(row), to.starts.put(to.count);
        return false;
    }

    // Unsets the member of this field's oneof that the current message had before, if any.
    void choose(const Field& field) {
        const Field* before = std::exchange(chosen_[field.oneof], &field);
        if (!before || of(*before).last_owner != row) return;
        Collected& unset = of(*before);
        unset.remove_value(before->width), unset.last_owner = -1;
        unset.owners.cut(unset.owners.size() - 8), unset.starts.cut(unset.starts.size() - 8);
    }

    const std::vector<Field>& fields_;
    std::vector<const Field*> chosen_;  // For each oneof, the member that was read last.
};

Object split_messages(Arguments& arguments) {
    PyObject *object, *rules;
    arguments.parse("OO", &object, &rules);
    Rows messages = arguments.rows(object);
    Definition definition(rules);
    Splitter splitter(definition);
    Bytes has_unknown;
    without_gil([&] {
        for (size_t row = 0; row < messages.count; row++) {
            splitter.row = row, splitter.has_unknown = false;
            if (!walk(definition, messages[row], 0, splitter)) throw KernelError{"malformed", row};
            has_unknown.put(u8(splitter.has_unknown));
        }
    });
    Object found = new_list();
    for (size_t i = 0; i < definition.fields.size(); i++) {
        Collected& field = splitter.collected[i];
        if (!field.count) continue;
        field.starts.put(field.count);
        size_t width = definition.fields[i].width;
        Object values = width ? to_rows(field.values.data, width) : to_rows(field.values);
        append(found, Object(Py_BuildValue("nOOO", Py_ssize_t(i), to_view(field.owners, "q").get(),
                                           to_view(field.starts, "q").get(), values.get())));
    }
    return Object(PyTuple_Pack(2, found.get(), to_view(has_unknown).get()));
}

}  // namespace

PyMethodDef message_functions[] = {EXPORT(check_messages), EXPORT(split_messages), {}};
