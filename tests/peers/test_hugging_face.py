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
    for name in ("frames", "label", "photo", "sound"):
        assert back.features[name] == features[name]
    assert back.features["objects/labels"] == features["objects"]["labels"]
    assert [frame.size for frame in back.select_columns("frames")[0]["frames"]] == [(6, 4)] * 2
    assert pq.read_table(tmp_path / "out.parquet")["label"].to_pylist() == [1, -1]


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
