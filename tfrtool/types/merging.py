"""Finds one type for a feature whose values come from several places, each with a type of its own."""

from collections.abc import Callable, Collection, Container, Sequence

from tfrtool.types.feature_type import FeatureType, Types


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


def types_in_all(inputs: Sequence[tuple[Types, Container[str]]]) -> dict[str, FeatureType]:
    """The types that fit the records of several inputs, each given as its types and the names of all its features.

    A feature that some input lacks is optional. One that some input has without a type gets none.
    """
    common = {}
    for name in dict.fromkeys(name for types, _ in inputs for name in types):
        found = [types.get(name) for types, names in inputs if name in names]
        known = [type_ for type_ in found if type_]
        if len(known) == len(found) and (type_ := common_type(known)):
            common[name] = type_._replace(is_optional=type_.is_optional or len(found) < len(inputs))
    return common


def common_types(stated: Sequence[Types], note: Callable[[str], None]) -> Types:
    """Like `types_in_all`, for inputs that may each have any feature. It notes if a feature is left without a type."""
    if len(stated) == 1:
        return stated[0]
    names = {name for types in stated for name in types}
    common = types_in_all([(types, names) for types in stated])
    if len(common) < len(names):
        note("the inputs don't all state the same types, so features on which they differ keep their stored form")
    return common
