"""Converts between types and the schemas in a file of types, which tfrtool itself saves beside its outputs."""

from __future__ import annotations

from typing import Any

from tfrtool.errors import Error, UsageError
from tfrtool.storage import types_file
from tfrtool.types.feature_type import Types
from tfrtool.types.schema.file import types_from_json, types_to_json


def to_schema(types: Types) -> dict[str, Any]:
    """The schema that states these types. Raises an Error if it could not be read again."""
    schema = types_to_json(types)
    try:
        from_schema(schema)
    except ValueError as error:
        raise Error(f"can't save the types: {error}") from None
    return schema


def from_schema(schema: dict[str, Any]) -> Types:
    """The types that a group of files has. Raises ValueError if one of them is not valid."""
    try:
        return with_valid_names(types_from_json(schema))
    except UsageError as error:
        raise ValueError(str(error)) from None


def with_valid_names(types: Types) -> Types:
    """The same types. Raises ValueError if the name of a feature or class can't be written as UTF-8."""
    try:
        for name, type_ in types.items():
            "".join([name, *filter(None, type_.classes)]).encode()
    except UnicodeEncodeError:  # JSON's escapes allow this.
        raise ValueError("a name in it has half of a surrogate pair") from None
    return types


def parse(data: bytes) -> Types:
    """The types in a file that was named with `--schema`, which applies them whatever the record files' sizes."""
    schemas = [entry.schema for entry in types_file.parse(data).values()]
    if any(schema is not schemas[0] and schema != schemas[0] for schema in schemas):
        raise ValueError("it states different types for different files")
    return from_schema(schemas[0]) if schemas else {}
