"""WebDataset tar files. Python's `tarfile` makes the inputs, and reads the outputs."""

import gzip
import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import tfrtool
from tfrtool.formats.webdataset import read

TESTDATA = Path(__file__).parents[2] / "testdata"


def pack(path, members, format_=tarfile.USTAR_FORMAT):
    with tarfile.open(path, "w:gz" if str(path).endswith("gz") else "w", format=format_) as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data or b""), 1.5
            info.type = tarfile.DIRTYPE if data is None else tarfile.REGTYPE
            archive.addfile(info, io.BytesIO(data or b""))
    return path


def unpack(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def stored(source):
    return [{name: list(values) for name, values in record.items()} for record in tfrtool.read(source)]


def keys(source):
    return [record["__key__"][0].decode() for record in stored(source)]


def test_members_with_one_base_name_are_a_record(tmp_path):
    members = {
        "v1.0/": None, "v1.0/a.cls": b"3\n", "v1.0/._a.cls": b"x", "README": b"x", "v1.0/a.Left.TXT": b"hi",
        "__meta__/a.txt": b"x", "b.cls": b"0", "b.mp4": b"\0\1", "v1.0/a.cls.gz": b"",
    }  # fmt: skip
    with pytest.warns(Warning, match="are not neighbours"):
        records = stored(pack(tmp_path / "x.tar", members))
    assert records == [
        {"__key__": [b"v1.0/a"], "cls": [3], "left.txt": [b"hi"]},
        {"__key__": [b"b"], "cls": [0], "mp4": [b"\0\1"]},
        {"__key__": [b"v1.0/a"], "cls.gz": [b""]},
    ]
    types = tfrtool.read(tmp_path / "x.tar").types()
    assert (types["cls"].class_count, types["left.txt"].dtype, types["mp4"].dtype) == (4, "text", "bytes")


@pytest.mark.parametrize("format_", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_and_records_that_span_reads_come_back(tmp_path, format_):
    inner = pack(tmp_path / "inner.tar", {"no.txt": b"record"}).read_bytes()
    members = {}
    for n in range(120):
        key = f"{'d' * n}é/{n}"
        members |= {f"{key}.bin": inner * (n % 3) * (30 if n == 50 else 1), f"{key}.txt": b"t" * n * 9}
    tfrtool.read(pack(tmp_path / "x.tgz", members, format_)).write(tmp_path / "x.tfrecord")
    tfrtool.read(tmp_path / "x.tfrecord").write(tmp_path / "y.tar")
    assert list(unpack(tmp_path / "y.tar").items()) == list(members.items())


DOCUMENTS = [
    {"n": 1, "p": 0.1234567890123, "size": {"w": 2, "h": None}, "tags": ["a"], "box": [[1, 2.5]], "a/b": True},
    {"n": 2**60, "p": 1, "size": {"w": 3}, "tags": [], "box": [], "objects": [{"x": 1}], "mixed": "x", "e": {}},
    {"mixed": 1, "p": float("inf"), "text": "NaN", "odd": {"base64": "AA=="}},
    [1, 2],
    {},
]


def test_json_becomes_features_and_goes_back_whole(tmp_path):
    members = {f"{n}.json": json.dumps(document).encode() for n, document in enumerate(DOCUMENTS)}
    data = tfrtool.read(pack(tmp_path / "x.tar", members))
    first = next(data.numpy())
    assert (first["json/n"], first["json/p"], first["json/size/w"]) == (1, 0.1234567890123, 2)
    assert first["json/box"].tolist() == [[1, 2.5]]
    data.write(tmp_path / "x.tfrecord")
    tfrtool.read(tmp_path / "x.tfrecord").write(tmp_path / "y.tar")
    assert {name: json.loads(text) for name, text in unpack(tmp_path / "y.tar").items()} == {
        f"{n}.json": document for n, document in enumerate(DOCUMENTS)
    }
    assert stored(tmp_path / "y.tar") == stored(tmp_path / "x.tar")


@pytest.mark.parametrize("dtype", ["float32", ">f8", "uint8", "bool", "uint64", "complex64", "float16"])
@pytest.mark.parametrize("shapes", [[(), ()], [(2, 3), (2, 3)], [(2, 3), (2, 1)], [(1, 3), (4, 2)]])
def test_npy_is_decoded_and_goes_back(tmp_path, dtype, shapes):
    arrays = [np.arange(np.prod(shape, dtype=int)).reshape(shape, order="F").astype(dtype) for shape in shapes]
    data = tfrtool.read(pack(tmp_path / "x.tar", {f"{n}.npy": npy(array) for n, array in enumerate(arrays)}))
    data.write(tmp_path / "y.tar")
    written = [np.load(io.BytesIO(file)) for file in unpack(tmp_path / "y.tar").values()]
    for found in ([record["npy"] for record in data.numpy()], written):
        assert [(a.dtype.name, a.tolist()) for a in found] == [(a.dtype.name, a.tolist()) for a in arrays]


@pytest.mark.parametrize("source", ["train.tfrecord", "visits.tfrecord.gz", "robot:train"])
def test_records_keep_their_values_and_types(tmp_path, source):
    data = tfrtool.read(f"{TESTDATA}/{source}")
    data.write(tmp_path / "x.tar")
    back = tfrtool.read(tmp_path / "x.tar").drop("__key__")
    assert list(back) == list(data)
    assert back.types() == data.types()


def test_files_with_other_types_get_those_that_fit_them_all(tmp_path):
    arrays = [np.ones((2, 3), np.float32), np.ones((4, 3), np.float32)]
    members = [{"a.npy": npy(arrays[0]), "a.cls": b"1", "a.txt": b"hi"}, {"b.npy": npy(arrays[1]), "b.cls": b"4"}]
    for number, own in enumerate(members):
        tfrtool.read(pack(tmp_path / "in.tar", own)).write(tmp_path / f"{number}.tar")
    data = tfrtool.read(tmp_path / "0.tar", tmp_path / "1.tar")
    types = data.types()
    assert (types["npy"].shape, types["cls"].class_count, types["txt"].is_optional) == ((None, 3), 5, True)
    assert [record["npy"].tolist() for record in data.select("npy").numpy()] == [array.tolist() for array in arrays]


@pytest.mark.parametrize("suffix", ["tar", "parquet"])
def test_files_with_other_classes_are_pooled_only_with_a_schema(tmp_path, suffix):
    paths = [tmp_path / f"{name}.{suffix}" for name in "ab"]
    for path, classes in zip(paths, (["cat", "dog"], ["dog", "cat"]), strict=True):
        rule = {"kind": "int64", "required": True, "length": [1, 1], "dtype": "int64", "shape": [], "classes": classes}
        (tmp_path / "schema.json").write_text(json.dumps({"version": 2, "features": {"label": rule}}))
        tfrtool.from_iterable([{"label": 0}]).options(schema=tmp_path / "schema.json").write(path)
    with pytest.raises(tfrtool.Error, match="'label' has other classes"):
        list(tfrtool.read(paths))
    pooled = tfrtool.read(paths).options(schema=tmp_path / "schema.json")
    assert (len(list(pooled)), pooled.types()["label"].classes) == (2, ("dog", "cat"))


def test_a_record_with_no_features_is_kept(tmp_path):
    tfrtool.from_iterable([{"x": 1}, {}]).write(tmp_path / "x.tar")
    assert stored(tmp_path / "x.tar") == [{"__key__": [b"000000000"], "x": [1]}, {"__key__": [b"000000001"]}]


def test_shards_are_whole_archives_with_the_same_bytes_every_time(tmp_path):
    data = tfrtool.read(TESTDATA / "train.tfrecord")
    for threads in (1, 2):
        data.options(jobs=threads).write(tmp_path / f"{threads}/x.tgz", shards=3)
    one, two = (sorted((tmp_path / folder).iterdir()) for folder in "12")
    assert [path.name for path in one] == [f"x-0000{n}-of-00003.tgz" for n in range(3)]
    assert [path.read_bytes() for path in one] == [path.read_bytes() for path in two]
    assert all(gzip.decompress(path.read_bytes()).endswith(bytes(1024)) for path in one)
    assert list(unpack(one[1]))[:3] == ["000000001.id", "000000001.json", "000000001.text"]
    assert sorted(keys(f"{tmp_path}/1/x-{{00000..00002}}-of-00003.tgz")) == [f"{n:09}" for n in range(100)]


def test_braces_name_shards_and_a_missing_one_is_an_error(tmp_path):
    for name in ("a-09", "a-10", "b-09", "b-10"):
        pack(tmp_path / f"{name}.tar", {f"{name}.txt": b""})
    assert keys(f"{tmp_path}/{{b,a}}-{{09..10}}.tar") == ["b-09", "b-10", "a-09", "a-10"]
    with pytest.raises(tfrtool.Error, match=r"a-11\.tar"):
        keys(f"{tmp_path}/a-{{09..11}}.tar")


def test_braces_name_shards_on_a_web_server(tmp_path, web):
    for n in range(2):
        web.put(f"x-{n}.tar.gz", pack(tmp_path / "x.tgz", {f"{n}.txt": b""}).read_bytes())
    assert keys(f"{web.url}/x-{{0..1}}.tar.gz") == ["0", "1"]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    **{f"cut at {size}": lambda data, size=size: data[:size] for size in (100, 512, 514, 1024, 3072, 3584)},
    "first header": lambda data: flipped(data, 0),
    "later header": lambda data: flipped(data, 1024 + 130),
    "zeroed member": lambda data: data[:1024] + bytes(1024) + data[2048:],
    "cut gzip": lambda data: gzip.compress(data)[:-4],
    "gzip checksum": lambda data: flipped(gzip.compress(data), len(gzip.compress(data)) - 6),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_cut_or_damaged_file_is_named_and_nothing_is_written(tmp_path, damage):
    path = pack(tmp_path / "bad.tar", {f"{n}.txt": b"text" for n in range(3)})
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(tfrtool.Error, match=r"bad\.tar.*(cut short|damaged)"):
        tfrtool.read(path).write(tmp_path / "out.tfrecord")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("members", "problem"),
    [
        ([("a.txt", b""), ("a.TXT", b"")], "'a.txt' occurs twice"),
        ([("train.tfrecord-00000-of-00001", b"")], "is a TFRecord file; unpack"),
        ([("a.json", b"{}"), ("b.json", b"{")], "record 1: the member 'b.json' is not valid JSON"),
        ([("a.npy", npy(np.ones(3))[:-1])], "'a.npy' is not a valid .npy file"),
    ],
)
def test_a_bad_member_is_named(tmp_path, members, problem):
    with pytest.raises(tfrtool.Error, match=problem):
        stored(pack(tmp_path / "x.tar", members))


def test_a_git_lfs_pointer_is_diagnosed(tmp_path):
    (tmp_path / "x.tar").write_text("version https://git-lfs.github.com/spec/v1\nsize 10240\n")
    with pytest.raises(tfrtool.Error, match="git lfs pull"):
        stored(tmp_path / "x.tar")


def test_skip_errors_leaves_out_the_record_of_a_bad_member(tmp_path):
    path = pack(tmp_path / "x.tar", {"a.json": b"{", "a.txt": b"", "b.json": b'{"x": 1}', "c.json": b"?"})
    with pytest.warns(Warning, match="2 bad records"):
        assert [record["json/x"][0] for record in tfrtool.read(path).options(skip_errors=True)] == [1]


def test_a_value_after_the_survey_is_never_changed_to_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(read, "SURVEYED_RECORDS", 10)
    members = {f"{n}.json": b'{"x": 1}' for n in range(200)}
    assert stored(pack(tmp_path / "a.tar", members | {"z.json": b'{"x": 2, "y": 1}'}))[-1]["json"] == [b'{"y": 1}']
    for value in (b"1.5", b'"7"', b"true", b"[1]"):
        with pytest.raises(tfrtool.Error, match=r"'z\.json' has .* in 'json/x'"):
            stored(pack(tmp_path / "b.tar", members | {"z.json": b'{"x": %b}' % value}))


@pytest.mark.parametrize("key", ["../a", "a/../../b", "/a", "..\\a", "C:/a", "a.b", "", "a/", "__a__/b", "a\0"])
def test_a_key_that_is_no_plain_relative_path_is_refused(tmp_path, key):
    with pytest.raises(tfrtool.Error, match="__key__ is"):
        tfrtool.from_iterable([{"__key__": key, "x": 1}]).write(tmp_path / "x.tar")
    assert not list(tmp_path.iterdir())


def test_neighbours_in_a_file_may_not_share_a_key(tmp_path):
    data = tfrtool.from_iterable([{"__key__": key, "x": 1} for key in "abab"])
    data.write(tmp_path / "x.tar")
    assert keys(tmp_path / "x.tar") == list("abab")
    with pytest.raises(tfrtool.Error, match="two records in a row have the __key__ 'a'"):
        data.write(tmp_path / "y.tar", shards=2)
    assert [path.name for path in tmp_path.iterdir()] == ["x.tar"]
