import subprocess

import pytest
from support import numbered


def test_version_names_the_kernel(work):
    assert "kernel: python" in work.run("--version", env={"TFRTOOL_KERNEL": "python"}).out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("cuont", "nearest: 'count'"),
        ("in", "try `tfrtool head in`"),
        ("sort in", "try `tfrtool cat --sort-by FEATURE`"),
        ("head in --limit 3", "try `-n N`"),
        ("head in -3", "try `-n N`"),
        ("cat in -o=out", "would be named '=out'"),
        ("cat in -o --force", "would be named '--force'"),
        ("group in --by a --by id --count", "--by is given twice"),
        ("verify in --disjoint-from in --disjoint-by a --disjoint-by id", "match only if both A and B are equal"),
        ("cat in -o a --output b", "--output is given twice"),
        ("verify in --schema a --schema b", "--schema is given twice"),
        ("verify in --min-records 1000 --min-records 1", "--min-records is given twice"),
        ("split in --fractions a=1 --fractions b=1 -o x", "--fractions is given twice"),
        ("cat in --json --format table", "either"),
        ("cat in --where id&&id", "use `and`"),
        ("count in --address ray://127.0.0.1:1", "Ray"),
        ("cat in --selcet a", "--select"),
        ("cat in -n ten", "not a whole number"),
        ("cat in --memory lots", "not a size"),
        ("cat in -j 0", "at least 1"),
        ("cat in --window 1:2:3:4", "SIZE[:SHIFT[:STRIDE]]"),
        ("cat in --optimize fuze", "nearest: 'fuse'"),
        ("count in --repeat forever", "never end"),
        ("cat in --repeat forever -o out", "never end"),
        ("cat in --repeat forever --sort-by id", "never end"),
    ],
)
def test_wrong_usage_is_one_line_and_exit_code_2(work, arguments, cause):
    work.write("in", numbered(1))
    assert cause in work.fails(arguments, code=2)


@pytest.mark.parametrize("spelling", ["2000", "2,000", "2_000", "2e3"])
@pytest.mark.slow_after(1)
def test_numbers_as_people_type_them(work, spelling):
    work.write("in", numbered(1))
    assert work.run("count in --repeat", spelling).out == "2000\n"


def test_an_option_may_repeat_its_value_and_some_may_be_overridden(work):
    work.write("two", [{"id": 1}, {"id": 2}])
    options = "-n 1,000 -n 1e3 -j 1 -j 2 --seed 1 --seed 2 --memory 1MB --memory 2MB --format csv --format jsonl -q -q"
    assert work.lines(f"cat two {options} --skip 0 --skip 1") == [{"id": [2]}]


def test_completion(work):
    script = work.run("completion bash").out
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    asked = {"_TFRTOOL_COMPLETE": "bash_complete", "COMP_CWORD": "2", "COMP_WORDS": "tfrtool split --frac"}
    assert work.run("", env=asked).out.strip() == "plain,--fractions"


def test_without_the_native_kernel_a_terminal_is_told_once(work):
    work.put("site/sitecustomize.py", "import sys; sys.modules['tfrtool.kernel._native'] = None")
    env = {"PYTHONPATH": "site", "XDG_CACHE_HOME": str(work / "cache"), "TFRTOOL_KERNEL": ""}
    work.write("in", numbered(1))
    assert work.run("count in", env=env).err == ""
    assert ["much slower" in work.on_terminal("count in", env=env)[0] for _ in range(2)] == [True, False]


def test_on_a_terminal_messages_wrap_between_words(work):
    work.put("in", "not records, but some text")
    message = work.fails("count in")
    lines = work.on_terminal("count in", env={"NO_COLOR": "1"})[0].splitlines()
    assert " ".join(lines).split() == message.split()
    assert max(map(len, lines)) <= 80 < len(message)


def test_options_are_spelt_alike(work):
    work.write("in", numbered(2))
    assert work.run("head in --json").out == work.run("head in --format json").out == '{"id":[0]}\n{"id":[1]}\n'
    work.run("stats in -o figures.json")
    assert (work / "figures.json").read_text() == work.run("stats in --json").out
    work.run("split in --shards 2 -f -o out")


def test_the_next_command_in_a_pipe_says_that_the_last_one_failed(work):
    work.write("in", numbered(2))
    failed = work.run("cat in --where nothing -o -", code=1).stdout
    assert "the command that wrote it failed" in work.fails("count", stdin=failed)
    assert "`-o -`" in work.fails("count", stdin=work.run("cat in").stdout)
