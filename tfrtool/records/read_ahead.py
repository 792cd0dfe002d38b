"""Reads the next few files at once, and hands them over in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeVar

from tfrtool.job import Job
from tfrtool.job.threads import PrefetchIterator
from tfrtool.records.inputs import Input

T = TypeVar("T")

WORTH_A_THREAD = 1 << 17
MAX_LOCAL_FILES, MAX_REMOTE_FILES = 32, 24


def prefetch_files(
    inputs: Sequence[Input], read: Callable[[int], Generator[T]], job: Job, depth: int
) -> Generator[tuple[Input, Iterable[T]]]:
    """Each input with what `read` gives for its index, of which up to `depth` items wait in memory.

    A pipe is read by the caller itself, when its turn comes, so that nothing is left blocked on it.
    """
    started: deque[PrefetchIterator[T] | Generator[T]] = deque()
    try:
        for index, item in enumerate(inputs):
            width = min(job.threads.count, MAX_LOCAL_FILES)
            if item.is_remote and width > 1:  # They wait more than they work. `head` should not start them all.
                width = max(width, min(2 + 8 * index, MAX_REMOTE_FILES))
            for upcoming in range(index + len(started), min(index + width, len(inputs))):
                is_ahead = width > 1 and (inputs[upcoming].size or 0) >= (1 if item.is_remote else WORTH_A_THREAD)
                started.append(PrefetchIterator(read(upcoming), depth) if is_ahead else read(upcoming))
            yield item, started[0]
            started.popleft().close()
    finally:
        for lane in started:
            lane.close()
