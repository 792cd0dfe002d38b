"""Reads and writes TensorProto messages, the format of `tf.io.serialize_tensor` and `tf.io.parse_tensor`."""

import math
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tfrtool.kernel.messages import message_class

MAX_VALUES = 1 << 27

_STRING, _BFLOAT16, _HALF = 7, 14, 19

# For each TensorFlow dtype number: the NumPy type of the bytes in `tensor_content`, and the field that holds the
# values when `tensor_content` is empty.
_DTYPES = {
    1: ("<f4", "float_val"), 2: ("<f8", "double_val"), 3: ("<i4", "int_val"), 4: ("u1", "int_val"),
    5: ("<i2", "int_val"), 6: ("i1", "int_val"), _STRING: ("O", "string_val"), 9: ("<i8", "int64_val"),
    10: ("?", "bool_val"), _BFLOAT16: ("<u2", "half_val"), 17: ("<u2", "int_val"), _HALF: ("<u2", "half_val"),
    22: ("<u4", "uint32_val"), 23: ("<u8", "uint64_val"),
}  # fmt: skip
_COMPLEX_DTYPES = {8: "<c8", 18: "<c16"}
_NUMBER_BY_NAME = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "object": _STRING, "complex64": 8,
    "int64": 9, "bool": 10, "bfloat16": _BFLOAT16, "uint16": 17, "complex128": 18, "float16": _HALF, "uint32": 22,
    "uint64": 23,
}  # fmt: skip


def values_of(tensor: Any) -> Any:
    """Return a TensorProto's values as a flat NumPy array, in row-major order. Raises ValueError for a bad tensor.

    As in TensorFlow, a tensor that lists fewer values than its shape needs repeats its last value, and one that lists
    none is all zeros.
    """
    if tensor.dtype not in _DTYPES:
        raise ValueError(f"the value is not a tensor of numbers or strings (its dtype is {tensor.dtype})")
    (type_, field), sizes = _DTYPES[tensor.dtype], [dim.size for dim in tensor.tensor_shape.dim]
    count = math.prod(sizes)
    if min(sizes, default=0) < 0 or (count > MAX_VALUES and not tensor.tensor_content):
        raise ValueError(f"the tensor's shape {sizes} is unknown, or over the limit of {MAX_VALUES:,} values")
    if tensor.tensor_content:
        if type_ == "O" or len(tensor.tensor_content) != count * np.dtype(type_).itemsize:
            raise ValueError(f"the tensor's {len(tensor.tensor_content):,} bytes don't match its shape {sizes}")
        values = np.frombuffer(tensor.tensor_content, type_)
    else:
        given = np.array(
            list(getattr(tensor, field))[:count] or [b"" if type_ == "O" else 0],
            type_ if type_ in ("O", "<u8") else None,
        )
        values = given.astype(type_)[np.minimum(np.arange(count), len(given) - 1)]
    if tensor.dtype == _BFLOAT16:
        return (values.astype("<u4") << 16).view("<f4")
    return values.view("<f2") if tensor.dtype == _HALF else values


def _complex_values(tensor: Any) -> Any:
    """Return the values of a tensor of complex numbers, which `tf.io.serialize_tensor` puts in `tensor_content`."""
    dtype, sizes = np.dtype(_COMPLEX_DTYPES[tensor.dtype]), [dim.size for dim in tensor.tensor_shape.dim]
    if min(sizes, default=0) < 0 or len(tensor.tensor_content) != math.prod(sizes) * dtype.itemsize:
        raise ValueError(f"the tensor's {len(tensor.tensor_content):,} bytes don't match its shape {sizes}")
    return np.frombuffer(tensor.tensor_content, dtype)


def serialize(array: Any) -> bytes:
    """Encode an array of numbers, or an object array of bytes, as `tf.io.serialize_tensor` does."""
    tensor = message_class("Tensor", "others")(dtype=_NUMBER_BY_NAME[array.dtype.name])
    tensor.tensor_shape.SetInParent()
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    if array.dtype == object:
        tensor.string_val.extend(array.flat)
    else:
        tensor.tensor_content = array.tobytes()
    return bytes(tensor.SerializeToString())


def parse_array(data: bytes) -> tuple[str, Any]:
    """Decode a serialized TensorProto to the name of its dtype and an array in its shape. bfloat16 comes as float32."""
    try:
        tensor = message_class("Tensor", "others").FromString(data)
        values = _complex_values(tensor) if tensor.dtype in _COMPLEX_DTYPES else values_of(tensor)
    except DecodeError:
        raise ValueError("is not a serialized tensor") from None
    except ValueError as error:
        raise ValueError(f"is not a valid tensor: {error}") from None
    name = {_STRING: "bytes", _BFLOAT16: "bfloat16"}.get(tensor.dtype, values.dtype.name)
    return name, values.reshape([dim.size for dim in tensor.tensor_shape.dim])


def parse(data: bytes) -> Any:
    """Decode a serialized TensorProto to a flat NumPy array. Raises ValueError if the bytes are not a valid tensor."""
    try:
        return values_of(message_class("Tensor", "others").FromString(data))
    except DecodeError:
        raise ValueError("the value is not a serialized tensor") from None


def dtype_name(number: int) -> str | None:
    """The name in `types.DTYPES` for one of TensorFlow's dtype numbers, or None if it has none."""
    if number == _STRING:
        return "bytes"
    return next((name for name, known in _NUMBER_BY_NAME.items() if known == number), None)
