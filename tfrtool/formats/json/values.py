"""Parses a JSON Lines file, or a file that holds a JSON array, one value at a time, without loading the whole file."""

from __future__ import annotations

import json
import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from typing import IO, Any

from tfrtool.errors import Error
from tfrtool.kernel.values import KIND_NAMES
from tfrtool.types.schema.file import without_repeats

_SPACE = re.compile(r"\s*")
# A parse error within this many characters of the buffer's end may only mean that a token was cut in two.
_LONGEST_TOKEN = 16
# `cat` writes two things that a JSON parser discards: an escape in a text that spells NaN or Infinity, and spaces
# in an empty list that give its kind. A value that may have them is parsed again, with objects in their place.
_MAY_BE_MARKED = re.compile(r"\\u004[e9]|\[ {1,3}\]")
_STRING_OR_EMPTY_LIST = re.compile(r'"(?:[^"\\]++|\\.)*+"(?:\s*:)?|(?<=[:,\[])\[ {1,3}\]')
_ESCAPED_WORDS = (r'"\u004eaN"', r'"\u0049nfinity"', r'"-\u0049nfinity"')
_KIND_KEY = "\0kind"


class WrittenFloat(float):
    """A float that remembers how it was written, such as 1.10."""

    def __init__(self, text: str) -> None:
        self.text = text


class EmptyList(list[Any]):
    """An empty list whose kind is known."""

    def __init__(self, kind: str) -> None:
        self.kind = kind


def is_base64(value: Any) -> bool:
    """Return whether the value has the form `{"base64": "..."}`, which stands for bytes."""
    return isinstance(value, dict) and value.keys() == {"base64"} and isinstance(value["base64"], str)


def _mark_as_object(match: re.Match[str]) -> str:
    token = match[0]
    if token.startswith("["):
        return json.dumps({_KIND_KEY: KIND_NAMES[token.count(" ")]})
    return json.dumps({"base64": b64encode(json.loads(token).encode()).decode()}) if token in _ESCAPED_WORDS else token


def _object_or_empty_list(pairs: list[tuple[str, Any]]) -> Any:
    match pairs:
        case [(key, kind)] if key == _KIND_KEY and kind in KIND_NAMES:
            return EmptyList(kind)
    return dict(pairs)


class JsonValues:
    """With `keeps_digits`, each number that has a point or an exponent is a `WrittenFloat`."""

    def __init__(self, file: IO[str], path: str, keeps_digits: bool = False) -> None:
        self._file, self._path, self._text, self._at, self._lines_before = file, path, "", 0, 0
        parse_float = WrittenFloat if keeps_digits else None
        self._decode = json.JSONDecoder(object_pairs_hook=without_repeats, parse_float=parse_float).raw_decode
        self._decode_marked = json.JSONDecoder(object_pairs_hook=_object_or_empty_list, parse_float=parse_float).decode

    def _read_more(self) -> bool:
        """Drop the parsed text from the buffer and read more. Return False at the end of the file."""
        self._lines_before += self._text.count("\n", 0, self._at)
        rest = self._text[self._at :]
        self._text, self._at = rest + self._file.read(max(1 << 16, len(rest))), 0
        return len(self._text) > len(rest)

    def _peek(self) -> str:
        """Skip white space, and return the next character without consuming it, or "" at the end of the file."""
        while True:
            self._at = match.end() if (match := _SPACE.match(self._text, self._at)) else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _error(self, cause: str, at: int | None = None) -> Error:
        line = self._lines_before + self._text.count("\n", 0, self._at if at is None else at) + 1
        return Error(f"{self._path}: line {line}: not valid JSON: {cause}")

    def _parse_value(self) -> Any:
        while True:
            try:
                start = self._at
                value, self._at = self._decode(self._text, start)
                if _MAY_BE_MARKED.search(self._text, start, self._at):
                    return self._decode_marked(_STRING_OR_EMPTY_LIST.sub(_mark_as_object, self._text[start : self._at]))
                return value
            except json.JSONDecodeError as error:
                cause = error.msg.removesuffix(" at").removesuffix(" starting")
                found = self._text[error.pos : error.pos + _LONGEST_TOKEN].partition("\n")[0].rstrip()
                failure = self._error(f"{cause}, at {found!r}" if found else cause, error.pos)
                may_be_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                if not (may_be_cut and self._read_more()):
                    raise failure from None
            except ValueError as error:
                raise self._error(str(error)) from None
            except RecursionError:
                raise self._error("it is nested over the limit of 100 deep") from None

    def _array_items(self) -> Iterator[Any]:
        self._at += 1
        while self._peek() != "]":
            yield self._parse_value()
            if (character := self._peek()) not in (",", "]"):
                raise self._error("expected ',' or ']'")
            if character == ",":
                self._at += 1
        self._at += 1

    def read(
        self, on_bad_line: Callable[[Error], None] | None, rows_of: Callable[[dict[str, Any]], list[Any]]
    ) -> Iterator[Any]:
        """Yield each top-level JSON value. For a top-level array, yield its items.

        If the whole file is one object, yield what `rows_of` returns for it.

        If a line is not valid JSON, its error is passed to `on_bad_line` and reading goes on at the next line. The
        error is raised instead if `on_bad_line` is None, or if the bad text is inside a top-level array.
        """
        count = 0
        while character := self._peek():
            count += 1
            if character == "[":
                yield from self._array_items()
                continue
            try:
                value = self._parse_value()
            except Error as error:
                if not on_bad_line:
                    raise
                on_bad_line(error)
                while (end := self._text.find("\n", self._at)) < 0 and self._read_more():
                    pass
                self._at = end if end >= 0 else len(self._text)
                continue
            if count == 1 and isinstance(value, dict) and not self._peek():
                yield from rows_of(value)
            else:
                yield value
