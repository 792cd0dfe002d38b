"""The jobs that other tools do, each in the fastest way that we know. Run one as `python peers.py FUNCTION ARGUMENTS`.

A job writes its result to `out` in the current folder, or prints it. Then it prints its seconds, without imports.
This file does not import tfrtool, because tfx-bsl and TensorFlow Data Validation need an environment of their own.
"""

import csv
import json
import os
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, compress, cycle
from operator import itemgetter
from typing import Any

from measure import stopwatch
from workloads import TABULAR_FLOATS, TABULAR_INTEGERS, TABULAR_TEXTS, TOKEN_LISTS, random_picks

READ_BUFFER_BYTES = 8 << 20
os.environ["NO_GCE_CHECK"] = "true"  # Or Google's libraries ask the network whether this is a cloud machine.


def _tensorflow() -> Any:
    import tensorflow as tf

    tf.zeros(1)  # TensorFlow starts its runtime on first use, which is not part of a job.
    return tf


def _payloads(tf: Any, path: str) -> Iterator[bytes]:
    """TensorFlow 1's reader, which checks CRCs too. For a Python loop, it is faster than `TFRecordDataset`."""
    return tf.compat.v1.io.tf_record_iterator(path, "GZIP" if path.endswith(".gz") else None)


def _records(tf: Any, path: str) -> Any:
    return tf.data.TFRecordDataset(path, buffer_size=READ_BUFFER_BYTES)


def _mapped(tf: Any, data: Any, function: Any) -> Any:
    return data.map(function, num_parallel_calls=tf.data.AUTOTUNE)


def _parsed(tf: Any, batches: Any, spec: dict) -> Iterator[dict]:
    return _mapped(tf, batches, lambda payloads: tf.io.parse_example(payloads, spec)).prefetch(2).as_numpy_iterator()


def _token_spec(tf: Any) -> dict:
    return {name: tf.io.FixedLenFeature([128], tf.int64) for name in TOKEN_LISTS}


def tabular_batches(path: str, size: int) -> Iterator[dict]:
    tf = _tensorflow()
    kinds = [
        (TABULAR_FLOATS, tf.float32, float("nan")),
        (TABULAR_TEXTS, tf.string, ""),
        (TABULAR_INTEGERS, tf.int64, None),
    ]
    spec = {name: tf.io.FixedLenFeature([], dtype, default) for names, dtype, default in kinds for name in names}
    return _parsed(tf, _records(tf, path).batch(size), spec)


def _count(items: Any) -> int:
    return sum(1 for _ in items)


# Whole files


def tf_verify(path: str) -> None:
    tf = _tensorflow()
    with stopwatch():
        print(_count(_payloads(tf, path)))


def tf_shuffle(path: str) -> None:
    tf = _tensorflow()
    with stopwatch(), tf.io.TFRecordWriter("out") as output:
        held = [*_payloads(tf, path)]
        random.Random(1).shuffle(held)
        for payload in held:
            output.write(payload)


def tf_split(path: str) -> None:
    tf = _tensorflow()
    with stopwatch(), ExitStack() as files:
        shards = [files.enter_context(tf.io.TFRecordWriter(f"out-{number}")) for number in range(8)]
        for shard, payload in zip(cycle(shards), _payloads(tf, path), strict=False):
            shard.write(payload)


def tf_gzip(path: str) -> None:
    tf = _tensorflow()
    with stopwatch():
        tf.data.experimental.TFRecordWriter("out", "GZIP").write(_records(tf, path))


def tf_filter(path: str) -> None:
    """Keep the records whose label is 1. Parsing whole batches is much faster than `Dataset.filter`."""
    tf = _tensorflow()
    spec = {"label": tf.io.FixedLenFeature([], tf.int64)}

    def positives(payloads: Any) -> Any:
        return payloads[tf.io.parse_example(payloads, spec)["label"] == 1]

    with stopwatch():
        kept = _mapped(tf, _records(tf, path).batch(1024), positives)
        tf.data.experimental.TFRecordWriter("out").write(kept.unbatch())


# Other formats


def tf_csv(path: str) -> None:
    import pandas

    _tensorflow()
    with stopwatch(), open("out", "w") as output:
        for batch in tabular_batches(path, 8192):
            table = pandas.DataFrame(batch | {name: batch[name].astype(str) for name in TABULAR_TEXTS})
            table.to_csv(output, index=False, header=output.tell() == 0)


def tf_from_csv(path: str) -> None:
    tf = _tensorflow()
    floats, texts = set(TABULAR_FLOATS), set(TABULAR_TEXTS)
    with stopwatch(), open(path, newline="") as lines, tf.io.TFRecordWriter("out") as output:
        rows = csv.reader(lines)
        header = next(rows)
        for cells in rows:
            record = tf.train.Example()
            features = record.features.feature
            for name, text in compress(zip(header, cells, strict=True), cells):  # An empty cell is a missing feature.
                if name in texts:
                    features[name].bytes_list.value.append(text.encode())
                elif name in floats:
                    features[name].float_list.value.append(float(text))
                else:
                    features[name].int64_list.value.append(int(text))
            output.write(record.SerializeToString())


def tfrecord_json(path: str) -> None:
    from tfrecord.reader import tfrecord_loader

    def plain(value: Any) -> Any:
        return value.decode() if isinstance(value, bytes) else value.tolist()

    with stopwatch(), open("out", "w") as output:
        encoder = json.JSONEncoder(default=plain)
        output.writelines(f"{encoder.encode(record)}\n" for record in tfrecord_loader(path, index_path=None))


