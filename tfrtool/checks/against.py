"""The check that compares a data set with an earlier one: the change in its size, and each feature's drift."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Self

from tfrtool.checks.check import Asked, Check, Findings
from tfrtool.checks.parsed import Parsed
from tfrtool.checks.report import FileReport, Report, Result
from tfrtool.checks.slice_results import slice_results
from tfrtool.checks.thresholds import count_result, threshold_results
from tfrtool.errors import UsageError
from tfrtool.job import Job
from tfrtool.job.threads import Backlog
from tfrtool.statistics import features
from tfrtool.statistics.baseline import Profile, baseline_among, profile_of
from tfrtool.statistics.drift import Drift, compare
from tfrtool.statistics.slice_drift import slices_of
from tfrtool.statistics.slices import Divided, Slicer, divided
from tfrtool.types.feature_type import Types
from tfrtool.types.schema import Threshold
from tfrtool.types.schema_stats import SchemaStats
from tfrtool.wording import counted, listed, nearest


class _Profiler(Check):
    """Computes the statistics that `stats` does, from the columns that the other checks share."""

    name, decodes_all, blames_records = "drift", True, False

    def __init__(self, asked: Asked) -> None:
        self._threads, self._slice_by = asked.job.threads, asked.options.get("slice_by")
        self.wants_types = self._slice_by is not None  # For the names of classes.
        super().__init__(asked)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_threads": None}  # A file's copy gets them anew, and the original stays here.

    def start(self) -> None:
        self.statistics, self._batcher = features.Statistics(self._slice_by), features.Batcher()
        self._slicer = Slicer(self.statistics)
        self._backlogs: tuple[Backlog, Backlog] | None = None  # For counting batches, and for merging the counts.

    def for_file(self, job: Job, types: Types) -> Self:
        part = super().for_file(job, types)
        part._threads, part.statistics.types = job.threads, types
        part._backlogs = Backlog(job.threads), Backlog(job.threads)
        return part

    def examine(self, records: Parsed) -> Findings:
        chunk, columns = records.chunk, records.all_columns
        assert columns is not None
        schema_stats = SchemaStats(chunk, (records.feature_stats, records.sequences))
        slices = None
        if self._slice_by is not None:
            slices = divided(chunk, self._slice_by, records.columns([self._slice_by]))
        return Findings(summary=(features.with_values(chunk, schema_stats, columns), chunk.frames.size, slices))

    def add(self, summary: tuple[features.Decoded, int, Divided | None]) -> None:
        assert self._backlogs
        counting, merging = self._backlogs
        decoded, size, slices = summary
        if slices:
            self._slicer.add(slices, self._threads)
        for batch in self._batcher.add(decoded, size):
            counting.add(partial(features.counted, batch), partial(self.statistics.merge, backlog=merging))

    def close(self, file: FileReport) -> None:
        assert self._backlogs
        counting, merging = self._backlogs
        last = features.counted(self._batcher.rest)
        counting.finish()
        self.statistics.merge(last, merging)
        merging.finish()
        self._slicer.measure(self._threads)
        self._backlogs, self._batcher = None, features.Batcher()

    def absorb(self, later: Self) -> None:
        self.statistics.absorb(later.statistics)

    def profile(self) -> Profile:
        return profile_of(self.statistics.finish(self._threads), self._threads)


def drift_result(drift: Drift, limit: float) -> Result:
    """Return the feature's row in the report of `verify`."""
    if obstacle := drift.obstacle(limit):
        return Result.not_made("drift", drift.feature, obstacle, limit)
    failure = drift.failure(limit)
    change = failure or drift.changes[0]
    details = f"it scores {change.score:.3f} for {change.measure}, and the limit is {limit:g}"
    if failure and failure.score <= limit:
        details = f"it has the {change.measure}, which was {change.score:.1%} of the old values; no limit allows that"
    elif change.score > limit and not failure:
        details += f", but sampling noise alone can give {change.noise:.3f}"
    return Result("drift", drift.feature, drift.score, limit, not failure, details)


def _thresholds(asked: Asked, of_features: bool) -> list[Threshold]:
    """The schema's thresholds that are not skipped: those of features, or else those on the number of records."""
    stated, skipped = asked.schema.thresholds if asked.schema else (), asked.options.get("skip_check", ())
    return [found for found in stated if (found.feature is not None) == of_features and found.comparator not in skipped]


