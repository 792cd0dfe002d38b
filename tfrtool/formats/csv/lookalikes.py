"""Finds the text features that `from-csv` would take for something else, such as version numbers."""

import re
from collections.abc import Iterable

from tfrtool.chunks.chunk import Chunk
from tfrtool.features.columns import columns_of
from tfrtool.formats.csv.columns import TOTALS_LABEL
from tfrtool.kernel.values import BYTES, Column, Content, Rows

# The start of a word that can't be a number, an array or a word for a missing value. It settles most features at once.
_ORDINARY = re.compile(rb"(?![iInN])[a-zA-Z]")
_QUICK_LOOK = 32  # How many values are searched for such a word, before Arrow is imported to look at them all.
_NUMBERS = {"int64", "float", "formatted"}


class Lookalikes:
    """Give `see` each chunk, with its `SchemaStats` as its result. The features in `ignored` are not looked at."""

    def __init__(self, ignored: Iterable[str]) -> None:
        self._ignored = set(ignored)
        self._settled = set(self._ignored)  # Features that will be read as text, or written as JSON arrays or base64.
        self._forms: dict[str, set[str]] = {}
        self._last_chunk: Chunk | None = None

    def see(self, chunk: Chunk) -> None:
        names = set()
        if len(chunk):
            self._last_chunk = chunk
        for (name, _), kinds in chunk.result.features.items():
            if BYTES in kinds and name not in self._settled:
                found, _ = kinds[BYTES]
                if found.most > 1 or found.contents & Content.NOT_TEXT:
                    self._settled.add(name)
                elif found.values:
                    names.add(name)
        for column in columns_of(chunk, names) if names else ():
            if column.kind == BYTES and len(values := Rows(column.values, column.ends)):
                forms = self._forms.setdefault(column.name, set())
                first_values = values.slice(0, min(len(values), _QUICK_LOOK))
                forms |= {"text"} if any(map(_ORDINARY.match, first_values)) else _forms_of(column)
                is_mixed = forms >= {"array", "scalar"} or ("strings" in forms and bool(forms & _NUMBERS))
                if "text" in forms or is_mixed:
                    self._settled.add(column.name)

    def _unsettled(self) -> dict[str, set[str]]:
        return {name: forms for name, forms in self._forms.items() if name not in self._settled}

    def to_quote(self) -> set[str]:
        """The features that quotes are enough to mark as text."""
        return {name for name, forms in self._unsettled().items() if forms <= {"scalar"} or forms & _NUMBERS}

    def to_wrap(self) -> set[str]:
        """The features that only a JSON array can mark as text, because any CSV writer would quote `[1,2]` or `1,5`."""
        names = {name for name, forms in self._unsettled().items() if forms & {"array", "separated"}}
        return names | self._totals_labels()

    def _totals_labels(self) -> set[str]:
        """The features that would make the last row look like the totals of the others."""
        if self._last_chunk is None:
            return set()
        names = {name for (name, _), kinds in self._last_chunk.result.features.items() if BYTES in kinds}
        labels = set()
        last_record = self._last_chunk.slice(len(self._last_chunk) - 1, len(self._last_chunk))
        for column in columns_of(last_record, names - self._ignored):
            values = Rows(column.values, column.ends) if column.kind == BYTES else ()
            if any(re.fullmatch(TOTALS_LABEL.encode(), bytes(value).strip()) for value in values):
                labels.add(column.name)
        return labels


def _forms_of(column: Column) -> set[str]:
    import pyarrow as pa
    import pyarrow.compute as pc

    from tfrtool.features.arrow import values_of
    from tfrtool.formats.csv import cells as csv_cells

    cells = values_of(column).view(pa.large_string())
    cells = cells.filter(pc.not_equal(cells, ""))
    return set(csv_cells.forms_of(cells, None) or ["scalar"]) if len(cells) else set()
