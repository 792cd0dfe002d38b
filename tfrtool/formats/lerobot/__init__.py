"""LeRobot v3: a folder of robot episodes, with their frames in Parquet files and their cameras in videos."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfrtool.engine.sources.importer import Importer


def importer() -> Importer:
    from tfrtool.formats.lerobot.read import LeRobotImporter

    return LeRobotImporter()
