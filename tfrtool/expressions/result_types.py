"""Works out the type of an expression's result from the types of the features, before any record is read.

Shapes follow NumPy. So do dtypes, except that an integer never wraps around: each result carries the range of its
possible values, and is an int64 if that range goes beyond its narrower dtype. The same range tells whether a result is
still one of a label's classes.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Collection, Sequence
from itertools import product, zip_longest
from typing import Any, NamedTuple

from tfrtool.expressions.single_texts import is_item
from tfrtool.expressions.syntax import REDUCTIONS, TEXT_TESTS, axes_of, index_parts, listed_positions
from tfrtool.types.feature_type import FeatureType, Types

Sizes = tuple[int | None, ...]

_SIGNED = {f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)}
_RANGES = {"bool": (0, 1), **{f"uint{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)}, **_SIGNED}
_BY_WIDTH = ("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "int64")
_TEXTS = ("text", "bytes")
_GIVES = {
    **dict.fromkeys(("int", "round", "floor", "ceil", "hour", "weekday", "time", "hash", "lookup"), "int64"),
    **dict.fromkeys(TEXT_TESTS, "bool"),
    **dict.fromkeys(("str", "lower", "upper", "strip"), "text"),
}


def is_encoded_numbers(type_: FeatureType) -> bool:
    """Whether expressions decode a feature's bytes values to numbers."""
    is_real = type_.dtype not in _TEXTS and "complex" not in type_.dtype
    return type_.encoding in ("raw", "zlib", "tensor") and is_real


def has_uneven_steps(type_: FeatureType) -> bool:
    """Whether a feature is a feature list whose steps are lists of any length."""
    is_decoded = not type_.encoding or is_encoded_numbers(type_)
    return type_.is_feature_list and type_.item_shape == (None,) and is_decoded


def computed_shape(type_: FeatureType) -> Sizes | None:
    """The shape that a feature has in expressions, where an image is one value. None if it is not one array."""
    if type_.is_ragged or type_.has_stored_shape:
        return None
    if has_uneven_steps(type_):
        return None
    if type_.encoding:
        return type_.shape if is_encoded_numbers(type_) else type_.shape[: type_.sequence_axes]
    return type_.shape if type_.size_features or type_.shape.count(None) < 2 else None


class _Result(NamedTuple):
    """What is known about part of an expression."""

    dtype: str | None = None  # None if it is unknown. A number that is written out has "int" or "float".
    shape: Sizes | None = None  # None if it is unknown, which means a flat list of any length.
    bounds: tuple[int, int] = _RANGES["int64"]  # Of an integer.
    may_miss: bool = False
    source: FeatureType | None = None  # The feature whose values it only picks from, such as by an index.
    first_axis: FeatureType | None = None  # The feature whose first axis it has.
    is_array: bool = False  # True if it has a `Shape` when it is evaluated, unlike a list that is written out.
    size_features: tuple[str | None, ...] = ()  # Those of the feature whose whole shape it has.
    has_uneven_steps: bool = False  # True if it has the steps of such a feature list. Its shape is then unknown.


_UNKNOWN = _Result(may_miss=True)
_NO_AXIS = FeatureType("int64")
_FEATURE_LIST = FeatureType("int64", (None,), sequence_axes=1, is_feature_list=True)


def _holds(dtype: str, bounds: tuple[int, int]) -> bool:
    return dtype in _RANGES and _RANGES[dtype][0] <= bounds[0] and bounds[1] <= _RANGES[dtype][1]


def _is_float(dtype: str | None) -> bool:
    return dtype is not None and "float" in dtype


def _promoted(parts: Sequence[_Result]) -> str | None:
    """The dtype that holds all the parts. Unlike in NumPy, only a float64 feature makes a result float64."""
    dtypes = {part.dtype for part in parts}
    if any(map(_is_float, dtypes)):
        named = dtypes - {"int", "float"}
        if "float64" in named:
            return "float64"
        return named.pop() if named in ({"float16"}, {"bfloat16"}) else "float32"
    if None in dtypes:
        return None
    if dtypes & set(_TEXTS):
        return "text" if dtypes == {"text"} else "bytes"
    if "uint64" in dtypes or dtypes == {"int"}:
        return "uint64" if "uint64" in dtypes else "int"
    return next(wide for wide in _BY_WIDTH if all(_holds(wide, _RANGES[d]) for d in dtypes if d in _RANGES))


