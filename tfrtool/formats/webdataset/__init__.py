"""Reads and writes WebDataset: tar files in which the members that share a base name are one record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfrtool.engine.sources.importer import Importer
    from tfrtool.engine.stage import Stage
    from tfrtool.run.output.format import OutputFormat


def importer() -> Importer:
    from tfrtool.formats.webdataset.read import WebDatasetImporter

    return WebDatasetImporter()


def output_format(path: str, stages: Sequence[Stage]) -> OutputFormat:
    from tfrtool.formats.webdataset.write import webdataset_format

    return webdataset_format()
