"""Fuzzes one target, or all in turn: `python fuzz.py TARGET|all [libFuzzer's options]`.

Each kernel target feeds the same bytes to the native kernel and to its twin. `make fuzz` builds the native one with
coverage and the sanitizers.
"""

import sys
import tempfile
from pathlib import Path

import atheris

sys.path.append(str(Path(__file__).parent.parent / "tests"))

with atheris.instrument_imports(include=["tfrtool.features.expression"]):
    import fuzz_targets


def main() -> None:
    name, *options = sys.argv[1:]
    targets = list(fuzz_targets.TARGETS.values()) if name == "all" else [fuzz_targets.TARGETS[name]]
    seeds = tempfile.mkdtemp()
    for number, target in enumerate(targets):
        for index, seed in enumerate(fuzz_targets.seeds(target)):
            Path(seeds, f"{number}-{index}").write_bytes(bytes([number]) + seed)
    atheris.Setup(
        [sys.argv[0], seeds, "-max_len=600", *options], lambda data: data and targets[data[0] % len(targets)](data[1:])
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
