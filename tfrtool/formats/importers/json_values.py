"""The values of a file of JSON Lines, or of one array, without holding the file."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

from tfrtool.errors import Error
from tfrtool.features.schema.file import without_repeats

_SPACE = re.compile(r"\s*")
_LONGEST_TOKEN = 16  # An error this near the end of what was read may only mean that more is needed.


class JsonValues:
    def __init__(self, file: IO[str], path: str) -> None:
        self._file, self._path, self._text, self._at, self._lines_before = file, path, "", 0, 0
        self._decode = json.JSONDecoder(object_pairs_hook=without_repeats).raw_decode

    def _more(self) -> bool:
        self._lines_before += self._text.count("\n", 0, self._at)
        rest = self._text[self._at :]
        self._text, self._at = rest + self._file.read(max(1 << 16, len(rest))), 0
        return len(self._text) > len(rest)

    def _next_letter(self) -> str:
        while True:
            self._at = match.end() if (match := _SPACE.match(self._text, self._at)) else self._at
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def _error(self, cause: str, at: int | None = None) -> Error:
        line = self._lines_before + self._text.count("\n", 0, self._at if at is None else at) + 1
        return Error(f"{self._path}: line {line}: not valid JSON: {cause}")

    def _value(self) -> Any:
        while True:
            try:
                value, self._at = self._decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                failure = self._error(error.msg.removesuffix(" at").removesuffix(" starting"), error.pos)
                is_open = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                if not (is_open and self._more()):
                    raise failure from None
            except (ValueError, RecursionError) as error:
                raise self._error(
                    str(error) if isinstance(error, ValueError) else "it is nested over the limit of 100 deep"
                ) from None

    def _elements(self) -> Iterator[Any]:
        self._at += 1
        while self._next_letter() != "]":
            yield self._value()
            if (letter := self._next_letter()) not in (",", "]"):
                raise self._error("expected ',' or ']'")
            self._at += letter == ","
        self._at += 1

    def read(self, on_bad_line: Callable[[Error], None] | None) -> Iterator[Any]:
        """Without `on_bad_line`, or inside an array, the first bad line is the end."""
        while letter := self._next_letter():
            if letter == "[":
                yield from self._elements()
                continue
            try:
                yield self._value()
            except Error as error:
                if not on_bad_line:
                    raise
                on_bad_line(error)
                while (end := self._text.find("\n", self._at)) < 0 and self._more():
                    pass
                self._at = end if end >= 0 else len(self._text)
