import tracemalloc

import numpy as np
import pytest
from google.protobuf import text_format
from support import sequence

import tfrtool
from tfrtool.engine.runner import results
from tfrtool.formats.text import write
from tfrtool.kernel.messages import message_class
from tfrtool.page import samples


def printed(data, **style):
    return results(data.plan.then(write.Pages(write.Style(**style))))


@pytest.mark.parametrize("view", ["pretty", "table", "report"])
def test_a_view_formats_only_the_values_that_it_shows(work, view):
    tfrtool.from_arrays({"x": np.ones((1, 1_000_000), "f4")}).write(work / "in")
    data = tfrtool.read(work / "in")
    tracemalloc.start()
    try:
        if view == "report":
            shown = samples.card(*results(data.plan))
        else:
            shown = next(printed(data, format=view)).frames[0].decode()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "1.0, … (1,000,000 values)" in shown
    assert peak < 30e6  # A Python string for each value would take 60 MB.


@pytest.mark.parametrize("format_", ["pretty", "text"])
def test_long_text_is_made_as_it_is_written(work, monkeypatch, format_):
    monkeypatch.setattr(write, "TEXT_BYTES", 1000)
    path = work.write("in", [{"x": 1}, {"x": list(range(100_000))}, {"x": 2}])
    chunks = list(printed(tfrtool.read(path), format=format_, full=True))
    assert list(map(len, chunks)) == [1, 1, 1]
    assert chunks[1].frames.size < 100_000
    assert sum(map(len, chunks[1].result.pieces)) > 500_000


@pytest.mark.slow
def test_text_in_pieces_is_complete_in_one_file_and_in_shards(work):
    records = [{"x": [1]}, {"x": ["a" * 6_000_000] * 4, "y": list(range(5000))}, {"x": [2]}]
    work.write("in", records)
    parse = message_class("Example").FromString
    expected = [text_format.MessageToString(parse(payload)) + "\n" for payload in work.payloads("in")]
    assert work.run("cat in --format text").out == "".join(expected)
    work.run("cat in --format text --shard-records 1 -o out.txt")
    assert [(work / name).read_text() for name in work.files() if name.startswith("out")] == expected


def test_full_shows_every_value_and_step(work):
    work.write("in", [sequence({"x": list(range(30_000))}, {"y": [[0.5, 1.5], None, ["a"]] * 40})])
    lines = work.run("head in --format pretty --full").out.splitlines()
    assert lines[2] == "    x  int64  " + ", ".join(map(str, range(30_000)))
    assert lines[4] == "    y  float/bytes  " + ", ".join(['[0.5, 1.5], [], ["a"]'] * 40)
