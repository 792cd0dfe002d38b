"""Runs requests to a store: turns the libraries' exceptions into OSError, and retries the ones that may pass."""

from __future__ import annotations

import datetime
import errno
import math
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, TypeVar

from tfrtool.errors import Error, NetworkFault, UsageError
from tfrtool.job.signals import is_signal_waiting
from tfrtool.job.threads import stop_if_abandoned
from tfrtool.redaction import redacted

R = TypeVar("R")

REQUESTS = 32  # How many requests may run at once.
RETRY_SECONDS, BRIEF_RETRY_SECONDS, LONGEST_PAUSE = 60.0, 1.5, 10.0

_PASSING_STATUSES = {408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524}  # Those from 520 are Cloudflare's.
# Base classes in Python, aiohttp, botocore and google-auth. They are told by name, so that no library has to be loaded.
_NETWORK_CLASSES = {
    "ConnectionError", "TimeoutError", "ClientConnectionError", "ClientPayloadError", "HTTPClientError",
    "IncompleteReadError", "ResponseParserError", "TransportError",
}  # fmt: skip
_CERTIFICATE_CLASSES = {"SSLCertVerificationError", "ClientConnectorCertificateError"}
# What to say instead of the library's messages that contain these words.
_ADVICE = {
    "Unable to locate credentials": "found no AWS credentials; for a public bucket, set FSSPEC_S3_ANON=true",
    "requester pays": "the bucket is requester-pays; set FSSPEC_GS_REQUESTER_PAYS to the project that pays",
    "Anonymous caller": "found no Google credentials, and the bucket does not allow this to the public; "
    "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`",
}

_this_thread = threading.local()


@cache
def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(REQUESTS)


def submit(work: Callable[[], R], unwanted: threading.Event) -> Future[R]:
    """Start `work` on the request threads. Once `unwanted` is set, it makes no more retries."""

    def run() -> R:
        _this_thread.unwanted = unwanted
        return work()

    return pool().submit(run)


def timestamp(when: Any) -> float:
    """Convert a driver's or server's time to seconds since 1970. The result is 0 if it is missing or malformed."""
    if isinstance(when, str):
        for parse in (datetime.datetime.fromisoformat, parsedate_to_datetime):
            with suppress(ValueError, OverflowError):
                return parse(when).timestamp()
        return 0.0
    return when.timestamp() if isinstance(when, datetime.datetime) else float(when or 0)


def cause_of(error: BaseException) -> str:
    """Return an exception's message on one line, shortened and without the credentials in any URLs."""
    text = str(getattr(error, "strerror", None) or error) or type(error).__name__
    return redacted(": ".join(text.splitlines()[:2]))[:300]  # gcsfs gives the reason on the second line.


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _response_of(error: BaseException) -> tuple[int | None, Any]:
    """The HTTP status and headers behind an exception, as far as its library keeps them."""
    for cause in _causes(error):
        if isinstance(response := getattr(cause, "response", None), dict):  # botocore
            details = response.get("ResponseMetadata", {})
            return details.get("HTTPStatusCode"), details.get("HTTPHeaders", {})
        for name in ("status", "status_code", "code"):
            if isinstance(status := getattr(cause, name, None), int):
                return status, getattr(cause, "headers", None) or {}
    return None, {}


def _retry_after(headers: Any) -> float:
    """How many seconds the server asks us to wait. The header holds either that number or a date."""
    text = headers.get("retry-after", "").strip()
    return float(text) if text.isdecimal() else max(0.0, timestamp(text) - time.time())


class _Busy(NetworkFault):
    """The server answered, but with a status that says to try again."""

    retry_after = 0.0


class BadRange(OSError):
    """The requested range lies past the end of the object."""


def _as_os_error(error: BaseException) -> OSError:
    if isinstance(error, FileNotFoundError) and type(error.__cause__).__module__.startswith("aiohttp"):
        error = error.__cause__ or error  # fsspec's HTTP file system reports every failure as FileNotFoundError.
    status, headers = _response_of(error)
    classes = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    text = cause_of(error)
    if "ClientResponseError" in classes:
        text = f"HTTP {status} {getattr(error, 'message', '')}".strip()
    if advice := next((advice for words, advice in _ADVICE.items() if words in str(error)), None):
        return PermissionError(errno.EACCES, advice)
    if status in _PASSING_STATUSES or "(RequestTimeout)" in str(error.__cause__):  # S3 gives that one as a 400.
        busy = _Busy(errno.EIO, text)
        busy.retry_after = _retry_after(headers)
        return busy
    if classes & _NETWORK_CLASSES and not classes & _CERTIFICATE_CLASSES:
        return NetworkFault(errno.EIO, text)
    if isinstance(error, FileNotFoundError) or status == 404:
        return FileNotFoundError(errno.ENOENT, "No such object")
    if isinstance(error, PermissionError) or status in (401, 403) or text.startswith("Forbidden"):
        return PermissionError(errno.EACCES, text)
    return (BadRange if status == 416 else OSError)(errno.EIO, text)


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Convert a library's exception in the block to an OSError whose message has no credentials.

    Each storage library has its own exception types, and some include the URL, with its secrets, in the message. A
    failure that may pass becomes a `NetworkFault`.
    """
    try:
        yield
    except (Error, NetworkFault):
        raise
    except Exception as error:
        raise _as_os_error(error) from None


def _retry_seconds() -> float:
    text = os.environ.get("TFRTOOL_RETRY_SECONDS") or RETRY_SECONDS
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise UsageError(f"TFRTOOL_RETRY_SECONDS must be a number of seconds, not {text!r}")


def _pause(seconds: float) -> bool:
    """Sleep, and return True. Return False early if the job is being interrupted, or no longer wants the result."""
    unwanted, end = getattr(_this_thread, "unwanted", None), time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        stop_if_abandoned()
        if is_signal_waiting() or (unwanted and unwanted.is_set()):
            return False
        time.sleep(min(left, 0.1))
    return True


class Retrier:
    """Makes the requests to one store, and repeats those that meet a `NetworkFault`. Any thread may call it.

    The pauses double, with random variation so that many clients don't return together, and are at least as long as the
    server's `Retry-After`. A store that has never answered is retried only briefly, as its name may be mistyped.
    The S3 and GCS libraries retry within each attempt too, which can outlast the limit. Uploads to GCS get only their
    library's retries, for about half a minute.
    """

    def __init__(self) -> None:
        self._has_answered = False

    def __call__(self, request: Callable[[], R], is_brief: bool = False) -> R:
        """Return `request()`, or raise OSError. `is_brief` is for cleaning up, which the user should not wait for."""
        seconds, step = _retry_seconds(), 0.1
        first_failure = None
        while True:
            try:
                with as_os_errors():
                    result = request()
            except NetworkFault as fault:
                first_failure = first_failure or time.monotonic()
                self._has_answered |= isinstance(fault, _Busy)
                limit = seconds if self._has_answered and not is_brief else min(seconds, BRIEF_RETRY_SECONDS)
                left = first_failure + limit - time.monotonic()
                asked = fault.retry_after if isinstance(fault, _Busy) else 0.0
                if asked > max(left, 0):
                    advice = f"the server asks for a wait of {asked:,.0f} s, which TFRTOOL_RETRY_SECONDS must allow"
                    raise NetworkFault(errno.EIO, f"{fault.strerror}; {advice}") from None
                if left <= 0 or not _pause(min(left, asked + step * random.uniform(0.5, 1))):
                    raise
                step = min(2 * step, LONGEST_PAUSE)
            else:
                self._has_answered = True
                return result
