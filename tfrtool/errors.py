"""The exceptions and warnings that tfrtool raises for its users."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tfrtool.redaction import redacted


class Error(Exception):
    """The base class of tfrtool's errors. `str(error)` is a complete message that can be shown to the user."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(redacted(part) if isinstance(part, str) else part for part in parts))


class UsageError(Error, ValueError):
    """The arguments or options are invalid, whatever the input data holds."""


class FileError(Error):
    """A file could not be found, read or written."""


class NetworkError(FileError):
    """A store or web server stayed unreachable or overloaded through all retries. Running the job again may succeed."""


class DataWarning(UserWarning):
    """A warning that does not stop the job, but says that its inputs or result may not be what the user meant."""


class Location(NamedTuple):
    """A record's file, its number in that file (from 0) and, if known, its byte offset in the uncompressed data."""

    path: str
    record: int
    offset: int | None = None

    def __str__(self) -> str:
        return f"{self.path}: record {self.record}" + ("" if self.offset is None else f" at byte {self.offset}")


class DataError(Error):
    """A record is damaged, or does not hold what the job needs.

    `path`, `record` and `offset` say where the record is, and `place` holds all three as a `Location`. `message` is the
    error's text without the location.
    """

    # The index of the faulty element in its chunk. Set only if the elements before it can still be used.
    element: int | None = None
    # Whether `skip_errors` may drop that element and go on.
    skippable = False
    # The feature at fault, if it contradicts its type.
    feature: str | None = None

    def __init__(self, location: Location, message: str) -> None:
        self.place, self.message = location._replace(path=redacted(location.path)), redacted(message)
        self.path, self.record, self.offset = self.place
        super().__init__(self.place, self.message)

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class NetworkFault(OSError):
    """Raised by remote storage for a failure that may pass. `file_errors` turns it into a `NetworkError`."""


@contextmanager
def file_errors(action: str, path: str) -> Iterator[None]:
    """Turn an OSError in the block into a `FileError` that reads "can't ACTION PATH: cause".

    The OSError itself names no path, or only a temporary one that the user would not know. BrokenPipeError passes
    through unchanged.
    """
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        kind = NetworkError if isinstance(error, NetworkFault) else FileError
        raise kind(f"can't {action} {path}: {error.strerror or error}") from error


class StoringError(Exception):
    """A user's function returned an array that no feature can hold. `map` reports it together with the record."""