def bsl_parquet(path: str) -> None:
    from pyarrow.parquet import ParquetWriter
    from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

    tf = _tensorflow()
    with stopwatch():
        decode = ExamplesToRecordBatchDecoder().DecodeBatch
        batches = (
            decode(payloads.tolist()) for payloads in _records(tf, path).batch(8192).prefetch(2).as_numpy_iterator()
        )
        first = next(batches)
        with ParquetWriter("out", first.schema) as output:
            for batch in chain([first], batches):
                output.write_batch(batch)


def _exact_figures(feature: Any) -> dict[str, float]:
    """Return the exact statistics that TensorFlow Data Validation found for a feature, under tfrtool's key names."""
    if feature.HasField("string_stats"):
        texts = feature.string_stats
        return {"present": texts.common_stats.num_non_missing, "distinct": texts.unique}
    n = feature.num_stats
    return {"present": n.common_stats.num_non_missing, "min": n.min, "max": n.max, "mean": n.mean, "std": n.std_dev}


def tfdv_stats(path: str) -> None:
    from apache_beam.options.pipeline_options import PipelineOptions
    from tensorflow_data_validation import generate_statistics_from_tfrecord

    in_this_process = PipelineOptions([], runner="FnApiRunner")  # Beam's default runner would download a program.
    with stopwatch():
        (found,) = generate_statistics_from_tfrecord(path, pipeline_options=in_this_process).datasets
    with open("out", "w") as output:
        json.dump({feature.path.step[0]: _exact_figures(feature) for feature in found.features}, output)


def to_array_record(source: str, target: str, options: str = "group_size:1") -> None:
    from array_record.python.array_record_module import ArrayRecordWriter

    tf = _tensorflow()
    with stopwatch():
        writer = ArrayRecordWriter(target, options)
        for batch in tf.data.TFRecordDataset(source).batch(1024).as_numpy_iterator():
            for payload in batch:
                writer.write(payload)
        writer.close()


def from_array_record(source: str, target: str) -> None:
    from array_record.python.array_record_module import ArrayRecordReader

    tf = _tensorflow()
    with stopwatch(), tf.io.TFRecordWriter(target) as writer:
        reader = ArrayRecordReader(source)
        count = reader.num_records()
        for start in range(0, count, 16384):
            for payload in reader.read(start, min(count, start + 16384)):
                writer.write(payload)


def read_parquet(path: str) -> None:
    """Have Arrow read every column of a file, and do nothing with them."""
    from pyarrow.parquet import ParquetFile

    with stopwatch():
        _count(ParquetFile(path).iter_batches(1024, use_threads=False))


def read_tar(path: str) -> None:
    import webdataset

    with stopwatch():
        print(_count(webdataset.WebDataset(path, shardshuffle=False).decode()))


# Training. scripts.py has tfrtool's side of each, under the same name.


def tf_numpy_batches(path: str) -> None:
    _tensorflow()
    with stopwatch():
        _count(tabular_batches(path, 1024))


def _for_random_access(path: str) -> Any:
    from array_record.python.array_record_module import ArrayRecordReader

    return ArrayRecordReader(path, options="readahead_buffer_size:0")


def one_by_one(path: str) -> None:
    """Fetch random records from an ArrayRecord file, and make a dict of arrays of each."""
    import array_record.python.array_record_module  # noqa: F401
    import numpy as np

    parse, picks = _tensorflow().train.Example.FromString, random_picks()
    with stopwatch():
        file = _for_random_access(path)
        for pick in picks:
            (payload,) = file.read([pick])
            lists = parse(payload).features.feature
            _ = {name: np.array(lists[name].int64_list.value) for name in TOKEN_LISTS}


def random_batches(path: str) -> None:
    import array_record.python.array_record_module  # noqa: F401

    tf, picks = _tensorflow(), random_picks()
    with stopwatch():
        file, spec = _for_random_access(path), _token_spec(tf)
        for start in range(0, len(picks), 256):
            tensors = tf.io.parse_example(file.read(picks[start : start + 256]), spec)
            _ = [tensor.numpy() for tensor in tensors.values()]


def token_batches(path: str) -> None:
    tf = _tensorflow()
    with stopwatch():
        _count(_parsed(tf, _records(tf, path).shuffle(10_000).batch(256), _token_spec(tf)))


def steps(folder: str) -> None:
    """Batch the steps of all episodes, with their images decoded."""
    from tensorflow_datasets import ReadConfig, builder_from_directory
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True  # Or TFDS looks for the data set in its cloud bucket.
    tf = _tensorflow()
    with stopwatch():
        # TFDS would keep a small data set in memory, which does not help a single pass.
        episodes = builder_from_directory(folder).as_dataset("train", read_config=ReadConfig(try_autocache=False))
        flat = episodes.interleave(itemgetter("steps"), cycle_length=2, num_parallel_calls=tf.data.AUTOTUNE)
        _count(flat.batch(256).prefetch(2).as_numpy_iterator())


def photos(path: str) -> None:
    """Batch decoded photos. TensorFlow approximates by default, so this asks for exact decoding, like ours."""
    tf = _tensorflow()

    def pixels(payload: Any) -> Any:
        (jpeg,) = tf.io.parse_single_example(payload, {"image/encoded": tf.io.FixedLenFeature([], tf.string)}).values()
        return tf.io.decode_jpeg(jpeg, dct_method="INTEGER_ACCURATE")

    with stopwatch():
        _count(_mapped(tf, tf.data.TFRecordDataset(path), pixels).batch(32).prefetch(2).as_numpy_iterator())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
