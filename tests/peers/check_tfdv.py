"""Compares the verdicts of `verify` with those of the real TensorFlow Data Validation (TFDV).

Usage: python check_tfdv.py TFDV_PYTHON [CORPUS], as `make test-tfdv` runs it. TFDV needs an older Python and protobuf,
so it has another environment, in which this script runs itself. It also confirms the verdicts in tfdv_cases.py.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

TOLERANCE = 0.002  # TFDV's quantiles are estimates.
# Each is a schema in the corpus, and data to check against it.
FOUND = [
    ("tfx/taxi/schema.pbtxt", "tfx/taxi/data_tfrecord-00000-of-00012.gz"),
    ("tfx/taxi/schema.pbtxt", "tfx/taxi/data_tfrecord-00001-of-00012.gz"),
    ("tfx/penguin/schema.pbtxt", "tfx/penguin/data_tfrecord-00000-of-00001.gz"),
    ("tfx/sequence/schema.pbtxt", "tfx/sequence/data_tfrecord_eval.gz"),
    ("tensorflow-recorder/schema.pbtxt", "tensorflow-recorder/validation-00000-of-00001.tfrecord.gz"),
    ("spotify-tensorflow/_inferred_schema.pb", "spotify-tensorflow/part-00000-of-00003.tfrecords"),
]
# This schema has a single `value_count` on a feature list, as older releases of TFDV wrote it. tfrtool accepts that.
OUTDATED = "tfx/sequence/schema.pbtxt"


def tfdv_verdict(schema_path, data, environment, against):
    """Return the features for which TFDV finds an anomaly, and the distances that it measures."""
    import tensorflow as tf
    import tensorflow_data_validation as tfdv
    from tensorflow_data_validation.statistics.stats_impl import generate_statistics_in_memory
    from tensorflow_metadata.proto.v0.schema_pb2 import Schema
    from tfx_bsl.coders import example_coder, sequence_example_coder

    is_binary = schema_path.endswith(".pb")
    schema = Schema.FromString(Path(schema_path).read_bytes()) if is_binary else tfdv.load_schema_text(schema_path)

    def statistics(path):
        records = list(tf.compat.v1.io.tf_record_iterator(path, "GZIP" if path.endswith(".gz") else ""))
        decoder = example_coder.ExamplesToRecordBatchDecoder()
        if any(feature.name == "##SEQUENCE##" for feature in schema.feature):
            decoder = sequence_example_coder.SequenceExamplesToRecordBatchDecoder("##SEQUENCE##")
        return generate_statistics_in_memory(decoder.DecodeBatch(records), tfdv.StatsOptions(schema=schema))

    old = statistics(against) if against else None
    found = tfdv.validate_statistics(statistics(data), schema, environment, old, old)
    if old and schema.dataset_constraints.HasField("num_examples_version_comparator"):  # Only this function takes it.
        validate = tfdv.api.validation_api.validate_statistics_internal
        found = validate(statistics(data), schema, previous_version_statistics=old)
    failing = [*found.anomaly_info, *([""] if found.HasField("dataset_anomaly_info") else [])]
    return failing, [own.value for info in found.drift_skew_info for own in info.drift_measurements]


def corpus_jobs(corpus, scratch):
    """Yield the corpus's schemas with their data, and then a threshold on each feature of two shards."""
    import tfrtool

    for schema, data in FOUND:
        yield str(corpus / schema), str(corpus / data), None, None
    new, old = (str(corpus / data) for _, data in FOUND[:2])
    comparator = "drift_comparator { jensen_shannon_divergence { threshold: 0.01 } }"
    text = tfrtool.schema([new, old], format="pbtxt").replace("  type:", f"  {comparator} type:")
    (scratch / "taxi.pbtxt").write_text(text)
    yield str(scratch / "taxi.pbtxt"), new, None, old


def main(tfdv_python, corpus=None):
    sys.path.insert(0, str(Path(__file__).parent.parent))
    import tfdv_cases as cases

    measured = [
        cases.Case(cases.limited(type_, measure, 1), new, cases.OK, against=old)
        for type_, measure, new, old, _ in cases.DISTANCES
    ]
    table = [*cases.CASES, *measured]
    with tempfile.TemporaryDirectory() as folder:
        scratch, jobs = Path(folder), []
        cases.write_data(scratch)
        for number, case in enumerate(table):
            (schema := scratch / f"{number}.pbtxt").write_text(case.schema)
            against = case.against and str(scratch / case.against)
            jobs.append((str(schema), str(scratch / case.data), case.environment, against))
        jobs += corpus_jobs(Path(corpus), scratch) if corpus else []
        command = [tfdv_python, __file__, "--in-tfdv"]
        done = subprocess.run(command, input=json.dumps(jobs), stdout=subprocess.PIPE, text=True, check=True)
        theirs, ours = json.loads(done.stdout), [cases.verdict(*job) for job in jobs]
    faults, on_purpose = [], 0
    for number, (job, (failing, distances), (own_failing, own_distances)) in enumerate(
        zip(jobs, theirs, ours, strict=True)
    ):
        case = table[number] if number < len(table) else None
        if case and set(failing) != case.failing:
            faults.append(f"{case}: TFDV fails {failing}, which is not what the table says")
        differs = bool(case.differs) if case else job[0].endswith(OUTDATED)
        on_purpose += differs
        if (set(failing) != own_failing) != differs:
            faults.append(f"{case or job}: TFDV fails {failing}, and tfrtool {sorted(own_failing)}")
        if not differs:
            pairs = zip(sorted(distances), sorted(own for own in own_distances if own is not None), strict=False)
            if any(abs(own - distance) > TOLERANCE for distance, own in pairs):
                faults.append(f"{case or job}: TFDV measures {distances}, and tfrtool {own_distances}")
    for row, (_, distances) in zip(cases.DISTANCES, theirs[len(cases.CASES) :], strict=False):
        if [round(distance, 6) for distance in distances] != [row[-1]]:
            faults.append(f"{row}: TFDV measures {distances}, which is not what the table says")
    print(*faults, f"{len(jobs)} cases: {on_purpose} differ on purpose, and {len(faults)} faults were found", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    if sys.argv[1] == "--in-tfdv":
        print(json.dumps([tfdv_verdict(*job) for job in json.load(sys.stdin)]))
    else:
        sys.exit(main(*sys.argv[1:]))
