import subprocess
import sys

import pytest
from support import PROGRAM, example, field, framed, ids, numbered, sequence

PNG = b"\x89PNG\r\n\x1a\n" + bytes(2000)


def test_json_lines_in_a_pipe(work):
    work.write("in", [{"b": [1, 2], "a": "x"}, {"a": 0.5}, b""])
    assert work.run("cat in").out == '{"a":["x"],"b":[1,2]}\n{"a":[0.5]}\n{}\n'
    assert work.lines("cat in --unwrap")[0] == {"a": "x", "b": [1, 2]}


def test_a_terminal_gets_a_view_that_is_cut_to_fit(work):
    work.write("in", [{"image": PNG, "tokens": list(range(500)), "text": "word " * 200}])
    shown, _ = work.on_terminal("cat in", env={"NO_COLOR": "1"})
    assert max(map(len, shown.splitlines())) <= 80
    for part in ("<PNG image, 2.0 kB>", "int64", "(500 values)", "(1.0 kB)"):
        assert part in shown
    assert "\x1b" not in shown
    assert "\x1b[" in work.on_terminal("cat in")[0]
    assert "498, 499" in work.on_terminal("cat in --full", env={"NO_COLOR": "1"})[0]


@pytest.mark.parametrize("how", [*(f"cat --format {f}" for f in ("pretty", "table", "jsonl", "text", "raw")), "to-csv"])
@pytest.mark.slow_after(2)
def test_data_can_not_steer_a_terminal(work, how):
    work.write("in", [{"\x1b[2J[red]": "\x1b]0;title\x07\x9b31m\u202e"}])
    shown, code = work.on_terminal(f"{how} in", env={"NO_COLOR": "1"})
    assert code == 0
    assert "[red]" in shown
    assert not {*"\x1b\x07\x9b\u202e"} & {*shown}


def test_text_format(work):
    work.write("in", [{"a": 7}])
    assert work.run("cat in --format text").out.split() == (
        [
            "features",
            "{",
            "feature",
            "{",
            "key:",
            '"a"',
            "value",
            "{",
            "int64_list",
            "{",
            "value:",
            "7",
            "}",
            "}",
            "}",
            "}",
        ]
    )


def test_other_payloads_print_as_they_are_with_one_note(work):
    work.write("in", [b"hello", b"\xff\x00"])
    done = work.run("cat in")
    assert done.out == '"hello"\n{"base64":"/wA="}\n'
    assert done.err.count("note:") == 1
    assert work.run("cat in --format raw").stdout == b"hello\n\xff\x00\n"
    for needs_features in ("to-csv in", "window in --size 2", "cat in --select a"):
        assert "not an Example" in work.fails(needs_features)


def test_type_overrides_what_is_told(work):
    work.write("in", [sequence({"a": 1}, {"b": [[2]]})])
    assert work.lines("cat in --type example") == [{"a": [1]}]
    assert "--type" in work.fails("cat --type example", stdin=framed([b"hello"]))
    assert work.lines("cat --type sequence", stdin=framed([{"a": 1}])) == [{"context": {"a": [1]}, "feature_lists": {}}]


def test_select_and_drop_take_names_and_globs(work):
    work.write("in", [{"image/a": 1, "image/b": 2, "label": 3}])
    assert list(work.lines("cat in --select image/*")[0]) == ["image/a", "image/b"]
    assert list(work.lines("cat in --drop", "image/a, label")[0]) == ["image/b"]
    assert "no feature matches 'lable'; nearest: 'label'" in work.fails("cat in --select lable,image/a")


def test_a_feature_past_the_last_record_shown_is_no_mistake(work):
    work.write("in", [*numbered(5), {"rare": 1}])
    assert work.run("head in -n 2 --select rare").err == ""


def test_unknown_fields_are_copied_and_never_silently_lost(work):
    work.write("in", [example(a=1, b=2) + field(9, b"extra")])
    work.run("cat in -o copy")
    assert work.payloads("copy") == work.payloads("in")
    assert "record 0 at byte 0: writing this record anew would lose" in work.fails("cat in --drop a -o less")
    assert "not shown" in work.run("cat in").err


def test_skip_take_and_head(work):
    work.write("in", numbered(30))
    assert ids(work.lines("cat in --skip 2 -n 3")) == [2, 3, 4]
    assert ids(work.lines("cat in -n 3 --skip 2")) == [2]
    assert ids(work.lines("head in")) == list(range(10))
    assert ids(work.lines("head -n 2 in --skip 5")) == [5, 6]
    assert len(work.lines("head in --take 20")) == 20


def test_it_stops_reading_when_it_has_enough():
    with subprocess.Popen([*PROGRAM, "cat", "-n", "2"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(framed(numbered(3)))
        process.stdin.flush()
        assert process.wait(30) == 0
        assert process.stdout.read().count(b"\n") == 2


def test_the_name_of_the_output_picks_json_lines(work):
    work.write("in", numbered(1))
    work.run("cat in in -o out.jsonl")
    assert (work / "out.jsonl").read_text() == '{"id":[0]}\n' * 2
    work.run("cat in -o out.csv")
    assert (work / "out.csv").read_text() == "id\n0\n"


@pytest.mark.parametrize(
    "arguments", ["count in", "head in", "verify in", "split in --shards 2 -o o", "shuffle in -o o"]
)
def test_simple_jobs_import_nothing_heavy(work, arguments):
    work.write("in", numbered(3))
    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], *arguments.split()]
    lines = subprocess.run(command, cwd=work.path, capture_output=True, text=True, check=True).stderr.splitlines()
    packages = {line.split("|")[-1].strip().split(".")[0] for line in lines}
    assert "click" in packages
    assert not packages & {"pyarrow", "numpy", "rich", "fsspec"}
    assert not any("protobuf" in line for line in lines)


def test_count_imports_nothing_for_formats_that_it_does_not_meet(work):
    work.write("in", numbered(3))
    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], "count", "in"]
    lines = subprocess.run(command, cwd=work.path, capture_output=True, text=True, check=True).stderr.splitlines()
    modules = {line.split("|")[-1].strip() for line in lines}
    assert "tfrtool.containers.tfrecord.container" in modules
    assert not modules & {
        "tfrtool.containers.array_record",
        "tfrtool.containers.tfrecord.writer",
        "tfrtool.features.columns",
    }


def test_a_misspelt_select_does_not_replace_its_input(work):
    work.write("in", [{"id": 0, "user": 1}])
    assert "no feature matches 'usr'" in work.fails("cat in --select usr,id -o in")
    assert "unknown 'usr*'" in work.fails("cat in --select usr*,id -o in", code=2)
    assert work.lines("cat in") == [{"id": [0], "user": [1]}]


def test_text_without_quotes_gets_advice(work):
    work.write("in", [{"t": "a kettle"}])
    assert 'as in "US"' in work.fails("count in --where t==US")
