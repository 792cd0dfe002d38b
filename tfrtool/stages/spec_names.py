"""The stage that checks the names in a spec. A misspelt one would otherwise be filled with padding or its default."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.lookahead import LOOKAHEAD_BYTES, parseable_start
from tfrtool.engine.stage import Mode, Stage, StageContext
from tfrtool.engine.stage_stats import StageStats
from tfrtool.features.misspelling import near_names
from tfrtool.job import Job
from tfrtool.types.feature import Feature
from tfrtool.types.schema_stats import names_in


class CheckSpecNames(Stage):
    """Passes elements on unchanged, and fails if a feature of the spec is in none of the first records by mistake.

    A training loop may never reach the end of its data, so the stage looks for near names in the first
    `LOOKAHEAD_BYTES`. Until then it holds back the chunks whenever a name looks wrong, so that no made-up value gets
    out. A padded feature without a default must also be in some record by the end.
    """

    mode, label = Mode.SEQUENTIAL, "the spec"

    def __init__(self, features: Mapping[str, Feature], names: Iterable[str]) -> None:
        """`names` are all those in the spec. Of those that are not in `features`, none gets a default or padding."""
        self.in_spec = frozenset(names)
        # Any other feature is an error in each record that lacks it.
        self.may_lack = tuple(
            name
            for name, feature in features.items()
            if feature.default is not None or feature.shape is None or feature.is_padded
        )
        self.needs = tuple(name for name, feature in features.items() if feature.is_padded and feature.default is None)
        self.is_noop = not self.may_lack

    def advice(self, missing: str, names: set[str]) -> str:
        return f"{super().advice(missing, names)}; if the data may lack it, give it a default"

    def not_named(self, names: set[str]) -> set[str]:
        return names - self.in_spec

    def if_name_is_right(self, name: str, names: set[str]) -> str:
        return f"; if {name!r} is right, and only rare, add the nearest to the spec too, or drop it from the dataset"

    def check_start(self, names: set[str]) -> None:
        """Fail if a name is a mistake, given the names in the first records."""
        stats = StageStats()
        stats.elements, stats.names = 1, names
        self.replace(needs=()).check_names(stats, set)

    def conclude(self, stats: StageStats, other_names: Callable[[], set[str]], job: Job) -> None:
        self.replace(may_lack=()).check_names(stats, other_names)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        held: deque[Chunk] = deque()
        names, room = context.stats.names, LOOKAHEAD_BYTES
        for chunk in context.upstream:
            held.append(chunk)
            names |= names_in(parseable_start(chunk, room))
            context.stats.elements += len(chunk)
            room -= chunk.frames.size
            if room <= 0 or names.issuperset(self.may_lack):
                break
            while held and not self._looks_wrong(names):
                yield held.popleft()
        if self._looks_wrong(names):
            self.check_start(names | context.other_names())
        while held:
            yield held.popleft()
        for chunk in context.upstream:
            if not names.issuperset(self.needs):
                names |= names_in(parseable_start(chunk, chunk.frames.size))
            yield chunk

    def _looks_wrong(self, names: set[str]) -> bool:
        others = self.not_named(names)
        return any(near_names(name, others) for name in self.may_lack if name not in names)
