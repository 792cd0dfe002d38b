"""The Python forms of `schema`, `digest`, `diff`, `report` and `index`."""

import json

import pytest

import tfrtool


@pytest.fixture
def pair(work, monkeypatch):
    monkeypatch.chdir(work.path)
    work.write("a", [{"id": n, "x": n / 4} for n in range(60)])
    work.write("b", [{"id": n, "x": n / 4 + (n == 7)} for n in range(61)])
    return work


def test_the_functions_give_what_the_commands_do(pair):
    assert tfrtool.schema("a", bounds=True) == json.loads(pair.run("schema a --bounds").out)
    assert tfrtool.schema(tfrtool.read("a").drop("x"), format="tf") == pair.run("schema a --drop x --format tf").out
    assert tfrtool.digest(["a", "b"], ignore_order=True) == pair.run("digest a b --ignore-order").out.strip()
    assert tfrtool.diff("a", "b", show=1) == json.loads(pair.run("diff a b --show 1 --json", code=1).out)
    tfrtool.report("a", "page.html", against="b", samples=2)
    assert (pair / "page.html").read_text("utf-8") == pair.run("report a --against b --samples 2 -o -").out
    tfrtool.index("a")
    assert (pair / "a.idx").read_text() == pair.run("index a -o -").out


def test_diff_takes_datasets_with_different_steps(pair):
    a, b = tfrtool.read("a"), tfrtool.read("b").take(60)
    assert tfrtool.diff(a, b)["features"] == {"x": 1}
    assert tfrtool.diff(a, b, tolerance=1)["same"]
    assert tfrtool.diff(tfrtool.range(60, name="id"), b.select("id"))["same"]
    with pytest.raises(tfrtool.UsageError, match="differ in the option `seed`"):
        tfrtool.diff(a, b.options(seed=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tfrtool.diff("a", tfrtool.read("b").repeat()), "never end"),
        (lambda: tfrtool.diff("a", "b", tolerance=float("nan")), "0 or more"),
        (lambda: tfrtool.schema("a", format="tf", bounds=True), "json and pbtxt"),
        (lambda: tfrtool.report(tfrtool.range(3), "page.html"), "reads files directly"),
        (lambda: tfrtool.report("a", "b", against=tfrtool.read("b")), "input"),
        (lambda: tfrtool.index(tfrtool.read("a").take(1)), "no further steps"),
    ],
)
def test_a_mistake_is_refused_and_writes_nothing(pair, call, message):
    before = pair.payloads("b")
    with pytest.raises(tfrtool.UsageError, match=message):
        call()
    assert pair.files() == ["a", "b"] and pair.payloads("b") == before


@pytest.mark.parametrize("command", ["schema a --json", "to-parquet a -o a.parquet"])
def test_typed_and_stored_contradict(pair, command):
    assert "either --typed or --stored" in pair.fails(f"{command} --typed --stored", code=2)
