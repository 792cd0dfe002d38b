"""Parquet files go between tfrtool and Hugging Face `datasets` with their images, audio and class names."""

import io
import os
import wave

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import image, needs_module

import tfrtool

pytestmark = [needs_module("datasets"), pytest.mark.xdist_group("hugging-face")]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
            patch.setenv(name, "1")
        patch.setenv("HF_HOME", os.fspath(tmp_path_factory.mktemp("hf")))
        import datasets

        yield datasets


def wav(channels, rate):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((channels, 2, rate, 0, "NONE", ""))
        writer.writeframes(bytes(8 * channels))
    return file.getvalue()


def saved(datasets, path, columns, features):
    """Cast stored columns, since encoding audio would need more packages."""
    import pyarrow as pa

    schema = datasets.Features(features).arrow_schema
    datasets.Dataset(pa.table(columns, schema=schema)).to_parquet(path)
    return tfrtool.read(path)


def test_features_go_in_and_come_out(datasets, tmp_path):
    png, label = {"bytes": image("PNG"), "path": None}, datasets.ClassLabel(names=["cat", "dog"])
    features = {
        "frames": datasets.List(datasets.Image()),
        "grid": datasets.Array2D((2, 2), "int16"),
        "label": label,
        "objects": {"labels": datasets.List(label)},
        "photo": datasets.Image(),
        "sound": datasets.Audio(),
    }
    columns = {
        "frames": [[png, png], []],
        "grid": [[[1, 2], [3, 4]]] * 2,
        "label": [1, -1],
        "objects": [{"labels": [0, 1]}] * 2,
        "photo": [png | {"path": "a.png"}, png],
        "sound": [{"bytes": wav(1, 8000), "path": None}] * 2,
    }
    saved(datasets, tmp_path / "in.parquet", columns, features).write(tmp_path / "records")
    data = tfrtool.read(tmp_path / "records")
    first = next(data.numpy())
    shapes = {name: np.shape(first[name]) for name in ("frames", "grid", "photo", "sound")}
    assert shapes == {"frames": (2, 4, 6, 3), "grid": (2, 2), "photo": (4, 6, 3), "sound": (4,)}
    assert first["photo_path"] == b"a.png"

    data.write(tmp_path / "out.parquet")
    back = datasets.Dataset.from_parquet(os.fspath(tmp_path / "out.parquet"), cache_dir=os.fspath(tmp_path / "cache"))
    assert back.features == features
    assert [frame.size for frame in back.select_columns("frames")[0]["frames"]] == [(6, 4)] * 2
    assert pq.read_table(tmp_path / "out.parquet")["label"].to_pylist() == [1, -1]


def load(datasets, path):
    return datasets.Dataset.from_parquet(os.fspath(path), cache_dir=os.fspath(path.parent / "cache"))


def cases(datasets):
    """By name, a feature and its values in three rows."""
    List, Value, label = datasets.List, datasets.Value, datasets.ClassLabel(names=["cat", "dog"])
    png, named = {"bytes": image("PNG"), "path": None}, {"bytes": image("JPEG"), "path": "a.jpg"}
    mono, stereo = {"bytes": wav(1, 8000), "path": "a.wav"}, {"bytes": wav(2, 16000), "path": None}
    box, boxes = List(Value("float32"), length=4), [[1, 2, 3.5, 4], [5, 6, 7, 8]]
    by_field = [{"bbox": boxes[:count], "category": [1, 0][:count]} for count in (2, 0, 1)]
    by_object = [[{"bbox": boxes[at], "category": at} for at in range(count)] for count in (2, 0, 1)]
    return {
        "struct_of_lists": ({"bbox": List(box), "category": List(label)}, by_field),
        "list_of_structs": (List({"bbox": box, "category": label}), by_object),
        "open_boxes": ({"bbox": List(List(Value("float64"))), "category": List(label)}, by_field),
        "open_structs": (List({"bbox": List(Value("float64")), "category": label}), by_object),
        "large": (datasets.LargeList({"bbox": box, "category": label}), by_object),
        "no_objects": (List({"bbox": box, "category": label}), [[], [], []]),
        "null_list": (List({"bbox": box, "category": label}), [None, *by_object[1:]]),
        "null_struct": ({"bbox": List(box), "category": List(label)}, [None, *by_field[1:]]),
        "polygons": (
            List({"points": List(List(Value("float32")))}),
            [[{"points": [[1, 2], []]}], [], [{"points": []}]],
        ),
        "deep": (
            {"a": {"b": Value("bool"), "c": List({"d": Value("string")})}},
            [{"a": {"b": True, "c": [{"d": "é"}]}}] * 3,
        ),
        "crops": (List({"crop": datasets.Image(), "label": label}), [[{"crop": named, "label": 1}], [], None]),
        "images": (List(datasets.Image()), [[png, named], [], [png]]),
        "pair": (List(datasets.Image(), length=2), [[png, png]] * 3),
        "clips": (List(List(datasets.Image())), [[[png], []], [], [[named, png]]]),
        "image": (datasets.Image(), [named, None, png]),
        "grey": (datasets.Image(mode="L", decode=False), [png] * 3),
        "audio": (datasets.Audio(), [mono, None, mono]),
        "resampled": (datasets.Audio(sampling_rate=22050), [mono, stereo, mono]),
        "sounds": (List(datasets.Audio()), [[mono, stereo], [], [mono]]),
        "labels": (List(label), [[0, 1], [], [-1]]),
        "embedding": (List(Value("float16"), length=2), [[0.5, 1]] * 3),
        "grid": (datasets.Array2D((2, 4), "float32"), [boxes] * 3),
        "rows": (datasets.Array2D((None, 4), "float64"), [boxes, boxes[:1], boxes]),
        "text": (Value("large_string"), ["a", "", None]),
        "small": (Value("uint8"), [1, 2, None]),
    }


