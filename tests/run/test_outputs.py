import json
import os
import signal
import subprocess
import zlib

import pytest
from support import PROGRAM, frame, framed, numbered, wait_until


@pytest.fixture
def work(work):
    work.write("in", numbered(10))
    return work


@pytest.mark.parametrize(("name", "bits"), [("out.gz", 31), ("out.zz", 15), ("out.ZLIB", 15)])
@pytest.mark.parametrize("level", [1, 4])
def test_compressed_output_is_one_stream(work, name, bits, level):
    data = framed([os.urandom(8).hex().encode() * 3000 for _ in range(40)])
    work.run(f"cat --level {level} -o", name, stdin=data)
    stream = zlib.decompressobj(bits)
    assert (stream.decompress((work / name).read_bytes()), stream.eof, stream.unused_data) == (data, True, b"")


def test_the_output_may_be_the_input(work):
    work.run("shuffle in --seed 1 -o in")
    work.run("cat in --sort-by id -o in")
    assert "only 2 of the 10 records" in work.fails("cat in --skip 8 -o in", code=2)
    work.run("cat in --skip 8 -o in --force")
    assert (work / "in").read_bytes() == framed(numbered(2, 8))


@pytest.mark.parametrize("arguments", ["cat in --skip-errors -o in", "to-csv in -o in", "cat in -o x --manifest in"])
def test_but_not_where_something_could_be_lost(work, arguments):
    assert "is an input" in work.fails(arguments, code=2)


def test_appending_to_an_input_is_refused(work):
    with open(work / "in", "ab") as same:
        work.fails("cat in -o -", stdout=same, code=2)
    assert (work / "in").read_bytes() == framed(numbered(10))


def test_an_older_output_survives_a_failure(work):
    work.write("out", [b"older"])
    work.fails("cat in - -o out", stdin=b"damaged, and long enough")
    assert work.payloads("out") == [b"older"]


def test_a_link_stays_a_link_and_a_device_a_device(work):
    (work / "link").symlink_to(work.write("target", [b"old"]))
    work.run("cat in -o link")
    assert (work / "link").is_symlink()
    assert len(work.payloads("target")) == 10
    work.run("cat in -o /dev/null")
    assert not os.path.isfile("/dev/null")


@pytest.mark.parametrize("command", ["cat", "split --shards 3"])
def test_a_write_that_fails_on_another_thread_leaves_nothing(work, command):
    work.put("big", b"".join(frame(bytes([number]) * 100_000) for number in range(90)))
    limit, env = ("RLIMIT_FSIZE", 2_999_000), {"TFRTOOL_CHUNK_BYTES": "500000"}
    assert "File too large" in work.fails(f"{command} big -j 4 -o new/out", limit=limit, env=env)
    assert not (work / "new").exists()


def test_writes_on_several_threads_keep_their_order(work):
    frames = [frame(bytes([number]) * 50_000) for number in range(250)]
    work.put("big", b"".join(frames))
    work.run("split big --shards 2 -j 8 -o out", env={"TFRTOOL_CHUNK_BYTES": "200000"})
    for shard in range(2):
        assert (work / f"out-0000{shard}-of-00002").read_bytes() == b"".join(frames[shard::2])


def test_a_full_disk_leaves_nothing(work):
    assert "can't write new/out: File too large" in work.fails("cat in -o new/out", limit=("RLIMIT_FSIZE", 100))
    assert "No space left" in work.fails("cat in -o /dev/full")
    with open("/dev/full", "wb") as full:
        assert "No space left" in work.fails("count in", stdout=full)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.parametrize("arguments", ["cat -o out.gz", "split --shard-records 3 -o a/out", "shuffle --seed 1 -o out"])
