"""Records in cases/tfdv.json what TensorFlow Data Validation (TFDV) says about some awkward data sets.

    python make_tfdv.py PATH_OF_TFRTOOL

Run it with a Python that has tensorflow-data-validation. TFDV needs older libraries than tfrtool, so tfrtool runs as a
program from another environment.
"""

import base64
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import apache_beam as beam
import tensorflow as tf
import tensorflow_data_validation as tfdv
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.public import tfxio

NAN, INF = float("nan"), float("inf")

# Each data set gives each feature's values in each record. None is a feature of no kind, a type is an empty list of
# that kind, and ... leaves the feature out. A name that starts with "steps/" is a feature list.
DATA = {
    "plain": {"n": [[1], [2], [3]], "x": [[0.5, 1.5]] * 3, "word": [[b"a"], [b"b", b"c"], ...]},
    "long values": {
        "over": [[b"a" * 1025], [b"short"]],
        "at": [[b"a" * 1024], [b"short"]],
        "binary": [[b"\xff" * 2000], [b"short"]],
        "accents": [["é".encode() * 600], [b"short"]],
    },
    "odd text": {
        "binary": [[b"\xff\xfe"], [b"text"]],
        "escapes": [[b'"\\\n\0'], ["é\u2028\x85".encode()]],
        "empty": [[b""], [b"a"]],
        "é\u2028 a.b/(c)": [[1], [2]],
    },
    "numbers as text": {"whole": [[b"1"], [b"-2"]], "real": [[b"1.5"], [b"nan"]], "truth": [[b"true"], [b"false"]]},
    "odd numbers": {"x": [[NAN], [INF], [-INF]], "n": [[2**63 - 1], [-(2**63)], [0]], "bit": [[0], [1], [1]]},
    "empty lists": {"always": [int, int], "sometimes": [float, [1.0]], "text": [bytes, bytes], "rare": [..., int]},
    "no kind": {"never": [None, None], "sometimes": [None, [1]], "rare": [..., None], "n": [[1], [2]]},
    "sequences": {"n": [[1], [2]], "steps/x": [[[1.0], [2.0]], [[3.0]]], "steps/word": [[[b"a", b"b"]], ...]},
    "fixed steps": {"steps/n": [[[1, 2, 3], [4, 5, 6]]] * 2, "steps/one": [[[1]]] * 2},
    "no steps": {"steps/sometimes": [[[1], [2]], []], "steps/rare": [[[1], [2]], ...], "steps/never": [[], []]},
    "steps of no kind": {
        "steps/some": [[[1], None], [[2], [3]]],
        "steps/one record": [[[1], [2]], [None, None, None]],
        "steps/all": [[None], [None, None]],
    },
    "empty steps": {"steps/some": [[[1], int], [[2]]], "steps/all": [[bytes], [bytes, bytes]]},
    "long steps": {"steps/text": [[[b"a" * 1100], [b"b"]], [[b"\xff"]]], "text": [[b"c"], None]},
    "some without lists": {"n": [[1], [2]], "steps/n": [[[1]], ...]},
    "rare and of no kind": {"steps/n": [[[1]], [[2]]], "steps/rare": [[], ...]},
    "enough for bounds": {
        "label": [[at % 3] for at in range(60)],
        "score": [[at / 70] for at in range(60)],
        "huge": [[(-1) ** at * 1e30] for at in range(60)],
        "word": [[(b"yes", "né".encode())[at % 2]] for at in range(60)],
        "long": [[(b"yes", b"a" * 1100)[at % 2]] for at in range(60)],
        "tokens": [[7] * (at % 5) or int for at in range(60)],
        "often": [[1.0] if at % 6 else None for at in range(60)],
    },
    "enough steps for bounds": {
        "steps/label": [[[at % 2]] * (at % 7) for at in range(60)],
        "steps/word": [[[(b"a", b"b")[at % 2]], None] if at % 9 else ... for at in range(60)],
    },
}
DATA["long values, with sketches"] = DATA["long values"]  # TFDV then puts a placeholder in the domain.


def feature(values):
    if values is None:
        return tf.train.Feature()
    kind = values if isinstance(values, type) else type(values[0])
    field = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[kind]
    return tf.train.Feature(**{field: {"value": [] if values is kind else values}})


def write(path, columns):
    with tf.io.TFRecordWriter(str(path), "GZIP") as writer:
        for row in zip(*columns.values(), strict=True):
            record = tf.train.SequenceExample()  # Without feature lists, it has the encoding of an Example.
            for name, values in zip(columns, row, strict=True):
                if values is ...:
                    continue
                if name.startswith("steps/"):
                    steps = tf.train.FeatureList(feature=map(feature, values))
                    record.feature_lists.feature_list[name].CopyFrom(steps)
                else:
                    record.context.feature[name].CopyFrom(feature(values))
            writer.write(record.SerializeToString(deterministic=True))


def statistics(path, is_sequence, use_sketches=False):
    reader = tfxio.TFSequenceExampleRecord if is_sequence else tfxio.TFExampleRecord
    with tempfile.TemporaryDirectory() as folder:
        with beam.Pipeline() as pipeline:
            batches = pipeline | reader(str(path), telemetry_descriptors=["tfrtool"]).BeamSource()
            options = tfdv.StatsOptions(use_sketch_based_topk_uniques=use_sketches)
            batches | tfdv.GenerateStatistics(options) | tfdv.WriteStatisticsToTFRecord(f"{folder}/stats")
        return tfdv.load_statistics(f"{folder}/stats")


def anomalies(stats, pbtxt):
    found = tfdv.validate_statistics(stats, text_format.Parse(pbtxt, schema_pb2.Schema()))
    return {name: anomaly.description for name, anomaly in sorted(found.anomaly_info.items())}


def answers(path, stats, tfrtool):
    """The schema that TFDV infers and those that tfrtool writes, each with the anomalies that TFDV finds under it."""
    schemas = {"inferred": text_format.MessageToString(tfdv.infer_schema(stats))}
    for name, options in (("written", []), ("written with bounds", ["--bounds"])):
        command = [tfrtool, "schema", path, "--format", "pbtxt", *options]
        schemas[name] = subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout
    return {name: {"pbtxt": text, "anomalies": anomalies(stats, text)} for name, text in schemas.items()}


def main(tfrtool):
    cases = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, columns in DATA.items():
            write(path := Path(folder, "data.gz"), columns)
            stats = statistics(path, any(title.startswith("steps/") for title in columns), "sketches" in name)
            cases[name] = {"file": base64.b64encode(path.read_bytes()).decode(), **answers(path, stats, tfrtool)}
    (Path(__file__).parent / "cases" / "tfdv.json").write_text(json.dumps(cases, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
