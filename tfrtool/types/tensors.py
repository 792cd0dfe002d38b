"""Reads and writes TensorProto messages, the format of `tf.io.serialize_tensor` and `tf.io.parse_tensor`."""

import math
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tfrtool.kernel.messages import message_class
from tfrtool.types.feature_type import DTYPES_BY_NUMBER, TENSORFLOW_NUMBERS
from tfrtool.types.tensor_headers import tensor_type

MAX_VALUES = 1 << 27

# The field that holds a tensor's values when `tensor_content` is empty. For the other integers it is `int_val`.
_FIELDS = {
    "bool": "bool_val", "int64": "int64_val", "uint32": "uint32_val", "uint64": "uint64_val", "float16": "half_val",
    "bfloat16": "half_val", "float32": "float_val", "float64": "double_val", "bytes": "string_val",
    "complex64": "scomplex_val", "complex128": "dcomplex_val",
}  # fmt: skip


def storage_of(dtype: str) -> tuple[str, Any]:
    """The field that lists a tensor's values, and their stored dtype. A float of 16 bits is an integer there."""
    field = _FIELDS.get(dtype, "int_val")
    return field, np.dtype({"half_val": "uint16", "string_val": "object"}.get(field, dtype))


def from_stored(values: Any, dtype: str) -> Any:
    """Convert an array of a tensor's stored dtype to its values. bfloat16 comes as float32."""
    if dtype == "bfloat16":  # Its bits are the upper half of a float32.
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.view(np.float16) if dtype == "float16" else values


def _listed_values(tensor: Any, dtype: str) -> list[Any]:
    listed = list(getattr(tensor, storage_of(dtype)[0]))
    if not dtype.startswith("complex"):
        return listed
    if len(listed) % 2:
        raise ValueError("the tensor's last complex number has no imaginary part")
    return list(map(complex, listed[::2], listed[1::2]))


def _flat_values(tensor: Any, dtype: str) -> Any:
    sizes, stored_dtype = [dim.size for dim in tensor.tensor_shape.dim], storage_of(dtype)[1]
    count = math.prod(sizes)
    if min(sizes, default=0) < 0 or (count > MAX_VALUES and not tensor.tensor_content):
        raise ValueError(f"the tensor's shape {sizes} is unknown, or over the limit of {MAX_VALUES:,} values")
    if tensor.tensor_content:
        if dtype == "bytes" or len(tensor.tensor_content) != count * stored_dtype.itemsize:
            raise ValueError(f"the tensor's {len(tensor.tensor_content):,} bytes don't match its shape {sizes}")
        values = np.frombuffer(bytearray(tensor.tensor_content), stored_dtype)
    else:
        listed = _listed_values(tensor, dtype)[:count] or [b"" if dtype == "bytes" else 0]
        given = np.array(listed, stored_dtype if dtype in ("bytes", "uint64") else None).astype(stored_dtype)
        values = given[np.minimum(np.arange(count), len(given) - 1)]
    return from_stored(values, dtype)


def _dtype_of(tensor: Any, allows_complex: bool) -> str:
    dtype = DTYPES_BY_NUMBER.get(tensor.dtype)
    if dtype is None or (dtype.startswith("complex") and not allows_complex):
        raise ValueError(f"the value is not a tensor of numbers or strings (its dtype is {tensor.dtype})")
    return dtype


def values_of(tensor: Any) -> Any:
    """Return a TensorProto's values as a flat NumPy array, in row-major order. Raises ValueError for a bad tensor.

    As in TensorFlow, a tensor that lists fewer values than its shape needs repeats its last value, and one that lists
    none is all zeros.
    """
    return _flat_values(tensor, _dtype_of(tensor, allows_complex=False))


def serialize(array: Any) -> bytes:
    """Encode an array of numbers, or an object array of bytes, as `tf.io.serialize_tensor` does."""
    dtype = "bytes" if array.dtype == object else array.dtype.name
    tensor = message_class("Tensor", "others")(dtype=TENSORFLOW_NUMBERS[dtype])
    tensor.tensor_shape.SetInParent()
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    if dtype == "bytes":
        tensor.string_val.extend(array.flat)
    else:
        tensor.tensor_content = array.tobytes()
    return bytes(tensor.SerializeToString())


def parse_array(data: bytes) -> tuple[str, Any]:
    """Decode a serialized TensorProto to the name of its dtype and an array in its shape. bfloat16 comes as float32."""
    try:
        tensor = message_class("Tensor", "others").FromString(data)
        dtype = _dtype_of(tensor, allows_complex=True)
        values = _flat_values(tensor, dtype)
    except DecodeError:
        raise ValueError("is not a serialized tensor") from None
    except ValueError as error:
        raise ValueError(f"is not a valid tensor: {error}") from None
    return dtype, values.reshape([dim.size for dim in tensor.tensor_shape.dim])


def parse_if_tensor(data: bytes) -> tuple[str, Any] | None:
    """Like `parse_array`, for bytes that may be anything. Returns None unless they are a tensor and nothing else.

    Other messages can start like a tensor, so this takes only one that states all its values and has no other field.
    """
    if tensor_type(data) is None:
        return None
    try:
        tensor = message_class("Tensor", "others").FromString(data)
        dtype, shape = _dtype_of(tensor, allows_complex=True), [dim.size for dim in tensor.tensor_shape.dim]
        tensor.DiscardUnknownFields()
        has_all_values = tensor.tensor_content or len(_listed_values(tensor, dtype)) == math.prod(shape)
        if not has_all_values or tensor.ByteSize() != len(data):
            return None
        return dtype, _flat_values(tensor, dtype).reshape(shape)
    except (DecodeError, ValueError):
        return None


def parse(data: bytes) -> Any:
    """Decode a serialized TensorProto to a flat NumPy array. Raises ValueError if the bytes are not a valid tensor."""
    try:
        return values_of(message_class("Tensor", "others").FromString(data))
    except DecodeError:
        raise ValueError("the value is not a serialized tensor") from None
