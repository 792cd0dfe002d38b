"""The workloads of `--flatten-proto`, and Python loops over protobuf that write the same records.

events.tfrecord  1,000,000 TensorBoard events of one scalar. Half of them hold it in a tensor, as TensorFlow 2 does
scenes.tfrecord  20,000 scenes of 8 tracks, each with 10 states. Their definition is in scenes.desc

Usage: python messages.py make FOLDER, or python messages.py loop FOLDER NAME
"""

import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2
from measure import stopwatch

import tfrtool
from tfrtool.kernel.messages import message_class, proto2_class

Event, Tensor = message_class("Event", "events"), message_class("Tensor", "others")
Example, SequenceExample = message_class("Example"), message_class("SequenceExample")
SCENE = {
    "Point": "float x, float y",
    "State": "Point at, float heading, bool valid, int64 time",
    "Track": "int32 kind, *State states",
    "Scene": "int64 id, string city, *Track tracks",
}
Scene = proto2_class("Scene", SCENE)


def make(folder: str) -> None:
    draw = random.Random(0).random
    with tfrtool.Writer(f"{folder}/events.tfrecord") as writer:
        for step in range(1_000_000):
            event = Event(wall_time=1.7e9 + step / 8, step=step)
            if step % 2:
                event.summary.value.add(tag=b"train/loss", simple_value=draw())
            else:
                value = event.summary.value.add(tag=b"train/accuracy")
                value.tensor = Tensor(dtype=1, float_val=[draw()]).SerializeToString()
                value.metadata.plugin_data.plugin_name = b"scalars"
            writer.write(event)
    with tfrtool.Writer(f"{folder}/scenes.tfrecord") as writer:
        for number in range(20_000):
            scene = Scene(id=number, city="Oslo")
            for kind in range(8):
                states = scene.tracks.add(kind=kind).states
                for step in range(10):
                    states.add(at={"x": draw(), "y": draw()}, heading=draw(), valid=draw() < 0.9, time=100 * step)
            writer.write(scene)
    file = descriptor_pb2.FileDescriptorProto.FromString(Scene.DESCRIPTOR.file.serialized_pb)
    Path(folder, "scenes.desc").write_bytes(descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString())


def _from_event(payload: bytes) -> Any:
    event, record = Event.FromString(payload), Example()
    (value,), features = event.summary.value, record.features.feature
    features.add(key="step").value.int64_list.value.append(event.step)
    features.add(key="wall_time_us").value.int64_list.value.append(round(event.wall_time * 1e6))
    features.add(key="tag").value.bytes_list.value.append(value.tag)
    scalar = Tensor.FromString(value.tensor).float_val[0] if value.tensor else value.simple_value
    features.add(key="scalar").value.float_list.value.append(scalar)
    if value.tensor:
        plugin = value.metadata.plugin_data.plugin_name
        features.add(key="tensor").value.bytes_list.value.append(value.tensor)
        features.add(key="metadata/plugin_data/plugin_name").value.bytes_list.value.append(plugin)
        features.add(key="metadata/data_class").value.int64_list.value.append(value.metadata.data_class)
    return record


def _from_scene(payload: bytes) -> Any:
    scene, record = Scene.FromString(payload), SequenceExample()
    record.context.feature.add(key="id").value.int64_list.value.append(scene.id)
    record.context.feature.add(key="city").value.bytes_list.value.append(scene.city.encode())
    names = ["kind", "states/at/x", "states/at/y", "states/heading", "states/valid", "states/time"]
    kind, x, y, heading, valid, times = (record.feature_lists.feature_list.add(key=f"tracks/{n}").value for n in names)
    for track in scene.tracks:
        states = track.states
        kind.feature.add().int64_list.value.append(track.kind)
        x.feature.add().float_list.value.extend([state.at.x for state in states])
        y.feature.add().float_list.value.extend([state.at.y for state in states])
        heading.feature.add().float_list.value.extend([state.heading for state in states])
        valid.feature.add().int64_list.value.extend([int(state.valid) for state in states])
        times.feature.add().int64_list.value.extend([state.time for state in states])
    return record


LOOPS: dict[str, Callable[[bytes], Any]] = {"events": _from_event, "scenes": _from_scene}


def loop(folder: str, name: str) -> None:
    """Flatten a workload into the file `out`, and print the seconds that it took."""
    with stopwatch(), tfrtool.Writer("out") as writer:
        for payload in tfrtool.read(f"{folder}/{name}.tfrecord", type="raw"):
            writer.write(LOOPS[name](payload).SerializeToString())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
