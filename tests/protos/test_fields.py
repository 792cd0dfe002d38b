"""Flattened fields stay aligned and state their types, and stages that choose records see them in whole messages."""

import json
import struct

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from support import example, field

import tfrtool

DEFINITION = """
name: "scene.proto"
enum_type { name: "Kind" value { name: "CAR" number: 0 } value { name: "BUS" number: 2 } }
message_type { name: "Point" field { name: "z" number: 1 type: TYPE_INT32 default_value: "-1" } }
message_type {
  name: "State"
  field { name: "x" number: 1 type: TYPE_DOUBLE }
  field { name: "valid" number: 2 type: TYPE_BOOL }
  field { name: "at" number: 3 type_name: ".Point" }
  field { name: "path" number: 4 type_name: ".Point" label: LABEL_REPEATED }
  field { name: "speed" number: 5 type: TYPE_INT64 oneof_index: 0 }
  field { name: "reason" number: 6 type: TYPE_STRING oneof_index: 0 }
  field { name: "notes" number: 7 type_name: ".State.NotesEntry" label: LABEL_REPEATED }
  field { name: "next" number: 8 type_name: ".State" }
  oneof_decl { name: "motion" }
  nested_type {
    name: "NotesEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_INT64 }
  }
}
message_type {
  name: "Track"
  field { name: "states" number: 1 type_name: ".State" label: LABEL_REPEATED }
  field { name: "kind" number: 2 type_name: ".Kind" }
}
message_type {
  name: "Scene"
  field { name: "tracks" number: 1 type_name: ".Track" label: LABEL_REPEATED }
  field { name: "id" number: 2 type: TYPE_UINT64 }
  field { name: "time" number: 3 type: TYPE_DOUBLE }
  field { name: "city" number: 4 type: TYPE_STRING }
  field { name: "kind" number: 5 type_name: ".Kind" }
  field { name: "is_night" number: 6 type: TYPE_BOOL }
  field { name: "times" number: 7 type: TYPE_DOUBLE label: LABEL_REPEATED }
  extension_range { start: 100 end: 200 }
}
extension { name: "rank" number: 100 type: TYPE_INT32 extendee: ".Scene" }
"""
FILE = text_format.Parse(DEFINITION, descriptor_pb2.FileDescriptorProto())
POOL = descriptor_pool.DescriptorPool()
POOL.Add(FILE)
Scene, State = (message_factory.GetMessageClass(POOL.FindMessageTypeByName(name)) for name in ("Scene", "State"))

UNKNOWN_FIELD = field(50, b"kept")
SCENES = [
    Scene(id=2**63 + 1, time=1700000000.25, city="Oslo", kind="BUS", is_night=True, times=[0.1, 0.2]),
    Scene(id=7, time=-3.5, city="Rome", kind="CAR", tracks=[{"states": [{"x": 0.1}, {}]}, {"kind": "BUS"}]),
    Scene(id=8, time=1700000000.125, city="Oslo", kind="CAR"),
]
PAYLOADS = [scene.SerializeToString() for scene in SCENES]


def read(work, payloads):
    work.write("in", payloads)
    return tfrtool.read(work / "in", proto=Scene)


def test_the_items_of_a_nested_list_stay_aligned(work, jobs):
    states = [
        {"valid": False, "reason": "parked"},
        {"valid": True, "x": 5, "at": {"z": 3}, "speed": 9, "notes": {"a": 4}, "path": [{}, {"z": 6}]},
        {"x": 7, "path": [{"z": 8}], "next": {"valid": True}},
    ]
    scene = Scene(tracks=[{"states": states[:2]}, {}, {"states": states[2:]}])
    other = Scene(tracks=[{"states": [{"notes": {"b": 1}}]}])
    data = read(work, [scene.SerializeToString(), other.SerializeToString()]).options(jobs=jobs, float32="*")
    first, second = (
        {k.removeprefix("tracks/states/"): v for k, v in r["feature_lists"].items()} for r in data.flatten_proto()
    )
    assert first == {
        "x": [[0, 5], [], [7]],
        "valid": [[0, 1], [], [0]],
        "at/z": [[-1, 3], [], [-1]],
        "motion": [[b"reason", b"speed"], [], [b""]],
        "speed": [[0, 9], [], [0]],
        "reason": [[b"parked", b""], [], [b""]],
        "notes/a": [[0, 4], [], [0]],
        "path.lengths": [[0, 2], [], [1]],
        "path/z": [[-1, 6], [], [8]],
        "next/x": [[0, 0], [], [0]],
        "next/valid": [[0, 0], [], [1]],
        "next/motion": [[b"", b""], [], [b""]],
        "next/speed": [[0, 0], [], [0]],
        "next/reason": [[b"", b""], [], [b""]],
    }
    assert second.keys() == {"x", "valid", "motion", "speed", "reason", "notes/b"}  # Not those of the other record.


