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
    assert [name for name in work.files() if name.startswith("out") and "/." not in name] == ["out/a", "out/b"]
    work.write("in/c", numbered(40))
    work.write("out/b", numbered(1))
    kept = (work / "out/a").stat().st_ino
    assert "kept 1 output" in work.run("cat in --sample 0.5 -o out/ --skip-existing").err
    assert (work / "out/a").stat().st_ino == kept
    assert [work.payloads(f"out/{name}") for name in "abcd"] == [work.payloads(f"whole/{name}") for name in "abcd"]


@pytest.mark.slow
def test_outputs_are_made_again_if_the_job_or_an_input_has_changed(work):
    work.put("f.py", "def f(record): return record")
    job = "cat in --set x=id+1 --where id<30 --select id,x --map f.py:f -o out/ --skip-existing"
    work.run(job, env={"PYTHONHASHSEED": "1"})
    assert "kept 4 outputs" in work.run(job, env={"PYTHONHASHSEED": "2"}).err
    work.write("in/b", numbered(5))
    os.utime(work / "in/b", (1, 1))
    assert "kept 3 outputs" in work.run(job).err
    assert len(work.payloads("out/b")) == 5
    work.put("f.py", "def f(record): return [record, record]")
    work.run(job)
    assert len(work.payloads("out/a")) == 60
    work.run(f"{job} --drop x")
    assert work.lines("head out/a -n 1") == [{"id": [0]}]
    assert len(work.files()) == 1 + 4 + 4 + 4  # The script, the inputs, the outputs and their receipts.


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
