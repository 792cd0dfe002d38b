"""The shortcut for one record gives what the general path gives, or leaves the record to it."""

import math
import random

import numpy as np
from support import framed, sequence

import tfrtool
from tfrtool import DataError, Feature
from tfrtool.kernel.values import Payload
from tfrtool.types.single_record import SingleRecordParser, is_simple

VALUES = {"int64": [0, -1, 2**63 - 1], "float": [0.5, -0.0, math.nan], "bytes": [b"", b"a\0", b"\xff" * 70]}
EMPTY_LISTS = {"int64": int, "float": float, "bytes": bytes}


def random_feature(rng):
    kind, shape = rng.choice(list(VALUES)), rng.choice([(), (1,), (3,), (2, 2), (1, 1), None])
    has_default = shape is not None and rng.random() < 0.5
    return Feature(kind, shape, rng.choices(VALUES[kind], k=math.prod(shape)) if has_default else None)


def random_values(rng, feature):
    """Mostly values that fit, but sometimes of another kind or length, or a feature with no kind."""
    kind, count = feature.kind, rng.randrange(3) if feature.shape is None else math.prod(feature.shape)
    if rng.random() < 0.1:
        kind, count = rng.choice(list(VALUES)), rng.randrange(5)
    return None if rng.random() < 0.05 else rng.choices(VALUES[kind], k=count) or EMPTY_LISTS[kind]


def random_record(rng, spec):
    record = {name: random_values(rng, feature) for name, feature in spec.items() if rng.random() < 0.9}
    return sequence(record, {rng.choice("abz"): [[1]]}) if rng.random() < 0.2 else record


def exactly(value):
    if isinstance(value, bytes):
        return value
    content = value.tolist() if value.dtype == object else value.tobytes()
    return type(value), value.dtype, value.shape, content


def outcome(read, index):
    try:
        record = read(index)
    except DataError as error:
        return str(error)
    return [(name, exactly(value), np.ndim(value) and value.flags.writeable) for name, value in record.items()]


def test_one_record_is_read_as_it_is_among_several(work):
    rng, shortcuts, errors = random.Random(0), 0, 0
    for _ in range(40):
        spec = {name: random_feature(rng) for name in "abc"[: rng.randint(1, 3)]}
        assert all(map(is_simple, spec.values()))
        types = {name: feature.type for name, feature in spec.items()}
        records = [random_record(rng, spec) for _ in range(20)]
        source = tfrtool.open(work.write("in", records), spec=spec)
        for index, record in enumerate(records):
            general = outcome(lambda index, source=source: source.__getitems__([index])[0], index)
            assert outcome(source.__getitem__, index) == general, (spec, record)
            shortcuts += SingleRecordParser(types)(framed([record]), Payload.LIKELY_EXAMPLE) is not None
            errors += isinstance(general, str)
    assert shortcuts > 200 and errors > 50
