"""Damage that is not what it first seems: archives, copies made as text, and gzip files that lost their start."""

import gzip
import io
import random
import tarfile
import zlib
from functools import partial

import pytest
from support import frame, framed

PAYLOADS = [random.Random(n).randbytes(3000) + b"\r\n\r\r\n\n"[n % 6 :] for n in range(100)]
GOOD = framed(PAYLOADS)


def tar_of(data):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for name in "ab":
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return archive.getvalue()


def as_text(data):
    return data.replace(b"\n", b"\r\n")


@pytest.mark.parametrize("compress", [bytes, partial(gzip.compress, mtime=0)])
def test_an_archive_is_not_blamed_on_a_crash(work, compress):
    work.put("in", compress(tar_of(GOOD)))
    problem, _ = work.run("verify in", code=1).out.splitlines()
    assert "it is a tar archive; unpack it with `tar xf`" in problem
    (result,) = work.lines("repair in -o out --json")
    assert (result["kept"], {loss["cause"] for loss in result["lost"]}) == (200, {"archive"})


@pytest.mark.parametrize(
    "data", [GOOD[:100], bytes(1000), gzip.compress(GOOD, mtime=0)[:100], GOOD[:20] + b"xx" + GOOD[22:3022]]
)
def test_repair_is_advised_only_if_a_record_is_sound(work, data):
    work.put("in", data)
    assert "repair" not in work.run("verify in", code=1).out + work.fails("repair in -o out")
    work.put("in", frame(b"sound") + GOOD[:100])
    assert "`tfrtool repair` keeps" in work.run("verify in", code=1).out


@pytest.mark.parametrize("compress", [bytes, partial(gzip.compress, mtime=0), zlib.compress])
def test_repair_undoes_a_copy_as_text(work, compress):
    work.put("in", as_text(compress(GOOD)))
    done = work.run("repair in -o out")
    assert work.payloads("out") == PAYLOADS
    assert "in was copied as text" in done.err
    assert done.out == "kept 100 records; lost 0 ranges\n"


def test_a_crlf_is_undone_across_the_end_of_a_block(work):
    payloads = [b"x" * (2**16 - 13) + b"\n"]
    work.put("in", as_text(framed(payloads)))
    assert (work / "in").read_bytes()[2**16 - 1 : 2**16 + 1] == b"\r\n"
    work.run("repair in -o out")
    assert work.payloads("out") == payloads


def test_damage_besides_the_copy_as_text_is_still_reported(work):
    work.put("in", as_text(GOOD[:-10]))
    (result,) = work.lines("repair in -o out --json")
    assert [loss["cause"] for loss in result["lost"]] == ["cut"]
    assert work.payloads("out") == PAYLOADS[:-1]


@pytest.mark.parametrize("tail", [b"", b"junk"])
def test_crlfs_that_belong_to_the_records_stay(work, tail):
    payloads = [b"one\r\ntwo\r\n!", b"three"]
    work.put("in", framed(payloads) + tail)
    assert work.run("repair in -o out").err == ""
    assert work.payloads("out") == payloads


# With the second time in its header, a gzip file whose first two bytes are zero looks like a SNAPPY one.
@pytest.mark.parametrize("compress", [*(partial(gzip.compress, mtime=time) for time in (0, 1798316000)), zlib.compress])
@pytest.mark.parametrize("start", [b"\0\0", bytes(600), b"garbage"])
@pytest.mark.parametrize("first", [GOOD, framed([b"text " * 900] * 999)], ids=["stored", "deflated"])
@pytest.mark.slow_after(4)
def test_members_are_found_after_damaged_first_bytes(work, compress, start, first):
    later = [b"second", b"third"]
    data = start + compress(first)[len(start) :] + b"".join(compress(frame(payload)) for payload in later)
    work.put("in", data)
    work.run("repair in -o out")
    assert work.payloads("out")[-2:] == later
    assert work.run("repair -o -", stdin=data).stdout == (work / "out").read_bytes()


@pytest.mark.parametrize("lost", range(2**17 - 14, 2**17 + 2, 3))
def test_a_member_is_found_at_the_end_of_a_buffer(work, jobs, lost):
    work.put("in", bytes(lost) + gzip.compress(GOOD, mtime=0))
    (result,) = work.lines("repair in -o out --json")
    assert (result["kept"], [loss["bytes"] for loss in result["lost"]]) == (100, [lost])


def test_a_gzip_file_inside_a_damaged_first_record_hides_no_later_record(work):
    work.put("in", bytes(12) + framed([gzip.compress(frame(b"inner")), *PAYLOADS])[12:])
    work.run("repair in -o out")
    assert work.payloads("out")[-100:] == PAYLOADS
