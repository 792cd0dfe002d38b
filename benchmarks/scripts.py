"""Python functions that benchmark jobs run, most as `python scripts.py FUNCTION ARGUMENTS`.

A function that times itself prints the seconds that its work took, not counting imports.
"""

import json
import os
import random
import runpy
import sys
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

TOKEN_LISTS = ("input_ids", "input_mask", "segment_ids")


def spin(record: dict) -> dict:
    """A slow function for `--map`: it spends about 0.2 ms in pure Python on each record."""
    return record | {"sum": sum(number * number for number in range(5000))}


def our_batches(path: str) -> Iterator[dict]:
    import tfrtool

    spec = {f"num_{c}": tfrtool.Feature("float", default=float("nan")) for c in range(13)}
    spec |= {f"cat_{c}": tfrtool.Feature("bytes", default="") for c in range(26)}
    spec |= {name: tfrtool.Feature("int64") for name in ("id", "label")}
    return tfrtool.read(path).batch(1024).numpy(spec)


def numpy_batches(path: str) -> None:
    import_module("tfrtool.types.arrays")
    started = time.perf_counter()
    count = sum(len(batch["id"]) for batch in our_batches(path))
    print(count, time.perf_counter() - started)


def make_actions(folder: str) -> None:
    """Write 40,000 episodes with a (steps, 7) array as floats and as raw bytes, and then a file of their types."""
    import numpy as np

    import tfrtool

    generator = np.random.default_rng(0)
    with tfrtool.Writer(f"{folder}/actions.tfrecord") as writer:
        for steps in generator.integers(20, 80, 40_000):
            action = generator.standard_normal((steps, 7), np.float32)
            writer.write({"action": action.ravel(), "raw": [step.tobytes() for step in action]})
    raw = {"dtype": "float32", "encoding": "raw", "shape": [7], "repeated": True}
    features = {"action": {"dtype": "float32", "shape": [None, 7]}, "raw": raw}
    Path(folder, "actions.json").write_text(json.dumps({"version": 2, "features": features}))


def make_awkward(name: str, folder: str) -> None:
    """Make one of the inputs of memory.py."""
    import memory

    memory.input_path(name, Path(folder), memory.HERE)


def read_parquet(path: str) -> None:
    """Have Arrow read every column of a file, and do nothing with them."""
    import pyarrow.parquet as pq

    for _ in pq.ParquetFile(path).iter_batches(1024, use_threads=False):
        pass


def token_source(folder: str) -> Any:
    import tfrtool

    return tfrtool.open(f"{folder}/tokens.tfrecord", spec=dict.fromkeys(TOKEN_LISTS, tfrtool.Feature("int64", [128])))


def random_picks() -> list[int]:
    """The record numbers that the peers' training.py fetches."""
    return random.Random(0).choices(range(200_000), k=51_200)


def one_by_one(folder: str) -> None:
    import_module("tfrtool.api.record_source")
    picks, started = random_picks(), time.perf_counter()
    source = token_source(folder)
    for index in picks:
        source[index]
    print(time.perf_counter() - started)


def random_batches(folder: str) -> None:
    import_module("tfrtool.api.record_source")
    picks, started = random_picks(), time.perf_counter()
    source = token_source(folder)
    for start in range(0, len(picks), 256):
        source.batch(picks[start : start + 256])
    print(time.perf_counter() - started)


def _time_loader(path: str, batch_size: int, spec: dict | None, explode: str = "", shuffle: int = 0) -> None:
    import tfrtool

    for module in ["tfrtool.loader", "tfrtool.types.arrays", "tfrtool.types.sidecars", "tfrtool.api.sources"]:
        import_module(module)
    if not shuffle:  # The jobs that decode images. Both libraries finish loading on first use.
        _ = import_module("imagecodecs").jpeg8_decode, import_module("PIL.Image").preinit()
    started = time.perf_counter()
    data = tfrtool.read(path).explode(explode) if explode else tfrtool.read(path)
    for _ in tfrtool.Loader(data, batch_size, spec, shuffle, drop_remainder=False):
        pass
    print(time.perf_counter() - started)


def token_batches(folder: str) -> None:
    spec = {name: {"kind": "int64", "shape": [128]} for name in TOKEN_LISTS}
    _time_loader(f"{folder}/tokens.tfrecord", 256, spec, shuffle=10_000)


def steps(folder: str) -> None:
    _time_loader(f"{folder}/episodes:train", 256, None, explode="steps")


def photos(folder: str) -> None:
    spec = {"image/encoded": {"kind": "uint8", "shape": [480, 640, 3], "encoding": "image"}}
    _time_loader(f"{folder}/photos.tfrecord", 32, spec)


def to_array_record(source: str, target: str) -> None:
    import tensorflow as tf
    from array_record.python.array_record_module import ArrayRecordWriter

    started = time.perf_counter()
    writer = ArrayRecordWriter(target, "group_size:1")
    for batch in tf.data.TFRecordDataset(source).batch(1024).as_numpy_iterator():
        for payload in batch:
            writer.write(payload)
    writer.close()
    print(time.perf_counter() - started)


def from_array_record(source: str, target: str) -> None:
    import tensorflow as tf
    from array_record.python.array_record_module import ArrayRecordReader

    started = time.perf_counter()
    reader = ArrayRecordReader(source)
    count = reader.num_records()
    with tf.io.TFRecordWriter(target) as writer:
        for start in range(0, count, 16384):
            for payload in reader.read(start, min(count, start + 16384)):
                writer.write(payload)
    print(time.perf_counter() - started)


def peers() -> Any:
    sys.path.append(os.environ["PEERS_FOLDER"])
    return import_module("peers")


def training_peer(job: str, folder: str) -> None:
    """Run a job of the peers' training.py, which prints its time, with TFDS's search for a cloud bucket turned off."""
    os.environ["NO_GCE_CHECK"] = "true"
    import_module("tensorflow_datasets.core.utils.gcs_utils")._is_gcs_disabled = True
    sys.argv[1:] = [job, folder]
    runpy.run_path(os.path.join(os.environ["PEERS_FOLDER"], "training.py"), run_name="__main__")


def tars(function: str, *arguments: str) -> None:
    """Run a function of tars.py, which has the WebDataset workloads."""
    getattr(import_module("tars"), function)(*arguments)


def messages(function: str, *arguments: str) -> None:
    """Run a function of messages.py, which has the workloads of `--flatten-proto`."""
    getattr(import_module("messages"), function)(*arguments)


def _figures(feature: Any) -> dict[str, float]:
    """Return the exact statistics that TensorFlow Data Validation found for a feature, under tfrtool's key names."""
    if feature.HasField("string_stats"):
        texts = feature.string_stats
        return {"present": texts.common_stats.num_non_missing, "distinct": texts.unique}
    n = feature.num_stats
    return {"present": n.common_stats.num_non_missing, "min": n.min, "max": n.max, "mean": n.mean, "std": n.std_dev}


def peer(name: str, job: str, source: str) -> None:
    """Run another tool's version of a job from peers.py, print its time, and save its return value in `result`."""
    for module in peers().IMPORTS[name]:
        import_module(module)
    started = time.perf_counter()
    result = getattr(peers(), f"{name}_{job}")(source, "out")
    print(time.perf_counter() - started)
    if job == "stats":
        result = {feature.path.step[0]: _figures(feature) for feature in result.datasets[0].features}
    Path("result").write_text(json.dumps(result))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
