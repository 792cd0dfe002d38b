"""`schema -o` writes the types of images, audio files and serialized tensors in data that states none."""

import io
import json

import numpy as np
import pytest
from support import sequence

import tfrtool
from tfrtool.types import tensors

Image = pytest.importorskip("PIL.Image")
soundfile = pytest.importorskip("soundfile")
pytest.importorskip("imagecodecs")


def image(format_, mode="RGB", size=(4, 2)):
    Image.new(mode, size).save(file := io.BytesIO(), format_)
    return file.getvalue()


def audio(format_, rate=8000, channels=1):
    soundfile.write(file := io.BytesIO(), np.full((50, channels), 0.5), rate, format=format_)
    return file.getvalue()


def tensor(*shape, dtype="float32"):
    return tensors.serialize(np.ones(shape, dtype))


CASES = {
    "one size": ([image("JPEG"), image("JPEG")], "uint8 (2, 4, 3) jpeg"),
    "grey": ([image("JPEG", "L"), image("JPEG", "L", (5, 2))], "uint8 (2, ?, 1) jpeg"),
    "mixed": ([image("JPEG", "L"), image("PNG", "P")], "uint8 (2, 4, 3) image"),
    "alpha": ([image("PNG", "LA"), image("JPEG", "CMYK")], "uint8 (2, 4, 4) image"),
    "depth": ([image("PNG", "I;16"), image("PNG", "I;16")], "uint16 (2, 4, 1) png"),
    "others": ([image("GIF"), image("BMP")], "uint8 (?, ?, 3) image"),
    "frames": ([[image("PNG")] * 2, [image("PNG")]], "uint8 (?, 2, 4, 3) png"),
    "speech": ([audio("WAV"), audio("WAV")], "float32 (?,) wav"),
    "music": ([audio("WAV", 8000, 2), audio("FLAC", 16000, 2)], "float32 (?, 2) audio"),
    "tensors": ([tensor(2, 3), tensor(5, 3)], "float32 (?, 3) tensor"),
    "two dtypes": ([tensor(2), tensor(2, dtype="int8")], None),
    "two depths": ([image("PNG"), image("PNG", "I;16")], None),
    "with text": ([image("PNG"), "none"], None),
    "with an empty value": ([b"", image("PNG")], None),
    "cut short": ([image("PNG"), image("PNG")[:20]], None),
    "a message": ([b"\x08\x01\x12\x00\xf8\x07\x01"] * 2, None),
}


@pytest.mark.parametrize("options", ["", "--bounds"])
def test_a_type_is_written_if_all_values_fit_it(work, options):
    for at, path in enumerate(["a", "b"]):
        work.write(path, [{name: values[at] for name, (values, _) in CASES.items()}])
    work.run(f"schema a b -o s.json {options}")
    data = tfrtool.read(work / "a", work / "b", schema=work / "s.json")
    found = {name: str(type_) if type_.encoding else None for name, type_ in data.types().items()}
    assert found == {name: text for name, (_, text) in CASES.items()}
    assert (data.types()["speech"].sample_rate, data.types()["music"].sample_rate) == (8000, 0)
    assert next(data.numpy())["speech"].tolist() == [0.5] * 50
    work.run("verify a b --schema s.json")


def test_a_feature_list_of_images(work):
    work.write("in", [sequence({}, {"x": [image("PNG")] * 3})])
    (record,) = tfrtool.read(work / "in").numpy(tfrtool.schema(work / "in"))
    assert record["x"].shape == (3, 2, 4, 3)


def test_known_types_are_written_unless_stored_is_asked_for(work):
    spec = {"x": tfrtool.Feature("uint8", [None, None, 1], encoding="image"), "done": "bool"}
    with tfrtool.Writer(work / "in", spec=spec) as writer:
        writer.write({"x": image("PNG"), "done": True})
    work.run("schema in -o s.json")
    features = json.loads((work / "s.json").read_text())["features"]
    assert (features["x"]["shape"], features["done"]["dtype"]) == ([None, None, 1], "bool")
    stored = tfrtool.schema(work / "in", stored=True)
    assert stored["features"]["x"] == {"kind": "bytes", "required": True, "length": [1, 1]}
    assert json.loads(work.run("schema in --stored --json").out) == stored


def test_an_earlier_schema_does_not_fix_the_lengths(work):
    work.put("old.json", json.dumps({"version": 2, "features": {"x": {"kind": "int64", "length": [1, 1]}}}))
    work.write("in", [{"x": [1, 2]}])
    work.run("schema in --schema old.json -o new.json")
    work.run("verify in --schema new.json")


def test_a_list_of_lists_keeps_its_type_through_a_schema_file(work):
    entry = {"required": True, "dtype": "int8", "shape": [], "repeated": [None, None]}
    work.put("s.json", json.dumps({"version": 2, "features": {"x": entry}}))
    work.write("in", [{"x/ragged_flat_values": [1, 2, 3], "x/ragged_row_lengths_0": [2, 1]}])
    work.run("schema in --schema s.json -o again.json")
    work.run("verify in --schema again.json")
    assert list(tfrtool.read(work / "in").numpy(work / "again.json")) == [{"x": [[1, 2], [3]]}]


def test_a_schema_has_the_types_that_survive_a_map(work):
    with tfrtool.Writer(work / "in", spec={"done": "bool"}) as writer:
        writer.write({"done": True})
    mapped = tfrtool.read(work / "in").map(lambda record: record)
    assert tfrtool.schema(mapped)["features"]["done"]["dtype"] == "bool"
    assert "bool" in tfrtool.schema(mapped, format="table")
