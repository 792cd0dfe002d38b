"""Reads and writes CSV."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfrtool.engine.sources.importer import Importer
    from tfrtool.engine.stage import Stage
    from tfrtool.run.output.format import OutputFormat


def importer() -> Importer:
    from tfrtool.formats.csv.files import CsvOptions
    from tfrtool.formats.csv.read import CsvImporter

    return CsvImporter(CsvOptions())


def output_format(path: str, stages: Sequence[Stage]) -> OutputFormat:
    from tfrtool.formats.csv.write import csv_format

    return csv_format(stages, path)
