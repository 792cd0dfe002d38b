"""Inspect and transform TFRecord files without TensorFlow.

Start with `read` or one of the `from_*` functions, which give a `Dataset`. Its methods add steps, and iterating,
`count` or `write` runs them. `Writer` writes records one at a time. These names are imported on first use, so that the
command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfrtool.errors import DataError, DataWarning, Error, FileError, NetworkError, UsageError

if TYPE_CHECKING:
    from tfrtool.checking import index, repair, verify
    from tfrtool.dataset import Dataset
    from tfrtool.describing import diff, digest, report, schema
    from tfrtool.exporting import extract, to_tfds
    from tfrtool.features.dense import Ragged
    from tfrtool.features.feature import Feature
    from tfrtool.importing import from_binary, from_csv, from_images, from_json, from_lines, from_parquet
    from tfrtool.loader import Loader
    from tfrtool.record_source import RecordSource
    from tfrtool.record_source import open as open
    from tfrtool.sources import concat, from_arrays, from_iterable, ls, mix, range, read, zip
    from tfrtool.writer import Writer

__version__ = "0.2.0"

__all__ = [
    "DataError", "DataWarning", "Dataset", "Error", "Feature", "FileError", "Loader", "NetworkError", "Ragged",
    "RecordSource", "UsageError", "Writer", "concat", "diff", "digest", "extract", "from_arrays", "from_binary",
    "from_csv", "from_images", "from_iterable", "from_json", "from_lines", "from_parquet", "index", "ls", "mix",
    "range", "read", "repair", "report", "schema", "to_tfds", "verify", "zip",
]  # fmt: skip

_MODULES = {"Dataset": "dataset", "Feature": "features.feature", "Ragged": "features.dense", "Writer": "writer"}
_MODULES |= dict.fromkeys(("concat", "from_arrays", "from_iterable", "ls", "mix", "range", "read", "zip"), "sources")
_MODULES |= dict.fromkeys(("extract", "to_tfds"), "exporting")
_MODULES |= dict.fromkeys(("RecordSource", "open"), "record_source")
_MODULES |= dict.fromkeys(("index", "repair", "verify"), "checking")
_MODULES |= dict.fromkeys(("diff", "digest", "report", "schema"), "describing")
_MODULES["Loader"] = "loader"


def __getattr__(name: str) -> Any:
    if name not in __dir__():
        raise AttributeError(f"module 'tfrtool' has no attribute {name!r}")
    return getattr(import_module(f"tfrtool.{_MODULES.get(name, 'importing')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "open"]  # `from tfrtool import *` must not hide the builtin `open`.
