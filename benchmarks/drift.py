"""Measures by simulation how often `verify --max-drift` fails on data that has not changed, and on data that has.

Usage: python drift.py [alarms | changes | slices] [--scale FACTOR]. It runs the tfrtool that this Python imports, for
a few minutes. Every trial draws two new data sets, and compares the second with the first, both as data and as a saved
baseline. The draws are seeded. `--scale` multiplies the numbers of trials.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tfrtool
from tfrtool.run.reducing import statistics_of
from tfrtool.statistics.baseline import profile_of, read_baseline
from tfrtool.statistics.drift import compare
from tfrtool.statistics.slice_drift import VANISHED, slices_of
from tfrtool.statistics.view import statistics_json


def words(numbers):
    return pa.array(numbers).cast(pa.string())


def floats(numbers):
    return np.asarray(numbers, np.float32)


def lists(values, lengths):
    return pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), values)


def sometimes(random, values, share):
    return pa.array(values, mask=random.random(len(values)) >= share)


def repeated(random, lengths, choices):
    """The worst case for lists: each record repeats one value."""
    return np.repeat(random.integers(choices, size=len(lengths)), lengths)


def topical(random, lengths):
    """Tokens of which all in one record come from the same one of 30 topics."""
    return 200 * repeated(random, lengths, 30) + random.zipf(1.5, lengths.sum()) % 200


def long_tailed(random, records):
    return np.minimum(random.pareto(1.2, records) + 1, 5000).astype(int)


# Each source takes a generator and a number of records, and returns a column.
SOURCES = {
    "event_id": lambda r, n: r.integers(10**8, 10**9, n),
    "user_id": lambda r, n: 10**8 + 7919 * r.integers(400, size=n),
    "free text": lambda r, n: words(r.integers(2**62, size=n)),
    "coin": lambda r, n: words(r.integers(2, size=n)),
    "users": lambda r, n: words(r.integers(400, size=n)),
    "rare categories": lambda r, n: words(r.integers(200_000, size=n)),
    "skewed": lambda r, n: words(r.zipf(1.3, n)),
    "label": lambda r, n: r.integers(10, size=n),
    "click": lambda r, n: (r.random(n) < 0.03).astype(int),
    "item": lambda r, n: r.integers(5000, size=n),
    "normal": lambda r, n: floats(r.normal(size=n)),
    "heavy tail": lambda r, n: floats(r.standard_cauchy(n)),
    "some NaNs": lambda r, n: floats(np.where(r.random(n) < 0.2, np.nan, r.random(n))),
    "optional": lambda r, n: sometimes(r, floats(r.normal(size=n)), 0.5),
    "seldom": lambda r, n: sometimes(r, floats(r.normal(size=n)), 0.02),
    "tags": lambda r, n: lists(words(r.zipf(1.5, (lengths := r.poisson(2, n)).sum())), lengths),
    "repeated tags": lambda r, n: lists(words(repeated(r, lengths := r.geometric(0.3, n), 300)), lengths),
    "topical words": lambda r, n: lists(words(topical(r, lengths := r.poisson(3, n) + 1)), lengths),
    "tokens": lambda r, n: lists(topical(r, lengths := long_tailed(r, n)), lengths),
    "embedding": lambda r, n: lists(floats(np.repeat(r.normal(size=n), 4) + r.normal(size=4 * n) / 9), np.full(n, 4)),
}

# The numbers of older and newer records, and of trials.
SIZES = [
    (40, 40, 400),
    (100, 40, 200),
    (1000, 1000, 200),
    (40, 10_000, 100),
    (10_000, 40, 100),
    (10_000, 10_000, 100),
    (100_000, 100_000, 20),
    (1_000_000, 1000, 3),
    (1_000_000, 1_000_000, 3),
]


def tokens(start, length, first_length):
    """Return a source of lists of one length, apart from the first, whose values are 100 numbers from `start`."""

    def source(random, records):
        lengths = np.append(first_length, np.full(records - 1, length))
        return lists(start + random.integers(100, size=lengths.sum()), lengths)

    return source


def ones(share):
    return lambda r, n: (r.random(n) < share).astype(int)


def categories(count, parity, convert=np.asarray):
    """Return a source of even or of odd numbers. The two have the same spread, and no value in common."""
    return lambda r, n: convert(2 * r.integers(count, size=n) + parity)


# The older and the newer source of one feature, their numbers of records, and the number of trials.
CHANGES = {
    "Every token changes, and one record has 200,000": (tokens(0, 20, 20), tokens(1000, 20, 200_000), 5000, 5000, 20),
    "Lists are cut from 20 values to 10, and one has 5,000": (tokens(0, 20, 20), tokens(0, 10, 5000), 5000, 5000, 20),
    "A label that was 1 in 30% is always 0": (ones(0.3), ones(0), 100, 40, 200),
    "3% of clicks fall to none": (ones(0.03), ones(0), 50_000, 50_000, 20),
    "200,000 texts are all replaced": (
        categories(200_000, 0, words),
        categories(200_000, 1, words),
        300_000,
        300_000,
        10,
    ),
    "200,000 integers are all replaced": (categories(200_000, 0), categories(200_000, 1), 300_000, 300_000, 10),
    "2,000 texts are all replaced": (categories(2000, 0, words), categories(2000, 1, words), 3000, 3000, 50),
}


# The numbers of older records, newer records, slices and trials. The kth slice has about 1/k of the first's records.
SLICED_SIZES = [(300, 300, 10, 100), (3000, 3000, 50, 20), (20_000, 500, 50, 20), (30_000, 30_000, 250, 2)]


def skewed(count):
    weights = 1 / np.arange(1, count + 1)
    return lambda r, n: words(r.choice(count, n, p=weights / weights.sum()))


def drawn(random, records, sources, slice_by=None):
    """Draw a data set, and return its statistics."""
    table = pa.table({name: source(random, records) for name, source in sources.items()})
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(table, path := Path(folder, "drawn.parquet"), compression="none", use_dictionary=False)
        return statistics_of(tfrtool.from_parquet(path).options(jobs=1).plan, slice_by=slice_by)


def saved(statistics, slice_by=None):
    """Save statistics as a baseline, and read it back."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "baseline.json")
        path.write_text(json.dumps(statistics_json(statistics, None, ())))
        return read_baseline(str(path), slice_by)


