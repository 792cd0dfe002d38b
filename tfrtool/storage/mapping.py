"""Maps local files into memory, for reading many small pieces of them with no system call for each.

Touching a page that a file has lost would end the process. So a reader checks the file's size before each use of a
mapping, copies what it needs, and hands no view of the mapping on.
"""

from __future__ import annotations

import mmap
import weakref
from typing import IO

# A mapping takes a file descriptor, and its page tables take up to 2 MB for each GB.
_MOST_KEPT, _MOST_KEPT_BYTES = 64, 8 << 30
_kept: weakref.WeakKeyDictionary[mmap.mmap, int] = weakref.WeakKeyDictionary()


def mapped(file: IO[bytes], size: int, is_random: bool) -> mmap.mmap | None:
    """The first `size` bytes of a file, or None if it is shorter, or if its file system has no mappings."""
    try:
        mapping = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return None
    if is_random:
        expect_random_reads(mapping)
    return mapping


def expect_random_reads(mapping: mmap.mmap) -> None:
    """Have the system read only the pages that are touched, and not those around them."""
    if hasattr(mmap, "MADV_RANDOM"):
        mapping.madvise(mmap.MADV_RANDOM)


def has_room_to_keep(size: int) -> bool:
    """Whether the process can afford to keep one more mapping of this size, which saves faulting its pages in again."""
    sizes = [_kept.get(mapping, 0) for reference in _kept.keyrefs() if (mapping := reference()) is not None]
    return len(sizes) < _MOST_KEPT and sum(sizes) + size <= _MOST_KEPT_BYTES


def count_as_kept(mapping: mmap.mmap) -> None:
    """Count the mapping against that allowance for as long as it is referenced."""
    _kept[mapping] = len(mapping)
