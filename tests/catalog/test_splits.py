import json
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from servers import serving
from support import CORPUS, ids, needs_corpus, needs_module, numbered

import tfrtool

FOLDER = "d/x/1.0.0"


def problems(work, arguments):
    report = json.loads(work.run(f"verify --json {arguments}", code=1).out)
    of_the_set = [check["details"] for check in report["checks"] if check["name"] == "metadata" and check["details"]]
    in_files = [problem for file in report["files"] for problem in file["problems"]]
    return of_the_set + [problem["message"] for problem in in_files if problem["kind"] == "metadata"]


@pytest.mark.parametrize("folder", [FOLDER, FOLDER + "/", "d/x", "d", "."])
def test_a_split_is_its_stated_files_and_no_others(work, folder):
    work.write(f"{FOLDER}/x-train.tfrecord-00000-of-00003", numbered(9))
    done = work.run(f"cat {folder}:train")
    assert (ids(map(json.loads, done.out.splitlines())), done.err) == ([0, 1, 2, 3, 4], "")
    assert ids(tfrtool.read(f"{work / folder}:test")) == [5, 6]


def test_a_name_that_exists_is_taken_as_it_is(work):
    work.write("d:train", numbered(1))
    assert work.run("count d:train").out == "1\n"


def test_errors_list_the_choices(work):
    assert "the choices are train, test" in work.fails("count d:val", code=2)
    (work / "d/x/latest").symlink_to("1.0.0")
    assert work.run("count d:test").out == "2\n"
    shutil.copytree(work / FOLDER, work / "d/x/2.0.0")
    assert "d/x/2.0.0:test" in work.fails("count d:test", code=2)
    work.write("plain/a", numbered(1))
    assert "holds no dataset_info.json" in work.fails("count plain:train")


@pytest.mark.parametrize(
    "train",
    [
        {"shard_lengths": [3, 2]},
        {"numShards": "2", "statistics": {"numExamples": "5"}},
        {"numShards": "1", "shardLengths": ["3", "2"]},
        {"shardLengths": [3, 2], "filepath_template": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}-of-{NUM_SHARDS}"},
    ],
)
def test_old_spellings(work, train):
    work.state(splits=[{"name": "train", **train}], file_format="TFRECORD")
    assert work.run("verify d:train").out == "ok: 5 records in 2 files\n"


def test_a_template_may_lead_into_a_subfolder(work):
    work.write(f"{FOLDER}/val/00000.rec", numbered(1))
    work.state(splits=[{"name": "val", "shardLengths": [1], "filepathTemplate": "{SPLIT}/{SHARD_INDEX}.rec"}])
    assert work.run("verify d:val").out == "ok: 1 record in 1 file\n"


def test_pooling_without_metadata_gets_a_note_that_names_the_sets(work):
    assert work.run("cat d -o copy/").err == ""
    assert "x-test.tfrecord-*" in work.run("cat copy").err
    for name in ("parts/part-1", "parts/part-2.gz"):
        work.write(name, numbered(1))
    assert work.run("cat parts").err == ""


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda work: work.state({"shardLengths": ["3"]}), "states 1 shard, but the folder has 2"),
        (lambda work: (work / FOLDER / "x-train.tfrecord-00001-of-00002").unlink(), "2 shards, but 1 of them"),
        (lambda work: [path.unlink() for path in (work / FOLDER).glob("x-*")], "2 shards, but 0 of them"),
        (
            lambda work: work.put(f"{FOLDER}/x-train.tfrecord-00000-of-00002", b""),
            "3 records for this file, but it has 0",
        ),
        (
            lambda work: work.write(f"{FOLDER}/x-train.tfrecord-00000-of-00002", numbered(2)),
            "3 records for this file, but it has 2",
        ),
        (
            lambda work: work.state({"shardLengths": [], "numShards": 2, "statistics": {"numExamples": 6}}),
            "6 records, but has 5",
        ),
    ],
)
@pytest.mark.parametrize("typed", ["d", "d:train"])
@pytest.mark.slow_after(4)
def test_verify_gives_both_numbers_where_files_and_metadata_disagree(work, spoil, said, typed):
    work.run(f"verify {typed} --strict")
    spoil(work)
    assert any(said in message for message in problems(work, typed))


def test_a_missing_split_fails_the_folder_but_not_the_other_split(work):
    (work / FOLDER / "x-test.tfrecord-00000-of-00001").unlink()
    assert len(problems(work, "d")) == 1
    work.run("verify d:train --strict")
    work.run("verify d --partial")
    assert "split 'test' states 1 shard" in work.fails("count d:test")
    assert "split 'test' states 1 shard" in work.fails("count d")
    assert ids(work.lines("cat d --partial")) == [0, 1, 2, 3, 4]


