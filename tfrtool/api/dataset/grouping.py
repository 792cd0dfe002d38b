"""The methods of `Dataset` that put records together in groups, summarise them, or take them apart."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

from tfrtool.api.dataset.base import BaseDataset, Key
from tfrtool.arguments import (
    feature_key,
    feature_name,
    feature_names,
    integer,
    integers,
    is_number,
    optional_integer,
    optional_key,
    wrong_type,
)
from tfrtool.engine.stage import at_least
from tfrtool.errors import UsageError

if TYPE_CHECKING:
    from tfrtool.stages.pad import Value


class Grouping(BaseDataset):
    def window(
        self,
        size: int | None = None,
        shift: int | None = None,
        stride: int = 1,
        *,
        drop_remainder: bool = False,
        by: Key | None = None,
        runs: bool = False,
        per_file: bool = False,
        max_gap: Mapping[str, float] | None = None,
    ) -> Self:
        """Group consecutive elements into windows of `size`, which may overlap.

        A window starts every `shift` elements (by default `size`), and takes every `stride`-th element.
        `drop_remainder` leaves out windows that are too short. No window spans a change in the feature or features `by`
        or, with `per_file`, two files. The elements with one value of `by` must lie together. With `runs`, a value
        may come back later, and starts new windows.

        With `max_gap={"ts": 1800}`, no window spans two records whose `ts` differ by more than 1800. `size` may then be
        left out, to make one window of each stretch between two gaps.

        The check that no value of `by` comes back holds 16 bytes for each value, and fails if that exceeds `memory`.
        """
        from tfrtool.stages.window import WHOLE_RUN, Window

        if max_gap is not None and not (hasattr(max_gap, "items") and all(map(is_number, max_gap.values()))):
            raise wrong_type("max_gap", 'a dict of limits, such as {"ts": 1800}', max_gap)
        gaps = {feature_name("window", name): float(limit) for name, limit in (max_gap or {}).items()}
        if size is None and (not gaps or shift is not None or drop_remainder):
            raise UsageError("a window needs a --size, except with --max-gap and no --shift or --drop-remainder")
        size = WHOLE_RUN if size is None else integer("the window size", size)
        shift, stride = optional_integer("the shift", shift), integer("the stride", stride)
        return self.then(Window(size, shift, stride, drop_remainder, optional_key(by), per_file, gaps, runs=runs))

    def batch(self, size: int, *, drop_remainder: bool = False) -> Self:
        """Group consecutive elements into batches of `size`. `drop_remainder` leaves out a shorter last batch."""
        from tfrtool.stages.window import Window

        return self.then(Window(integer("the batch size", size), drop_remainder=drop_remainder, noun="batch"))

    def padded_batch(
        self,
        size: int,
        length: int | None = None,
        *,
        value: Value = None,
        features: Sequence[str] = (),
        drop_remainder: bool = False,
    ) -> Self:
        """Make batches of `size` records, and pad their lists with `value` to the longest list in each batch.

        With `length`, pad to that length instead; a longer list is then an error. `features` names the features to pad.
        By default they are all those that don't always have exactly one value.

        That is judged by the first 10,000 records or 16 MB. A feature that later turns out to be a list is an error.
        """
        from tfrtool.stages.pad import PadGroups

        batches = self.records("padding").batch(size, drop_remainder=drop_remainder)
        size, length = integer("the batch size", size), optional_integer("the length to pad to", length)
        return batches.then(PadGroups(size, length, value, feature_names(features)))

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
    ) -> Self:
        """Make padded batches of records in which the feature `name` has a similar length, so that little padding is
        needed.

        `boundaries` are the lengths at which a new bucket starts, and `sizes` is the batch size for each bucket. This
        is tf.data's `bucket_by_sequence_length`.
        """
        from tfrtool.stages.grouping import Bucket
        from tfrtool.stages.pad import PadGroups

        name, features = feature_name("bucket_by_length", name), feature_names(features)
        boundaries, sizes = integers("a bucket boundary", boundaries), integers("the size of a batch", sizes)
        batches = self.records("padding").then(Bucket(name, boundaries, sizes, pad_to_boundary, drop_remainder))
        return batches.then(PadGroups(max(sizes), None, value, features, name, boundaries if pad_to_boundary else ()))

    def group_by(self, name: Key | None, size: int | None = None, *, drop_remainder: bool = False) -> Self:
        """Collect the records that have the same value of a feature into a group. The groups are sorted by that value.

        `name` may be several features, or None for one group of all records. With `size`, give a group as soon as a
        value has that many records, as tf.data's `group_by_window` does.
        """
        from tfrtool.stages.grouping import GroupAll, GroupByWindow

        key, size = feature_key(name), optional_integer("the size of a group", size)
        return self.then(GroupAll(key) if size is None else GroupByWindow(key, size, drop_remainder))

    def aggregate(
        self,
        by: Key | None = None,
        *,
        count: bool = False,
        sum: Iterable[str] = (),
        mean: Iterable[str] = (),
        min: Iterable[str] = (),
        max: Iterable[str] = (),
        median: Iterable[str] = (),
        distinct: Iterable[str] = (),
        std: Iterable[str] = (),
    ) -> Self:
        """Summarise the records that have the same value of the feature `by`, as one record for each value, sorted.

        For example, `count=True, sum=["price"]` gives records with the features `by`, `count` and `sum_price`. `by`
        may be several features, or None for one summary of all records. `distinct` counts a feature's different values,
        and `std` is the population standard deviation.

        If a feature's type has a shape, each measure but `distinct` keeps it, as `np.mean(records, axis=0)` would. Axes
        whose size varies are summarised too, so the steps of actions of the shape (None, 7) give 7 means.

        Raw, zlib and tensor values count as their numbers, and a result may have up to 65,536 values.
        """
        from tfrtool.stages.aggregate import Aggregate

        asked = {"sum": sum, "mean": mean, "min": min, "max": max, "median": median, "distinct": distinct, "std": std}
        measures = [(m, name) for m, names in asked.items() for name in feature_names(names)]
        if not is_number(count):
            raise wrong_type("count", "True or False", count)
        return self.records("group").then(Aggregate(feature_key(by), bool(count), measures))

    def freq(self, by: Key, *, min_count: int = 1) -> Self:
        """Count how often each value of a feature occurs, as records with the features `by` and `count`.

        Each item of a list counts. The commonest value comes first, and ties are sorted by value. Values that occur
        fewer than `min_count` times are left out. With several features, count the records that have each combination
        of values, as `aggregate` does.
        """
        from tfrtool.stages.computed import Where
        from tfrtool.stages.frequencies import Frequencies
        from tfrtool.stages.order import Sort

        key, min_count = feature_key(by), at_least(1, "the least count", min_count)
        if len(key.names) > 1:
            counted = self.aggregate(key.names, count=True)
            return counted.then(Where(f"count >= {min_count}")).then(Sort([("count", True)]))
        return self.records("freq").then(Frequencies(feature_name("freq", key.names), min_count))

    def pack(self, lengths: Mapping[str, int], *, cut: bool = False, split: bool = False) -> Self:
        """Pack whole sequences into records of a fixed length, padded with 0, as in `pack({"tokens": 2048})`.

        Each packed feature gains `NAME_segment_ids`, which number its sequences from 1, and `NAME_positions`. With
        several features, those of one record stay together. Other features are left out, with a warning. A longer
        sequence is an error, unless `cut` is true. With `split`, the sequences are laid end to end, and one that
        doesn't fit goes on in the next record, so that no value is lost and only the last record has padding.

        The features must be lists of int64 or float values, in every record. Records in which all are empty are left
        out, with a warning. With `split`, all features are split at the same places, so they need the same lengths, and
        positions start from 0 again in the next record.

        The added features have the type `int64 (length,)`, and a packed feature keeps its dtype. If it had no type,
        give `numpy` a spec such as `Feature("int64", [2048])`.
        """
        from tfrtool.stages.pack import Pack

        if not hasattr(lengths, "items"):
            raise wrong_type("the features to pack", 'a dict of lengths, such as {"tokens": 2048}', lengths)
        named = {feature_name("pack", name): length for name, length in lengths.items()}
        return self.records("pack").then(Pack(named, cut, split))

    def unbatch(self) -> Self:
        """Replace each window or batch with its members, and each SequenceExample with an Example for each step."""
        from tfrtool.stages.unbatch import Unbatch

        return self.then(Unbatch(takes_groups=self.plan.properties.depth > 0))

    def explode(self, name: str, *, history: int | None = None, future: int | None = None) -> Self:
        """Replace each record with one record for each item of a list, or of all the features under a prefix.

        `explode("steps")` splits the feature `steps` and every `steps/...`, and repeats the other features. They must
        all have the same number of items, and a record with none gives nothing. An item is one entry along the first
        axis of the feature's type, one value if it has no type, or one step of a feature list. Later
        expressions have the item's position as `_item`.

        With `history` or `future`, each item comes with that many before and after it, along a first axis. Past the
        ends of the record, its first or last item is repeated, and the new feature `NAME/mask` is false.

        That axis has `history + 1 + future` positions, with the item itself at position `history`.

        A feature that a record lacks stays missing. A SequenceExample becomes Examples, unless it has other feature
        lists to repeat. An item of a list of lists is one inner list, and needs the feature's type. A single value,
        such as one image, can't be exploded.
        """
        from tfrtool.stages.explode import Explode

        return self.records("explode").then(Explode(feature_name("explode", name), history, future))
