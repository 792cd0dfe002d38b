"""Composes `dataset_info.json` for a new TensorFlow Datasets (TFDS) folder."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from tfrtool.catalog.tfds import CONTAINERS, DEFAULT_TEMPLATE
from tfrtool.errors import UsageError
from tfrtool.storage import urls
from tfrtool.storage.names import SHARD_PLACE
from tfrtool.storage.stores import is_url

# What stays true of a data set when its records change. Statistics and sizes don't.
_KEPT = ("description", "citation", "location", "redistributionInfo", "configName", "configDescription", "releaseNotes")
_NAME = r"[a-z][a-z0-9_]*"  # tfds.load looks for the name MyData as my_data.
_VERSION = r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}"
_LIKE_A_VERSION = r"[0-9]+\.[0-9]+\.[0-9]+"


class SplitSize(NamedTuple):
    shard_lengths: list[int]
    payload_bytes: int


def check_split_name(split: str) -> None:
    if not (isinstance(split, str) and re.fullmatch(r"[\w-]*[^\W_][\w-]*", split)) or split == "all":
        raise UsageError(f"TFDS can't have a split named {split!r}; use letters, digits, _ and -, and not 'all'")


def _feature_names_in(supervised_keys: Any) -> Iterator[str]:
    if isinstance(supervised_keys, str):
        yield supervised_keys
    elif isinstance(supervised_keys, dict | list):
        for part in supervised_keys.values() if isinstance(supervised_keys, dict) else supervised_keys:
            yield from _feature_names_in(part)


class DatasetInfo:
    """The identity and description of the data set to be written in `folder`.

    `original` is the content of the input's `dataset_info.json`, or empty. The name is the given one, the original's or
    the folder's. The version is the folder's own name if that is a version, or else the original's, or 1.0.0. In a
    folder NAME/CONFIG/VERSION, where NAME is the given or the original's name, the config is CONFIG.
    """

    def __init__(self, folder: str, name: str | None, container: str, original: Mapping[str, Any]) -> None:
        formats = {ours: theirs for theirs, ours in CONTAINERS.items()}
        if container not in formats:
            raise UsageError(f"the container must be tfrecord or array-record, not {container!r}")
        self.folder, self.file_format, self._original = folder, formats[container], original
        parent, own_name = os.path.split(folder.rstrip("/") if is_url(folder) else os.path.abspath(folder))
        self.version = str(original.get("version")) if re.fullmatch(_VERSION, str(original.get("version"))) else "1.0.0"
        self._config: dict[str, str] = {}
        known_name = original.get("name") if name is None else name
        if is_version_folder := re.fullmatch(_LIKE_A_VERSION, own_name):
            if not re.fullmatch(_VERSION, own_name):
                version = re.sub(r"\b0+(?=[0-9])", "", own_name)
                raise UsageError(
                    f"TFDS can't have the version {own_name}, with leading zeros; name the folder {version}"
                )
            self.version, (above, own_name) = own_name, os.path.split(parent)
            if os.path.basename(above) == known_name != own_name:
                self._config = {"configName": own_name}
        if known_name is None:
            known_name = re.sub(r"[-. ]", "_", own_name if is_version_folder else own_name.lower())
        self.name = str(known_name)
        if not re.fullmatch(_NAME, self.name):
            raise UsageError(
                f"TFDS can't have a data set named {self.name!r}; give a --name of small letters, digits and _ that "
                "starts with a letter"
            )

    def shard_template(self, split: str) -> str:
        return urls.join(self.folder, f"{self.name}-{split}.{self.file_format}-{SHARD_PLACE}")

    def document(self, splits: Mapping[str, SplitSize], top_keys: Collection[str], is_in_order: bool) -> dict[str, Any]:
        """The file's content.

        `top_keys` are the outermost keys of the features. `is_in_order` says that reading a split's shards one after
        another gives the records in the order in which they were written.
        """
        kept = list(_KEPT)
        if set(_feature_names_in(self._original.get("supervisedKeys"))).issubset(top_keys):
            kept.append("supervisedKeys")
        if is_in_order:
            kept.append("disableShuffling")
        entries = [
            {
                "name": split,
                "filepathTemplate": DEFAULT_TEMPLATE,
                "numBytes": str(size.payload_bytes),
                "shardLengths": list(map(str, size.shard_lengths)),
            }
            for split, size in splits.items()
        ]
        document = {"name": self.name, "version": self.version, "fileFormat": self.file_format, "splits": entries}
        return document | {key: self._original[key] for key in kept if key in self._original} | self._config
