"""Tells which features hold numbers that their stored values don't show: a uint64, or numbers as raw bytes."""

from tfrtool.types.feature_type import Types, size_of


def is_uint64(types: Types, name: str) -> bool:
    """Whether a feature is typed as uint64 and stored as int64, where its values from 2**63 up look negative."""
    return name in types and types[name].dtype == "uint64" and not types[name].encoding


def raw_key_dtype(types: Types, name: str) -> str | None:
    """The dtype of a feature whose raw bytes count as numbers in a key: single numbers, or any float64.

    Any other raw array, such as an image, is one value.
    """
    type_ = types.get(name)
    if type_ is None or type_.encoding != "raw" or "complex" in type_.dtype or type_.stored_names(name) != [name]:
        return None
    return type_.dtype if type_.dtype == "float64" or size_of(type_.item_shape) == 1 else None
