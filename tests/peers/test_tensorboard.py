"""TensorBoard reads an event file that we have filtered or sorted."""

import pytest
from support import needs_module

import tfrtool

pytestmark = [needs_module("tensorboard"), pytest.mark.xdist_group("tensorflow")]

# Step 2 comes again, which TensorBoard takes for a restart unless the file states its version.
LOSSES = [(1, 0.5), (2, 0.25), (3, 0.125), (2, 4.0), (9, 8.0)]


@pytest.fixture
def events(work):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(str(work / "run"))
    for step, loss in LOSSES:
        for tag in ("loss", "rate"):
            writer.add_event(Event(wall_time=1.7e9, step=step, summary={"value": [{"tag": tag, "simple_value": loss}]}))
    writer.close()
    (work / "out").mkdir()
    return next((work / "run").iterdir())


def scalars_in(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = EventAccumulator(str(folder)).Reload()
    assert run.file_version == 2
    return {tag: [(event.step, event.value) for event in run.Scalars(tag)] for tag in run.Tags()["scalars"]}


def test_a_filtered_event_file_opens(work, events):
    condition = 'tag == "loss" and step < 9'
    work.run("cat -o out/events.out.tfevents.2", events, "--where", condition)
    assert scalars_in(work / "out") == {"loss": LOSSES[:4]}
    original = list(tfrtool.read(events))
    assert list(tfrtool.read(work / "out")) == [original[0], *original[1:9:2]]
    assert work.run("count", events, "--where", condition).out == "4\n"  # Only a file of events gets the version.


@pytest.mark.parametrize(("stage", "expected"), [("--grep loss", {"loss": LOSSES}), ("--sample 0", {})])
def test_other_filters_keep_the_version_too(work, events, stage, expected):
    work.run(f"cat run -o out/ {stage}")
    assert scalars_in(work / "out") == expected


def test_tensorboards_own_definition_can_name_the_message(work, events):
    proto = "tensorboard.compat.proto.event_pb2:Event"
    work.run("cat -o out/events.out.tfevents.2 --sort-by step --proto", proto, events, "--where", "step > 1")
    in_order = sorted(LOSSES[1:])
    assert scalars_in(work / "out") == {"loss": in_order, "rate": in_order}


@pytest.mark.parametrize("output", ["out/events.out.tfevents.2", "out/"])
def test_examples_are_not_written_under_the_name_of_an_event_file(work, events, output):
    assert "leave out --flatten-proto" in work.fails("cat run --flatten-proto -o", output, code=2)
    assert not list((work / "out").iterdir())
