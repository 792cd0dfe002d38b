"""Converts the arrays of other libraries, such as tensors and PIL images, to NumPy's. It imports none of them."""

from typing import Any


def as_numpy(value: Any) -> Any:
    """A NumPy array for anything that offers one, and `bytes` for a string tensor. Other values stay the same."""
    if not (hasattr(value, "__array__") or hasattr(value, "__array_interface__")):
        return value
    import numpy as np

    if isinstance(value, np.ndarray | np.generic):
        return value
    if hasattr(value, "detach"):  # PyTorch converts no tensor that has gradients, is on a GPU or holds bfloat16.
        value = value.detach().cpu()
        return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
    if hasattr(type(value), "numpy"):  # Through `__array__`, a TensorFlow string would lose its trailing zero bytes.
        return value.numpy()
    if hasattr(type(value), "getpalette") and value.mode in ("P", "1", "CMYK", "YCbCr"):  # These don't hold colours.
        value = value.convert("L" if value.mode == "1" else "RGB")
    return np.asarray(value)


def with_numpy(value: Any, levels: int = 4) -> Any:
    """Apply `as_numpy` inside a record's dicts and lists. The deepest values are those in a feature list's steps."""
    if levels and isinstance(value, dict):
        return {name: with_numpy(item, levels - 1) for name, item in value.items()}
    if levels and isinstance(value, list | tuple):
        return [with_numpy(item, levels - 1) for item in value]
    return as_numpy(value)
