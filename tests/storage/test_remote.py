import os
import signal
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from servers import SECRET, serving
from support import PROGRAM, framed, ids, needs_module, numbered, unframe, wait_until

import tfrtool

pytestmark = pytest.mark.xdist_group("servers")
LARGE = framed([os.urandom(100_000) for _ in range(300)])


def test_globs_directories_and_shard_sets(work, s3):
    for number in range(3):
        s3.put(f"d/t-{number:05}-of-00003", framed(numbered(2, 2 * number)))
    for sidecar in ("_SUCCESS", "info.json", ".t.crc"):
        s3.put(f"d/{sidecar}", b"no records")
    for pattern in ("d", "d/", "d/t-*", "**/t-*", "d/t@3"):
        assert ids(work.lines(f"cat {s3.url}/{pattern}")) == list(range(6))
    assert "no files match" in work.fails(f"count {s3.url}/x*")
    assert f"can't read {s3.url}/x: No such object" in work.fails(f"count {s3.url}/x")
    s3.put("e/t-00000-of-00002", framed(numbered(2)))
    assert f"{s3.url}/e/t-00001-of-00002: missing-shard" in work.run(f"verify {s3.url}/e", code=1).out


def test_a_listing_of_over_a_thousand_keys_comes_whole(work, s3):
    s3.files.pipe({f"{s3.url}/d/{n}": framed(numbered(1)) for n in range(1100)})
    assert work.run(f"count {s3.url}/d/*").out == "1100\n"


def test_outputs_are_the_local_ones(work, s3):
    work.put("in", LARGE)
    work.put("in.csv", "a\n1\n")
    jobs = [
        "cat in -o {}/x[1].gz --level 1 --manifest {}/m",
        "split in --shard-records 200 -o {}/s",
        "from-csv in.csv -o {}/",
        "cat in -n 0 -o {}/empty",
    ]
    for job in jobs:
        work.run(job.replace("{}", "out"))
        work.run(job.replace("{}", s3.url))
    local, remote = {name[4:]: (work / name).read_bytes() for name in work.files() if "/" in name}, s3.contents()
    assert remote == local
    work.run(f"split in --shards 3 -o {s3.url}/s --force")
    assert sorted(name for name in s3.contents() if name[0] == "s") == [f"s-{n:05}-of-00003" for n in range(3)]
    assert "is an input" in work.fails(f"repair {s3.url}/empty -o {s3.url}/empty", code=2)


def test_a_set_of_objects_is_replaced_whole_and_a_job_is_resumed(work, s3):
    data = tfrtool.read(work.write("in", numbered(20)))
    for _ in range(2):
        data.split(f"{s3.url}/d", {"a": 0.5, "val": 0.5})
    with pytest.raises(tfrtool.UsageError, match="d-val; --force"):
        data.split(f"{s3.url}/d", {"a": 1})
    data.split(f"{s3.url}/d", {"a": 1}, force=True)
    assert s3.contents() == {"d-a": framed(numbered(20))}
    data.write(f"{s3.url}/o/", skip_existing=True)
    with pytest.warns(tfrtool.DataWarning, match="kept 1 output"):
        assert data.write(f"{s3.url}/o/", skip_existing=True) == []


def test_other_formats_and_random_access(work, s3):
    url = s3.put("in", framed(numbered(50)))
    for job in (
        f"to-parquet {url} -o {url}.parquet",
        f"schema {url} -o {url}.json",
        f"index {url}",
        f"verify {url} --schema {url}.json",
    ):
        work.run(job)
    assert ids(work.lines(f"from-parquet {url}.parquet")) == list(range(50))
    assert ids(work.lines(f"cat {url} --records -1,3")) == [49, 3]


def test_head_fetches_a_few_megabytes(work, s3):
    work.run("head", s3.put("in", LARGE))
    assert 0 < s3.downloaded < 8e6 < len(LARGE) / 3


def test_a_dropped_connection_resumes(work, s3):
    url, seen = s3.put("in", LARGE), []
    s3.on_download = lambda span: seen.append(span) or seen.count(span) == 1
    assert work.run("cat -o -", url).stdout == LARGE
    assert len(seen) == 2 * len(set(seen))


