import random
import struct
import zlib

import pytest
from support import frame, framed, gzipped, masked, unframe

import tfrtool
from tfrtool.errors import DataError

PAYLOADS = [random.Random(n).randbytes(100) for n in range(6)]
GOOD = framed(PAYLOADS)


def flip(data, *places):
    data = bytearray(data)
    for at in places:
        data[at] ^= 1
    return bytes(data)


def damaged(rng, data):

    cells = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, size = rng.randrange(len(cells) + 1), rng.choice([1, 3, 17, 200])
        match rng.choice(["flip", "cut", "remove", "insert", "zero"]):
            case "flip":
                cells[at : at + 1] = [byte ^ 1 << rng.randrange(8) for byte in cells[at : at + 1]]
            case "cut":
                del cells[at:]
            case "remove":
                del cells[at : at + size]
            case "insert":
                cells[at:at] = rng.randbytes(size)
            case "zero":
                cells[at : at + size] = bytes(len(cells[at : at + size]))
    return bytes(cells)


def repaired(work, jobs=None, fix_bits=False):
    try:
        tfrtool.repair(tfrtool.read(work / "bad", jobs=jobs), work / "out", fix_bits=fix_bits)
    except DataError:
        return []
    return work.payloads("out")


@pytest.mark.filterwarnings("ignore::tfrtool.DataWarning")
@pytest.mark.parametrize("compress", [bytes, gzipped, zlib.compress])
@pytest.mark.slow_after(1)
def test_random_damage(work, jobs, compress):
    for seed in range(400):
        rng = random.Random(seed)
        payloads = [bytes([n]) + rng.randbytes(rng.choice([4, 40, 300])) for n in range(rng.randint(1, 12))]
        data = damaged(rng, compress(framed(payloads)))
        work.put("bad", data)
        report = tfrtool.verify(tfrtool.read(work / "bad", jobs=jobs))
        kept = repaired(work, jobs=jobs)
        if compress is bytes:
            assert kept == [payload for payload in payloads if frame(payload) in data], seed
            assert report.ok == (data == framed(kept)), seed  # A plain file that lost whole frames is still valid.
        else:
            assert set(kept) <= set(payloads), seed
            assert not report.ok or kept == payloads or not data, seed


def test_it_reports_each_lost_range(work):
    work.put("bad", flip(GOOD[:300], 130) + b"junk" + GOOD[348:-1])
    assert work.lines("repair bad -o out --json") == [
        {
            "kept": 3,
            "corrected": 0,
            "lost": [
                {"path": "bad", "offset": 116, "bytes": 116, "cause": "bit-flip"},
                {"path": "bad", "offset": 232, "bytes": 72, "cause": "overlapping-writes"},
                {"path": "bad", "offset": 536, "bytes": 115, "cause": "cut"},
            ],
        }
    ]
    assert work.payloads("out") == [PAYLOADS[n] for n in (0, 3, 4)]
    assert unframe(work.run("repair bad -o -").stdout) == work.payloads("out")


@pytest.mark.slow_after(1)
def test_fix_bits_corrects_one_bit_anywhere_in_a_frame(work, jobs):
    for at in range(116, 232):
        work.put("bad", flip(GOOD, at, 240))
        assert repaired(work, fix_bits=True) == PAYLOADS, at
    work.put("bad", flip(GOOD, 20, 21, 120, 500))
    (result,) = work.lines("repair bad -o out --fix-bits --json")
    assert (result["kept"], result["corrected"], len(result["lost"])) == (5, 2, 1)


def test_it_goes_on_at_the_next_member_and_reads_joined_files(work):
    broken = gzipped(GOOD)[:400]
    work.put("bad", framed([b"a"]) + broken + gzipped(framed([b"b"])) + framed([b"c"]))
    assert repaired(work) == [b"a", *PAYLOADS[:3], b"b", b"c"]


def test_a_file_with_no_record_writes_nothing(work):
    work.put("bad", "version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS" in work.fails("repair bad -o out")
    assert "is an input" in work.fails("repair bad -o bad", code=2)
    work.put("empty", b"")
    assert work.lines("repair empty -o out --json")[0]["kept"] == 0


def test_headers_that_each_claim_megabytes_do_not_take_quadratic_time(work):
    """Checking each claim directly would read 400 GB, and run into the suite's time limit."""
    length = struct.pack("<Q", 2_000_000)
    work.put("bad", (length + masked(length) + b"x") * 400_000 + GOOD)
    assert repaired(work) == PAYLOADS
