"""Runs two commands on the test data, and saves their output as terminal.svg, the picture in the README."""

import subprocess
import sys
from io import StringIO
from pathlib import Path

from rich.console import Console
from rich.text import Text

HERE = Path(__file__).parent
COMMANDS = ["head train.tfrecord -n 1 --format pretty", "stats train.tfrecord --select label,score,user"]
TEMPLATE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>.{unique_id}-matrix {{ font: {char_height}px/{line_height}px monospace; }} {styles}</style>
<defs>{lines}</defs>{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g></svg>
"""

console = Console(file=StringIO(), record=True, width=84)
for command in COMMANDS:
    console.print(Text(f"$ tfrtool {command}", "bold green"))
    printed = subprocess.check_output(
        [sys.executable, "-m", "tfrtool", *command.split()], cwd=HERE / "../testdata", text=True
    )
    console.print(Text(printed.removesuffix("\n")))
console.save_svg(str(HERE / "terminal.svg"), title="", code_format=TEMPLATE, unique_id="t")
