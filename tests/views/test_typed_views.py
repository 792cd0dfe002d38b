import io
import json
import os
import re
import struct
import wave
from base64 import b64decode

import pytest
from support import TESTDATA, field, image, needs_module

NAME = '<b>"dog"\x1b[31m'


def node(class_name, **settings):
    return {"pythonClassName": class_name, "settings": settings}


def tensor(dtype, *shape, **settings):
    return node("Tensor", dtype=dtype, shape={"dimensions": shape}, **settings)


def data_set(work, features, records):
    work.put("features.json", json.dumps(node("FeaturesDict", features=features)).encode())
    work.put("label.labels.txt", f"cat\n{NAME}\n".encode())
    work.write("a", records)


def serialized(*shape):
    """What tf.io.serialize_tensor writes for an int32 array of zeros."""
    dims = b"".join(field(2, bytes([8, size])) for size in shape)
    return b"\x08\x03" + field(2, dims) + field(4, bytes(4 * shape[0] * shape[1]))


def test_views_show_shapes_and_escaped_class_names(work):
    features = {"label": node("ClassLabel", numClasses=2), "grid": tensor("uint8", -1, 2, encoding="bytes")}
    data_set(work, features, [{"label": 1, "grid": bytes([1, 2, 3, 4])}] * 2)
    assert "uint8 (2, 2) raw  [1, 2], [3, 4]" in work.run("head a --format pretty").out
    assert "uint8 (2, 2) raw" in work.run("head a --format table").out
    assert "uint8 (2, 2, 2) raw  [[1, 2], [3, 4]], [[1, 2], [3, 4]]" in work.run("cat a --batch 2 --format pretty").out
    for command in ("head a --format pretty", "head a --format table", "schema a", "stats a"):
        assert r'"<b>\"dog\"\u001b[31m"' in work.run(command).out
    page = work.run("report a -o -").out
    assert "&lt;b&gt;" in page
    assert not re.search("<b>|\x1b|media-src", page)


@pytest.mark.parametrize("command", ["head a --format pretty", "schema a", "stats a", "report a -o -"])
def test_a_wrong_value_gives_one_warning_and_broken_types_stop_the_figures(work, command):
    data_set(work, {"label": node("ClassLabel", numClasses=2), "ok": tensor("bool")}, [{"label": 77, "ok": 1}] * 2)
    result = work.run(command)
    assert result.err.count("'label' has the class 77") == 1
    assert "bool" in result.out
    work.put("features.json", b'{"pythonClassName": "tensorflow_datasets.core')
    if command.startswith(("head", "schema")):
        result = work.run(command)
        assert result.err.count("without types") == 1
        assert "label" in result.out
    else:
        assert "can't use features.json" in work.fails(command)


def test_serialized_tensors_need_no_sidecar(work):
    work.write("a", [{"t": serialized(2, 3)}, {"t": [serialized(5, 3), b"", b"\x08\x03\x12\x7f"]}])
    assert "<int32 (2, 3) tensor" in work.run("head a --format pretty").out
    for command in ("schema a", "stats a"):
        assert "int32 (?, 3) tensor" in work.run(command).out


@needs_module("PIL")
def test_the_report_has_frames_audio_and_boxes(work):
    features = {
        "image": node("Image", shape={"dimensions": [-1, -1, 3]}),
        "video": node("Video", shape={"dimensions": [-1, 4, 6, 3]}),
        "sound": node("Audio", dtype="int64", shape={"dimensions": [-1]}, sampleRate=8000),
        "relative": node("BBoxFeature"),
        "pixels": node("BBoxFeature", bboxFormat="XYWH"),
        "label": node("ClassLabel", numClasses=2),
    }
    record = {"image": image("PNG", (200, 100)), "video": [image("PNG")] * 15, "sound": [0, 1000, -32767], "label": 0}
    data_set(work, features, [record | {"relative": [0.5, 0.25, 1.0, 0.75], "pixels": [50.0, 50.0, 100.0, 50.0]}])
    page = work.run("report a -o -").out
    assert page.count('left:25.0%;top:50.0%;width:50.0%;height:50.0%" class="box"><span>cat') == 2
    assert re.findall(r'alt="frame (\d+)"', page) == ["0", "2", "4", "6", "8", "10", "12", "14"]
    assert "; media-src data:" in page
    with wave.open(io.BytesIO(b64decode(re.search('data:audio/wav;base64,([^"]*)', page)[1]))) as sound:
        assert (sound.getframerate(), sound.readframes(9)) == (8000, struct.pack("<3h", 0, 1000, -32767))


def test_a_missing_decoder_is_not_taken_for_bad_records(work):
    work.put("absent/imagecodecs.py", "raise ModuleNotFoundError('imagecodecs')")
    hidden = {"PYTHONPATH": os.pathsep.join(filter(None, [str(work / "absent"), os.environ.get("PYTHONPATH")]))}
    robot = TESTDATA / "robot"
    assert 'pip install "imagecodecs>=' in work.fails("to-tfds --skip-errors -o out/1.0.0", robot, code=2, env=hidden)
    done = work.run("verify --parse", robot, code=1, env=hidden)
    assert 'pip install "imagecodecs>=' in done.out + done.err
