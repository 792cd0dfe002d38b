"""`diff` abridges large records before it shows them. Its report must be the same as for the whole records."""

import random

import pytest

import tfrtool
from tfrtool.cli.commands import diff
from tfrtool.compare import abridging, difference
from tfrtool.compare.comparing import compare

NOISE = b"\xff" + random.Random(0).randbytes(20_000)
TEXT = "".join(f"é{n}€" for n in range(4000))
NUMBERS = list(range(5000))


def steps(values):
    return {"context": {}, "feature_lists": {"x": [[value] for value in values]}}


def changed(values, at, value):
    return values[:at] + value + values[at + 1 :]


PAIRS = {
    "another feature": ({"blob": NOISE, "n": 1}, {"blob": NOISE, "n": 2}),
    "binary, early": ({"x": NOISE}, {"x": changed(NOISE, 5, b"?")}),
    "binary, late": ({"x": NOISE}, {"x": changed(NOISE, 15_001, b"?")}),
    "binary, longer": ({"x": NOISE}, {"x": NOISE + b"more"}),
    "binary only at its end": ({"x": b"a" * 9000 + b"\xff"}, {"x": b"a" * 9000}),
    "binary, much shorter": ({"x": NOISE}, {"x": NOISE[:1000]}),
    "text": ({"x": TEXT}, {"x": changed(TEXT, 9001, "ü")}),
    "one of many strings": ({"x": [TEXT] * 100}, {"x": changed([TEXT] * 100, 70, [TEXT + "."])}),
    "integers": ({"x": NUMBERS}, {"x": changed(NUMBERS, 4000, [-1])}),
    "floats": ({"x": [n / 2 for n in NUMBERS]}, {"x": [n / 2 for n in NUMBERS[:3000]]}),
    "kinds": ({"x": NUMBERS}, {"x": list(map(float, NUMBERS))}),
    "missing": ({"x": NUMBERS, "n": 1}, {"n": 1}),
    "steps": (steps(NUMBERS), steps(changed(NUMBERS, 4000, [-1]))),
    "steps of bytes": (steps([NOISE] * 100), steps(changed([NOISE] * 100, 70, [NOISE[:-1]]))),
    "raw": (NOISE, changed(NOISE, 15_001, b"?")),
}


@pytest.mark.parametrize("ignore_order", [False, True])
@pytest.mark.parametrize("case", PAIRS)
@pytest.mark.slow_after(8)
def test_abridged_records_give_the_same_report(case, ignore_order, tmp_path, monkeypatch):
    plans = []
    for name, record in zip("ab", PAIRS[case], strict=True):
        tfrtool.from_iterable([record]).write(tmp_path / name)
        plans.append(tfrtool.read(tmp_path / name).plan)
    monkeypatch.setattr(abridging, "LARGE_BYTES", 1 << 30)
    whole = compare(*plans, ignore_order, 0, 5, whole_values=False)
    monkeypatch.setattr(abridging, "LARGE_BYTES", 0)
    monkeypatch.setattr(difference, "_BLOCK", 999)
    short = compare(*plans, ignore_order, 0, 5, whole_values=False)
    for_json = compare(*plans, ignore_order, 0, 5, whole_values=True)

    def size(found):
        return sum(record.frames.size for instance in found.instances for record in instance[:2] if record)

    assert list(diff._lines(short, ["a", "b"])) == list(diff._lines(whole, ["a", "b"]))
    assert for_json.as_json() == whole.as_json()
    assert size(short) < size(whole) / 8
