import sys

import pytest
from support import field, needs_module

import tfrtool

needs_compiler = needs_module("grpc_tools")

SCENE = """syntax = "proto3";
package cars;
import "cars/protos/track.proto";
import "google/protobuf/duration.proto";
message Scene { Track track = 1; google.protobuf.Duration length = 2; }
"""
TRACK = 'syntax = "proto3";\npackage cars;\nmessage Track { string name = 1; }\n'


def put_sources(work, track=TRACK):
    folder = work / "a=b" / "cars" / "protos"
    folder.mkdir(parents=True)
    (folder / "scene.proto").write_text(SCENE)
    (folder / "track.proto").write_text(track)
    work.write("in", [field(1, field(1, b"bus")) + field(2, b"\x08\x09")])
    return folder / "scene.proto"


@needs_compiler
def test_imports_are_found_from_any_folder(work):
    source = put_sources(work)
    assert work.lines("cat in --proto a=b/cars/protos/scene.proto:Scene") == [
        {"track": {"name": "bus"}, "length": "9s"}
    ]
    data = tfrtool.read(work / "in").flatten_proto(f"{source}:cars.Scene")
    assert list(data) == [{"track/name": [b"bus"], "length/seconds": [9], "length/nanos": [0]}]
    with pytest.raises(tfrtool.UsageError, match=r"no message 'cars\.Sceen'; nearest: 'cars\.Scene'"):
        tfrtool.read(work / "in", proto=f"{source}:cars.Sceen")


@needs_compiler
def test_a_mistake_is_one_line_with_its_file_and_line(work):
    source = put_sources(work, TRACK.replace("string", "strng"))
    error = work.run("cat in --proto a=b/cars/protos/scene.proto:Scene", code=2).err
    assert error.endswith('a=b/cars/protos/track.proto, line 3: "strng" is not defined.\n') and error.count("\n") == 1
    source.with_name("track.proto").unlink()
    with pytest.raises(tfrtool.UsageError, match=r'scene\.proto, line 3: Import "cars/protos/track\.proto" was not'):
        tfrtool.read(work / "in", proto=f"{source}:Scene")


def test_a_missing_compiler_names_the_extra(work, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc_tools", None)
    with pytest.raises(tfrtool.UsageError, match='pip install "grpcio-tools>='):
        tfrtool.read(work / "in", proto=f"{put_sources(work)}:Scene")
