"""The Python API's dataset: a plan, and methods that extend or run it. The commands are built on it.

Stages that need NumPy or Arrow are imported where they are used, so that the others start fast.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from tfrtool.engine.optimiser import explain, parse_rules
from tfrtool.engine.outputs.output import OutputOptions, output_of
from tfrtool.engine.plan import Plan
from tfrtool.engine.sources.files import Files
from tfrtool.errors import UsageError
from tfrtool.stages.base import Stage, at_least
from tfrtool.stages.limits import Skip, Take, TakeShard
from tfrtool.stages.repeating import Prefetch, Repeat
from tfrtool.stages.stacking import Stack, require_flat
from tfrtool.wording import parse_size

if TYPE_CHECKING:
    from tfrtool.engine.outputs.sink import Written
    from tfrtool.features.spec import Spec
    from tfrtool.stages.pad import Value

Path = str | os.PathLike[str]
Inputs = Path | Iterable[Path]
State = TypeVar("State")
Result = TypeVar("Result")


def patterns_of(inputs: Iterable[Inputs]) -> list[str]:
    patterns = [os.fspath(p) for given in inputs for p in ([given] if isinstance(given, str | os.PathLike) else given)]
    if not patterns:
        raise UsageError("there is no input to read")
    return patterns


def _unpickle(pickled_plan: bytes) -> Dataset:
    import pickle

    return Dataset(pickle.loads(pickled_plan))


class Dataset:
    """Lazy and immutable: each method gives a new dataset, and each pass reads the inputs again."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def __repr__(self) -> str:
        return f"<Dataset: {self.plan.label}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the plan with cloudpickle, which can also store lambdas and local functions."""
        import pickle

        import cloudpickle

        try:
            return _unpickle, (cloudpickle.dumps(self.plan),)
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"this dataset can't be pickled, because of an object that it uses: {error}") from None

    def __copy__(self) -> Dataset:
        return Dataset(self.plan)

    def _then(self, stage: Stage) -> Dataset:
        return Dataset(self.plan.then(stage))

    def options(
        self,
        *,
        jobs: int | None = None,
        memory: int | str | None = None,
        tmp_dir: Path | None = None,
        seed: int | None = None,
        verify: bool | None = None,
        skip_errors: bool | None = None,
        optimize: str | None = None,
        engine: str | None = None,
        address: str | None = None,
    ) -> Dataset:
        """Set what the options of the same names set for a command. They hold for the whole plan."""
        if engine not in (None, "local", "ray") or (address and engine == "local"):
            raise UsageError("the engine is local or ray, and only ray takes an address")
        given = {
            "jobs": None if jobs is None else at_least(1, "the number of jobs", jobs),
            "memory": None if memory is None else parse_size(memory),
            "tmp_dir": tmp_dir and os.fspath(tmp_dir),
            "rules": None if optimize is None else parse_rules(optimize),
            "engine": "ray" if address and not engine else engine, "address": address,
            "seed": seed, "verify": verify, "skip_errors": skip_errors,
        }  # fmt: skip
        changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        return Dataset(self.plan._replace(options=self.plan.options._replace(**changes)))

    # The order of the files.

    def _reading(self, what: str, **changes: Any) -> Dataset:
        if not isinstance(source := self.plan.source, Files):
            raise UsageError(f"{what} needs a dataset that reads files")
        plan = self.plan._replace(source=source.replace(**changes))
        plan.all_properties()
        return Dataset(plan)

    def shuffle_files(self, *, seed: int | None = None) -> Dataset:
        """Read the files in a random order. Acts on the source, wherever it is called."""
        return self._reading("shuffle-files", shuffled=True, seed=seed)

    def interleave(self, cycle: int, block: int = 1) -> Dataset:
        """Read `cycle` files at once, `block` records from each in turn. Acts on the source too."""
        return self._reading(
            "interleave", interleave=(at_least(1, "the cycle", cycle), at_least(1, "the block", block))
        )

    def pick(self, *records: int | tuple[int, int]) -> Dataset:
        """Fetch records by number, or ranges as (first, last), seeking where it can. It must come first."""
        from tfrtool.engine.sources.picked import Picked

        if not isinstance(self.plan.source, Files) or self.plan.stages:
            raise UsageError("pick must come straight after read")
        spans = [span if isinstance(span, tuple) else (span, span) for span in records]
        return Dataset(self.plan._replace(source=Picked(self.plan.source, spans)))

    # Features.

    def select(self, *names: str | Iterable[str]) -> Dataset:
        """Keep only the features with these names or globs."""
        from tfrtool.stages.select import Select

        return self._then(Select(names, keep=True))

    def drop(self, *names: str | Iterable[str]) -> Dataset:
        """Remove the features with these names or globs."""
        from tfrtool.stages.select import Select

        return self._then(Select(names, keep=False))

    def rename(self, names: Mapping[str, str]) -> Dataset:
        """Give features new names, all at once."""
        from tfrtool.stages.select import Rename

        return self._then(Rename(names))

    def set(self, name: str, expression: str) -> Dataset:
        """Add or replace a feature with the value of an expression."""
        from tfrtool.stages.computed import Set

        return self.records("set")._then(Set(name, expression))

    def pad(self, name: str, length: int, value: Value = None) -> Dataset:
        """Pad or clip a list, or the steps of a feature list."""
        from tfrtool.stages.pad import Pad

        return self.records("pad")._then(Pad(name, length, value))

    def decode(self, name: str, type: str) -> Dataset:
        """Turn a bytes feature into the numbers in it: a serialized `tensor`, or a raw array of a NumPy type."""
        from tfrtool.stages.decode import Decode

        return self._then(Decode(name, type))

    def map(self, function: Callable[[Any], Any] | str, *, parallel: bool = False) -> Dataset:
        """Replace each record, a dict of lists, with a dict, a list of dicts or None.

        With `parallel` the function runs in worker processes, which import the main script: guard that with
        `if __name__ == "__main__":`.
        """
        from tfrtool.stages.mapping import Map

        return self.records("map")._then(Map(function, parallel))

    def map_feature(self, name: str, function: Callable[[Any], Any] | str, *, parallel: bool = False) -> Dataset:
        """Replace one feature's list of values."""
        from tfrtool.stages.mapping import MapFeature

        return self.records("map-feature")._then(MapFeature(name, function, parallel))

    # Picking.

    def where(self, expression: str) -> Dataset:
        """Keep the elements for which an expression is true."""
        from tfrtool.stages.computed import Where

        return self._then(Where(expression))

    def skip(self, count: int) -> Dataset:
        """Leave out the first elements."""
        return self._then(Skip(count))

    def take(self, count: int) -> Dataset:
        """Stop after so many elements."""
        return self._then(Take(count))

    def take_shard(self, index: int, count: int) -> Dataset:
        """Keep every `count`-th element, from number `index` on."""
        return self._then(TakeShard(index, count))

    def sample(self, fraction: float, *, seed: int | None = None) -> Dataset:
        """Keep each element with this probability."""
        from tfrtool.stages.sampling import Sample

        return self._then(Sample(fraction, seed))

    def sample_n(self, count: int, *, seed: int | None = None) -> Dataset:
        """Keep exactly so many elements, chosen at random, in their order."""
        from tfrtool.stages.sampling import SampleN

        return self._then(SampleN(count, seed))

    def unique(self, by: str | None = None) -> Dataset:
        """Keep the first element of each content, or of each value of a feature."""
        from tfrtool.stages.sampling import Unique

        return self._then(Unique(by))

    # Order.

    def sort_by(self, name: str, *, descending: bool = False) -> Dataset:
        """Sort by a feature's values. It is stable, and elements without one come last."""
        from tfrtool.stages.order import Sort

        return self._then(Sort(name, descending))

    def shuffle(self, buffer: int | None = None, *, seed: int | None = None) -> Dataset:
        """Shuffle through a buffer of so many elements as they stream or, with none, everything uniformly."""
        if buffer is None:
            from tfrtool.stages.order import Shuffle

            return self._then(Shuffle(seed))
        from tfrtool.stages.shuffle_buffer import ShuffleBuffer

        return self._then(ShuffleBuffer(buffer, seed))

    def repeat(self, count: int | None = None, *, reshuffle: bool = True) -> Dataset:
        """Run all that comes before so many times, or for ever, with new random choices each time."""
        return self._then(Repeat(count, reshuffle))

    def prefetch(self, chunks: int = 2) -> Dataset:
        """Keep up to so many chunks of about 1 MB ready, on a thread of their own."""
        return self._then(Prefetch(chunks))

    # Groups.

    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        *,
        drop_remainder: bool = False,
        by: str | None = None,
        per_file: bool = False,
    ) -> Dataset:
        """Group consecutive elements as tf.data does, starting anew where `by` or the file changes."""
        from tfrtool.stages.window import Window

        return self._then(Window(size, shift, stride, drop_remainder, by, per_file))

    def batch(self, size: int, *, drop_remainder: bool = False) -> Dataset:
        """Group so many consecutive elements."""
        from tfrtool.stages.window import Window

        return self._then(Window(size, drop_remainder=drop_remainder, noun="batch"))

    def padded_batch(
        self,
        size: int,
        length: int | None = None,
        *,
        value: Value = None,
        features: Sequence[str] = (),
        drop_remainder: bool = False,
    ) -> Dataset:
        """Batch, and pad the lists to the batch's longest, or to a length that none may pass."""
        from tfrtool.stages.pad import PadGroups

        batches = self.records("padding").batch(size, drop_remainder=drop_remainder)
        return batches._then(PadGroups(size, length, value, features))

    def bucket_by_length(
        self,
        name: str,
        boundaries: Sequence[int],
        sizes: Sequence[int],
        *,
        pad_to_boundary: bool = False,
        value: Value = None,
        features: Sequence[str] = (),
        drop_remainder: bool = False,
    ) -> Dataset:
        """Padded batches of records of like length, as tf.data's `bucket_by_sequence_length`."""
        from tfrtool.stages.grouping import Bucket
        from tfrtool.stages.pad import PadGroups

        batches = self.records("padding")._then(Bucket(name, boundaries, sizes, pad_to_boundary, drop_remainder))
        return batches._then(PadGroups(max(sizes), None, value, features, name, boundaries if pad_to_boundary else ()))

    def group_by(self, name: str, size: int | None = None, *, drop_remainder: bool = False) -> Dataset:
        """A group for each value of a feature, sorted; or groups of `size`, as tf.data's `group_by_window`."""
        from tfrtool.stages.grouping import GroupAll, GroupByWindow

        return self._then(GroupAll(name) if size is None else GroupByWindow(name, size, drop_remainder))

    def aggregate(
        self,
        by: str,
        *,
        count: bool = False,
        sum: Iterable[str] = (),
        mean: Iterable[str] = (),
        min: Iterable[str] = (),
        max: Iterable[str] = (),
    ) -> Dataset:
        """A record for each value of `by`, sorted, with features such as `count` and `sum_price`."""
        from tfrtool.stages.aggregate import Aggregate

        asked = {"sum": sum, "mean": mean, "min": min, "max": max}
        measures = [(m, name) for m, names in asked.items() for name in ([names] if isinstance(names, str) else names)]
        return self.records("group")._then(Aggregate(by, count, measures))

    def join(self, *, context: Iterable[str] = (), flat: bool = False) -> Dataset:
        """Make each group a SequenceExample or, if `flat`, an Example. `context` comes from its first record."""
        return self._then(Stack(context, flat))

    def records(self, purpose: str = "this") -> Dataset:
        """Join the groups, should there be any."""
        require_flat(self.plan.properties, purpose)
        return self.join() if self.plan.properties.depth else self

    def unbatch(self) -> Dataset:
        """Give each group's members, or an Example for each step of a SequenceExample."""
        from tfrtool.stages.unbatch import Unbatch

        return self._then(Unbatch())

    # Running it.

    def __iter__(self) -> Iterator[Any]:
        """Dicts in the shape of `cat`'s JSON, but with `bytes`."""
        from tfrtool.engine.actions import consuming

        return consuming.dicts(self.plan)

    @overload
    def numpy(self, spec: Spec, target: None = None) -> Iterator[dict[str, Any]]: ...
    @overload
    def numpy(self, spec: Spec, target: str) -> Iterator[tuple[dict[str, Any], Any]]: ...
    def numpy(self, spec: Spec, target: str | None = None) -> Iterator[Any]:
        """A dict of arrays for each element, with an axis for each window or batch; or that and the target.

        It is an iterator, so each pass needs a call.
        """
        from tfrtool.engine.actions import consuming

        return consuming.arrays(self.plan, spec, target)

    def arrow(self) -> Any:
        """All of it as a `pyarrow.Table`, with a list column for each feature."""
        from tfrtool.engine.actions import consuming

        return consuming.table(self.records("arrow()").plan)

    def count(self) -> int:
        """The number of elements."""
        from tfrtool.engine.actions.counting import count

        return count(self.plan).records

    def reduce(
        self,
        by: str,
        init: Callable[[Any], State],
        step: Callable[[State, Any], State],
        finish: Callable[[State], Result] | None = None,
    ) -> dict[Any, Any]:
        """For each value of `by`, sorted: `finish` of `step(state, record)` over its records, from `init(key)`."""
        from tfrtool.engine.actions import consuming

        return consuming.reduced(self.records("reduce()").plan, by, init, step, finish or (lambda state: state))

    def write(self, path: Path, **options: Unpack[OutputOptions]) -> list[Written]:
        """Write records as a command's `-o` does, and list the files.

        The options are `compression`, `level`, `shards`, `shard_records`, `shard_size`, `manifest`, `force`
        and `skip_existing`.
        """
        from tfrtool.engine.actions import writing
        from tfrtool.engine.outputs.preparing import prepare

        return writing.write(prepare(self.plan, output_of(path, options)))

    def explain(self) -> str:
        """The plan, before and after the optimiser."""
        return explain(self.plan)
