"""Turns a plan into `Examples`, from its last stage down to its sources."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from tfrtool import __version__
from tfrtool.containers.shard_access import version_of
from tfrtool.containers.shard_set import ShardSet
from tfrtool.containers.shards import FilePool, LastingJob
from tfrtool.engine.limits import Take
from tfrtool.engine.optimiser import optimise
from tfrtool.engine.plan import Plan, Source
from tfrtool.engine.repeating import Repeat
from tfrtool.engine.runner import Execution, epoch_of_round, output_types, with_settings
from tfrtool.engine.sources.combined import ID_OFFSET, Combined, require_same_classes_in, with_options
from tfrtool.engine.sources.file_order import shuffled_files
from tfrtool.engine.sources.files import Files
from tfrtool.engine.sources.interleave import interleave
from tfrtool.engine.sources.mixed import Mixed
from tfrtool.engine.sources.picked import Picked as PickedRecords
from tfrtool.engine.stage import SAMPLE_RECORDS, Mode, Stage, given_types
from tfrtool.errors import UsageError
from tfrtool.features.ragged import positions_in
from tfrtool.job import Job, Options, salt_of
from tfrtool.loader.selection.combining import Concat, Rounds, ShuffledMix, mixed_as_drawn, sliced
from tfrtool.loader.selection.copies import Copy
from tfrtool.loader.selection.editing import Edited, Exploded, HeldItems, Step
from tfrtool.loader.selection.examples import Examples, Picked, Renumbered, Sliced, Stored, digest, one_for_one
from tfrtool.loader.selection.passes import Passes, blank_chunks, indices_in, joined
from tfrtool.loader.selection.preparing import after_looking, checked_names
from tfrtool.loader.selection.seeds import is_random
from tfrtool.loader.selection.shuffling import Shuffler
from tfrtool.loader.vocabularies import digest_of
from tfrtool.storage.cache import Cache
from tfrtool.types.feature_type import Types


class Setting(NamedTuple):
    """What the later steps and the loader ask of a part of a plan."""

    salt: int  # For the loader's own shuffling. It differs in each epoch, round and input.
    visit: tuple[int, ...]  # The loader's epoch and pass. A user's function runs again for each.
    shuffles: bool  # True if the loader shuffles, and no `take` or `skip` has fixed what this part holds.
    needs_order: bool  # False if the loader's shuffle will undo any order that this part has.
    is_cut: bool = False  # True if a `take` follows, so that this part may be needed only up to some point.
    most: int | None = None  # How many examples that `take` needs from this part, if that is known.
    split_epoch: int | None = None  # Under a repeat, the epoch that decides what a `take` or `skip` holds.
    branch: tuple[int, ...] = ()  # Which input of each concat or mix this part is in.


class _NoIndex(Exception):
    """Says that the examples of a plan can't be found by index, because of the step with this label."""


def optimised(plan: Plan) -> Plan:
    """The plan and those that it concatenates or mixes, optimised, with each stage able to run on its own."""
    stages = tuple(stage.replace(fused=False) for stage in optimise(plan).stages)
    source = plan.source
    if isinstance(source, Combined) and source.keeps_elements:
        require_same_classes_in(source.plans, plan.options)
        source = source.changed(plans=[optimised(with_options(inner, plan.options)) for inner in source.plans])
    return plan._replace(source=source, stages=stages)


def learnt_types(plan: Plan) -> Types:
    """The types of a plan's output. Those that depend on a stage's results come from its first records."""
    return output_types(plan.then(Take(SAMPLE_RECORDS))) if plan.learns_types else plan.types()


def _parts_of(plan: Plan) -> list[Plan]:
    return [plan, *(part for inner in plan.source.plans for part in _parts_of(inner))]


def _has_random_step(plan: Plan) -> bool:
    return any(part.source.is_random or any(map(is_random, part.stages)) for part in _parts_of(plan))


def _has_random_split(plan: Plan) -> bool:
    """Whether a random step decides what a `take`, `skip` or `take_shard` holds."""
    return any(
        stage.mode is Mode.COUNTING and _has_random_step(part._replace(stages=part.stages[:at]))
        for part in _parts_of(plan)
        for at, stage in enumerate(part.stages)
    )


