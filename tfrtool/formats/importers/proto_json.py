"""Reads Examples and SequenceExamples that are written in protobuf's standard JSON form."""

from typing import Any

# Each top-level key, with the keys that may stand directly under it.
_SECTIONS = {
    "features": ("feature",),
    "context": ("feature",),
    "featureLists": ("featureList", "feature_list"),
    "feature_lists": ("featureList", "feature_list"),
}
_ENTRY_KEYS = {"feature", "bytesList", "floatList", "int64List", "bytes_list", "float_list", "int64_list"}


def is_proto_json(value: dict[str, Any]) -> bool:
    """Return whether a JSON object is an Example or SequenceExample in protobuf's JSON form.

    That form nests its values, as in `{"features": {"feature": {"x": {"int64List": ...}}}}`, whereas plain JSON maps
    each name directly to a list or a scalar.
    """
    for section, body in value.items():
        if section not in _SECTIONS or not isinstance(body, dict) or not body.keys() <= set(_SECTIONS[section]):
            return False
        for entries in body.values():
            if not isinstance(entries, dict) or not all(
                isinstance(e, dict) and e.keys() <= _ENTRY_KEYS for e in entries.values()
            ):
                return False
    return bool(value)


def payload_of(value: dict[str, Any]) -> bytes:
    """Serialize an object in protobuf's JSON form, with its features sorted by name. Raise ValueError if invalid.

    An Example's features have the same encoding as a SequenceExample's context, so one message class serves for both.
    """
    from google.protobuf import json_format

    from tfrtool.kernel.messages import message_class

    message = message_class("SequenceExample")()
    for section, body in value.items():
        is_lists = section in ("featureLists", "feature_lists")
        (message.feature_lists if is_lists else message.context).SetInParent()
        for name, entry in sorted(item for entries in body.values() for item in entries.items()):
            target = (message.feature_lists.feature_list if is_lists else message.context.feature).add(key=name).value
            target.SetInParent()
            try:
                json_format.ParseDict(entry, target)
            except json_format.ParseError as error:
                raise ValueError(f"{name!r}: {str(error).splitlines()[0]}") from None
    return bytes(message.SerializeToString())
