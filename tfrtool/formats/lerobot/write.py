"""Runs a plan whose records are episodes, and writes them as a LeRobot folder.

Episodes are encoded on all cores, and the bytes don't depend on their number. A failed job leaves nothing behind. A
feature with a name that LeRobot fills in itself, such as `timestamp`, gets `source.` before it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple

from tfrtool.engine.plan import Plan, require_finite
from tfrtool.errors import Error, UsageError
from tfrtool.formats.lerobot.choosing import Choice, Form
from tfrtool.formats.lerobot.episodes import EncodingEpisodes
from tfrtool.formats.lerobot.layout import ACTION, INFO_PATH, STATE, TASK
from tfrtool.formats.lerobot.staging import Staged, StagingFolder
from tfrtool.redaction import redacted
from tfrtool.run.output.neighbours import Scope
from tfrtool.run.output.recognising import ANYTHING
from tfrtool.run.output.replacing import Claim
from tfrtool.run.staging import prepared
from tfrtool.storage import urls
from tfrtool.storage.staging import Staging, sweep
from tfrtool.storage.stores import file_info, storage_for
from tfrtool.wording import counted, one_line

_NUMBERED_FILE = re.compile(r"chunk-\d+[/\\]file-\d+\.(parquet|mp4)$")


class Exported(NamedTuple):
    """What was written. `features` has, for each of LeRobot's keys, the `form` and `sources` that were chosen."""

    episodes: int
    frames: int
    tasks: int
    features: Mapping[str, Choice]

    def summary(self) -> str:
        """The choices and the totals, as the command prints them."""
        sources = dict.fromkeys((STATE, ACTION, TASK), "not found; name it with --rename")
        for key, (form, names) in self.features.items():
            sources[key] = " + ".join(names) + (f" ({form.value})" if form in (Form.VIDEO, Form.IMAGES) else "")
        width = max(map(len, sources))
        lines = [one_line(f"{key:{width}}  {source}") for key, source in sources.items()]
        totals = counted(self.episodes, "episode"), counted(self.frames, "frame"), counted(self.tasks, "task")
        lines += ["", "Wrote {}, {} and {}.".format(*totals)]
        if any(choice.form is Form.VIDEO for choice in self.features.values()):
            lines.append("Video is lossy; --no-video keeps the image files.")
        return "\n".join(lines)


class _EarlierDataSet(Scope):
    """The numbered files of a data set that is already in the folder. LeRobot would load any that were left."""

    name, is_numbered = "a LeRobot data set", True
    needs_mark = True  # A data set from elsewhere may be the only copy of a recording.

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def neighbours(self, paths: Collection[str]) -> Iterable[str]:
        parts = [urls.join(self._folder, part) for part in ("data", "videos", "meta/episodes")]
        found = [path for part in filter(file_info, parts) for path, _ in storage_for(part).walk(part)]
        return list(filter(_NUMBERED_FILE.search, found))

    def states(self, path: str) -> bool:
        return True


def write_lerobot(plan: Plan, path: str, fps: float, video: bool, force: bool, sync: bool) -> Exported:
    """Write the plan's records in the folder `path`. No file appears before all are complete."""
    if not path or path == "-":
        raise UsageError("a LeRobot data set needs a folder, as in -o out/my_robot")
    if (info := file_info(path)) and not info.is_folder:
        raise UsageError(f"{redacted(path)} is a file; a LeRobot data set needs a folder")
    if not 0.01 <= fps <= 1000:
        raise UsageError(f"fps must be from 0.01 to 1000, not {fps:g}")
    require_finite(plan.properties, "writing a file")
    rate, scope, staging = Fraction(fps).limit_denominator(1001), _EarlierDataSet(path), Staging(sync)
    prefix = f"{staging.prefix}{os.urandom(4).hex()}-"
    writing = plan.then(EncodingEpisodes(rate, video)).then(StagingFolder(path, rate, prefix, sync))
    with staging, prepared(writing) as (execution, run):
        inputs = plan.source.named_inputs(execution.job)
        staging.protect({item.identity for item in inputs}, "a conversion")
        claim = Claim(staging, ANYTHING, force, inputs, scope, f"{plan.label} {rate} {video}")
        claim.check([urls.join(path, INFO_PATH), *scope.neighbours(())])
        run()
        folder: Staged = execution.stage_stats[-1].summary
        targets = staging.adopt(folder.files)
        execution.job.cleanup.callback(sweep, {os.path.dirname(target.temporary or "") for target in targets}, prefix)
        execution.finish()
        if not folder.episodes:
            raise Error("there is no episode with a step in it, and LeRobot can't load an empty data set")
        if empty := folder.without_steps:
            execution.job.note(f"left out {counted(empty, 'episode')} without steps, which LeRobot can't hold")
        if ACTION not in folder.choices:
            execution.job.warn(f"found no action; name it with --rename FEATURE={ACTION}")
        claim.stake([target.path for target in targets])
        staging.commit(last=targets[-1])
    return Exported(folder.episodes, folder.frames, folder.tasks, folder.choices)