def _as_float(parts: Sequence[_Result]) -> str:
    dtype = _promoted(parts)
    return dtype if dtype and _is_float(dtype) else "float32"


def _span(parts: Sequence[_Result]) -> tuple[int, int]:
    return min(part.bounds[0] for part in parts), max(part.bounds[1] for part in parts)


def _source_of(parts: Sequence[_Result]) -> FeatureType | None:
    """The type that the parts' values have, if those that are not written out all have the same."""
    sources = [part.source for part in parts if part.dtype not in ("int", "float")]
    items = {source and source._replace(is_optional=False) for source in sources}
    return sources[0] if len(items) == 1 else None


def _broadcast(parts: Sequence[_Result], dtype: str | None, bounds: tuple[int, int] = _RANGES["int64"]) -> _Result:
    """The result of an operator that works item by item."""
    may_miss, is_array = any(part.may_miss for part in parts), any(part.is_array for part in parts)
    if any(part.has_uneven_steps for part in parts):
        keeps_steps = all(part.has_uneven_steps or part.shape == () for part in parts)
        return _Result(dtype, None, bounds, may_miss, has_uneven_steps=keeps_steps)
    if not is_array and any(part.shape is None for part in parts):
        return _Result(dtype, None, bounds, may_miss)
    sizes: list[int | None] = []
    for axis in zip_longest(*(reversed((None,) if part.shape is None else part.shape) for part in parts), fillvalue=1):
        fixed = [size for size in axis if size not in (1, None)]
        sizes.insert(0, fixed[0] if fixed else None if None in axis else 1)
        may_miss |= bool(fixed) and None in axis  # An empty list counts as missing.
    axes = [part.first_axis for part in parts if part.first_axis and len(part.shape or ()) == len(sizes)]
    first_axis = max(axes, key=lambda type_: bool(type_.dataset), default=None)
    varying = {(part.shape, part.size_features) for part in parts if part.shape is None or None in part.shape}
    names = next((names for shape, names in varying if len(varying) == 1 and shape == tuple(sizes)), ())
    return _Result(dtype, tuple(sizes), bounds, may_miss, None, first_axis, is_array, names)


