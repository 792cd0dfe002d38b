"""Finds one type for a feature whose values come from several places, each with a type of its own."""

from collections.abc import Collection

from tfrtool.types.feature_type import FeatureType


def are_stored_alike(types: Collection[FeatureType]) -> bool:
    forms = {(t.dtype, t.encoding, t.sequence_axes, t.is_feature_list, t.has_stored_shape) for t in types}
    return len(forms) == 1


def common_type(types: Collection[FeatureType]) -> FeatureType | None:
    """The type that fits the values of all these types, or None if there is none.

    A size in which they differ becomes one that varies, and any other detail in which they differ is left out.
    """
    if not are_stored_alike(types) or len({(len(t.shape), t.is_tfds_audio) for t in types}) > 1:
        return None
    first = next(iter(types))
    differing = [field for field in first._fields if len({getattr(type_, field) for type_ in types}) > 1]
    if not differing:
        return first
    common = first._replace(**{field: FeatureType._field_defaults[field] for field in differing})
    if "classes" in differing or "class_count" in differing:
        common = common._replace(classes=(), class_count=None)
    axes = zip(*(type_.named_shape for type_ in types), strict=True)
    common = common.with_shape([sizes[0] if len(set(sizes)) == 1 else None for sizes in axes])
    common = common._replace(is_optional=any(type_.is_optional for type_ in types))
    if common.encoding:
        return common if common.has_stored_shape == first.has_stored_shape else None
    # Plain values tell only one size, unless the steps of a feature list tell another.
    return common if common.unknown_sizes <= (1 if common.is_feature_list or not common.sequence_axes else 0) else None
