"""Schemas and data, each with the verdict of TensorFlow Data Validation (TFDV) 1.16.1.

peers/check_tfdv.py confirms these verdicts with TFDV itself, and checks/test_tfdv_verdicts.py holds tfrtool to them.
"""

from typing import NamedTuple

import tfrtool

NAN, INF = float("nan"), float("inf")


def column(*runs):
    """Records with the feature `x`, from pairs of a value and its number of records. None leaves the feature out."""
    return [{"n": 1} if value is None else {"n": 1, "x": value} for value, count in runs for _ in range(count)]


DATA = {
    "training": [{"n": 1, "label": 0}, {"n": 2, "label": 1}],
    "serving": [{"n": 1}, {"n": 2}],
    "abc": column(("a", 50), ("b", 30), ("c", 20)),
    "abd": column(("a", 35), ("b", 40), ("d", 5)),
    "ab": column(("a", 50), ("b", 50)),
    "mostly": column(("a", 90), (None, 10)),
    "none": column((None, 10)),
    "lists": column((["a"], 30), (["a", "b", "b", "b"], 10)),
    "other lists": column((["b"], 30), (["a", "a", "c"], 10)),
    "bits": column((0, 70), (1, 30)),
    "even bits": column((0, 50), (1, 50)),
    "digits": column(*((digit, 10 + digit) for digit in range(10))),
    "high digits": column(*((digit, 30 - 2 * digit) for digit in range(3, 13))),
    "fives": column((5, 20)),
    "sixes": column((6, 20)),
    "floats": column(*((i / 2000, 1) for i in range(2000))),
    "squares": column(*((1.2 * (i / 1500) ** 2, 1) for i in range(1500))),
    "few floats": column(*((i / 7, 1) for i in range(12))),
    "few squares": column(*((i * i / 50, 1) for i in range(9))),
    "nans": column(*((i / 80, 1) for i in range(80)), (NAN, 20)),
    "infinities": column(*((i / 80, 1) for i in range(80)), (INF, 20)),
    "words": column(*((f"w{i}", 1 + 40 // (i + 1)) for i in range(60))),
    "other words": column(*((f"w{59 - i}", 1 + 40 // (i + 1)) for i in range(60))),
}


class Case(NamedTuple):
    """`failing` has the features for which TFDV finds an anomaly. "" stands for the data set as a whole."""

    schema: str
    data: str
    failing: set[str]
    environment: str | None = None
    against: str | None = None
    differs: str = ""  # If tfrtool gives the opposite verdict on purpose, the reason.


def with_x(fields, more=""):
    return f"feature {{ name: 'n' type: INT }} feature {{ name: 'x' {fields} }} {more}"


def with_label(fields):
    label = f"feature {{ name: 'label' type: INT presence {{ min_fraction: 1 min_count: 1 }} {fields} }}"
    return f"feature {{ name: 'n' type: INT }} {label} default_environment: ['TRAINING', 'SERVING']"


def limited(type_, measure, threshold, comparator="drift_comparator"):
    return with_x(f"type: {type_} {comparator} {{ {measure} {{ threshold: {threshold} }} }}")


def counted(limit, comparator="num_examples_drift_comparator"):
    return with_x("type: BYTES", f"dataset_constraints {{ {comparator} {{ {limit} }} }}")


OK, X, LABEL, WHOLE = set(), {"x"}, {"label"}, {""}
NOT_SERVED, ONLY_TRAINED = with_label("not_in_environment: 'SERVING'"), with_label("in_environment: 'TRAINING'")
NORM, DIVERGENCE = "infinity_norm", "jensen_shannon_divergence"
CATEGORICAL = "INT int_domain { is_categorical: true }"
AB = "string_domain { value: ['a', 'b'] }"

CASES = [
    Case(NOT_SERVED, "training", OK),
    Case(NOT_SERVED, "serving", LABEL),
    Case(NOT_SERVED, "training", OK, "TRAINING"),
    Case(NOT_SERVED, "serving", LABEL, "TRAINING"),
    Case(NOT_SERVED, "training", LABEL, "SERVING"),
    Case(NOT_SERVED, "serving", OK, "SERVING"),
    Case(ONLY_TRAINED, "serving", LABEL, "SERVING"),
    Case(ONLY_TRAINED, "training", OK, "SERVING"),
    Case(with_label("in_environment: 'SERVING' not_in_environment: 'SERVING'"), "serving", LABEL, "SERVING"),
    Case(with_label("in_environment: 'SERVING' not_in_environment: 'SERVING'"), "training", OK, "SERVING"),
    Case(with_label("deprecated: true not_in_environment: 'SERVING'"), "training", OK, "SERVING"),
    Case(with_label("lifecycle_stage: PLANNED"), "serving", OK),
    Case(with_label("lifecycle_stage: BETA"), "serving", LABEL),
    Case("feature { name: 'n' type: INT }", "training", LABEL),
    Case(with_x("type: INT"), "abc", X),
    Case(with_x("type: FLOAT"), "bits", X),
    Case(with_x("type: INT"), "few floats", X),
    Case(with_x("type: BYTES presence { min_fraction: 0.9 }"), "mostly", OK),
    Case(with_x("type: BYTES presence { min_fraction: 0.91 }"), "mostly", X),
    Case(with_x("type: BYTES presence { min_count: 90 }"), "mostly", OK),
    Case(with_x("type: BYTES presence { min_count: 91 }"), "mostly", X),
    Case(with_x("type: BYTES presence { min_count: 1 }"), "none", X),
    Case(with_x("type: BYTES presence { min_fraction: 0.5 }"), "none", X),
    Case(with_x("type: BYTES"), "none", OK),
    Case(with_x("type: BYTES shape { dim { size: 1 } }"), "mostly", X),
    Case(with_x("type: BYTES shape { dim { size: 1 } }"), "abc", OK),
    Case(with_x("type: BYTES value_count { min: 1 max: 4 }"), "lists", OK),
    Case(with_x("type: BYTES value_count { min: 1 max: 3 }"), "lists", X),
    Case(with_x("type: BYTES value_count { min: 2 }"), "lists", X),
    Case(with_x(f"type: BYTES {AB}"), "ab", OK),
    Case(with_x(f"type: BYTES {AB}"), "abc", X),
    Case(with_x(f"type: BYTES {AB} distribution_constraints {{ min_domain_mass: 0.79 }}"), "abc", OK),
    Case(with_x(f"type: BYTES {AB} distribution_constraints {{ min_domain_mass: 0.81 }}"), "abc", X),
    Case(with_x("type: INT int_domain { min: 0 max: 9 }"), "digits", OK),
    Case(with_x("type: INT int_domain { min: 1 }"), "digits", X),
    Case(with_x("type: INT int_domain { max: 8 }"), "digits", X),
    Case(with_x("type: INT bool_domain {}"), "bits", OK),
    Case(with_x("type: INT bool_domain {}"), "digits", OK, differs="TFDV takes 0 to 9 for categories"),
    Case(with_x("type: FLOAT float_domain { min: 0 max: 1 }"), "nans", OK),
    Case(with_x("type: FLOAT float_domain { max: 0.5 }"), "nans", X),
    Case(with_x("type: FLOAT float_domain { disallow_nan: true }"), "nans", X),
    Case(with_x("type: FLOAT float_domain { disallow_nan: true }"), "infinities", OK),
    Case(with_x("type: FLOAT float_domain { disallow_inf: true }"), "infinities", X),
    Case(with_x("type: BYTES unique_constraints { min: 3 max: 3 }"), "abc", OK),
    Case(with_x("type: BYTES unique_constraints { max: 2 }"), "abc", X),
    Case(with_x("type: BYTES", "dataset_constraints { min_examples_count: 100 max_examples_count: 100 }"), "abc", OK),
    Case(with_x("type: BYTES", "dataset_constraints { min_examples_count: 101 }"), "abc", WHOLE),
    Case(counted("min_fraction_threshold: 0.8"), "abd", OK, against="abc"),
    Case(counted("min_fraction_threshold: 0.81"), "abd", WHOLE, against="abc"),
    Case(counted("max_fraction_threshold: 1.25"), "abc", OK, against="abd"),
    Case(counted("max_fraction_threshold: 1.24", "num_examples_version_comparator"), "abc", WHOLE, against="abd"),
    Case(limited("BYTES", NORM, 0.19, "skew_comparator"), "abd", X, against="abc"),
    Case(limited("BYTES", NORM, 0.21, "skew_comparator"), "abd", OK, against="abc"),
    Case(limited("BYTES", NORM, 0), "abc", OK, against="abc"),
    Case(limited("BYTES", NORM, 0.5), "abc", X, against="none"),
    Case(limited("BYTES", NORM, 0.5), "none", OK, against="none"),
    Case(limited("BYTES", NORM, 0.5), "none", OK, against="abc", differs="the feature has vanished"),
    Case(limited("BYTES", NORM, 0.5), "abc", OK, differs="there is nothing to compare with"),
    Case(limited("INT", NORM, 0.1), "bits", OK, against="even bits", differs="TFDV skips numbers"),
    Case(limited("FLOAT", DIVERGENCE, 0.1), "nans", X, against="nans", differs="TFDV finds drift in equal data"),
    Case(limited("FLOAT", DIVERGENCE, 0.1), "nans", OK, against="floats", differs="TFDV loses the new NaNs"),
]

# A type, a measure, the newer and the older data, and the distance that TFDV measures.
DISTANCES = [
    ("BYTES", NORM, "abd", "abc", 0.2),
    ("BYTES", NORM, "mostly", "ab", 0.5),
    ("BYTES", NORM, "lists", "other lists", 0.238095),
    ("BYTES", NORM, "words", "other words", 0.183486),
    (CATEGORICAL, NORM, "digits", "high digits", 0.082759),
    ("INT bool_domain {}", NORM, "bits", "even bits", 0.2),
    ("BYTES", "normalized_abs_difference", "abd", "abc", 0.111111),
    ("BYTES", DIVERGENCE, "abd", "abc", 0.15098),
    ("BYTES", DIVERGENCE, "lists", "other lists", 0.108184),
    ("BYTES", DIVERGENCE, "words", "other words", 0.442112),
    (CATEGORICAL, DIVERGENCE, "digits", "high digits", 0.212556),
    ("INT", DIVERGENCE, "bits", "even bits", 0.030345),
    ("INT", DIVERGENCE, "digits", "high digits", 0.23893),
    ("INT", DIVERGENCE, "digits", "bits", 0.93824),
    ("INT", DIVERGENCE, "fives", "fives", 0),
    ("INT", DIVERGENCE, "fives", "sixes", 1),
    ("INT", DIVERGENCE, "fives", "digits", 1),
    ("FLOAT", DIVERGENCE, "floats", "squares", 0.106546),
    ("FLOAT", DIVERGENCE, "few floats", "few squares", 0.267656),
    ("FLOAT", DIVERGENCE, "infinities", "floats", 0.113144),
]


def write_data(folder):
    for name, records in DATA.items():
        with tfrtool.Writer(folder / name) as writer:
            for record in records:
                writer.write(record)


def verdict(schema_path, data, environment=None, against=None):
    """Return the features that tfrtool fails, and the distances that it measures."""
    report = tfrtool.verify(data, schema=schema_path, environment=environment, against=against)
    distances = [row.value for row in report.checks if row.name.startswith(("drift_comparator", "skew_comparator"))]
    return {row.feature or "" for row in report.checks if not row.ok}, distances
