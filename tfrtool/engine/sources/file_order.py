"""The order in which `shuffle_files` reads the files."""

from collections.abc import Iterable

from tfrtool.job import salt_of


def shuffled_files(numbers: Iterable[int], seed: int | None, job_seed: int, epoch: int) -> list[int]:
    """The files' numbers in a random order. A `seed` of None means the job's."""
    return sorted(numbers, key=lambda index: salt_of(job_seed if seed is None else seed, "shuffle-files", epoch, index))
