"""The methods of `Dataset` that choose which elements there are, and in what order."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

from tfrtool.api.dataset.base import BaseDataset, Inputs, Key, Path, plan_of
from tfrtool.arguments import (
    feature_names,
    integer,
    is_number,
    optional_integer,
    optional_key,
    optional_seed,
    wrong_type,
)
from tfrtool.engine.sources.files import Files
from tfrtool.engine.stage import at_least
from tfrtool.errors import UsageError
from tfrtool.job import InputRule

if TYPE_CHECKING:
    pass


class Choosing(BaseDataset):
    def _reading(self, what: str, **changes: Any) -> Self:
        if not isinstance(source := self.plan.source, Files):
            raise UsageError(f"{what} needs a dataset that reads files directly, and can't follow `{source.label}`")
        plan = self.plan._replace(source=source.replace(**changes))
        plan.all_properties()
        return type(self)(plan)

    def shuffle_files(self, *, seed: int | None = None) -> Self:
        """Read the input files in a random order. This changes how files are read, so it acts before other steps."""
        return self._reading("shuffle-files", shuffled=True, seed=optional_seed(seed))

    def interleave(self, cycle: int, block: int = 1) -> Self:
        """Read `cycle` files at once, taking `block` records from each in turn. It acts before all other steps."""
        return self._reading(
            "interleave", interleave=(at_least(1, "the cycle", cycle), at_least(1, "the block", block))
        )

    def pick(self, *records: SupportsIndex | tuple[int, int] | Iterable[SupportsIndex | tuple[int, int]]) -> Self:
        """Fetch records by their numbers, which count from 0, or from the end if negative.

        Give numbers, or lists, ranges or arrays of them. A tuple `(first, last)` is a range that includes both.
        Uncompressed record files are not read through. Call this directly on the result of `read`.
        """
        from tfrtool.engine.sources.picked import Picked, PickedFromImport, spans_of

        source = self.plan.source
        if not (isinstance(source, Files) or source.is_foreign) or self.plan.stages:
            raise UsageError("pick must come straight after read")
        spans = [span for given in records for span in spans_of(given)]
        picked = Picked(source, spans) if isinstance(source, Files) else PickedFromImport(source, spans)
        return type(self)(self.plan._replace(source=picked))

    def where(self, expression: str) -> Self:
        """Keep the elements for which an expression is true, as in `where("label == 1")`."""
        from tfrtool.stages.computed import Where

        return self.then(Where(expression))

    def grep(self, pattern: str) -> Self:
        """Keep the elements in which any bytes value, text or binary, has a match for an RE2 regular expression.

        A value that is not UTF-8 is searched byte by byte.
        """
        from tfrtool.stages.grep import Grep

        if not isinstance(pattern, str):
            raise wrong_type("the pattern", r'text, such as "cat|dog" or r"^\x89PNG"', pattern)
        return self.then(Grep(pattern))

    def skip(self, count: int) -> Self:
        """Leave out the first `count` elements."""
        from tfrtool.engine.limits import Skip

        return self.then(Skip(integer("the number to skip", count)))

    def take(self, count: int) -> Self:
        """Keep only the first `count` elements, and read no further."""
        from tfrtool.engine.limits import Take

        is_all = is_number(count) and count == float("inf")
        return self.then(Take(-1 if is_all else integer("the number to take", count)))

    def head(self, count: int | None = 10) -> Self:
        """Keep the first `count` elements for a first look, as the `head` command does, or all if it is None.

        Unlike `take`, it reads whatever is there, even of a set that lacks shards or has several splits.
        """
        data = type(self)(self.plan.reading(InputRule.ANY))
        return data if count is None else data.take(count)

    def take_shard(self, index: int, count: int, *, same_seed: bool = False) -> Self:
        """Keep every `count`-th element, starting with number `index`. This gives each of `count` readers its share.

        Call it before random steps. After one that was given a seed, the shares would overlap if the readers' seeds
        differed, so that is an error unless `same_seed` says that they don't.
        """
        from tfrtool.engine.limits import TakeShard

        return self.then(TakeShard(integer("the shard", index), integer("the number of shards", count), same_seed))

    def sample(self, fraction: float, *, seed: int | None = None) -> Self:
        """Keep each element with probability `fraction`."""
        from tfrtool.stages.sampling import Sample

        if not is_number(fraction):
            raise wrong_type("the fraction to sample", "a number", fraction)
        return self.then(Sample(float(fraction), optional_seed(seed)))

    def sample_n(self, count: int, *, seed: int | None = None, per: Key | None = None) -> Self:
        """Keep `count` elements chosen at random, in their original order. If there are fewer, keep all.

        With `per`, keep that many for each value of that feature, or for each combination of several features.
        """
        from tfrtool.stages.sampling import SampleN, SampleNPerKey

        key, seed = optional_key(per), optional_seed(seed)
        return self.then(SampleN(count, seed) if key is None else SampleNPerKey(count, key, seed))

    def unique(self, by: Key | None = None) -> Self:
        """Remove duplicate elements, keeping the first. With `by`, compare only that feature, or those features.

        An element that lacks one of them is always kept.
        """
        from tfrtool.stages.duplicates.unique import Unique

        return self.then(Unique(optional_key(by)))

    def dedup(
        self,
        by: Key | None = None,
        *,
        near: float | None = None,
        disjoint_from: BaseDataset | Inputs | None = None,
        ngram: int | None = None,
        rejects: Path | None = None,
    ) -> Self:
        """Remove each record that matches an earlier one in the features `by`, as the `dedup` command does.

        With `near`, texts also match if their word 5-grams have at least that Jaccard similarity. `disjoint_from`
        removes instead the records that match one in those files or that dataset. With it, `ngram` says that texts
        match if they share so many words in a row. `rejects` is a file for the removed records, which a later `write`
        writes together with its own.

        The earlier record may have been removed itself, so only the first of a chain of small edits stays. Several
        values or features count as one text. Each Chinese or Japanese character is a word, and in Thai about a syllable
        is, so raise `ngram` there.

        The similarity is a MinHash estimate, good to about 0.04. With `near=0.8`, at least 98% of the pairs at 0.9 or
        more are found, and under 0.1% of those below 0.6 are removed.

        `rejects` gets the matched record's features as `matched/NAME`, and its place as `matched/_file` and
        `matched/_record`. It needs a temporary copy of the input.
        """
        from tfrtool.stages.duplicates.dedup import Dedup
        from tfrtool.stages.duplicates.matching import Equal, SharedWords, Similar
        from tfrtool.stages.duplicates.other_set import after_other

        if (key := optional_key(by)) is None and not (near is None and disjoint_from is None):
            raise UsageError("say which feature to compare, as in --by text")
        if ngram is not None and near is not None:
            raise UsageError("give only one of --near and --ngram; --near always compares n-grams of 5 words")
        if ngram is not None and disjoint_from is None:
            raise UsageError("--ngram needs --disjoint-from; to remove similar texts within one set, use --near 0.8")
        rule = Similar(near) if near is not None else Equal() if ngram is None else SharedWords(ngram)
        plan = self.records("dedup").plan
        if disjoint_from is not None:
            plan = after_other(plan, BaseDataset(plan_of(disjoint_from)).records("dedup").plan)
        path = None if rejects is None else os.fspath(rejects)
        return type(self)(plan).then(Dedup(key, rule, disjoint_from is not None, path))

    def sort_by(self, name: str | Iterable[str], *, descending: bool = False) -> Self:
        """Sort by a feature's values. Equal elements keep their order, and those with no value come last.

        Given several names, sort by the first, then by the second, and so on.
        """
        from tfrtool.stages.order import Sort

        if not (names := feature_names(name)):
            raise UsageError("sort_by needs at least one feature name")
        return self.then(Sort([(key, descending) for key in names]))

    def shuffle(self, buffer: int | None = None, *, seed: int | None = None) -> Self:
        """Put the elements in a random order.

        Without `buffer`, all elements are shuffled, using temporary files if they don't fit in memory. With it, only
        that many are held: each new element replaces a random one, which is passed on.
        """
        if buffer is None:
            from tfrtool.stages.order import Shuffle

            return self.then(Shuffle(optional_seed(seed)))
        from tfrtool.stages.shuffle_buffer import ShuffleBuffer

        return self.then(ShuffleBuffer(buffer, optional_seed(seed)))

    def repeat(self, count: int | None = None, *, reshuffle: bool = True) -> Self:
        """Run all earlier steps `count` times, or for ever if it is None.

        Earlier shuffles and samples make new random choices each time, unless `reshuffle` is false.

        So `shuffle().skip(n).repeat()` would hold no records out, and is refused, except in a `Loader`, which keeps the
        split. Repeating stops if a pass gives no elements.
        """
        from tfrtool.engine.repeating import Repeat, cut_after_shuffle

        stage = Repeat(optional_integer("the number of repeats", count), reshuffle)
        return self.then(stage.replace(cut=cut_after_shuffle(self.plan)))

    def prefetch(self, chunks: int = 2) -> Self:
        """Run the earlier steps on a background thread, up to `chunks` chunks of about 1 MB ahead of the later ones."""
        from tfrtool.engine.repeating import Prefetch

        return self.then(Prefetch(chunks))