@pytest.mark.slow_after(2)
def test_an_interrupted_job_leaves_nothing(work, arguments, number, code):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(PROGRAM + arguments.split(), cwd=work.path, **pipes) as process:
        process.stdin.write(framed(numbered(10)))
        process.stdin.flush()
        wait_until(lambda: work.files() != ["in"], process)
        process.send_signal(number)
        assert process.wait() == code
        assert len(process.stderr.read().splitlines()) == 1
    assert os.listdir(work.path) == ["in"]


@pytest.mark.parametrize("arguments", ["cat in - -o -", "cat missing -o -", "compress in - -o -"])
def test_a_failure_reaches_the_next_command_of_a_pipe(work, arguments):
    stream = work.run(arguments, stdin=b"damaged, and long enough", code=1).stdout
    assert "cut short" in work.fails("count", stdin=stream)


def test_a_reader_that_leaves_is_no_failure(work):
    theirs, ours = os.pipe()
    os.close(theirs)
    for arguments in ("cat in --repeat forever", "count in", "to-csv in", "verify in -q", "--help"):
        assert work.run(arguments, stdout=ours).err == ""
    work.run("verify - in", stdin=b"damaged, and long enough", stdout=ours, code=1)
    os.close(ours)


def test_binary_output_to_a_terminal_is_refused(work):
    shown, code = work.on_terminal("cat in -o -")
    assert code == 2
    assert shown.startswith("tfrtool: ") or "error" in shown.splitlines()[0]


@pytest.mark.parametrize(
    ("option", "shards"),
    [
        ("--shards 3", [[0, 3, 6, 9], [1, 4, 7], [2, 5, 8]]),
        ("--shard-records 4", [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]),
        (f"--shard-size {len(framed(numbered(5)))}B", [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]),
        ("--shards 3 --take 1", [[0], [], []]),
    ],
)
def test_shards(work, jobs, option, shards):
    work.run(f"cat in {option} -j {jobs} -o out/train.tfrecord.gz --manifest done.json")
    names = [f"out/train-{n:05}-of-{len(shards):05}.tfrecord.gz" for n in range(len(shards))]
    originals = work.payloads("in")
    assert work.files() == ["done.json", "in", *names]
    assert list(map(work.payloads, names)) == [[originals[n] for n in shard] for shard in shards]
    listed = json.loads((work / "done.json").read_text())["files"]
    assert listed == [{"path": name, "records": len(shard)} for name, shard in zip(names, shards, strict=True)]


def test_a_file_for_each_input(work, jobs):
    work.write("d/a.gz", numbered(3), "gzip")
    work.write("d/sub/b", numbered(2))
    work.write("d/sub/empty", [])
    work.run(f"cat d --where id>0 -o new/ -j {jobs}")
    assert [len(work.payloads(f"new/{name}")) for name in ("a.gz", "sub/b", "sub/empty")] == [2, 1, 0]
    assert "`shuffle` mixes or reorders" in work.fails("shuffle d -o other/", code=2)
    assert "would both be written" in work.fails("cat d/a.gz new/a.gz -o other/", code=2)


@pytest.mark.parametrize(
    "arguments",
    [
        "cat in -o out.gz --shards 3",
        "cat in --select id --unique --format proto-json -o out",
        "shuffle in --seed 3 --memory 2kB -o out.zz --shards 2",
        "split in --fractions a=.5,b=.5 --shard-records 99 -o out",
        "window in --size 5 --shift 2 -o out",
        "to-csv in -o out",
        "compress in --level 1 -o out",
    ],
)
@pytest.mark.slow_after(1)
def test_the_same_bytes_however_it_runs(work, arguments):
    work.write("in", [{"text": f"{n}" * (n % 900), "id": n} for n in range(700)])
    results = []
    for jobs, env in [(1, {}), (2, {}), (2, {"TFRTOOL_CHUNK_BYTES": "100"}), (2, {"TFRTOOL_KERNEL": "python"})]:
        work.run(f"{arguments} -j {jobs}", env=env)
        results.append({name: (work / name).read_bytes() for name in work.files()})
    assert all(result == results[0] for result in results)
