"""Imports PyAV, which is an extra."""

from typing import Any

from tfrtool.errors import UsageError
from tfrtool.extras import install_command


def pyav() -> Any:
    try:
        import av
    except ImportError:
        raise UsageError(f"videos need PyAV; run `{install_command('video')}`") from None
    return av
