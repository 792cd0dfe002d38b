"""Fuzz targets for the parsers that are written in Python. Most put the bytes in a file, and use it as a user would.

Any bytes must give a result or a `tfrtool.Error`. The fuzzer itself reports a hang or a huge allocation.
"""

import io
import json
import re
import tarfile
import tempfile
import warnings
from collections.abc import Callable
from contextlib import chdir, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from support import example, frame, image, sequence

import tfrtool

SEPARATOR = b"\xfe\xfd"
RECORDS = [{"a": n % 2, "b": [0.5, n], "c": ["cat", "dog", "Été 1"][n % 3]} for n in range(6)]
FRAMES = b"".join(frame(example(record)) for record in RECORDS)


class Parser(NamedTuple):
    """A fuzz target. Calling it runs `parse` in an empty folder."""

    parse: Callable[[bytes], object]
    make_seeds: Callable[[], list]
    modules: tuple[str, ...]  # The modules in `tfrtool` whose coverage guides the fuzzer.

    def __call__(self, data):
        with suppress(tfrtool.Error):
            self.run(data)

    def run(self, data):
        return _in_empty_folder(self.parse, data)

    def seeds(self):
        """Valid inputs. One that was not made as bytes is a JSON document."""
        return [
            seed if isinstance(seed, bytes) else json.dumps(seed).encode() for seed in _in_empty_folder(self.make_seeds)
        ]


PARSERS = {}


def _in_empty_folder(function, *arguments):
    with tempfile.TemporaryDirectory() as folder, chdir(folder), warnings.catch_warnings():
        warnings.simplefilter("ignore", tfrtool.DataWarning)
        return function(*arguments)


def parser(make_seeds, *modules):
    def register(parse):
        PARSERS[parse.__name__] = Parser(parse, make_seeds, modules)
        return parse

    return register


def put(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)
    return name


def records():
    return tfrtool.read(put("data.tfrecord", FRAMES), jobs=1)


def convert(dataset):
    dataset.options(jobs=1).write("out.tfrecord")


def tar_of(members, format_=tarfile.GNU_FORMAT):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format_) as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
        size = archive.offset
    return file.getvalue()[: size + 1024]


def tar_seeds():
    members = [("d" * 99 + "/a.txt", b"text"), ("b.txt", b"")]
    records().head(1).write("own.tar")
    return [Path("own.tar").read_bytes(), *(tar_of(members, format_) for format_ in range(3))]


@parser(tar_seeds, "formats.webdataset")
def tar(data):
    """Headers get correct checksums, or no change to one would be parsed."""
    archive = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data.startswith(b"ustar", at + 257):
            archive[at + 148 : at + 156] = b"%06o\0 " % (sum(data[at : at + 148] + data[at + 156 : at + 512]) + 256)
    convert(tfrtool.read(put("in.tar", archive)))


def sample_seeds():
    np.save(array := io.BytesIO(), np.arange(4, dtype="int16").reshape(2, 2))
    members = [b"cls 3", b'json {"a": [1, 2.5], "b": {"c": "x"}}', b"npy " + array.getvalue(), b"f.000000.txt hi"]
    return [SEPARATOR.join(key + member for key in (b"0.", b"1.")) for member in [*members, b"png " + image("PNG")]]


@parser(sample_seeds, "formats.webdataset")
def samples(data):
    """The input is a series of members, each a name, a space and the content."""
    members = (member.partition(b" ") for member in data.split(SEPARATOR))
    archive = tar_of((name.decode(errors="surrogateescape"), content) for name, _, content in members)
    convert(tfrtool.read(put("in.tar", archive)))


def jpeg_seeds():
    from PIL import Image

    picture, seeds = Image.radial_gradient("L").resize((56, 48)), []
    for mode, options in [("L", {}), ("RGB", {"restart_marker_rows": 1}), ("RGB", {"progressive": True})]:
        picture.convert(mode).save(file := io.BytesIO(), "JPEG", quality=30, optimize=True, **options)
        seeds.append(file.getvalue())
    return seeds


@parser(jpeg_seeds, "types.resizing", "types.image_layout", "types.codecs")
def jpeg(data):
    """A crop must have the pixels of the same region of the whole image."""
    from tfrtool.types.codecs import decode_item
    from tfrtool.types.feature_type import FeatureType
    from tfrtool.types.resizing import decode_resized

    if re.search(rb"(?s)\xff[\xc0-\xc3\xc9-\xcb]...([^\0-\3]|..[^\0-\3])", data):
        return  # A large image is valid, and only slow.
    try:
        whole = decode_item(data, FeatureType("uint8", (None, None, 3), "image"))
    except ValueError:
        whole = None
    if whole is None or min(whole.shape[:2]) < 32:
        with suppress(ValueError):
            decode_resized(data, FeatureType("uint8", (2, 2, 3), "image"), lambda size: (0, 0, *size))
        return
    crop = decode_resized(data, FeatureType("uint8", (6, 8, 3), "image"), lambda size: (4, 20, 12, 26))
    np.testing.assert_array_equal(crop, whole[20:26, 4:12])