def _arithmetic(op: ast.operator, left: _Result, right: _Result) -> _Result:
    parts = [left, right]
    dtype = _as_float(parts) if isinstance(op, ast.Div) else _promoted(parts)
    corners, (low, high) = list(product(left.bounds, right.bounds)), right.bounds
    match op:
        case ast.Add():
            ends = [a + b for a, b in corners]
        case ast.Sub():
            ends = [a - b for a, b in corners]
        case ast.Mult():
            ends = [a * b for a, b in corners]
        case ast.FloorDiv():
            ends = [a // b for a in left.bounds for b in (low, high, -1, 1) if b and low <= b <= high]
        case ast.Mod():
            ends = [min(low + 1, 0), max(high - 1, 0)]
        case _:
            ends = []
    low, high = _RANGES["int64"]
    bounds = (max(low, min(ends, default=low)), min(high, max(ends, default=high)))  # Beyond those, it is an error.
    return _broadcast(parts, "int64" if dtype == "bool" else dtype, bounds)


def _choice(test: _Result, body: _Result, orelse: _Result) -> _Result:
    sides = [body, orelse]
    result = _broadcast([test._replace(may_miss=False), *sides], _promoted(sides), _span(sides))
    result = result._replace(source=_source_of(sides))
    if test.is_array:
        return result._replace(may_miss=result.may_miss or test.may_miss)
    shapes = [(None,) if side.shape is None else side.shape for side in sides]
    if result.shape is None or (len(shapes[0]) != len(shapes[1]) and result.is_array):
        return result
    if len(shapes[0]) != len(shapes[1]) or (test.shape != () and len(result.shape) == 1):
        return result._replace(shape=(None,))
    sizes = tuple(a if a == b else None for a, b in zip(*shapes, strict=True))
    is_same_axis = body.first_axis and orelse.first_axis and body.first_axis.dataset == orelse.first_axis.dataset
    first_axis = result.first_axis if is_same_axis else _other_steps(result.first_axis)
    return result._replace(shape=sizes, first_axis=first_axis, may_miss=body.may_miss or orelse.may_miss)


def _other_steps(first_axis: FeatureType | None) -> FeatureType | None:
    """The first axis once its length may have changed, so that it no longer counts a Dataset's steps."""
    return first_axis and first_axis._replace(dataset=None)


def _constant(node: ast.expr | None) -> Any:
    return node.value if isinstance(node, ast.Constant) else None


def _joined(name: str, parts: Sequence[_Result]) -> _Result:
    """The result of `concat` or `coalesce`."""
    shapes = [(None,) if part.shape is None else part.shape for part in parts]
    result = _Result(_promoted(parts), (None,), _span(parts), all(part.may_miss for part in parts), _source_of(parts))
    result = result._replace(is_array=any(part.is_array for part in parts))
    if name == "coalesce":
        result = result._replace(may_miss=parts[-1].may_miss)
        return result._replace(shape=shapes[0]) if len(set(shapes)) == 1 and len(shapes[0]) < 2 else result
    if all(part.is_array and len(shape) == len(shapes[0]) > 1 for part, shape in zip(parts, shapes, strict=True)):
        lengths, inner = [shape[0] for shape in shapes], shapes[0][1:]
    else:
        lengths, inner = (
            [None if None in shape else math.prod(filter(None, shape)) * all(shape) for shape in shapes],
            (),
        )
    is_fixed = None not in lengths and not any(part.may_miss for part in parts)
    first_axis = _other_steps(parts[0].first_axis) if len(inner) + 1 == len(shapes[0]) else None
    return result._replace(shape=(sum(filter(None, lengths)) if is_fixed else None, *inner), first_axis=first_axis)


class _Inference:
    def __init__(self, types: Types, record_names: Collection[str], lowest_label: int = -1) -> None:
        self.types, self.record_names, self.lowest_label = types, record_names, lowest_label

    def of(self, node: ast.expr) -> _Result:
        match node:
            case ast.Name(name):
                return self._feature(name)
            case ast.Constant(value):
                values: Any = value if isinstance(value, tuple) else (value,)
                shape = (len(values),) if isinstance(value, tuple) else ()
                if not values or isinstance(values[0], bytes):
                    is_text = all(item.decode(errors="ignore").encode() == item for item in values)
                    return _Result("text" if is_text else "bytes", shape) if values else _UNKNOWN
                if float in map(type, values):
                    return _Result("float", shape)
                dtype = "bool" if set(map(type, values)) == {bool} else "int"
                return _Result(dtype, shape, (int(min(values)), int(max(values))))
            case ast.BinOp(left, op, right):
                return _arithmetic(op, self.of(left), self.of(right))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
                sign = -1 if isinstance(op, ast.USub) else 1
                return _arithmetic(ast.Mult(), _Result("int", (), (sign, sign)), self.of(operand))
            case ast.UnaryOp(_, operand):
                return self._test([operand])
            case ast.BoolOp(_, operands):
                return self._test(operands)
            case ast.Compare(first, ops, others):
                pairs = zip(ops, others, strict=True)
                return self._test([first, *(other for op, other in pairs if not isinstance(op, ast.In | ast.NotIn))])
            case ast.IfExp(test, body, orelse):
                return _choice(self.of(test), self.of(body), self.of(orelse))
            case ast.Subscript(ast.Constant(tuple()) as table, index) if not isinstance(index, ast.Slice | ast.Tuple):
                items, position = self.of(table), self.of(index)
                is_inside = -len(_constant(table)) <= position.bounds[0] and position.bounds[1] < len(_constant(table))
                result = _broadcast([position], items.dtype, items.bounds)
                return result._replace(may_miss=result.may_miss or not is_inside)
            case ast.Subscript(target, index):
                return self._indexed(self.of(target), index, is_item(target))
            case ast.Call(ast.Name(name), arguments):
                return self._call(name, list(map(self.of, arguments)), axes_of(node))
        return _UNKNOWN

    def _feature(self, name: str) -> _Result:
        if name in self.record_names:
            return _Result("bytes" if name == "_file" else "int64", ())
        if name not in self.types:
            return _UNKNOWN
        type_ = self.types[name]
        if has_uneven_steps(type_):
            item = _Inference({name: type_._replace(shape=(None,))}, ())._feature(name)
            return _Result(item.dtype, None, item.bounds, item.may_miss, type_, has_uneven_steps=True)
        if (shape := computed_shape(type_)) is None:
            return _UNKNOWN
        dtype = "bytes" if type_.encoding and not is_encoded_numbers(type_) else type_.dtype
        if dtype == "float64" and not type_.encoding:  # It is stored as float32.
            dtype = "float32"
        bounds = _RANGES.get(dtype, _RANGES["int64"])
        if type_.class_count:
            bounds = (self.lowest_label, type_.class_count - 1)
        return _Result(
            dtype,
            shape,
            bounds,
            type_.is_optional,
            type_,
            type_ if shape else None,
            bool(shape),
            type_.size_features if shape == type_.shape else (),
        )

    def _test(self, operands: Sequence[ast.expr]) -> _Result:
        """A test has an answer even for a missing value, unless that would have been an array."""
        parts = [part._replace(may_miss=part.may_miss and part.shape != ()) for part in map(self.of, operands)]
        return _broadcast(parts, "bool", (0, 1))

    def _indexed(self, target: _Result, index: ast.expr, by_bytes: bool) -> _Result:
        if target.shape is None:
            return _UNKNOWN
        if not target.shape and isinstance(index, ast.Slice) and target.dtype in _TEXTS:
            is_written_out = all(isinstance(end, ast.Constant | None) for end in (index.lower, index.upper))
            return _Result("bytes" if by_bytes else target.dtype, (), may_miss=target.may_miss or not is_written_out)
        remaining = list(target.shape or (() if isinstance(index, ast.Tuple) else (1,)))
        parts, sizes, may_miss = index_parts(index, len(remaining)), list[int | None](), target.may_miss
        for part in parts:
            if part is None:
                sizes.append(1)
                continue
            if not remaining:
                return _UNKNOWN
            size = remaining.pop(0)
            if not isinstance(part, ast.Slice):
                position = self.of(part)
                if positions := listed_positions(part):
                    sizes.append(len(positions))
                may_miss |= (
                    position.may_miss or size is None or not -size <= position.bounds[0] <= position.bounds[1] < size
                )
                continue
            ends = [end for end in (part.lower, part.upper) if end]
            may_miss |= any(self.of(end).may_miss for end in ends)
            if size is None or not all(isinstance(_constant(end), int) for end in ends):
                sizes.append(None)
            else:
                sizes.append(len(range(size)[_constant(part.lower) : _constant(part.upper) : _constant(part.step)]))
        first, first_axis = parts[0] if parts else ast.Slice(), None
        if isinstance(first, ast.Slice):
            is_whole = not (first.lower or first.upper) and _constant(first.step) in (None, 1, -1)
            first_axis = target.first_axis if is_whole else _other_steps(target.first_axis)
        elif listed_positions(first):
            first_axis = _other_steps(target.first_axis)
        shape = (*sizes, *remaining)
        is_array = bool(shape) and (target.is_array or isinstance(index, ast.Tuple) or bool(listed_positions(index)))
        return target._replace(
            shape=shape, may_miss=may_miss, first_axis=first_axis, is_array=is_array, size_features=()
        )

    def _reduced(self, name: str, operand: _Result, axes: tuple[int, ...] | None) -> _Result:
        sizes = (None,) if operand.shape is None else operand.shape or (1,)
        if axes is not None and (operand.shape is None or not all(-len(sizes) <= axis < len(sizes) for axis in axes)):
            return _UNKNOWN
        gone = set(range(len(sizes))) if axes is None else {axis % len(sizes) for axis in axes}
        shape = tuple(size for axis, size in enumerate(sizes) if axis not in gone)
        may_be_empty = not all(sizes[axis] for axis in gone)
        first_axis = None if 0 in gone else operand.first_axis
        result = _Result(operand.dtype, shape, operand.bounds, operand.may_miss, None, first_axis, bool(shape))
        if name in ("any", "all"):
            return result._replace(dtype="bool", bounds=(0, 1), may_miss=operand.may_miss and bool(shape))
        if name == "sum":
            is_kept = operand.dtype in (None, "uint64") or _is_float(operand.dtype)
            return result._replace(dtype=operand.dtype if is_kept else "int64", bounds=_RANGES["int64"])
        dtype = _as_float([operand]) if name == "mean" else operand.dtype
        return result._replace(dtype=dtype, may_miss=operand.may_miss or may_be_empty)

    def _call(self, name: str, parts: list[_Result], axes: tuple[int, ...] | None) -> _Result:
        first, lows, highs = parts[0], [part.bounds[0] for part in parts], [part.bounds[1] for part in parts]
        if name in REDUCTIONS and len(parts) == 1:
            return self._reduced(name, first, axes)
        same_shape = first._replace(source=None, bounds=_RANGES["int64"])
        match name:
            case "len" | "has":
                return _Result("int64", (), (0, _RANGES["int64"][1])) if name == "len" else _Result("bool", (), (0, 1))
            case "min" | "max":
                pick = min if name == "min" else max
                return _broadcast(parts, _promoted(parts), (pick(lows), pick(highs)))
            case "clip":
                bounds = min(max(lows[:2]), lows[2]), min(max(highs[:2]), highs[2])
                return _broadcast(parts, _promoted(parts), bounds)
            case "concat" | "coalesce":
                return _joined(name, parts)
            case "values":
                return first._replace(shape=(1,)) if first.shape == () else first
            case "abs":
                return first._replace(source=None, bounds=(max(0, lows[0], -highs[0]), max(-lows[0], highs[0])))
            case "float" | "sqrt" | "exp" | "log" | "log1p":
                return same_shape._replace(dtype=_as_float([first]))
            case "round" if len(parts) == 2:
                return same_shape
            case "round" | "floor" | "ceil" if first.dtype in _RANGES:
                return first
            case "replace":
                return same_shape._replace(dtype=_promoted(parts))
            case "join":
                return _Result(_promoted(parts), (), may_miss=first.may_miss)
            case "split" | "chars" if first.shape is not None and not (first.first_axis or _NO_AXIS).is_feature_list:
                return _Result(first.dtype, (None,), may_miss=first.may_miss)
            case "hash" if first.source and is_encoded_numbers(first.source):
                return _UNKNOWN
            case _ if name in _GIVES:
                dtype = "bytes" if name == "str" and first.dtype in ("bytes", None) else _GIVES[name]
                may_miss = any(part.may_miss for part in parts)
                return same_shape._replace(dtype=dtype, bounds=_RANGES.get(dtype, _RANGES["int64"]), may_miss=may_miss)
        return _UNKNOWN


def _dataset_for(name: str, type_: FeatureType) -> str | None:
    return type_.dataset if name.startswith(f"{type_.dataset}/") else None


def _keeps(old: FeatureType, result: _Result, dtype: str) -> bool:
    """Whether a result's values can be of a feature's dtype."""
    if old.encoding and not is_encoded_numbers(old):  # Only a value that was such a file is known to be one.
        return old is result.source
    if old.class_count and dtype == "bool":  # The answer to a test is no class, though 0 and 1 are.
        return False
    if dtype in _TEXTS:
        return old.dtype in ("bytes", dtype)
    if _is_float(dtype):
        return _is_float(old.dtype)
    return old.dtype == "uint64" if dtype == "uint64" else _holds(old.dtype, result.bounds)


def _of_values(result: _Result, dtype: str, old: FeatureType | None) -> FeatureType:
    """The type, apart from its shape, of a result that replaces a feature of the type `old`."""
    if not (dtype in _TEXTS or _is_float(dtype) or dtype == "uint64" or _holds(dtype, result.bounds)):
        dtype = "int64"
    dtype = "float32" if dtype == "float" else dtype
    source = result.source
    if source and source.encoding and not is_encoded_numbers(source):
        return source
    if old and _keeps(old, result, dtype):
        type_ = source if source and source.class_count and not old.encoding else old
    elif old and is_encoded_numbers(old) and dtype not in _TEXTS:
        type_ = FeatureType(dtype, encoding=old.encoding)
    elif source and _keeps(source, result, dtype):
        type_ = source if dtype == "float64" else source._replace(encoding=None, dtype=dtype)
    else:
        type_ = FeatureType(dtype, encoding="raw" if dtype == "float64" else None)
    if type_.class_count and not -1 <= result.bounds[0] <= result.bounds[1] < type_.class_count:
        return type_._replace(classes=(), class_count=None)
    return type_


def result_type(name: str, tree: ast.expr, types: Types, record_names: Collection[str]) -> FeatureType | None:
    """The type that the feature `name` has once it is set to an expression. None if the types don't tell."""
    if not types:
        return None
    if isinstance(tree, ast.Name) and tree.id in types and tree.id not in record_names:
        copied = types[tree.id]
        return copied._replace(dataset=_dataset_for(name, copied)) if copied.stored_names(name) == [name] else None
    result, old = _Inference(types, record_names).of(tree), types.get(name)
    if result.has_uneven_steps:
        result = result._replace(shape=(None, None), first_axis=_FEATURE_LIST)
    if result.dtype is None or result.shape is None or 0 in result.shape[1:]:
        return None
    if old and old.stored_names(name) != [name]:
        old = None
    type_, axis = _of_values(result, result.dtype, old), result.first_axis or _NO_AXIS
    shape = tuple(size or None for size in result.shape)  # A type can't state a size of 0.
    sequence_axes = min(axis.sequence_axes, len(shape))
    type_ = type_._replace(sequence_axes=sequence_axes)
    if type_.encoding and not is_encoded_numbers(type_):  # Each value is a file, which keeps its own shape.
        if len(shape) > 1 or result.source is None:
            return None
        shape, sequence_axes = (*shape, *result.source.item_shape), len(shape)
        type_ = type_._replace(size_features=())
    else:
        type_ = type_._replace(shape=shape, size_features=result.size_features)
        tells_sizes = type_.unknown_sizes <= 1 - sequence_axes or (axis.is_feature_list and shape[1:] == (None,))
        if not type_.encoding and not tells_sizes:
            if type_.kind == "bytes" or type_.class_count:
                return None
            type_ = type_._replace(encoding="raw")
        if type_.has_stored_shape:
            type_ = type_._replace(encoding="tensor")
    may_be_empty = shape[:1] == (None,) and (sequence_axes or not type_.encoding) and not (old or axis).is_optional
    return type_._replace(
        shape=shape,
        sequence_axes=sequence_axes,
        is_feature_list=axis.is_feature_list and bool(sequence_axes),
        is_optional=result.may_miss and not may_be_empty,
        dataset=_dataset_for(name, axis),
        box_format=type_.box_format if shape[-1:] == (4,) else None,
        sample_rate=type_.sample_rate if result.first_axis or type_.encoding == "audio" else None,
    )


def integer_range(type_: FeatureType) -> tuple[int, int]:
    """The lowest and highest value that a feature of integers may have."""
    return (-1, type_.class_count - 1) if type_.class_count else _RANGES[type_.dtype]


def narrower_type(name: str, tree: ast.expr, types: Types, record_names: Collection[str]) -> FeatureType | None:
    """`result_type` with the feature's own dtype or classes, if only the values can tell whether those still hold.

    That is so where NumPy would keep the dtype, and where every label except -1 gives a class. An encoded feature has
    no such type, as its bytes can't be written until the dtype is known.
    """
    old, wide = types.get(name), result_type(name, tree, types, record_names)
    if not (old and wide and wide.dtype == "int64") or old.encoding or wide.encoding or wide.class_count:
        return None
    result = _Inference(types, record_names, lowest_label=0).of(tree)
    if old.class_count:
        may_fit = 0 <= result.bounds[0] <= result.bounds[1] < old.class_count
    else:
        may_fit = result.dtype == old.dtype != "int64"
    return wide._replace(dtype=old.dtype, classes=old.classes, class_count=old.class_count) if may_fit else None
