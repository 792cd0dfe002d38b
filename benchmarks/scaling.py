"""Checks how time and memory grow when the input is ten times as large.

A command may take at most twelve times as long. With ten times as many records, its peak memory must also stay about
the same.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import TFRTOOL, Series, in_turn
from workloads import argument_parser, workload

# The growth allowed for ten times the input. Memory gets some slack, because its peak varies with thread timing.
MOST_TIME, MOST_MEMORY = 12, 1.5
WARM_GIGABYTES = 8  # Room for the output and the temporary files of ten tabular files. See `measure.once`.

COMMON = ["verify", "cat -o out", "cat", "to-csv", "shuffle --seed 1 --memory 200MB -o out", "schema"]
MORE = ["split --shards 8 -o out", "compress --level 1 -o out", "window --size 8 -o out", "count --where label==1"]
MORE += ["digest", "stats", "to-parquet -o out"]

# Other ways for an input to grow. Each has the code that writes an input of size `n`, and the smaller `n` to test.
SHAPES = {
    "files": ("tfrtool.range(100 * n).write(path + '/part', shards=n)", 1000),
    "features a record": ("tfrtool.from_arrays({f'f{i}': np.arange(200) for i in range(n)}).write(path)", 1000),
    "MB a record": ("tfrtool.from_iterable({'a': b'x' * 10**6 * n} for _ in range(4)).write(path)", 20),
}


def compare(title: str, commands: list[str], small: str, large: str, scratch: Path, is_flat: bool) -> bool:
    """Time each command on the small and the large input, print the figures, and return whether all scale well.

    Memory is checked only if `is_flat` is true.
    """
    is_met = True
    for command in commands:
        warm = WARM_GIGABYTES if "-o out" in command and is_flat else 0
        a, b = (
            Series(f"{TFRTOOL} {command} {inputs} > /dev/null", scratch / "run", warm_gigabytes=warm)
            for inputs in (small, large)
        )
        in_turn([a, b], 3)
        holds = b.seconds <= MOST_TIME * a.seconds and (not is_flat or b.megabytes <= MOST_MEMORY * a.megabytes)
        figures = f"{a.seconds:.2f} to {b.seconds:.2f} s | {a.megabytes:.0f} to {b.megabytes:.0f} MB"
        print(f"| {title} | `{command}` | {figures} |{'' if holds else ' **missed**'}", flush=True)
        is_met &= holds
    return is_met


def main(data: Path, pattern: str) -> None:
    common, more = ([command for command in commands if re.search(pattern, command)] for commands in (COMMON, MORE))
    print("| Input | Command | Time | Memory |\n|---|---|--:|--:|")
    with tempfile.TemporaryDirectory(dir=data) as folder:
        scratch, tabular = Path(folder), f" {workload(data, 'tabular.tfrecord')}"
        met = [compare("tabular, 1 to 10 times", common + more, tabular, tabular * 10, scratch, is_flat=True)]
        for shape, (code, size) in SHAPES.items():
            paths = {n: str(scratch / f"{shape[0]}{shape[1]}-{n}") for n in (size, 10 * size)}
            for n, path in paths.items():
                program = f"import tfrtool, numpy as np; n, path = {n, path}; {code}"
                subprocess.run([sys.executable, "-P", "-c", program], check=True)
            met.append(compare(f"{size:,} to {10 * size:,} {shape}", common, *paths.values(), scratch, is_flat=False))
    sys.exit(not all(met))


if __name__ == "__main__":
    main(**vars(argument_parser(__doc__).parse_args()))
