"""Makes the files that the benchmarks read, with `workload(folder, name)` or `python workloads.py FOLDER NAME...`.

tiny.tfrecord        4,000,000 records of three numbers
tabular.tfrecord     400,000 records of 41 features, like a click log. 3% are missing, and their order varies
tabular.tfrecord.gz  The same, compressed at level 6
large.tfrecord       The same six times over, 2.1 GB
tokens.tfrecord      200,000 records with three lists of 128 integers, as for BERT
images.tfrecord      4,000 records of 20 to 200 kB of random bytes
actions.tfrecord     40,000 episodes with a (steps, 7) array, as floats and as raw bytes
sparse.parquet       40,000 rows of 5,000 columns, of which about 20 have a value
thumbnails.tar       A WebDataset of 100,000 samples, with 3 kB in place of each image
photos.tar           The same with 10,000 samples of 100 kB
photos.tfrecord      2,160 JPEGs of 640 x 480: those of the corpus's anki-cars, 60 times over
episodes             A TFDS folder with 10,000 steps of four small JPEGs: the corpus's Bridge episodes, 40 times over

The last two need the corpus, which is the folder `corpus` in the one that TFRTOOL_TEST_DATA names.
"""

import argparse
import gzip
import io
import json
import os
import shutil
import struct
import subprocess
import sys
import tarfile
from itertools import cycle
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

CORPUS = Path(os.environ["TFRTOOL_TEST_DATA"], "corpus").resolve() if os.environ.get("TFRTOOL_TEST_DATA") else None
FROM_CORPUS = ("photos.tfrecord", "episodes")
NEEDS_CORPUS = "it needs the corpus, and TFRTOOL_TEST_DATA is not set"

TABULAR_FLOATS, TABULAR_TEXTS = [f"num_{n}" for n in range(13)], [f"cat_{n}" for n in range(26)]
TABULAR_INTEGERS = ["id", "label"]
TOKEN_LISTS = ["input_ids", "input_mask", "segment_ids"]


def argument_parser(description: str) -> argparse.ArgumentParser:
    """Return a parser with the arguments that the benchmarks share. Parsing makes the folder of the workloads."""

    def folder(text: str) -> Path:
        Path(text).mkdir(parents=True, exist_ok=True)
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("pattern", nargs="?", default="", help="run only the jobs that match this regular expression")
    default = str(Path(__file__).parent / "../build/workloads")
    parser.add_argument("--data", type=folder, default=default, help="where the workloads are made and kept")
    return parser


def random_picks() -> list[int]:
    """The numbers of the records of tokens.tfrecord that the jobs of random access fetch."""
    random = Random(0)
    return [random.randrange(200_000) for _ in range(200 * 256)]


def workload(folder: Path, name: str) -> Path:
    """The path of a workload. If it is missing, another process makes it, so that this one's memory doesn't grow."""
    if not (folder / name).exists():
        subprocess.run([sys.executable, __file__, folder, name], check=True)
    return folder / name