FEATURES = {
    "a": {"kind": "int64", "dtype": "int32", "shape": [], "classes": ["no", "yes"]},
    "b": {"kind": "float", "dtype": "float32", "shape": [2]},
    "c": {"kind": "bytes", "dtype": "text", "shape": []},
}
SCHEMA = {"version": 2, "type": "example", "features": FEATURES}
TYPES = {"tfrtool_types": 1, "groups": [{"files": {"data.tfrecord": len(FRAMES)}, "schema": SCHEMA}]}


@parser(lambda: [TYPES], "storage.types_file", "types")
def types_file(data):
    from tfrtool.storage.names import types_path

    put(types_path("data.tfrecord"), data)
    records().write("out.jsonl", typed=True)


def schema_seeds():
    from google.protobuf import text_format

    from tfrtool.types.schema.metadata import SchemaMessage

    text = b"""
    feature { name: "a" type: INT int_domain { min: 0 max: 1 } presence { min_fraction: 1 } shape { dim { size: 1 } } }
    feature { name: "b" type: FLOAT value_count { min: 1 max: 2 } float_domain { min: 0 disallow_nan: true } }
    feature { name: "c" type: BYTES domain: "d" drift_comparator { infinity_norm { threshold: 0.1 } } }
    string_domain { name: "d" value: "cat" } default_environment: "TRAINING"
    """
    rules = {
        "a": {"kind": "int64", "min": 0, "max": 1, "length": [1, 1], "default": 0, "values": [0, 1]},
        "b": {"kind": "float", "finite": True, "min": 0.5, "min_fraction": 0.5, "same_length_as": "a"},
        "c": {"kind": "bytes", "pattern": "c.*", "required": True, "values": ["cat"]},
    }
    return [SCHEMA, SCHEMA | {"features": rules}, text, text_format.Parse(text, SchemaMessage()).SerializeToString()]


@parser(schema_seeds, "types.schema", "types.sidecars")
def schema(data):
    tfrtool.verify(records(), schema=put("schema", data))


@parser(lambda: [records().stats(slice_by="a")], "statistics")
def baseline(data):
    records().stats(against=put("baseline.json", data), slice_by="a", format="text")


CSV = [b'a,b,c\n1,2.5,"x ""y"""\n-3,,z\n', b"sep=;\r\na;b\r\n1,5;x\r\n", "a\tb\n[1, 2]\té\n".encode("utf-16")]


@parser(lambda: CSV, "formats.csv", "formats.lines")
def csv_layout(data):
    convert(tfrtool.from_csv(put("in.csv", data)))


CELLS = [
    b"0-12\n007",
    b"01.5e3\nnan",
    b"12026-01-02T03:04:05.5+01:00",
    b"12026-01-02",
    b"2true\nfalse",
    b"31.5",
    b"412",
]


@parser(lambda: CELLS, "formats.csv", "types.numerals")
def csv_cells(data):
    """The first byte picks a column's type, and the other bytes are its cells."""
    type_ = [None, "timestamp", "bool", "float64", "uint64", "int8"][int.from_bytes(data[:1]) % 6]
    path = put("in.csv", b"x\n" + data[1:])
    convert(tfrtool.from_csv(path, delimiter=";", types={"x": type_} if type_ else None))


DOCUMENTS = [
    RECORDS[:2],
    b'{"a": {"b": [1, 2]}, "c": null}\n{"a": {"b": []}, "d": [[1.5], [2]]}\n',
    b'{\n "a": "\\u00e9"\n}',
]


@parser(lambda: DOCUMENTS, "formats.json", "formats.lines", "formats.columns")
def documents(data):
    convert(tfrtool.from_json(put("in.json", data)))


VOCABULARIES = [b"cat\ndog\n", b"cat\t7\r\ndog\t3\r\n", b"1\n0\n", ["cat", "dog"], {"cat": 1, "dog": 0}]


@parser(lambda: VOCABULARIES, "expressions.vocabulary_file")
def vocabulary(data):
    path = put("words.json" if data.startswith((b"[", b"{")) else "words.txt", data)
    list(records().set("d", f"lookup({'a' if data[:1].isdigit() else 'c'}, '{path}', -1)"))


SYNTAX = [
    b"mean(m[:, [0, 1]] * [1, 2], axis=0)[..., None]",
    b"join(c.lower().split(' ')[-1:], '-').replace('a', 'b').strip('.')[:2]",
    b"hour(time('2026-12-02')) + round(clip(b, 0, 1), 2)",
    b"concat(values(a), hash(c) % 3, [2], coalesce(a, 1)) if any(b > 1) else _record",
    b"a == 'yes' and 'a' in chars(c)",
]


