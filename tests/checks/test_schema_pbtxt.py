"""Which constraints of a TensorFlow Metadata schema become rules, and how the others are reported."""

import re

import pytest
from support import CORPUS, needs_corpus, needs_module, sequence

import tfrtool
from tfrtool.types.schema import ANY_RECORD, Rule, Schema, file
from tfrtool.types.schema.message import SchemaMessage
from tfrtool.types.schema.metadata import from_pbtxt, to_pbtxt


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ("type: INT presence { min_fraction: 0.9 min_count: 1 }", Rule("int64", min_fraction=0.9)),
        ("type: INT presence { min_count: 1 }", Rule("int64", min_fraction=ANY_RECORD)),
        ("type: INT presence { min_fraction: 0 min_count: 0 }", Rule("int64")),
        ("type: INT domain: 'digit'", Rule("int64", min=0, max=9)),
        ("type: BYTES bool_domain { true_value: 'y' false_value: 'n' }", Rule("bytes", values=(b"y", b"n"))),
        ("type: FLOAT float_domain { max: 1.5 disallow_nan: true }", Rule("float", max=1.5, no_nan=True)),
    ],
)
def test_a_constraint_is_read_and_written_back(fields, rule):
    features = "".join(f"feature {{ name: '{name}' {fields} }}" for name in "ab")
    schema = from_pbtxt(features + "int_domain { name: 'digit' min: 0 max: 9 }")
    assert schema == Schema(False, {("a", False): rule, ("b", False): rule})
    assert from_pbtxt(to_pbtxt(schema)) == schema


def test_a_bool_domain_is_checked(work):
    work.put("s.pbtxt", "feature { name: 'x' type: INT bool_domain {} }")
    work.write("in", [{"x": 0}, {"x": 1}, {"x": 2}])
    (problem,) = work.lines("verify in --schema s.pbtxt --json", code=1)[0]["files"][0]["problems"]
    assert (problem["record"], problem["count"]) == (2, 1)


@pytest.mark.parametrize(("domain", "count"), [("int_domain", 2), ("float_domain", 5)])
def test_a_domain_of_numbers_on_bytes_becomes_a_pattern(domain, count):
    schema = from_pbtxt(f"feature {{ name: 'x' type: BYTES {domain} {{}} }}")
    texts = ["-12", "007", "1.5E-3", ".5", "NaN", "1,5", "", "x1"]
    assert [text for text in texts if re.fullmatch(schema.rules["x", False].pattern, text)] == texts[:count]
    assert not schema.unchecked


def test_the_constraints_that_no_rule_has_are_named():
    schema = from_pbtxt("""
        feature { name: "price" type: FLOAT skew_comparator {}
                  drift_comparator { jensen_shannon_divergence { threshold: 0.1 source { type: QUANTILES } } } }
        feature { name: "fine" type: BYTES presence { min_fraction: 1 min_count: 1 } natural_language_domain {} }
        feature { name: "planned" type: INT lifecycle_stage: 1 drift_comparator {} }
        feature { name: "code" type: BYTES int_domain { min: 0 } }
        feature { name: "lost" type: BYTES domain: "nowhere" }
        feature { name: "untyped" presence { min_fraction: 1 } }
        feature { name: "##SEQUENCE##" type: STRUCT presence { min_fraction: 1 } value_count { min: 1 max: 1 }
                  struct_domain { feature { name: "step" type: BYTES url_domain {} } } }
        dataset_constraints { min_examples_count: 5 num_examples_drift_comparator {} }
        generate_legacy_feature_spec: false
    """)
    assert schema.unchecked == (
        ("drift_comparator.jensen_shannon_divergence.source", "price"),
        ("int_domain.min", "code"),
        ("domain", "lost"),
        ("presence", "untyped"),
        ("url_domain", "step"),
    )


def failed(work, text, *files, **options):
    """The name and value of each row that fails when the files of these records are checked against a schema."""
    paths = [work.write(f"in{number}", records) for number, records in enumerate(files)]
    report = tfrtool.verify(paths, schema=work.put("s.pbtxt", text), **options)
    assert report.ok == all(check.ok for check in report.checks)
    return [(check.name, check.value) for check in report.checks if not check.ok]


CITY = "string_domain { name: 'cities' value: ['Oslo', 'Rome'] } feature { name: 'city' type: BYTES %s }"
MASS = "domain: 'cities' distribution_constraints { min_domain_mass: %s }"


