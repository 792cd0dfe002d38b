import pytest
from support import ids, numbered


def parts(work, folder):
    import tfrtool

    return {
        name.split("/")[1]: ids(tfrtool.read(work / name)) for name in work.files() if name.startswith(folder + "/")
    }


def test_fractions_divide_every_record_by_the_seed(work):
    work.write("in", numbered(5000))
    shown = work.run("split in --fractions train=0.8,val=10%,test=.1 -o a/data.tfrecord").out
    found = parts(work, "a")
    assert sorted(n for part in found.values() for n in part) == list(range(5000))
    assert len(found["data-train.tfrecord"]) == pytest.approx(4000, abs=100)
    assert f"{len(found['data-val.tfrecord'])}  a/data-val.tfrecord" in shown
    work.run("split in --fractions train=0.8,val=0.1,test=0.1 --seed 0 -o b/data.tfrecord")
    work.run("split in --fractions train=0.8,val=0.1,test=0.1 --seed 1 -o c/data.tfrecord")
    assert found == parts(work, "b") != parts(work, "c")


def test_a_key_lands_in_the_part_that_the_docs_say(work):
    """The method is written out again here: a change to it would move users' keys between parts."""
    from hashlib import blake2b

    def mix(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    def draw(user):
        salt = int.from_bytes(blake2b(b"0/split-by", digest_size=8).digest(), "little")
        hashed = int.from_bytes(blake2b(b"\1" + user.encode() + b"\0\0\0", digest_size=16).digest()[:8], "little")
        return mix((mix(hashed ^ salt) + salt) % 2**64) / 2**64

    work.write("in", [{"id": n, "user": f"u{n % 40}"} for n in range(200)])
    work.run("split in --fractions a=0.3,b=0.7 --by user -o out/x")
    assert parts(work, "out")["x-a"] == [n for n in range(200) if draw(f"u{n % 40}") < 0.3]


def test_shards_lie_within_parts_and_an_empty_part_gets_a_warning(work):
    work.write("in", numbered(4))
    assert "1 part got no records: b" in work.run("split in --fractions a=1,b=0 --shards 2 -o out/x.tfrecord").err
    assert parts(work, "out") == {
        "x-a-00000-of-00002.tfrecord": [0, 2], "x-a-00001-of-00002.tfrecord": [1, 3],
        "x-b-00000-of-00002.tfrecord": [], "x-b-00001-of-00002.tfrecord": [],
    }  # fmt: skip


def test_values_become_safe_and_distinct_names(work):
    values = ["cat", "Cat", "../up", "", "a b", "a%20b", b"\xff\0", "é" * 300, "cat"]
    work.write("in", [{"id": n, "k": value} for n, value in enumerate(values)] + [{"id": 9}])
    work.run("split in --partition-by k -o out/x")
    found = parts(work, "out")
    assert len({name.casefold() for name in found}) == len(work.files()) - 1 == 9
    assert (found["x-cat"], found["x-..%2Fup"], found["x-__missing__"]) == ([0, 8], [2], [9])


@pytest.mark.parametrize(("option", "count"), [("--shards 5000", 5000), ("--partition-by k --shards 2", 600)])
@pytest.mark.slow
def test_many_files_under_a_low_limit_of_open_ones(work, option, count):
    work.write("in", [{"id": n, "k": n % 300} for n in range(10_000)])
    work.run(f"split in {option} -o out/x.gz", limit=("RLIMIT_NOFILE", 256))
    assert len(work.files()) == count + 1
    assert sorted(ids(work.lines("cat out"))) == list(range(10_000))
    name, expected = (
        ("x-04999-of-05000", [4999, 9999]) if count == 5000 else ("x-299-00001-of-00002", range(599, 10_000, 600))
    )
    assert ids(work.lines(f"cat out/{name}.gz")) == list(expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o x", "say how to split"),
        ("--shards 2", "needs a name"),
        ("--fractions a=.5,b=.4 -o x", "add up to 0.9"),
        ("--fractions ../a=1 -o x", "can't name a part"),
        ("--by k --shards 2 -o x", "--by needs --fractions"),
        ("--shards 100001 -o x", "limit of 100,000"),
        ("--shards 2 --shard-size 1MB -o x", "only one of"),
    ],
)
def test_wrong_usage(work, options, cause):
    work.write("in", numbered(1))
    assert cause in work.fails(f"split in {options}", code=2)
