"""The methods of `Dataset` that run it and write files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Unpack

from tfrtool.api.dataset.base import BaseDataset, Key, Path, announced
from tfrtool.arguments import feature_name, is_number, optional_key, wrong_type
from tfrtool.errors import UsageError

if TYPE_CHECKING:
    from tfrtool.catalog.manifest import Written
    from tfrtool.engine.plan import Plan
    from tfrtool.formats.lerobot.write import Exported
    from tfrtool.run.output.format import OutputFormat
    from tfrtool.run.output.options import OutputOptions
    from tfrtool.stages.parts import Parts


def write_plan(
    plan: Plan,
    path: Path | None,
    options: OutputOptions,
    format_: OutputFormat | None = None,
    parts: Parts | None = None,
) -> list[Written]:
    """Run the plan, and write its records in `format_`, or else in the format that the output's name stands for."""
    from tfrtool.formats.preparing import prepare
    from tfrtool.run import writing
    from tfrtool.run.output.options import output_of

    job = prepare(plan, output_of(path, options), format_, parts)
    announced(job.plan)
    if plan.rejects():
        from tfrtool.formats.rejects import writing_rejects

        return writing.write(job, partial(writing_rejects, job.plan))
    return writing.write(job)


class Writing(BaseDataset):
    def write(self, path: Path | None, *, typed: bool = False, **options: Unpack[OutputOptions]) -> list[Written]:
        """Write the records as a command's `-o` does, and return the list of files, each with `path` and `records`.

        The options are those of the command line: `compression`, `level`, `shards`, `shard_records`, `shard_size`,
        `manifest`, `force`, `skip_existing`, `sync` and `stored`. With `typed`, write JSON Lines as `--typed` does. A
        `path` of None puts each input's result beside it, as `compress` does.
        """
        from tfrtool.formats.text.write import Style

        format_ = Style(typed=True).output_format() if typed else None
        return write_plan(self.plan, path, options, format_)

    def split(
        self,
        path: Path,
        fractions: Mapping[str, float] | None = None,
        *,
        by: Key | None = None,
        stratify: Key | None = None,
        partition_by: str | None = None,
        **options: Unpack[OutputOptions],
    ) -> list[Written]:
        """Write the records as named parts, as the `split` command does, and return the files, each with its `part`.

        `fractions` is a dict such as `{"train": 0.9, "test": 0.1}`. `by` keeps each value of a feature in one part, and
        `stratify` gives each part its share of each class; they work together. `partition_by` makes a part for each
        value instead. The other options are those of `write`.
        """
        from tfrtool.stages.parts import parts_of

        if fractions is not None and not (hasattr(fractions, "items") and all(map(is_number, fractions.values()))):
            raise wrong_type("the fractions", 'a dict, such as {"train": 0.9, "test": 0.1}', fractions)
        value = None if partition_by is None else feature_name("partition_by", partition_by)
        parts = parts_of(fractions, optional_key(by), optional_key(stratify), value, self.plan.options.seed)
        return write_plan(self.plan, path, options, parts=parts)

    def to_csv(
        self,
        path: Path,
        *,
        delimiter: str | None = None,
        header: bool = True,
        lists: str = "json",
        exact: bool = False,
        compression: str | None = None,
        level: int | None = None,
        shards: int | None = None,
        manifest: Path | None = None,
        force: bool = False,
        sync: bool = False,
        stored: bool = False,
    ) -> list[Written]:
        """Write the records as CSV, as `to-csv` does, and return the list of files.

        A feature that has a known type is written in it, with class names and nested arrays, unless `stored` is true.
        `compression`, `level`, `shards`, `manifest`, `force` and `sync` are as for `write`.
        """
        from tfrtool.formats.csv.write import csv_format

        if lists not in ("json", "columns"):
            raise wrong_type("lists", '"json" or "columns"', lists)
        plan = self.records("CSV").plan
        format_ = csv_format(plan.stages, os.fspath(path), delimiter, header, lists == "columns", exact)
        options: OutputOptions = {"compression": compression, "level": level, "force": force, "sync": sync}
        return write_plan(plan, path, {**options, "shards": shards, "manifest": manifest, "stored": stored}, format_)

    def to_parquet(
        self,
        path: Path,
        *,
        codec: str = "snappy",
        typed: bool = False,
        shards: int | None = None,
        manifest: Path | None = None,
        force: bool = False,
        sync: bool = False,
        stored: bool = False,
    ) -> list[Written]:
        """Write the records as Parquet, as `to-parquet` does, and return the list of files, as `write` does.

        `codec` is `snappy`, `zstd`, `gzip` or `none`. Unless `stored` is true, a feature that has a known type gets a
        column of that type, and Hugging Face `datasets` loads images, audio and class labels as such. So `typed`
        changes nothing. `shards`, `manifest`, `force` and `sync` are as for `write`, and all shards have the same
        columns.
        """
        from tfrtool.formats.parquet.write import parquet_format

        if typed and stored:
            raise UsageError("give either --typed or --stored")
        plan = self.records("Parquet").plan
        options: OutputOptions = {"shards": shards, "manifest": manifest, "force": force, "sync": sync}
        return write_plan(plan, path, {**options, "stored": stored}, parquet_format(codec))

    def to_lerobot(
        self, folder: Path, *, fps: float, video: bool = True, force: bool = False, sync: bool = False
    ) -> Exported:
        """Write the records, each an episode, as a LeRobot v3 data set, as `to-lerobot` does.

        `fps` is the number of steps in a second. Video is lossy, and `video=False` keeps the image files instead. The
        result has the numbers of `episodes`, `frames` and `tasks`. Its `features` has LeRobot's keys, each with the
        names of its `sources`. To choose those yourself, `rename` them first.
        """
        from tfrtool.formats.lerobot.write import write_lerobot

        if not is_number(fps):
            raise wrong_type("fps", "a number", fps)
        plan = announced(self.records("to-lerobot").plan)
        return write_lerobot(plan, os.fspath(folder), float(fps), video, force, sync)
