"""The kernel reads any bytes as the protobuf library does, and flattening depends only on what they mean."""

import struct

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.internal import api_implementation
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from message_types import MESSAGE_TYPES, NUMBERS, encoded
from support import field, frame, varint

import tfrtool
from tfrtool.kernel.values import Rows, Trait
from tfrtool.protos.fields import is_map, is_repeated, named_fields
from tfrtool.protos.parsing import Fields, stored_dtype, traits_of

# The library's Python back end accepts other malformed input than its usual one.
pytestmark = pytest.mark.skipif(api_implementation.Type() != "upb", reason="protobuf has another back end")


def damaged(random, payload):
    at = random.randrange(len(payload) + 1)
    return payload[:at] + random.randbytes(random.randrange(2)) + payload[at + random.choice([0, 1, 1, 99]) :]


def parsed(message_type, payload):
    try:
        return message_type.FromString(payload)
    except DecodeError:
        return None


def assert_same_values(of_field, items, expected):
    if of_field.message_type:
        assert_same_fields(Fields(of_field.message_type, items), expected)
    elif items.width:
        np.testing.assert_array_equal(items.array(stored_dtype(of_field)), np.array(expected, stored_dtype(of_field)))
    else:
        assert list(items) == [value.encode() if isinstance(value, str) else value for value in expected]


def assert_same_fields(fields, messages):
    for name, each in named_fields(fields.descriptor).items() if messages else ():
        values = [message.Extensions[each] if each.is_extension else getattr(message, name) for message in messages]
        if is_map(each):
            continue  # Its entries are merged only by flattening.
        if is_repeated(each):
            assert fields[name].item_owners.tolist() == [row for row, items in enumerate(values) for _ in items]
            assert_same_values(each, fields[name].items, [item for items in values for item in items])
        elif each.has_presence:
            is_set = [m.HasExtension(each) if each.is_extension else m.HasField(name) for m in messages]
            assert fields.has(name).tolist() == is_set
            assert_same_values(each, fields[name].items, [values[row] for row in fields[name].owners])
        if not (is_repeated(each) or each.message_type):
            assert_same_values(each, fields.each(name), values)


