"""A message type that has every kind of field, in proto2 and in proto3, and random encodings of it."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from support import field, varint

from tfrtool.protos.fields import is_repeated, named_fields

Field = descriptor_pb2.FieldDescriptorProto
TYPE_NAMES = {Field.TYPE_MESSAGE: ".All", Field.TYPE_GROUP: ".Part", Field.TYPE_ENUM: ".Kind"}
MAPS = [
    (Field.TYPE_STRING, Field.TYPE_MESSAGE),
    (Field.TYPE_SINT32, Field.TYPE_ENUM),
    (Field.TYPE_BOOL, Field.TYPE_STRING),
    (Field.TYPE_UINT64, Field.TYPE_DOUBLE),
]


def _add(fields, name, number, type_, **more):
    fields.add(name=name, number=number, type=type_, type_name=TYPE_NAMES.get(type_), **more)


def _message_type(syntax):
    file = descriptor_pb2.FileDescriptorProto(name="all.proto", syntax=syntax)
    file.enum_type.add(name="Kind", value=[{"name": "CAR", "number": 0}, {"name": "BUS", "number": 2}])
    message, part = file.message_type.add(name="All"), file.message_type.add(name="Part")
    _add(part.field, "whole", 1, Field.TYPE_MESSAGE)
    _add(part.field, "size", 2, Field.TYPE_INT32)
    message.oneof_decl.add(name="choice")
    types = [type_ for type_ in Field.Type.values() if syntax == "proto2" or type_ != Field.TYPE_GROUP]
    for type_ in types:
        _add(message.field, f"one{type_}", type_, type_)
        _add(message.field, f"many{type_}", 20 + type_, type_, label=Field.LABEL_REPEATED)
    for type_ in (Field.TYPE_FLOAT, Field.TYPE_STRING, Field.TYPE_MESSAGE, Field.TYPE_ENUM):
        _add(message.field, f"member{type_}", 200 + type_, type_, oneof_index=0)
    for number, (key, value) in enumerate(MAPS, 50):
        entry = message.nested_type.add(name=f"Map{number}Entry", options={"map_entry": True})
        _add(entry.field, "key", 1, key)
        _add(entry.field, "value", 2, value)
        message.field.add(name=f"map{number}", number=number, type_name=f".All.{entry.name}", label="LABEL_REPEATED")
    if syntax == "proto2":
        _add(message.field, "text", 60, Field.TYPE_STRING, default_value="none")
        _add(message.field, "ratio", 61, Field.TYPE_DOUBLE, default_value="-0.5")
        message.extension_range.add(start=1000, end=2000)
        _add(file.extension, "rank", 1000, Field.TYPE_SINT64, extendee=".All")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("All"))


MESSAGE_TYPES = [_message_type("proto2"), _message_type("proto3")]
NUMBERS = [0, 1, 1, 2, 3, 300, 2**31, 2**32 - 1, 2**32 + 1, 2**63 - 1, 2**63, 2**64 - 1]
STRINGS = [b"", b"a", b"b", "é".encode(), b"a" * 200]


def encoded(random, descriptor, possible=NUMBERS, depth=0):
    """A message with its fields in any order and any number of times, packed or not, and a few that don't belong."""
    fields, out = list(named_fields(descriptor).values()), b""
    fields += [each for each in fields if each.message_type or each.containing_oneof] * 2
    favourites = random.choices(fields, k=4)
    for chosen in random.choices(favourites, k=random.randrange(8 if depth < 3 else 1)):
        tag, sizes = chosen.number << 3, {1: 8, 6: 8, 16: 8, 2: 4, 7: 4, 15: 4}
        if random.random() < 0.02:
            out += random.choice([field(99, b"x"), varint(tag) + b"\x01", varint(tag | 3) + varint(tag | 4)])
        elif chosen.message_type:
            body, is_group = encoded(random, chosen.message_type, possible, depth + 1), chosen.type == chosen.TYPE_GROUP
            out += varint(tag | 3) + body + varint(tag | 4) if is_group else field(chosen.number, body)
        elif chosen.type in (chosen.TYPE_STRING, chosen.TYPE_BYTES):
            is_broken = random.random() < 0.05 and chosen.name != "key"  # The library can't look up such a key.
            out += field(chosen.number, b"\xff" if is_broken else random.choice(STRINGS))
        else:
            size = sizes.get(chosen.type)
            numbers = [n.to_bytes(8, "little")[:size] if size else varint(n) for n in random.choices(possible, k=3)]
            if is_repeated(chosen) and random.random() < 0.5:
                out += field(chosen.number, b"".join(numbers[: random.randrange(4)]))
            else:
                out += varint(tag | {8: 1, 4: 5, None: 0}[size]) + numbers[0]
    return out
