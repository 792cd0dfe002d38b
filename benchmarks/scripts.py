"""Python functions that benchmark jobs run, most as `python scripts.py FUNCTION ARGUMENTS`.

A function that times itself prints the seconds that its work took, not counting imports.
"""

import json
import os
import runpy
import sys
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any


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
    import_module("tfrtool.features.dense")
    started = time.perf_counter()
    count = sum(len(batch["id"]) for batch in our_batches(path))
    print(count, time.perf_counter() - started)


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
