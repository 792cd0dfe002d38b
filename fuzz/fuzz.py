"""Fuzzes one target: `python fuzz.py TARGET [libFuzzer's options]`.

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

    if sys.argv[1] == "expression":
        import tfrtool.stages.computed  # noqa: F401  # It loads on first use, which is too late for coverage.


def main() -> None:
    name, *options = sys.argv[1:]
    target, seeds = fuzz_targets.TARGETS[name], tempfile.mkdtemp()
    for number, seed in enumerate(fuzz_targets.seeds(target)):
        Path(seeds, str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], seeds, "-max_len=600", *options], target)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
