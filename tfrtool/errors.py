"""The exceptions that users see."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Error(Exception):
    """Anything that ends a job. Its text is a whole message."""


class UsageError(Error, ValueError):
    """The job asked for can't be done, whatever the data."""


class FileError(Error):
    """A file could not be found, read or written."""


class DataWarning(UserWarning):
    """The job goes on, but its inputs or its result may not be what was meant."""


class Location(NamedTuple):
    """Where a record is. Records count from 0, and offsets are in the uncompressed stream."""

    path: str
    record: int
    offset: int | None = None

    def __str__(self) -> str:
        return f"{self.path}: record {self.record}" + ("" if self.offset is None else f" at byte {self.offset}")


class DataError(Error):
    """A record is damaged, or isn't what the job needs."""

    # Which element of its chunk is at fault, where the ones before it can still be used.
    element: int | None = None
    # Whether `skip_errors` may drop that element and go on.
    skippable = False

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(location, message)
        self.place, self.message = location, message
        self.path, self.record, self.offset = location

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


@contextmanager
def file_errors(action: str, path: str) -> Iterator[None]:
    """Name the user's path in an OS error, which knows at best a temporary one."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(f"can't {action} {path}: {error.strerror or error}") from error
