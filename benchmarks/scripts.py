"""tfrtool's side of the jobs that use its Python API. Run one as `python scripts.py FUNCTION ARGUMENTS`.

A job prints the seconds that its work took. Imports don't count, so it first loads the modules it will need.
"""

import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from measure import stopwatch
from workloads import TABULAR_FLOATS, TABULAR_INTEGERS, TABULAR_TEXTS, TOKEN_LISTS, random_picks

import tfrtool


def tabular_batches(path: str, size: int) -> Iterator[dict]:
    spec = {name: tfrtool.Feature("float", default=float("nan")) for name in TABULAR_FLOATS}
    spec |= {name: tfrtool.Feature("bytes", default="") for name in TABULAR_TEXTS}
    spec |= {name: tfrtool.Feature("int64") for name in TABULAR_INTEGERS}
    return tfrtool.read(path).batch(size).numpy(spec)


def numpy_batches(path: str) -> None:
    import_module("tfrtool.types.arrays")
    with stopwatch():
        for _ in tabular_batches(path, 1024):
            pass


def read_tar(path: str) -> None:
    """Read every record into a Python dict, with the classes and the JSON decoded."""
    import_module("tfrtool.formats.webdataset.read")
    import_module("pyarrow").array([])  # Arrow imports pandas on its first use, if that is installed.
    with stopwatch():
        print(sum(1 for _ in tfrtool.read(path)))


def _token_source(path: str) -> Any:
    return tfrtool.open(path, spec=dict.fromkeys(TOKEN_LISTS, tfrtool.Feature("int64", [128])))


def one_by_one(path: str) -> None:
    import_module("tfrtool.api.record_source")
    picks = random_picks()
    with stopwatch():
        source = _token_source(path)
        for index in picks:
            source[index]


def random_batches(path: str) -> None:
    import_module("tfrtool.api.record_source")
    picks = random_picks()
    with stopwatch():
        source = _token_source(path)
        for start in range(0, len(picks), 256):
            source.batch(picks[start : start + 256])


def _time_loader(path: str, batch_size: int, spec: dict | None, explode: str = "", shuffle: int = 0) -> None:
    for module in ["tfrtool.loader", "tfrtool.types.arrays", "tfrtool.types.sidecars", "tfrtool.api.sources"]:
        import_module(module)
    if not shuffle:  # The jobs that decode images. Both libraries finish loading on first use.
        _ = import_module("imagecodecs").jpeg8_decode, import_module("PIL.Image").preinit()
    with stopwatch():
        data = tfrtool.read(path).explode(explode) if explode else tfrtool.read(path)
        for _ in tfrtool.Loader(data, batch_size, spec, shuffle, drop_remainder=False):
            pass


def token_batches(path: str) -> None:
    _time_loader(path, 256, {name: {"kind": "int64", "shape": [128]} for name in TOKEN_LISTS}, shuffle=10_000)


def steps(folder: str) -> None:
    _time_loader(f"{folder}:train", 256, None, explode="steps")


def photos(path: str) -> None:
    _time_loader(path, 32, {"image/encoded": {"kind": "uint8", "shape": [480, 640, 3], "encoding": "image"}})


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
