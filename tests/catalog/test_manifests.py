import itertools
import json
import shutil

from support import ids, numbered

import tfrtool


def test_a_manifest_is_an_input_from_anywhere_and_after_a_move(work, monkeypatch):
    work.run("split d:train --shard-records 2 -o out/shards/x.gz --manifest out/done")
    shutil.move(work / "out", work / "moved")
    assert ids(work.lines("cat moved/done")) == [0, 1, 2, 3, 4]
    monkeypatch.chdir(work / "d")
    assert ids(tfrtool.read("../moved/done")) == [0, 1, 2, 3, 4]


def test_a_manifest_of_the_first_release_resolves_from_the_working_folder(work):
    work.write("out/a", numbered(2))
    work.put("out/m.json", '{\n  "records": 2,\n  "files": [\n    {\n      "path": "out/a",\n      "records": 2\n}]}\n')
    assert work.run("verify out/m.json").out == "ok: 2 records in 1 file\n"


def test_verify_holds_files_to_their_manifest(work):
    work.run("cat d:train --shards 2 -o out/x --manifest m.json")
    work.write("out/x-00000-of-00002", numbered(1))
    assert "metadata: m.json states 3 records for this file, but it has 1" in work.run("verify m.json", code=1).out
    (work / "out/x-00001-of-00002").unlink()
    assert "metadata: m.json states 2 shards, but 1 of them" in work.run("verify m.json", code=1).out
    assert "missing: out/x-00001-of-00002" in work.fails("count m.json")


def test_one_part_of_a_manifest(work):
    work.run("split d:train --set odd=id%2 --partition-by odd -o out/x --manifest m.json")
    assert ids(work.lines("cat m.json:1")) == [1, 3]
    assert "the choices are 0, 1" in work.fails("cat m.json:2", code=2)


def test_outputs_that_a_resumed_job_kept_are_read_too(work):
    work.run("cat d:train -o out/ --skip-existing")
    (work / "out/x-train.tfrecord-00001-of-00002").unlink()
    work.run("cat d:train -o out/ --skip-existing --manifest m.json")
    assert json.loads((work / "m.json").read_text())["kept"]
    assert ids(work.lines("cat m.json")) == [0, 1, 2, 3, 4]


def test_a_bad_manifest_names_the_key(work):
    for text, said in [
        ('{"records": 1, "files": [{', "not valid JSON"),
        ('{"records": 1, "files": [{"path": 3, "records": 1}]}', "files[0].path"),
        ('{"records": 1, "files": [{"path": "a"}]}', "files[0].records"),
        ('{"records": 1, "files": [{"path": "a", "records": 2}]}', "its records is 1, but its files add up to 2"),
        ('{"records": 0, "files": []}', "states no files"),
    ]:
        work.put("m.json", text)
        assert said in work.fails("count m.json")


def test_paths_start_at_the_manifest_in_either_order_of_its_keys(work):
    work.write("in", [{"x": 1}])
    work.run("cat in -o out/a --manifest lists/m.json")
    written = json.loads((work / "lists/m.json").read_text())
    assert written == {"records": 1, "files": [{"path": "../out/a", "records": 1}], "relative_to": "manifest"}
    work.put("lists/reversed.json", json.dumps(dict(reversed(written.items()))))
    assert work.run("count lists/m.json").out == work.run("count lists/reversed.json").out == "1\n"


def test_a_manifest_may_have_its_keys_in_any_order(work):
    work.write("a", numbered(2))
    entries = [("records", 2), ("files", [{"records": 2, "path": "a"}]), ("relative_to", "manifest"), ("note", "x")]
    for order in itertools.permutations(entries):
        assert ids(tfrtool.read(work.put("m.json", json.dumps(dict(order), indent=1).encode("utf-16")))) == [0, 1]