def test_a_round_trip_gives_equal_features_and_values(datasets, tmp_path):
    features = {name: feature for name, (feature, _) in cases(datasets).items()}
    columns = {name: values for name, (_, values) in cases(datasets).items()}
    saved(datasets, tmp_path / "in.parquet", columns, features).write(tmp_path / "records")
    tfrtool.read(tmp_path / "records").write(tmp_path / "out.parquet")
    tfrtool.read(tmp_path / "out.parquet").write(tmp_path / "again.parquet")
    original = load(datasets, tmp_path / "in.parquet")
    tfrtool.from_arrow(original.data.table).write(tmp_path / "arrow.parquet")
    for file in ("out", "again", "arrow"):
        back = load(datasets, tmp_path / f"{file}.parquet")
        assert sorted(back.features) == sorted(features)
        for name, feature in features.items():
            assert back.features[name] == feature, (file, name)
            assert back.data[name].to_pylist() == original.data[name].to_pylist(), (file, name)
    assert tfrtool.diff(tmp_path / "records", tmp_path / "out.parquet")["same"]
    assert tfrtool.read(tmp_path / "records").types() == tfrtool.read(tmp_path / "out.parquet").types()
    assert len(list(tfrtool.read(tmp_path / "records").numpy())) == 3


def test_columns_are_rebuilt_from_the_features_that_still_fit(datasets, tmp_path):
    feature, values = cases(datasets)["list_of_structs"]
    data = saved(datasets, tmp_path / "in.parquet", {"objects": values}, {"objects": feature})
    data.rename({"objects/category": "label"}).write(tmp_path / "out.parquet")
    back = load(datasets, tmp_path / "out.parquet")
    assert back.features["label"] == datasets.List(feature.feature["category"])
    assert back[2] == {"label": [0], "objects": [{"bbox": [1, 2, 3.5, 4]}]}

    shortened = data.map(lambda record: record | {"context": {"objects/category": [1]}})
    with pytest.raises(tfrtool.DataError, match=r"record 0.*share one list in their column, but their lengths differ"):
        shortened.write(tmp_path / "uneven.parquet")


def test_the_first_file_corrects_what_datasets_leaves_open(datasets, tmp_path):
    from PIL import Image

    Image.fromarray(np.full((2, 3), 1000, np.uint16)).save(depth := io.BytesIO(), "PNG")
    columns = {"depth": [{"bytes": depth.getvalue()}], "sound": [{"bytes": wav(2, 8000)}]}
    features = {"depth": datasets.Image(), "sound": datasets.Audio(sampling_rate=16000)}  # It resamples as it decodes.
    (record,) = saved(datasets, tmp_path / "in.parquet", columns, features).numpy()
    assert (record["depth"].max(), record["sound"].shape) == (1000, (4, 2))


@needs_module("duckdb")
def test_duckdb_reads_half_floats(tmp_path):
    import duckdb

    (tmp_path / "in.csv").write_text('x\n"[0.5,2]"\n')
    data = tfrtool.from_csv(tmp_path / "in.csv", types={"x": "float16"})
    data.write(tmp_path / "x.parquet")
    for table in ("data", f"'{tmp_path}/x.parquet'"):
        assert duckdb.sql(f"select x from {table}").fetchall() == [([0.5, 2.0],)]
