"""Imports PyAV, which is an extra."""

from typing import Any

from tfrtool.errors import UsageError


def pyav() -> Any:
    try:
        import av
    except ImportError:
        raise UsageError("videos need PyAV; run `pip install 'tfrtool[video]'`") from None
    return av