def test_several_messages_in_one_feature_stay_aligned(work):
    work.put("set.desc", descriptor_pb2.FileDescriptorSet(file=[FILE]).SerializeToString())
    states = [State(valid=False).SerializeToString(), State(valid=True, x=5).SerializeToString()]
    work.write("in", [example(m=states), example(m=states[0])])
    data = tfrtool.read(work / "in").decode("m", f"{work / 'set.desc'}:State").select("m/x", "m/valid")
    assert [record["context"] for record in data] == [{"m/valid": [0, 1], "m/x": [0, 5]}, {"m/valid": [0]}]


def test_fields_state_their_types_and_keep_their_values(work):
    read(work, [PAYLOADS[0] + b"\xa0\x06\x03", PAYLOADS[1]]).flatten_proto().write(work / "out.jsonl", typed=True)
    first, second = map(json.loads, (work / "out.jsonl").read_text().splitlines())
    assert first["context"] == {
        "id": 2**63 + 1, "time": 1700000000.25, "city": "Oslo", "kind": "BUS", "is_night": True, "times": [0.1, 0.2],
        "rank": 3,
    }  # fmt: skip
    assert second["feature_lists"]["tracks/states/x"] == [[0.1, 0], []]
    assert second["feature_lists"]["tracks/kind"] == [[], ["BUS"]]


def test_choosing_and_ordering_leave_the_messages_as_they_are(work, jobs):
    payloads = [UNKNOWN_FIELD + payload for payload in PAYLOADS]  # Encoding a message again would move this field.
    data = read(work, payloads).options(jobs=jobs)

    def rows(chosen):
        return [payloads.index(record) for record in chosen]

    assert rows(data.where('city == "Oslo" and kind == "CAR"')) == [2]
    assert rows(data.where("id > 8")) == [0]
    assert rows(data.where(f"id > 0 and _record > 0 and _bytes == {len(payloads[2])}")) == [2]
    assert rows(data.where("has(rank)")) == []
    assert rows(data.sort_by("id")) == [1, 2, 0]
    assert rows(data.sort_by("time")) == [1, 2, 0]
    assert rows(data.sort_by("time", descending=True)) == [0, 2, 1]
    assert rows(data.where("time > 1700000000.2")) == [0]
    assert rows(data.unique("city")) == [0, 1]
    data.split(work / "part", partition_by="city")
    assert rows(tfrtool.read(work / "part-Oslo", type="raw")) == [0, 2]
    with pytest.raises(tfrtool.Error, match="no record has a feature 'citty'; nearest: 'city'"):
        data.where('citty == "Oslo"').count()


def test_a_command_writes_chosen_messages_as_records(work):
    work.put("set.desc", descriptor_pb2.FileDescriptorSet(file=[FILE]).SerializeToString())
    work.write("in", PAYLOADS)
    options = "--proto set.desc:Scene --where id<9"
    work.run(f"cat in {options} -o out")
    assert list(tfrtool.read(work / "out", type="raw")) == PAYLOADS[1:]
    assert work.run(f"count in {options}").out == "2\n"


def test_an_event_is_kept_if_one_of_its_values_passes(work):
    def event(step, **scalars):
        values = (field(1, tag.encode()) + b"\x15" + struct.pack("<f", value) for tag, value in scalars.items())
        return b"\x09" + struct.pack("<d", 1.7e9) + bytes([16, step]) + field(5, b"".join(field(1, v) for v in values))

    events = [event(1, loss=9, rate=1), event(2, rate=9), event(3, rate=9, loss=1)]
    work.write("in", events)
    data = tfrtool.read(work / "in")
    assert list(data.where('tag == "loss" and scalar < 5')) == [events[2]]
    assert list(data.sort_by("step", descending=True)) == events[::-1]
    work.write("in", [events[0], b"\xff", events[2]])
    with pytest.raises(tfrtool.DataError, match=r"record 1.*not a TensorBoard event"):
        data.where("step > 1").count()
