"""Inspect and transform TFRecord files without TensorFlow.

Start with `read` or one of the `from_*` functions, which give a `Dataset`. Its methods add steps, and iterating,
`count` or `write` runs them. `Writer` writes records one at a time. These names are imported on first use, so that the
command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfrtool.errors import DataError, DataWarning, Error, FileError, NetworkError, UsageError

if TYPE_CHECKING:
    from tfrtool.api.checking import index, repair, verify
    from tfrtool.api.dataset import Dataset
    from tfrtool.api.describing import diff, digest, report, schema
    from tfrtool.api.exporting import extract, to_tfds
    from tfrtool.api.importing import (
        from_audio,
        from_binary,
        from_csv,
        from_images,
        from_json,
        from_lines,
        from_parquet,
    )
    from tfrtool.api.record_source import RecordSource
    from tfrtool.api.record_source import open as open
    from tfrtool.api.sources import concat, from_arrays, from_arrow, from_iterable, ls, mix, range, read, zip
    from tfrtool.api.writer import Writer
    from tfrtool.loader import Loader
    from tfrtool.types.arrays import Ragged
    from tfrtool.types.feature import Feature

__version__ = "0.3.0"

__all__ = [
    "DataError", "DataWarning", "Dataset", "Error", "Feature", "FileError", "Loader", "NetworkError", "Ragged",
    "RecordSource", "UsageError", "Writer", "concat", "diff", "digest", "extract", "from_arrays", "from_arrow",
    "from_audio", "from_binary", "from_csv", "from_images", "from_iterable", "from_json", "from_lines", "from_parquet",
    "index", "ls", "mix", "range", "read", "repair", "report", "schema", "to_tfds", "verify", "zip",
]  # fmt: skip

_NAMES_BY_MODULE = {
    "api.checking": ("index", "repair", "verify"),
    "api.dataset": ("Dataset",),
    "api.describing": ("diff", "digest", "report", "schema"),
    "api.exporting": ("extract", "to_tfds"),
    "api.importing": (
        "from_audio",
        "from_binary",
        "from_csv",
        "from_images",
        "from_json",
        "from_lines",
        "from_parquet",
    ),
    "api.record_source": ("RecordSource", "open"),
    "api.sources": ("concat", "from_arrays", "from_arrow", "from_iterable", "ls", "mix", "range", "read", "zip"),
    "api.writer": ("Writer",),
    "loader": ("Loader",),
    "types.arrays": ("Ragged",),
    "types.feature": ("Feature",),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"tfrtool.{module}"), name)
    raise AttributeError(f"module 'tfrtool' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "open"]  # `from tfrtool import *` must not hide the builtin `open`.
