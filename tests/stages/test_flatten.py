import json
import pickle
import struct

import pytest
from google.protobuf import descriptor_pb2, struct_pb2, type_pb2, wrappers_pb2
from support import example, field, sequence

import tfrtool

TYPE = "google.protobuf.type_pb2:Type"
POINT = type_pb2.Type(
    name="Point",
    oneofs=["a", "b"],
    fields=[type_pb2.Field(name="x", kind="TYPE_FLOAT", options=[{"name": "p"}, {"name": "q"}]), {"number": 2}],
).SerializeToString()


def read(work, payloads):
    work.write("in", payloads)
    return tfrtool.read(work / "in")


def test_fields_become_features_and_repeated_messages_become_steps(work, jobs):
    data = read(work, [POINT, b""]).options(jobs=jobs).flatten_proto(type_pb2.Type)
    data = data.select("name", "oneofs", "fields/kind", "fields/number", "fields/options/name")
    assert list(pickle.loads(pickle.dumps(data))) == [
        {
            "context": {"name": [b"Point"], "oneofs": [b"a", b"b"]},
            "feature_lists": {
                "fields/kind": [[type_pb2.Field.TYPE_FLOAT], [0]],
                "fields/number": [[0], [2]],
                "fields/options/name": [[b"p", b"q"], []],
            },
        },
        {"context": {"name": [b""]}, "feature_lists": {}},
    ]


def test_map_keys_join_the_name_and_bytes_stay_bytes(work):
    message = struct_pb2.Struct()
    message.update({"on": True})
    (record,) = read(work, [message.SerializeToString()]).flatten_proto(struct_pb2.Struct)
    assert record["context"] == {"fields/on/bool_value": [1]}
    assert list(read(work, [field(1, b"\xff\0")]).flatten_proto(wrappers_pb2.BytesValue)) == [{"value": [b"\xff\0"]}]


def test_nothing_is_lost_in_silence(work):
    work.write("in", [wrappers_pb2.DoubleValue(value=1700000001.0).SerializeToString()])
    flatten = "--flatten-proto --proto google.protobuf.wrappers_pb2"
    assert work.lines(f"cat in {flatten}:DoubleValue --typed") == [{"value": 1700000001.0}]
    assert work.lines(f"cat in {flatten}:DoubleValue --float32 value") == [{"value": [1700000000.0]}]
    assert "fields that BytesValue doesn't define" in work.run(f"count in {flatten}:BytesValue").err
    assert "would be lost" in work.fails(f"cat in {flatten}:BytesValue -o out")
    data = read(work, [b"\x08\x01", wrappers_pb2.UInt64Value(value=2**63).SerializeToString(), b"\xff"])
    with pytest.raises(tfrtool.DataError, match=r"record 2.*not a valid google.protobuf.UInt64Value"):
        data.skip(2).flatten_proto(wrappers_pb2.UInt64Value).count()
    with pytest.raises(tfrtool.DataError, match="name its message type with --proto"):
        data.flatten_proto().count()


def test_a_number_that_has_no_type_must_fit_its_feature(work):
    wrappers = "google.protobuf.wrappers_pb2"
    time, large = wrappers_pb2.DoubleValue(value=1700000001.0), wrappers_pb2.UInt64Value(value=2**63)
    with pytest.raises(tfrtool.DataError, match=r"record 1.*--float32 m/value"):
        read(work, [example(m=b""), example(m=time.SerializeToString())]).decode("m", f"{wrappers}:DoubleValue").count()
    with pytest.raises(tfrtool.DataError, match=r"record 1.*too large for int64"):
        read(work, [example(m=b""), example(m=large.SerializeToString())]).decode(
            "m", f"{wrappers}:UInt64Value"
        ).count()


def test_an_event_gives_a_record_for_each_summary_value(work):
    loss = field(1, b"loss") + b"\x15" + struct.pack("<f", 0.5)
    tensor = b"\x08\x02" + field(4, struct.pack("<d", 0.25))
    picture = field(1, b"picture") + field(4, field(4, b"\x89PNG"))
    summary = field(1, loss) + field(1, field(1, b"rate") + field(8, tensor)) + field(1, picture)
    time = b"\x09" + struct.pack("<d", 1700000001.25)
    data = read(work, [time + field(3, b"brain.Event:2"), time + b"\x10\x07" + field(5, summary)]).flatten_proto()
    assert [record["wall_time_us"] for record in data] == [[1700000001250000]] * 4
    assert list(data.select("step", "tag", "scalar", "file_version", "image/encoded*")) == [
        {"step": [0], "file_version": [b"brain.Event:2"]},
        {"step": [7], "tag": [b"loss"], "scalar": [0.5]},
        {"step": [7], "tag": [b"rate"], "scalar": [0.25]},
        {"step": [7], "tag": [b"picture"], "image/encoded_image_string": [b"\x89PNG"]},
    ]


def test_a_ranking_list_has_a_step_for_each_document(work):
    payload = field(1, example(a=1)) + field(1, example(a=2, b=[3, 4])) + field(2, example(q="x"))
    assert list(read(work, [payload]).flatten_proto()) == [
        {"context": {"context/q": [b"x"]}, "feature_lists": {"examples/a": [[1], [2]], "examples/b": [[], [3, 4]]}}
    ]


def test_decode_flattens_a_message_in_a_feature_or_a_feature_list(work):
    descriptors = descriptor_pb2.FileDescriptorSet()
    wrappers_pb2.DESCRIPTOR.CopyToProto(descriptors.file.add())
    work.put("set.desc", descriptors.SerializeToString())
    recipe = f"{work / 'set.desc'}:google.protobuf.Int64Value"
    data = read(work, [example(id=1, m=[b"\x08\x05", b""]), example(id=2)])
    assert list(data.decode("m", recipe)) == [{"id": [1], "m/value": [5, 0]}, {"id": [2]}]
    with pytest.raises(tfrtool.DataError, match="int64, not bytes"):
        data.decode("id", recipe).count()
    assert "can't be an output" in work.fails(f"cat in --decode m={recipe} -o set.desc", code=2)
    data = read(work, [sequence({}, {"m": [[b"\x08\x05"], [b"\x08\x06"]]})])
    assert list(data.decode("m", recipe)) == [{"context": {}, "feature_lists": {"m/value": [[5], [6]]}}]
    data = read(work, [example(id=1, m=POINT)]).decode("m", TYPE).select("id", "m/fields/name")
    assert list(data) == [{"context": {"id": [1]}, "feature_lists": {"m/fields/name": [[b"x"], [b""]]}}]


def test_proto_alone_is_refused_where_it_would_do_nothing(work):
    work.write("in", [POINT])
    assert "--proto needs --flatten-proto" in work.fails(f"schema in --proto {TYPE}", code=2)


def test_schema_and_stats_measure_raw_records(work):
    work.write("raw", [b"hello", b"\xff" * 12])
    work.write("examples", [example(a=1)])
    assert work.run("schema raw").out == "2 raw records\nraw payloads: 5 B to 12 B, 17 B in all\n"
    assert "no schema to save" in work.fails("schema raw -o schema.json")
    found = json.loads(work.run("stats raw examples --json").out)
    assert (found["records"], found["raw_records"], found["features"]["a"]["present"]) == (3, 2, 1)
    assert found["bytes"] == 17 + len(example(a=1))