@pytest.mark.parametrize("message_type", MESSAGE_TYPES)
@settings(max_examples=settings().max_examples // 4)
@given(st.randoms(use_true_random=True))
def test_any_bytes_are_read_as_protobuf_reads_them(message_type, random):
    descriptor = message_type.DESCRIPTOR
    payloads = [encoded(random, descriptor) for _ in range(20)]
    payloads += [damaged(random, payload) for payload in payloads]
    messages, traits = [parsed(message_type, payload) for payload in payloads], traits_of(descriptor, Rows.of(payloads))
    assert (traits == Trait.MALFORMED).tolist() == [message is None for message in messages]
    valid = np.flatnonzero(traits != Trait.MALFORMED)
    assert_same_fields(Fields(descriptor, Rows.of(payloads[row] for row in valid)), [messages[row] for row in valid])
    for row in valid:
        size = messages[row].ByteSize()
        messages[row].DiscardUnknownFields()
        # The kernel also notices an unknown field in a value that a later one replaced.
        assert traits[row] == Trait.UNKNOWN or messages[row].ByteSize() == size


@pytest.mark.filterwarnings("ignore:.*doesn't define")
@pytest.mark.parametrize("message_type", MESSAGE_TYPES)
@settings(max_examples=settings().max_examples // 20)
@given(st.randoms(use_true_random=True))
def test_a_message_is_flattened_like_protobufs_own_encoding_of_it(message_type, random):
    def flattened(payloads):
        return repr(list(tfrtool.from_iterable(payloads).options(float32="*").flatten_proto(message_type)))

    fit_int64 = [number for number in NUMBERS if number < 2**63]
    payloads = [encoded(random, message_type.DESCRIPTOR, fit_int64) for _ in range(20)]
    payloads = [payload for payload in payloads if parsed(message_type, payload) is not None]
    messages = list(map(message_type.FromString, payloads))
    for message in messages:
        message.DiscardUnknownFields()
    assert flattened(payloads) == flattened([message.SerializeToString() for message in messages])


@pytest.mark.parametrize("depth", [100, 101])
def test_the_limit_on_nesting_is_protobufs(depth):
    message_type, nested = MESSAGE_TYPES[0], b""
    for _ in range(depth):
        nested = field(11, nested)
    payloads = [nested, varint(99 << 3 | 3) * depth + varint(99 << 3 | 4) * depth]
    traits = traits_of(message_type.DESCRIPTOR, Rows.of(payloads))
    assert (traits == Trait.MALFORMED).tolist() == [parsed(message_type, payload) is None for payload in payloads]
    if depth == 100:
        assert tfrtool.from_iterable([nested]).flatten_proto(message_type).count() == 1


def test_a_scalar_is_found_in_a_tensor_of_any_dtype(work):
    tensors = {
        b"\x08\x01" + field(5, struct.pack("<2f", 0.5, 9)): 0.5,
        b"\x08\x01": 0,
        b"\x08\x02" + field(2, field(2, b"\x08\x01")) + field(4, struct.pack("<d", 0.25)): 0.25,
        b"\x08\x06" + field(7, varint(2**64 - 3)): -3,  # int8
        b"\x08\x0a" + field(11, b"\x01"): 1,  # bool
        b"\x08\x13" + field(13, varint(0x3E00)): 1.5,  # float16
        b"\x08\x0e" + field(4, b"\xc0\x3f"): 1.5,  # bfloat16
        b"\x08\x01" + field(4, b"short"): None,
        b"\x08\x01" + field(2, field(2, b"\x08\x02")) + field(5, bytes(8)): None,
        b"\x08\x07" + b"".join(field(8, text) for text in (b"1", b"1", b"first", b"second")): None,
    }
    images = field(9, field(1, field(1, b"images")))
    summary = b"".join(field(1, field(1, b"tag") + field(8, tensor) + images) for tensor in tensors)
    work.write("in", [b"\x09" + struct.pack("<d", 1.7e9) + field(5, summary)])
    records = list(tfrtool.read(work / "in").flatten_proto())
    assert [record.get("scalar", [None])[0] for record in records] == list(tensors.values())
    assert [record.get("image/encoded_image_string") for record in records[-2:]] == [None, [b"first", b"second"]]
    assert work.lines("cat in")[0]["scalar"] == list(tensors.values())


MESSAGE_SET = """
name: "legacy.proto"
message_type { name: "Bag" options { message_set_wire_format: true } extension_range { start: 4 end: 1000 } }
message_type { name: "Item" field { name: "size" number: 1 type: TYPE_INT32 } }
message_type {
  name: "Order"
  field { name: "id" number: 1 type: TYPE_INT32 }
  field { name: "bag" number: 2 type: TYPE_MESSAGE type_name: ".Bag" }
}
extension { name: "item" number: 100 label: LABEL_OPTIONAL type: TYPE_MESSAGE type_name: ".Item" extendee: ".Bag" }
"""


def test_the_extensions_of_a_message_set_are_refused_and_not_taken_for_unset(tmp_path):
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(MESSAGE_SET, descriptor_pb2.FileDescriptorProto()))
    classes = message_factory.GetMessageClassesForFiles(["legacy.proto"], pool)
    order = classes["Order"](id=1)
    order.bag.Extensions[pool.FindExtensionByName("item")].size = 7
    (tmp_path / "orders.tfrecord").write_bytes(frame(order.SerializeToString()))
    orders = tfrtool.read(tmp_path / "orders.tfrecord", proto=classes["Order"])
    with pytest.raises(tfrtool.UsageError, match="Bag, whose extensions are in protobuf's legacy MessageSet"):
        orders.where("`bag/item/size` == 7").count()
    assert orders.where("id == 1").count() == 1
