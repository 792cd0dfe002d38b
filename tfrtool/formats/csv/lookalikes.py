"""Finds the text features that `from-csv` would take for something else, such as version numbers."""

import re
from collections.abc import Iterable

from tfrtool.chunks.chunk import Chunk
from tfrtool.features.columns import columns_of
from tfrtool.formats.csv.columns import TOTALS_LABEL
from tfrtool.kernel.values import BYTES, Column, Content, Rows, ints

# The start of a word that can't be a number, an array or a word for a missing value. It settles most features at once.
_ORDINARY = re.compile(rb"(?![iInN])[a-zA-Z]")
_QUICK_LOOK = 32  # How many values are searched for such a word, before Arrow is imported to look at them all.
_NUMBERS = {"int64", "float", "formatted"}


class Lookalikes:
    """Give `see` each chunk, with its `SchemaStats` as its result. The features in `ignored` are not looked at."""

    def __init__(self, ignored: Iterable[str]) -> None:
        self._ignored = set(ignored)
        self.settled = set(self._ignored)  # Features that will be read as text, or written as JSON arrays or base64.
        self._forms: dict[str, set[str]] = {}
        self._last_record: Chunk | None = None

    def see(self, chunk: Chunk) -> None:
        names = set()
        if len(chunk):
            self._last_record = chunk.take(ints([len(chunk) - 1])).replace(result=None)
        for (name, _), kinds in chunk.result.features.items():
            if BYTES in kinds and name not in self.settled:
                found, _ = kinds[BYTES]
                if found.most > 1 or found.contents & Content.NOT_TEXT:
                    self.settled.add(name)
                elif found.values:
                    names.add(name)
        for column in columns_of(chunk, names) if names else ():
            if column.kind == BYTES and len(values := Rows(column.values, column.ends)):
                first_values = values.slice(0, min(len(values), _QUICK_LOOK))
                self._add(column.name, {"text"} if any(map(_ORDINARY.match, first_values)) else _forms_of(column))

    def merge(self, later: "Lookalikes") -> None:
        self._last_record = later._last_record or self._last_record
        self.settled |= later.settled
        for name, forms in later._forms.items():
            self._add(name, forms)

    def _add(self, name: str, more: set[str]) -> None:
        forms = self._forms[name] = self._forms.get(name, set()) | more
        is_mixed = forms >= {"array", "scalar"} or ("strings" in forms and bool(forms & _NUMBERS))
        if "text" in forms or is_mixed:
            self.settled.add(name)

    def _unsettled(self) -> dict[str, set[str]]:
        return {name: forms for name, forms in self._forms.items() if name not in self.settled}

    def to_quote(self) -> set[str]:
        """The features that quotes are enough to mark as text."""
        return {name for name, forms in self._unsettled().items() if forms <= {"scalar"} or forms & _NUMBERS}

    def to_wrap(self) -> set[str]:
        """The features that only a JSON array can mark as text, because any CSV writer would quote `[1,2]` or `1,5`."""
        return {name for name, forms in self._unsettled().items() if forms & {"array", "separated"}}

    def totals_labels(self) -> set[str]:
        """The features that would make the last row look like the totals of the others."""
        labels = set()
        for column in columns_of(self._last_record, None) if self._last_record else ():
            values = Rows(column.values, column.ends) if column.kind == BYTES else ()
            if any(re.fullmatch(TOTALS_LABEL.encode(), bytes(value).strip()) for value in values):
                labels.add(column.name)
        return labels - self._ignored


def _forms_of(column: Column) -> set[str]:
    import pyarrow as pa
    import pyarrow.compute as pc

    from tfrtool.features.arrow import values_of
    from tfrtool.formats.csv import cells as csv_cells

    cells = values_of(column).view(pa.large_string())
    cells = cells.filter(pc.not_equal(cells, ""))
    return set(csv_cells.forms_of(cells, None) or ["scalar"]) if len(cells) else set()