def _keeping_splits(plan: Plan) -> Plan:
    """The plan for the engine to run, in which a repeat of a random split gives the same examples in every round."""
    stages = list(plan.stages)
    for at, stage in enumerate(stages):
        if stage.repeats and _has_random_split(plan._replace(stages=plan.stages[:at])):
            stages[at] = stage.replace(reshuffle=False)
    source = plan.source
    if any(map(_has_random_split, source.plans)):
        source = source.changed(plans=[_keeping_splits(inner) for inner in source.plans])
    return plan._replace(source=source, stages=tuple(stages))


def _in_epoch(plan: Plan, epoch: int) -> Plan:
    return plan._replace(options=plan.options._replace(epoch=epoch))


def _stage_key(stage: Stage, options: Options) -> str:
    """A hash of all that decides what a stage does to given records."""
    settings = options.skip_errors, options.float32, options.proto, options.verify
    vocabularies = digest_of(Plan(Source(), (stage,)))
    return digest(type(stage).__name__, stage.describe(), dict(stage.settings.types), settings, vocabularies)


class Builder:
    """Builds the examples of one loader's plan for any epoch, and keeps what the epochs have in common."""

    def __init__(self, options: Options, cache: Cache, shuffler: Shuffler) -> None:
        self._options, self._cache, self._shuffler = options, cache, shuffler
        self._pool, self._job, self._passes = FilePool(), LastingJob(options, []), Passes(cache)
        self._shard_sets: dict[tuple[int, ...], ShardSet] = {}  # By branch.
        self._steps: dict[tuple[object, ...], tuple[Step, set[str]]] = {}
        self._held: dict[tuple[object, ...], HeldItems] = {}
        self._copies: WeakValueDictionary[str, Copy] = WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        options = self._options._replace(searches=None)
        return Builder, (options, self._cache, self._shuffler), {"_shard_sets": self._shard_sets}

    def build(self, plan: Plan, setting: Setting) -> Examples:
        """The examples of an optimised plan. They are the plain dataset's, unless the setting allows a difference."""
        try:
            return self._indexed(plan, setting)
        except _NoIndex as step:
            if setting.is_cut:
                raise
            if plan.properties.endless:
                raise UsageError(f"a loader can't do `{step}` after a repeat for ever; put it before repeat") from None
            return self._copy(plan, setting)

    def _indexed(self, plan: Plan, setting: Setting) -> Examples:
        most, setting = setting.most, setting._replace(most=None)
        if not plan.stages:
            return self._source(plan, setting)
        stage, before = plan.stages[-1], plan._replace(stages=plan.stages[:-1])
        if isinstance(stage, Repeat):
            return self._repeated(stage, before, setting)
        if stage.kept_positions is not None:
            is_cut = setting.is_cut or stage.stops_early
            fixed = setting._replace(shuffles=False, needs_order=True, is_cut=is_cut, most=stage.most_elements)
            if setting.split_epoch is not None:
                before = _in_epoch(before, setting.split_epoch)
            return sliced(self.build(before, fixed._replace(split_epoch=None)), stage.kept_positions)
        if stage.only_reorders and is_random(stage) and not setting.needs_order:
            return self.build(before, setting)
        can_index = stage.only_picks or stage.gives_items or stage.mode is Mode.ONE_FOR_ONE
        if not (can_index and stage.can_take_any_chunk) or before.properties.depth or plan.properties.depth:
            raise _NoIndex(stage.label)
        if stage.is_by_record:
            return self._by_record(stage, before, setting, most)
        if before.properties.endless and setting.is_cut:  # Only the engine can say which come out first.
            raise _NoIndex(stage.label)
        needs_order = setting.needs_order or not stage.only_reorders
        examples = self.build(before, setting._replace(needs_order=needs_order, is_cut=False))
        step, names = self._step(stage, before, examples, setting)

        def picked(part: Examples) -> Examples:
            return Picked(part, self._passes.kept(part, step, plan.options, names), is_random(stage))

        return examples.each_part(picked, is_random=True) if examples.count is None else picked(examples)

    def _by_record(self, stage: Stage, before: Plan, setting: Setting, most: int | None) -> Examples:
        examples, options = self.build(before, setting), before.options
        step, names = self._step(stage, before, examples, setting)
        if step.stage.is_noop:
            return examples
        if is_random(stage):
            return examples.each_part(
                lambda part: Picked(part, self._passes.kept(part, step, options, names), is_random=True), is_random=True
            )
        if stage.mode is Mode.ONE_FOR_ONE and not options.skip_errors:
            return one_for_one(examples, partial(Edited, step=step))

        def changed(part: Examples) -> Examples:
            base, picks = part.random_picks()  # Counting before random picks serves every epoch.
            result: Examples
            if stage.gives_items:
                data = tuple(base.backing.paths), *(shards for _, shards in base.backing.shard_sets)
                held = self._held.setdefault((step.key, *data), HeldItems())
                result = Exploded(base, step, self._passes.totals(base, step, options, names), self._shuffler, held)
                if picks is not None:
                    picks = positions_in(result.bounds[picks], result.item_counts[picks])
            else:
                kept = self._passes.kept(base, step, options, names, most if picks is None else None)
                result = Picked(base, kept) if stage.only_picks else Edited(Picked(base, kept), step)
                if picks is not None:
                    picks = kept.searchsorted(picks[np.isin(picks, kept)])
            return result if picks is None else Picked(result, picks, is_random=True)

        return examples.each_part(changed)

    def _step(self, stage: Stage, before: Plan, examples: Examples, setting: Setting) -> tuple[Step, set[str]]:
        """The stage, ready to run on the output of the plan `before`, and some names that are in that output."""
        options, place = before.options, (setting.branch, len(before.stages))
        if is_random(stage) and stage.reads == frozenset():
            return Step(with_settings(stage, options, options.epoch, True), stage.label, self._job), set()
        if place not in self._steps:
            if stage.asks_for_types:
                (stage,) = given_types([stage], learnt_types(before))
            ready, cover = with_settings(stage, options, options.epoch, True), examples.cover()
            key = _stage_key(stage.replace(seed=None), options)
            if stage.runs_python:
                key = digest(key, place)
            elif stage.looks_ahead or stage.texts_or_lists:
                key = digest(key, cover.key)
            step = Step(after_looking(ready, cover, self._job), key, self._job)
            self._steps[place] = step, checked_names(step, cover, partial(_names_after, before))
        step, names = self._steps[place]
        if is_random(stage):
            step = step._replace(stage=with_settings(step.stage.replace(seed=stage.seed), options, options.epoch, True))
        return step, names

    def _repeated(self, stage: Repeat, before: Plan, setting: Setting) -> Examples:
        first = self.build(before, setting)
        if stage.rounds == 0 or not first:
            return Sliced(first, range(0))
        if first.count is None:
            return first
        is_uniform = not _has_random_step(before)
        if setting.split_epoch is None:  # Rounds are like epochs, which must not change what a split holds.
            setting = setting._replace(split_epoch=before.options.epoch)

        def make(number: int) -> Examples:
            if not number:
                return first
            examples = first
            if not is_uniform:
                epoch = epoch_of_round(stage, before.options.epoch, number if stage.reshuffle else 0)
                examples = self.build(_in_epoch(before, epoch), setting._replace(salt=salt_of(setting.salt, number)))
            return one_for_one(examples, partial(Renumbered, number=stage.copy_number(number)))

        rounds = stage.rounds
        if rounds and not is_uniform:  # A repeat ends at a round that has no examples.
            rounds = next((number for number in range(rounds) if not make(number)), rounds)
        return Rounds(make, rounds, is_uniform)

    def _source(self, plan: Plan, setting: Setting) -> Examples:
        source = plan.source
        if isinstance(source, Combined) and source.keeps_elements:
            return self._combined(source, plan.options, setting)
        if isinstance(source, PickedRecords) and not plan.options.skip_errors:
            return _picked_records(self._stored(source.files, plan.options, setting), source)
        if not isinstance(source, Files):
            raise _NoIndex(source.label)
        stored = self._stored(source, plan.options, setting)
        if source.is_separable or not setting.needs_order:
            return stored
        return _in_file_order(stored, source, plan.options, self._job)

    def _stored(self, source: Files, options: Options, setting: Setting) -> Stored:
        if setting.branch not in self._shard_sets:
            with Job(options) as job:
                inputs = source.named_inputs(job)
            lasting = LastingJob(options, [item.path for item in inputs])
            self._shard_sets[setting.branch] = ShardSet(inputs, lasting, self._cache, self._pool, source.payload)
        return Stored(self._shard_sets[setting.branch])

    def _combined(self, source: Combined, options: Options, setting: Setting) -> Examples:
        is_endless = source.properties.endless
        is_scheduled = isinstance(source, Mixed) and setting.shuffles and (is_endless or not source.has_own_seed)
        if isinstance(source, Mixed) and not is_scheduled:
            setting = setting._replace(shuffles=False, needs_order=True)
        inputs = []
        for number, inner in enumerate(source.plans):
            own = setting._replace(salt=salt_of(setting.salt, "input", number), branch=(*setting.branch, number))
            inputs.append(self.build(_in_epoch(inner, options.epoch), own))
        parts = _numbered_as_one(inputs)
        if not isinstance(source, Mixed):
            endless = [number for number, part in enumerate(parts) if part.count is None]
            return Concat(parts[: endless[0] + 1] if endless else parts)
        parts = [parts[number] for number in source.used]
        if is_scheduled:
            return ShuffledMix(parts, source.weights, self._shuffler.streams, self._shuffler, setting.salt)
        return mixed_as_drawn(parts, partial(source.choices, source.salt(options.seed, options.epoch)))

    def _copy(self, plan: Plan, setting: Setting) -> Examples:
        if setting.split_epoch is not None and _has_random_split(plan):
            plan = _in_epoch(plan, setting.split_epoch)
        plan = _keeping_splits(plan)
        parts, options = _parts_of(plan), plan.options
        leaves = [part.source for part in parts if not part.source.plans]
        of_records = all(isinstance(source, Files | PickedRecords) for source in leaves)
        has_function = any(stage.runs_python for part in parts for stage in part.stages)
        has_function |= any(not isinstance(s, Files | PickedRecords) and not s.is_foreign for s in leaves)
        described: list[object] = [plan.describe(), options.epoch if _has_random_step(plan) else None]
        if is_private := has_function or not of_records:
            described += [setting.branch, len(plan.stages), setting.visit if has_function else None]
        else:
            with Job(options) as job:
                files = [
                    (item.path, item.info if item.is_remote else version_of(item, self._cache.is_kept), item.part)
                    for item in plan.source.named_inputs(job)
                ]
            stages = [_stage_key(stage, options) for part in parts for stage in part.with_types().stages]
            described += [__version__, plan.label, files, stages, [getattr(s, "payload", None) for s in leaves]]
        if (copy := self._copies.get(key := digest(*described))) is None:
            copy = self._copies[key] = Copy(plan, self._cache, key, is_private)
        return copy


