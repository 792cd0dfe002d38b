"""Copies the valid records out of damaged files, and reports the byte ranges that were lost."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from tfrtool.engine.outputs.output import Output
from tfrtool.engine.outputs.sink import Content, Sink
from tfrtool.engine.sources.files import FileReader, Files
from tfrtool.errors import DataError
from tfrtool.job import Job, Options
from tfrtool.records import newlines
from tfrtool.records.damage import Damage
from tfrtool.records.diagnosis import without_repair_advice


class Repair(NamedTuple):
    kept: int
    corrected: int


def repair(source: Files, output: Output, options: Options, on_loss: Callable[[Damage], None]) -> Repair:
    """Write every valid record to the output, and call `on_loss` for each damaged range.

    A file whose LFs were turned into CRLF is read with that undone. If a damaged input has no valid record at all, this
    fails and writes nothing.
    """
    first_damage: dict[int, Damage] = {}
    with_records: set[int] = set()

    def account(index: int, damage: Damage) -> None:
        first_damage.setdefault(index, damage)
        if damage.size or damage.cause != "mixed-compression":
            on_loss(damage)

    with Job(options._replace(skip_errors=True)) as job, Sink(output, Content(), None, job) as sink:
        reader = FileReader(source.replace(is_pooled=not output.is_per_input), job, repeated=False)
        reader.on_damage = account
        sink.open(reader.inputs)
        for index, item in enumerate(reader.inputs):
            if restored := newlines.restored(item):
                reader.inputs[index] = reader.by_number[index] = restored
                job.note(f"{item.path} was copied as text; turned its CRLFs back into LF, which the CRCs confirm")
        with closing(reader.chunks(0)) as chunks:
            for chunk in chunks:
                with_records.add(chunk.file_of(0))
                sink.write(chunk)
        for index, damage in first_damage.items():
            if index not in with_records:
                raise DataError(damage.location, f"no record can be saved: {without_repair_advice(damage.message)}")
        return Repair(
            sum(file.records for file in sink.commit(sink.close())), sum(item.corrected for item in reader.inputs)
        )