@pytest.mark.parametrize(
    ("met", "broken", "row"),
    [
        (CITY % "presence { min_count: 3 }", CITY % "presence { min_count: 4 }", ("min-count", 3)),
        (CITY % (MASS % 0.75), CITY % (MASS % 0.76), ("domain-mass", 0.75)),
        (CITY % "unique_constraints { min: 3 }", CITY % "unique_constraints { min: 4 }", ("min-distinct", 3)),
        (CITY % "unique_constraints { max: 3 }", CITY % "unique_constraints { max: 2 }", ("max-distinct", 3)),
        *(
            (
                *(CITY % "" + f"dataset_constraints {{ {end}_examples_count: {n} }}" for n in counts),
                (f"{end}-records", 4),
            )
            for end, counts in {"min": (4, 5), "max": (4, 3)}.items()
        ),
    ],
)
def test_constraints_on_the_whole_data_set_hold_over_all_files(work, met, broken, row):
    files = [{"city": ["Oslo", "Rome"]}, {}], [{"city": "Oslo"}, {"city": "Bern"}]
    assert failed(work, met, *files) == []
    assert failed(work, broken, *files) == [row]


def test_a_value_count_of_a_feature_list_counts_its_steps(work):
    inner = "feature { name: 'x' type: INT value_count { max: 2 } }"
    text = f"feature {{ name: '##SEQUENCE##' type: STRUCT struct_domain {{ {inner} }} }}"
    assert failed(work, text, [sequence({}, {"x": [[1, 2, 3], 4]})]) == []
    assert failed(work, text, [sequence({}, {"x": [1, 2, 3]})]) == [("schema", 1)]


def test_an_environment_decides_which_features_are_expected(work):
    text = """
        default_environment: ["TRAINING", "SERVING"]
        feature { name: "x" type: INT }
        feature { name: "label" type: INT presence { min_fraction: 1 } shape {} not_in_environment: "SERVING" }
    """
    training, serving = [{"x": 1, "label": 0}], [{"x": 1}]
    for environment in (None, "TRAINING"):
        assert failed(work, text, training, environment=environment) == []
        assert failed(work, text, serving, environment=environment) == [("schema", 1)]
    assert failed(work, text, serving, environment="SERVING") == []
    assert failed(work, text, training, environment="SERVING") == [("schema", 1)]
    with pytest.raises(tfrtool.UsageError, match="nearest: 'SERVING'"):
        failed(work, text, serving, environment="SERVNG")


@needs_corpus
@pytest.mark.parametrize("folder", ["tfx/taxi", "tfx/penguin", "tfx/sequence", "tensorflow-recorder"])
def test_real_schemas_leave_nothing_unchecked(folder):
    assert file.read(str(CORPUS / folder / "schema.pbtxt")).unchecked == ()


def test_numbers_have_all_the_forms_of_the_text_format(work):
    schema = from_pbtxt("""
        feature { name: "x" type: 0x2 lifecycle_stage: 4 int_domain { min: -0x10 max: 010 } }
        feature { name: "y" type: FLOAT float_domain { min: 0.1f } }
        feature { name: "z" type: INT lifecycle_stage: 0x5 }
    """)
    assert list(schema.rules.values()) == [Rule("int64", min=-16, max=8), Rule("float", min=0.1), Rule(None)]
    labels = work.put("map", "item { id: 0x2 name: 'cat' frequency: RARE keypoints { id: 0 label: 'nose' } }")
    types = tfrtool.read(work.write("in", [{"image/object/class/label": 2}]), schema=labels).types()
    assert types["image/object/class/label"].classes == (None, None, "cat")


def fields_of(message, outer=()):
    """The number, type and label of every field below a message, and the values of each enum, by the field's path."""
    found = {}
    for field in message.fields:
        is_text = field.type in (field.TYPE_STRING, field.TYPE_BYTES)
        values = field.enum_type and {value.name: value.number for value in field.enum_type.values}
        found[field.name,] = field.number, "text" if is_text else field.type, field.is_repeated, values
        if field.message_type and field.name not in outer:
            inner = fields_of(field.message_type, (*outer, field.name) if field.name == "struct_domain" else outer)
            found |= {(field.name, *path): facts for path, facts in inner.items()}
    return found


@needs_module("tensorflow_metadata")
def test_the_message_has_the_fields_of_tensorflow_metadata():
    from tensorflow_metadata.proto.v0 import schema_pb2

    ours = fields_of(SchemaMessage.DESCRIPTOR)
    del ours["generate_legacy_feature_spec",]  # Only older versions have it.
    assert ours == fields_of(schema_pb2.Schema.DESCRIPTOR)
