"""Other people's files, against what TensorFlow read from them."""

import hashlib
import struct

import pyarrow.compute as pc
import pytest
from support import CORPUS, corpus, needs_corpus, unframe

import tfrtool
from tfrtool.engine.counting import count
from tfrtool.kernel.messages import message_class

pytestmark = needs_corpus
SOUND = [entry for entry in corpus() if not entry["tf_error"]]
WITH_FEATURES = [entry for entry in SOUND if entry["payload"] in ("example", "sequence_example")]


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry["file"])


@each(SOUND)
def test_count_compression_and_payloads(work, entry):
    data = tfrtool.read(CORPUS / entry["file"])
    (file,) = count(data.plan).files
    assert (file.records, file.compression) == (entry["records"], (entry["compression"] or "none").lower())
    data.write(work / "copy", compression="none")
    hashed = b"".join(struct.pack("<Q", len(p)) + p for p in unframe((work / "copy").read_bytes()))
    assert hashlib.sha256(hashed).hexdigest() == entry["payload_sha256"]


@each(WITH_FEATURES)
def test_features(entry):
    table = tfrtool.read(CORPUS / entry["file"]).arrow()
    assert len(table) == entry["records"]
    sections = entry["features"].values() if entry["payload"] == "sequence_example" else [entry["features"]]
    kinds = {"null": None, "large_binary": "bytes", "float": "float", "int64": "int64"}
    for name, expected in (item for section in sections for item in section.items()):
        is_hidden = f"context/{name}" in table.column_names and expected is entry["features"]["context"][name]
        values = pc.list_flatten(table["context/" * is_hidden + name], recursive=True)
        assert (kinds[str(values.type)], len(values)) == (expected["kind"], expected["values"]), name


@each(WITH_FEATURES)
def test_json_has_the_records_that_protobuf_reads(work, entry):
    tfrtool.read(CORPUS / entry["file"]).take(50).write(work / "some")
    message = message_class("SequenceExample")
    for line, payload in zip(work.lines("cat some"), work.payloads("some"), strict=True):
        names = {entry.key for entry in message.FromString(payload).context.feature}
        assert set(line["context"] if entry["payload"] == "sequence_example" else line) == names


@each([entry for entry in corpus() if entry["tf_error"]])
def test_what_tensorflow_refuses_gets_a_clear_error(work, entry):
    assert "not a TFRecord file" in work.fails("count", CORPUS / entry["file"])


@each([entry for entry in SOUND if entry["payload"] == "other"])
def test_other_messages_are_never_shown_as_examples(entry):
    assert {type(record) for record in tfrtool.read(CORPUS / entry["file"])} == {bytes}