def _names_after(plan: Plan) -> set[str]:
    """Features that are known to be in a plan's output, judging by the start of its sources."""
    with Job(plan.options) as job:
        execution = Execution(plan, job, lossy=True)
        return execution.names_before(len(execution.stages))


def _numbered_as_one(inputs: Sequence[Examples]) -> list[Examples]:
    """The inputs of a concat or mix, with their files numbered in one list, and with IDs that no other input has."""
    paths, parts, first_file = [path for part in inputs for path in part.backing.paths], [], 0
    for number, part in enumerate(inputs):
        parts.append(
            one_for_one(part, partial(Renumbered, number=ID_OFFSET + number, paths=paths, first_file=first_file))
        )
        first_file += len(part.backing.paths)
    return parts


def _picked_records(stored: Stored, source: PickedRecords) -> Examples:
    spans = np.array(source.spans, object).reshape(-1, 2)
    firsts, lasts = np.where(spans < 0, spans + len(stored), spans).T
    if not ((firsts >= 0) & (firsts <= lasts) & (lasts < len(stored))).all():
        raise _NoIndex(source.label)  # Running the plan then says which record is missing.
    return Picked(stored, positions_in(firsts.astype(np.int64), (lasts - firsts + 1).astype(np.int64)))


def _in_file_order(stored: Stored, source: Files, options: Options, job: Job) -> Examples:
    """The records in the order that `shuffle_files` and `interleave` give them."""
    bounds = stored.file_bounds
    order = list(range(len(bounds) - 1))
    if source.shuffled:
        order = shuffled_files(order, source.seed, options.seed, options.epoch)
    starts, stops = bounds[:-1][order], bounds[1:][order]
    if not source.interleave:
        return Picked(stored, positions_in(starts, stops - starts), is_random=True)
    files = (blank_chunks(Sliced(stored, part), part.start) for part in map(range, starts.tolist(), stops.tolist()))
    return Picked(stored, joined(map(indices_in, interleave(files, *source.interleave, job))), is_random=True)