class _Drifting(_Profiler):
    """No feature may drift from the `baseline` or, without one, from the older data.

    The limits are those of `--max-drift` and the schema's thresholds. A feature's own limit replaces its thresholds.
    With `--slice-by`, no slice may vanish, and the limits of `--max-drift` apply within each slice too.
    """

    def __init__(self, asked: Asked, baseline: Profile | None) -> None:
        super().__init__(asked)
        self._baseline, self._own_limits = baseline, dict(asked.options.get("max_drift", {}))
        for limit in self._own_limits.values():
            if not 0 <= limit < 1:
                raise UsageError(f"drift is scored from 0 to 1, so --max-drift must be under 1, not {limit:g}")
        self._limit: float | None = self._own_limits.pop("*", None)  # For all other features.
        if self._limit is None and "drift_features" in asked.options:
            raise UsageError("--drift-features needs a limit for those features, such as --max-drift 0.2")
        self._thresholds = [found for found in _thresholds(asked, True) if found.feature not in self._own_limits]
        self._in_other_environments = asked.schema.in_other_environments if asked.schema else frozenset()
        self.other = self._older = _Profiler(asked)
        self.other_inputs = () if baseline else asked.options["against"]

    def results(self, report: Report) -> Iterator[Result]:
        old, new = self._baseline or self._older.profile(), self.profile()
        if not (old.records and new.records):
            empty = "the data set" if old.records else listed(self.options["against"])
            yield Result.not_made(self.name, None, f"{empty} has no records to compare", self._limit or 0)
            return
        names = {feature.name for feature in (*old.features, *new.features)}
        for name in self._own_limits:
            if name not in names:
                raise UsageError(f"--max-drift names {name!r}, which neither data set has{nearest(name, names)}")
        own, features = self._own_limits, self.options.get("drift_features", ())
        names = set(own) if self._limit is None else (names - self._in_other_environments).union(own)
        comparison = compare(old.only(names), new.only(names), features, also=own).at_limit(self._limit or 0)
        yield from map(self._judged, comparison.drifts)
        yield from threshold_results(self._thresholds, old, new)
        if comparison.left_out:
            report.notes.append(comparison.left_out_note())
        if "max_drift" in self.options and not comparison.drifts:
            why = "no feature was compared; --drift-features names the features to compare"
            yield Result.not_made(self.name, None, why, self._limit or 0)
        if self._slice_by is not None:
            old, new = (side._replace(slices=side.only(names).slices) for side in (old, new))
            slices = slices_of(new, old, features, also=own)
            types = self.statistics.types
            yield from slice_results(slices, self._slice_by, types, self._judged, comparison.left_out, report)

    def _judged(self, drift: Drift) -> Result:
        return drift_result(drift, self._own_limits.get(drift.feature, self._limit or 0))


class _CountChange(Check):
    name, reads_records = "count-change", False

    def __init__(self, asked: Asked, baseline: Profile | None) -> None:
        super().__init__(asked)
        self._limit, self._baseline_records = asked.options.get("max_count_change"), baseline.records if baseline else 0
        self._thresholds = _thresholds(asked, False)  # They apply only if there is no limit.
        if not 0 <= (self._limit or 0) < float("inf"):
            raise UsageError("--max-count-change must be a share of 0 or more, such as 20%")
        self.other_inputs = () if baseline else asked.options["against"]

    def results(self, report: Report) -> Iterator[Result]:
        old = report.others[self.other_inputs].records if self.other_inputs else self._baseline_records
        new = report.records
        change = abs(new - old) / max(old, 1) if old or not new else None
        details = f"there are {counted(new, 'sound record')}, and {listed(self.options['against'])} has {old:,}"
        if self._limit is None:
            yield from (count_result(threshold, old, new, details) for threshold in self._thresholds)
        else:
            yield Result(self.name, None, change, self._limit, change is not None and change <= self._limit, details)


class Against(Check):
    """Stands for a check for each limit that is given with `--against`, by an option or by the schema."""

    @classmethod
    def all_for(cls, asked: Asked) -> list[Check]:
        is_limited = {
            _CountChange: "max_count_change" in asked.options or _thresholds(asked, False),
            _Drifting: "max_drift" in asked.options or "slice_by" in asked.options or _thresholds(asked, True),
        }
        if not any(is_limited.values()):
            raise UsageError("--against needs a limit: --max-drift, --max-count-change, or a --schema with thresholds")
        baseline = baseline_among(asked.options["against"], asked.options.get("slice_by"))
        return [make(asked, baseline) for make in is_limited if is_limited[make]]