@parser(lambda: SYNTAX, "expressions")
def typed_expression(data):
    features = FEATURES | {"m": {"kind": "int64", "dtype": "int32", "shape": [2, 2]}}
    path = put("schema.json", json.dumps(SCHEMA | {"features": features}).encode())
    typed = tfrtool.from_iterable([record | {"m": [1, 2, 3, 4]} for record in RECORDS]).options(jobs=1, schema=path)
    list(typed.set("d", data.decode(errors="ignore")))


@parser(lambda: [b":90%", b"1_0:-2", b"1shard", b"-.5%:", b"0shard:2shard"], "catalog.slices")
def tfds_slice(data):
    from tfrtool.catalog.slices import sliced
    from tfrtool.catalog.stated import StatedSet

    files = {"a": 7, "b": 0, "c": 9}
    for path, part in sliced(StatedSet("info", "d", "train", files, 16), data.decode(errors="ignore")).parts.items():
        assert part is None or 0 <= part.start < part.stop <= files[path]


@cache
def robot_files():
    steps = {"observation.state": [[0.5, 1.0]] * 2, "action": [[1.0]] * 2}
    episodes = tfrtool.read(put("robot.tfrecord", frame(sequence({"task": "go"}, steps))))
    episodes.to_lerobot("made", fps=10, video=False)
    return {path.relative_to("made"): path.read_bytes() for path in Path("made").rglob("*.*")}


@parser(lambda: [json.loads(robot_files()[Path("meta/info.json")])], "formats.lerobot")
def lerobot(data):
    for path, content in (robot_files() | {Path("meta/info.json"): data}).items():
        put("robot" / path, content)
    convert(tfrtool.read("robot"))


COLUMNS = {
    "a": {"_type": "ClassLabel", "names": ["no", "yes"]},
    "b": {"_type": "Sequence", "feature": {"_type": "Value", "dtype": "float32"}, "length": 2},
    "c": {"_type": "Value", "dtype": "string"},
    "i": {"_type": "Image", "mode": "RGB"},
    "m": {"_type": "Array2D", "shape": [1, 2], "dtype": "int32"},
    "s": {"x": [{"_type": "Value", "dtype": "int64"}]},
}


@parser(lambda: [{"info": {"features": COLUMNS}}], "formats.parquet")
def hugging_face(data):
    import pyarrow as pa
    import pyarrow.parquet as pq

    row = RECORDS[0] | {"i": {"bytes": image("PNG"), "path": "i.png"}, "m": [[1, 2]], "s": {"x": [1]}}
    pq.write_table(pa.Table.from_pylist([row], metadata={"huggingface": data}), "in.parquet")
    convert(tfrtool.read("in.parquet"))
    tfrtool.read("out.tfrecord", jobs=1).to_parquet("out.parquet")


MASKS = [[[0, 0, 5.5, 0, 3, 3]], {"size": [4, 6], "counts": [5, 2, 17]}, {"size": [4, 6], "counts": "52a0"}]


@parser(lambda: MASKS, "images.masks", "images.annotations")
def coco_mask(data):
    from tfrtool.images.masks import from_coco

    try:
        mask = from_coco(json.loads(data), (6, 4))
    except (ValueError, RecursionError):  # The importer adds the file's name to these.
        return
    assert mask.shape == (4, 6) and mask.max() <= 1


def loaders():
    return [tfrtool.Loader(dataset, 2, shuffle=True) for dataset in (records(), records().map(dict))]


def state_seeds():
    states = []
    for number, loader in enumerate(loaders()):
        next(batches := iter(loader))
        states.append([number, loader.state_dict()])
        batches.close()
    return states


@parser(state_seeds, "loader")
def loader_state(data):
    """The input is JSON: the number of a loader, and its state."""
    try:
        number, state = json.loads(data)
    except (ValueError, TypeError, RecursionError):
        return
    loader = loaders()[bool(number)]
    loader.load_state_dict(state)
    list(loader)


@parser(lambda: [b"\1\0" + bytes(8), b"\0\0" + bytes(36)], "loader.array_blocks")
def array_block(data):
    """The input is the forms of two features, and then one row. Both get correct CRCs."""
    from tfrtool.kernel.values import ints
    from tfrtool.loader.array_blocks import Block, Layout

    layout = Layout({"a": np.zeros((0, 4), "int64"), "b": np.zeros(0, "float32")})
    lease = SimpleNamespace(path=put("block", frame(b"block" + data[:2]) + frame(data[2:])))
    try:
        block = Block(lease, layout, 1, False)
    except ValueError:  # The cache discards such a block.
        return
    assert layout.gather([block], ints([0]))["b"].tobytes() == data[-4:]