def is_available(folder: Path, name: str) -> bool:
    return bool(CORPUS) or name not in FROM_CORPUS or (folder / name).exists()


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([128 + number % 128]) + _varint(number // 128)


def _field(tag: int, body: bytes) -> bytes:
    return _varint(8 * tag + 2) + _varint(len(body)) + body


def _feature(name: str, value: bytes | float | int) -> bytes:
    """The bytes that a feature with one value takes in an Example. tfrtool's own writers would sort the features."""
    if isinstance(value, bytes):
        kind, packed = 1, value
    else:
        kind, packed = (2, struct.pack("<f", value)) if isinstance(value, float) else (3, _varint(value))
    return _field(1, _field(1, name.encode()) + _field(2, _field(kind, _field(1, packed))))


def _random() -> Any:
    import numpy as np

    return np.random.default_rng(0)


def _write(path: Path, columns: dict[str, Any]) -> None:
    import tfrtool

    tfrtool.from_arrays(columns).write(path)


def tiny(path: Path) -> None:
    import numpy as np

    random, count = _random(), 4_000_000
    _write(path, {"id": np.arange(count), "label": random.choice(10, count), "score": random.random(count, "f4")})


def tabular(path: Path) -> None:
    import numpy as np

    import tfrtool

    random, count = _random(), 400_000
    values = {name: random.exponential(10, 20_000).tolist() for name in TABULAR_FLOATS}
    for name, distinct in zip(TABULAR_TEXTS, cycle([10, 300, 20_000]), strict=False):
        values[name] = [random.bytes(4).hex().encode() for _ in range(distinct)]
    columns = []
    for name, possible in values.items():
        column = random.choice(np.array([_feature(name, value) for value in possible], object), count)
        column[random.random(count) < 0.03] = b""
        columns.append(column)
    columns.append([_feature("id", number) for number in range(count)])
    columns.append([_feature("label", label) for label in random.binomial(1, 0.25, count).tolist()])
    with tfrtool.Writer(path) as writer:
        for first, *row in zip(random.choice(len(columns), count), *columns, strict=True):
            writer.write(_field(1, b"".join(row[first:] + row[:first])))


def tokens(path: Path) -> None:
    import numpy as np

    random, count, places = _random(), 200_000, np.arange(128)
    lengths = random.integers(8, 129, (count, 1))
    mask = (places < lengths).astype(int)
    words = (30_000 ** random.random((count, 128))).astype(int)  # Low numbers are common, as in a real vocabulary.
    lists = {"input_ids": words * mask, "input_mask": mask, "segment_ids": (places >= lengths // 2).astype(int)}
    _write(path, {"id": np.arange(count), "length": lengths[:, 0], **lists})


def images(path: Path) -> None:
    import tfrtool

    random = _random()
    with tfrtool.Writer(path) as writer:
        for number, size in enumerate(random.integers(20_000, 200_000, 4000)):
            image = b"\xff\xd8\xff\xe0" + random.bytes(size)
            writer.write({"id": number, "image/encoded": image, "label": number % 1000})


def actions(path: Path) -> None:
    import tfrtool

    random = _random()
    with tfrtool.Writer(path) as writer:
        for steps in random.integers(20, 80, 40_000):
            action = random.standard_normal((steps, 7), "f4")
            writer.write({"action": action.ravel(), "raw": [step.tobytes() for step in action]})


def sparse_table(path: Path) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    random = _random()
    columns = {f"f{n}": pa.array(np.full(40_000, n), mask=random.random(40_000) > 0.004) for n in range(5000)}
    pq.write_table(pa.table(columns), path)


def write_tar(path: Path, records: int, image_bytes: int) -> None:
    """Write records that each have a class, a caption, a JSON object, and random bytes in place of a JPEG file."""
    rng = Random(0)
    with tarfile.open(str(path), "w|", format=tarfile.USTAR_FORMAT) as archive:
        for number in range(records):
            details = {"url": f"images/{number}.jpg", "width": rng.randrange(2000), "similarity": rng.random()}
            members = {
                "cls": b"%d" % rng.randrange(1000),
                "jpg": rng.randbytes(rng.randrange(image_bytes // 2, image_bytes * 3 // 2)),
                "json": json.dumps(details).encode(),
                "txt": b"a photo of the number %d" % number,
            }
            for suffix, data in members.items():
                member = tarfile.TarInfo(f"{number:09}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
            archive.members.clear()


def _repeat(source: Path, times: int, path: Path) -> None:
    with open(path, "wb") as file:
        subprocess.run(["cat", *[source] * times], stdout=file, check=True)


def large(path: Path) -> None:
    _repeat(workload(path.parents[1], "tabular.tfrecord"), 6, path)


def compressed(path: Path) -> None:
    with open(workload(path.parents[1], "tabular.tfrecord"), "rb") as plain, gzip.open(path, "wb", 6) as file:
        shutil.copyfileobj(plain, file)


def photos(path: Path) -> None:
    _repeat(CORPUS / "anki-cars/test.record", 60, path)


def episodes(path: Path) -> None:
    path.mkdir()
    original, shards = CORPUS / "octo/bridge_dataset-train.tfrecord-00000-of-00001", 4
    for number in range(shards):
        _repeat(original, 10, path / f"bridge_dataset-train.tfrecord-{number:05}-of-{shards:05}")
    info = json.loads((CORPUS / "octo/dataset_info.json").read_text())
    (split,) = info["splits"] = info["splits"][:1]
    split |= {"shardLengths": ["250"] * shards, "numBytes": str(10 * shards * (original.stat().st_size - 16 * 25))}
    (path / "dataset_info.json").write_text(json.dumps(info))
    (path / "features.json").write_bytes((CORPUS / "octo/features.json").read_bytes())


MAKERS = {f"{make.__name__}.tfrecord": make for make in (tiny, tabular, large, tokens, images, actions, photos)}
MAKERS |= {"tabular.tfrecord.gz": compressed, "episodes": episodes, "sparse.parquet": sparse_table}
MAKERS["thumbnails.tar"] = lambda path: write_tar(path, 100_000, 3000)
MAKERS["photos.tar"] = lambda path: write_tar(path, 10_000, 100_000)


def main(folder: str, *names: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names:
        with TemporaryDirectory(dir=folder) as scratch:  # A file of types stays behind there, as does a partial file.
            MAKERS[name](Path(scratch, name))
            Path(scratch, name).rename(Path(folder, name))


if __name__ == "__main__":
    main(*sys.argv[1:])
