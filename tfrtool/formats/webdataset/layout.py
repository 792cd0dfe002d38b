"""Says which members of a record hold which features, and in what form.

A tar file that tfrtool wrote states its layout in a comment at its start. For any other, `survey.py` infers it.
"""

from __future__ import annotations

import json
from typing import Literal, NamedTuple

from tfrtool.errors import Error
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.schema.file import types_from_json, types_to_json

KEY = "__key__"
PLACEHOLDER = "no-features.json"  # The suffix of the one member, `{}`, of a record that would otherwise have none.

# What the last part of a suffix means to the `webdataset` package.
TEXT_SUFFIXES = ("txt", "text", "transcript")
CLASS_SUFFIXES = ("cls", "cls2")
INTEGER_SUFFIXES = (*CLASS_SUFFIXES, "index", "inx", "id")
JSON_SUFFIXES = ("json", "jsn")
IMAGE_SUFFIXES = ("jpg", "jpeg", "png", "webp", "gif", "bmp", "tif", "tiff")
AUDIO_SUFFIXES = ("wav", "flac", "ogg", "mp3")

# A member holds a feature's one bytes value, one of its several, an integer's digits, an array, or a JSON document.
Form = Literal["file", "files", "integer", "npy", "json"]
Path = tuple[str, ...]  # The keys that lead to a value in nested JSON objects.

_MARK = b"tfrtool 1 "


def last_part(suffix: str) -> str:
    return suffix.rpartition(".")[2]


class Member(NamedTuple):
    """What the members with one suffix hold.

    With the form `files`, each has its number before the suffix's last part, as in `frames.000012.png`. With `json`,
    `fields` has the place of each feature in the document, and `feature` is the text of what else the document has.
    """

    form: Form
    feature: str
    fields: dict[str, Path] = {}  # noqa: RUF012


class Layout(NamedTuple):
    members: dict[str, Member]  # By suffix.
    types: dict[str, FeatureType]  # Of every feature, to encode and decode it by.
    untyped: tuple[str, ...] = ()  # The features whose entries in `types` only describe their stored values.

    @property
    def known_types(self) -> Types:
        return {name: type_ for name, type_ in self.types.items() if name not in self.untyped}

    def to_comment(self) -> bytes:
        document = {"members": self.members, "types": types_to_json(self.types), "untyped": self.untyped}
        return _MARK + json.dumps(document, sort_keys=True).encode()

    @classmethod
    def from_comment(cls, comment: bytes, path: str) -> Layout | None:
        """The layout that a tar file's comment states, or None if the comment is not ours."""
        if not comment.startswith(_MARK):
            return None
        try:
            document = json.loads(comment.removeprefix(_MARK))
            types, members = dict(types_from_json(document["types"])), {}
            for suffix, (form, feature, fields) in document["members"].items():
                members[suffix] = Member(form, feature, {name: tuple(keys) for name, keys in fields.items()})
                if not types.keys() >= (fields.keys() if form == "json" else {feature}):
                    raise ValueError(f"a type is missing for {suffix!r}")
            return cls(members, types, tuple(document["untyped"]))
        except (Error, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise Error(f"{path} is damaged: the types at its start can't be used: {error}") from None


def field_name(suffix: str, path: Path) -> str:
    """The feature for a value in a JSON member, such as `json/size/width`."""
    return "/".join([suffix, *(key.replace("/", "%2F") for key in path)])


def field_place(name: str) -> tuple[str, Path]:
    """The reverse of `field_name`."""
    suffix, *keys = name.split("/")
    return suffix, tuple(key.replace("%2F", "/") for key in keys)