def failures(old_sources, new_sources, sizes, trials, limit):
    """Count the trials in which any feature fails the limit, against the data and against its baseline."""
    random, failed = np.random.default_rng(sizes), Counter()
    for _ in range(trials):
        old, new = drawn(random, sizes[0], old_sources), profile_of(drawn(random, sizes[1], new_sources))
        for way, profile in (("data", profile_of(old)), ("baseline", saved(old))):
            failed[way] += any(drift.exceeds(limit) for drift in compare(profile, new).at_limit(limit).drifts)
    return failed["data"], failed["baseline"]


def slice_failures(sizes, slices, trials):
    """Like `failures` for one source and a limit of 0, but count the trials in which a slice vanishes or drifts."""
    random, failed, sources = np.random.default_rng(sizes), Counter(), SOURCES | {"country": skewed(slices)}
    for _ in range(trials):
        old, new = (drawn(random, records, sources, "country") for records in sizes)
        new = profile_of(new)
        for way, profile in (("data", profile_of(old)), ("baseline", saved(old, "country"))):
            failed[way] += any(
                found.status == VANISHED or any(drift.exceeds(0) for drift in found.comparison.drifts)
                for found in slices_of(new, profile)
            )
    return failed["data"], failed["baseline"]


def print_row(*cells):
    print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else cell for cell in cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["alarms", "changes", "slices"])
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()
    titles = "Older records", "Newer records", "Trials", "Failed against data", "Failed against a baseline"
    if arguments.part in (None, "alarms"):
        print_row(*titles)
        for *sizes, trials in SIZES:
            trials = max(1, round(trials * arguments.scale))
            print_row(*sizes, trials, *failures(SOURCES, SOURCES, sizes, trials, limit=0))
    if arguments.part in (None, "changes"):
        print_row("Change", *titles)
        for title, (old, new, *sizes, trials) in CHANGES.items():
            trials = max(1, round(trials * arguments.scale))
            print_row(title, *sizes, trials, *failures({"x": old}, {"x": new}, sizes, trials, limit=0.2))
    if arguments.part in (None, "slices"):
        print_row("Slices", *titles)
        for *sizes, slices, trials in SLICED_SIZES:
            trials = max(1, round(trials * arguments.scale))
            print_row(slices, *sizes, trials, *slice_failures(sizes, slices, trials))


if __name__ == "__main__":
    main()