def test_a_network_fault_is_not_called_damage(work, s3):
    url = s3.put("in", LARGE)
    s3.on_download = lambda span: not span.startswith("bytes=0-")
    (file,) = work.lines("verify --json", url, code=1)[0]["files"]
    assert [problem["kind"] for problem in file["problems"]] == ["unreadable"]


def test_an_object_that_changes_is_an_error(work, s3):
    url, other = s3.put("in", LARGE), framed(unframe(LARGE)[::-1])

    def replace_it(span):
        if not span.startswith("bytes=0-"):
            s3.put("in", other)

    s3.on_download = replace_it
    assert "changed while it was being read" in work.fails("cat --skip-errors -o out", url)


def test_a_failed_or_interrupted_job_leaves_no_object_and_no_upload(work, s3):
    s3.put("out", older := framed([b"older"]))
    work.fails(f"cat -o {s3.url}/out", stdin=LARGE + b"damaged, and long enough")
    work.fails(f"cat --shard-records 100 -o {s3.url}/out --force", stdin=LARGE[:-1])
    with subprocess.Popen([*PROGRAM, "cat", "-o", f"{s3.url}/out"], stdin=subprocess.PIPE) as process:
        process.stdin.write(LARGE)
        process.stdin.flush()
        wait_until(s3.open_uploads, process)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
    assert (s3.contents(), s3.open_uploads()) == ({"out": older}, [])


def test_wrong_credentials_are_not_shown(work, s3):
    said = work.run("count", s3.put("in", b""), env={"AWS_SECRET_ACCESS_KEY": SECRET + "-wrong"}, code=1).err
    assert "can't read" in said
    assert SECRET not in said


@needs_module("aiohttp")
def test_a_web_server_without_ranges_and_a_url_with_secrets(work):
    work.put("large", LARGE)
    work.write("small", numbered(3))
    with serving(partial(SimpleHTTPRequestHandler, directory=work.path)) as server:
        site = f"http://user:hush@127.0.0.1:{server.server_port}"
        done = work.run(f"count {site}/large {site}/small?token=hush --per-file")
        assert done.out.split()[::2] == ["300", "3", "303"]
        assert "hush" not in done.out + work.fails(f"count {site}/missing?token=hush")
        assert "only be read" in work.fails(f"cat small -o {site}/out", code=2)
    assert "No such object" not in work.fails(f"count {site}/small")


def test_a_missing_driver_gets_the_install_command(work):
    work.put("shadow/fsspec.py", "raise ModuleNotFoundError('fsspec')")
    assert 'pip install "gcsfs>=' in work.fails("count gs://bucket/x", env={"PYTHONPATH": "shadow"}, code=2)


@needs_module("aiohttp")
def test_seeking_in_a_small_file_without_ranges_under_a_signed_url(work):
    asked = set()

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            asked.add(self.path)

    work.write("a b", numbered(50))
    with serving(partial(Handler, directory=work.path)) as server:
        url = f"http://127.0.0.1:{server.server_port}/a b?sig=a%2Fb%7E"
        assert ids(work.lines("cat --records 40", url)) == [40]
    assert "/a%20b?sig=a%2Fb%7E" in asked


FORKING = """
import os, sys, tfrtool
data = tfrtool.read(sys.argv[1])
data.count()
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
os._exit(data.count())
"""


@needs_module("fsspec")
def test_a_forked_child_reads_urls_too(work):
    url = "file://" + work.write("in", numbered(7))
    assert subprocess.run([sys.executable, "-c", FORKING, url], timeout=60).returncode == 7


def test_a_remote_folder_gives_shards_that_start_with_an_underscore(work, s3):
    for name in ("d/_SUCCESS", "d/_temporary/a-00000-of-00001"):
        s3.put(name, b"no records")
    assert f"because of their names: {s3.url}/d/_SUCCESS, " in work.fails(f"count {s3.url}/d")
    s3.put("d/__b-00000-of-00002", framed(numbered(2)))
    assert work.run(f"verify {s3.url}/d", code=1).out.endswith("failed: 2 records in 1 file, 1 shard missing\n")
