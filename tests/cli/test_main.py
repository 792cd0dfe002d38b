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
def test_numbers_as_people_type_them(work, spelling):
    work.write("in", numbered(1))
    assert work.run("count in --repeat", spelling).out == "2000\n"


def test_completion(work):
    script = work.run("completion bash").out
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    asked = {"_TFRTOOL_COMPLETE": "bash_complete", "COMP_CWORD": "2", "COMP_WORDS": "tfrtool split --frac"}
    assert work.run("", env=asked).out.strip() == "plain,--fractions"


def test_the_help_fits_a_screen(work):
    lines = work.run("--help").out.splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80


def test_without_the_native_kernel_a_terminal_is_told_once(work):
    work.put("site/sitecustomize.py", "import sys; sys.modules['tfrtool.kernel._native'] = None")
    env = {"PYTHONPATH": "site", "XDG_CACHE_HOME": str(work / "cache"), "TFRTOOL_KERNEL": ""}
    assert work.run("--version", env=env).err == ""
    assert ["much slower" in work.on_terminal("--version", env=env)[0] for _ in range(2)] == [True, False]