def test_shards_of_a_split_that_is_not_stated_fail_the_folder(work):
    work.state(splits=[{"name": "test", "shardLengths": [2]}])
    assert "states 0 shards for the split 'train', but the folder has 2" in problems(work, "d")[0]


@pytest.mark.parametrize(
    ("train", "key"),
    [
        (None, "not valid JSON"),
        ({"filepathTemplate": "{SPLIT}-{NOPE}"}, "splits[0].filepathTemplate has the unknown variable 'NOPE'"),
        ({"filepathTemplate": "{SPLIT.__class__}"}, "splits[0].filepathTemplate has the unknown variable"),
        ({"filepathTemplate": "../{SHARD_INDEX}"}, "splits[0].filepathTemplate gives the path '../00000'"),
        ({"filepathTemplate": "/{SHARD_INDEX}"}, "leaves the folder"),
        ({"filepathTemplate": "{SPLIT}"}, "gives all shards the same name"),
        ({"shardLengths": ["3", "many"]}, "splits[0].shardLengths must be a whole number"),
        ({"shardLengths": [], "numShards": 10**12}, "splits[0].numShards is over the limit"),
        ({"name": 4}, "splits[0].name"),
    ],
)
@pytest.mark.slow_after(3)
def test_bad_metadata_names_the_file_and_key_and_does_not_stop_reading_by_name(work, train, key):
    work.state(train) if train else work.put(f"{FOLDER}/dataset_info.json", '{"name": "x", "spl')
    for message in (work.fails("count d:train"), work.fails("ls d"), problems(work, "d")[0], work.fails("count d")):
        assert f"{FOLDER}/dataset_info.json" in message
        assert key in message
    assert work.run(f"verify {FOLDER}/x-train.tfrecord@2 --strict").out == "ok: 5 records in 2 files\n"


def test_a_file_of_hugging_face_with_the_same_name_is_ignored(work):
    work.put(f"{FOLDER}/dataset_info.json", '{"features": {}, "splits": {"train": {"num_examples": 1}}}')
    assert work.run("verify d").out == "ok: 7 records in 3 files\n"


def test_writing_into_the_folder_needs_force_and_a_report_may_not_replace_its_metadata(work):
    assert "dataset_info.json stale" in work.fails(f"cat d:test -o {FOLDER}/more", code=2)
    assert "is an input" in work.fails(f"schema d:test -o {FOLDER}/dataset_info.json", code=2)


@needs_corpus
def test_the_real_folder_that_lacks_a_split(work):
    assert "split 'val'" in problems(work, str(CORPUS / "octo"))[0]
    assert work.run(f"verify {CORPUS}/octo:train --strict").out == "ok: 25 records in 1 file\n"


def test_partial_allows_missing_shards_but_not_a_wrong_number_of_them(work):
    work.state({"shardLengths": ["3"]})
    assert "states 1 shard, but the folder has 2" in problems(work, "d --partial")[0]


def test_a_compressed_shard_fails_because_tfds_could_not_read_it(work):
    work.write(f"{FOLDER}/x-test.tfrecord-00000-of-00001", numbered(2), "gzip")
    assert "can't read it with gzip" in problems(work, "d:test")[0]


def test_no_output_replaces_the_metadata(work):
    for typed in ("d:all", "d:test"):
        assert "is an input" in work.fails(f"cat {typed} -q -o {FOLDER}/dataset_info.json", code=2)
    assert "may not be named" in work.fails(f"cat d:test -o x --manifest {FOLDER}/dataset_info.json", code=2)
    assert f"{FOLDER}:train" in work.fails(f"count {FOLDER}/dataset_info.json", code=2)


@needs_module("aiohttp")
def test_folders_on_a_web_server(work):
    work.write("d/y-00000-of-00004", numbered(1))
    with serving(partial(SimpleHTTPRequestHandler, directory=work.path)) as server:
        site = f"http://127.0.0.1:{server.server_port}"
        rows = work.lines(f"ls {site}/d --json")[0]["datasets"]
        assert [row["input"].removeprefix(site) for row in rows] == [
            f"/{FOLDER}:test",
            f"/{FOLDER}:train",
            "/d/y-*-of-00004",
        ]
        assert work.run("count", f"{site}/{FOLDER}/x-train*-00001-of-00002").out == "2\n"
        assert [work.run("count --partial", typed).out for typed in (f"{site}/d:train", rows[2]["input"])] == [
            "5\n",
            "1\n",
        ]
