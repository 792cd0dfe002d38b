import os

import pytest
from support import framed, numbered


@pytest.fixture
def work(work):
    for name in "abcd":
        work.write(f"in/{name}", numbered(40))
        os.utime(work / f"in/{name}", (1000, 1000))
    return work


def test_a_run_that_was_cut_off_goes_on_and_gives_the_same(work, jobs):
    work.run("cat in --sample 0.5 -o whole/")
    work.put("in/c", framed(numbered(40))[:-1])
    work.run(f"cat in --sample 0.5 -o out/ --skip-existing -j {jobs}", code=1)
    assert [name for name in work.files() if name.startswith("out")] == ["out/a", "out/b"]
    work.write("in/c", numbered(40))
    work.put("out/a", "kept, being newer")
    os.utime(work / "out/b", (1, 1))
    assert "kept 1 output" in work.run("cat in --sample 0.5 -o out/ --skip-existing").err
    assert (work / "out/a").read_text() == "kept, being newer"
    assert [work.payloads(f"out/{name}") for name in "bcd"] == [work.payloads(f"whole/{name}") for name in "bcd"]


def test_a_misspelt_name_commits_nothing(work):
    assert "nearest: 'id'" in work.fails("cat in --where idd>1 -o out/ --skip-existing")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o in/", "is an input"),
        ("--take 5 -o out/", "`take 5`, which carries state"),
        ("-o out", "one file for each input"),
    ],
)
def test_what_could_not_be_resumed_is_refused(work, options, cause):
    assert cause in work.fails(f"cat in --skip-existing {options}", code=2)
