"""Storage on object stores and web servers, through fsspec. docs/scale.md says which operations are atomic there.

`base` works with any fsspec driver, and `s3`, `gcs` and `web` add what is particular to each of those. `faults` decides
which failures are retried, `patterns` matches globs, and `files` has the file objects.
"""

from __future__ import annotations

import os
from functools import cache

from tfrtool.errors import UsageError
from tfrtool.extras import install_command
from tfrtool.redaction import login_in
from tfrtool.storage.remote.base import Remote
from tfrtool.storage.remote.faults import cause_of, pool
from tfrtool.storage.remote.gcs import GoogleStorage
from tfrtool.storage.remote.s3 import S3
from tfrtool.storage.remote.web import Web

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_CLASSES: dict[str, type[Remote]] = {"s3": S3, "gcs": GoogleStorage, "http": Web}


def _scheme_of(url: str) -> str:
    return url.partition(":")[0].lower()


@cache
def _remote(start: str) -> Remote:
    scheme = _scheme_of(start)
    try:
        return _CLASSES[_EXTRAS[scheme]](start) if scheme in _EXTRAS else Remote(start)
    except ImportError as error:
        how = (
            f"run `{install_command(_EXTRAS[scheme])}`"
            if scheme in _EXTRAS
            else f"install fsspec and its driver ({error})"
        )
        raise UsageError(f"{scheme}:// URLs need another package; {how}") from None
    except Exception as error:
        raise UsageError(f"can't use {scheme}:// URLs: {cause_of(error)}") from None


if hasattr(os, "register_at_fork"):  # A forked child lacks the threads that these cached objects depend on.
    os.register_at_fork(after_in_child=pool.cache_clear)
    os.register_at_fork(after_in_child=_remote.cache_clear)


def _check_login(url: str) -> None:
    """Refuse a password that the libraries would take for part of a host's or bucket's name, and so send or print."""
    if not (login := login_in(url)):
        return
    if _EXTRAS.get(_scheme_of(url)) in ("s3", "gcs"):
        raise UsageError(
            f"{url}: {_scheme_of(url)}:// URLs can't hold credentials; put those in the environment, "
            "as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or GOOGLE_APPLICATION_CREDENTIALS"
        )
    if set(login) & set("/?#[]\\") or "::" in login:
        raise UsageError(
            f"{url}: can't tell where the URL's password ends; percent-encode the password, with %2F for /, "
            "%3F for ? and %23 for #, and write any @ in the path as %40"
        )


def remote_for(url: str) -> Remote:
    """Return the storage for a URL. One is cached per scheme and host, or per chained URL (fsspec's `a::b` form).

    In an S3, GCS or HTTP URL, `::` is part of the name or of an IPv6 address.
    """
    _check_login(url)
    is_chain = "::" in url.partition("?")[0] and _scheme_of(url) not in _EXTRAS
    return _remote(url if is_chain else "/".join(url.split("/")[:3]) + "/")
