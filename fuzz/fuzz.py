"""Fuzzes one target: `python fuzz.py TARGET [libFuzzer's options]`.

Most targets in tests/fuzz_targets.py give the same bytes to the C++ kernel and to the reference implementation, and
compare the results. Those in tests/fuzz_parsers.py try the parsers that are written in Python.
`make fuzz` builds the C++ kernel with coverage tracking and sanitizers, and runs every target.
"""

import gc
import json
import random
import sys
import tempfile
from pathlib import Path
from types import FunctionType

import atheris

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import fuzz_parsers
import fuzz_targets

ODD_VALUES = [None, True, 0, -1, 3, 2**31, 2**63, 10**400, 0.5, 1e308, float("nan"), "", "a", "\0", "\ud800", [], {}]


def places_in(value):
    """Each list or object in a JSON value, with each of its indexes or keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


def mutate(data, max_size, seed):
    """Change one value of a JSON document, since most changes to its bytes only break the syntax."""
    choices = random.Random(seed)
    try:
        places = list(places_in(document := json.loads(data)))
    except (ValueError, RecursionError):
        places = []
    if not places or choices.random() < 0.25:
        return atheris.Mutate(data, max_size)
    (owner, key), (other, other_key) = choices.choices(places, k=2)
    if choices.random() < 0.1:
        del owner[key]
    else:
        copied = json.loads(json.dumps(other[other_key]))
        owner[key] = choices.choice([*ODD_VALUES, copied, copied, [copied], [owner[key]]])
    return json.dumps(document).encode()[:max_size]


def track_coverage(modules):
    """Add coverage tracking to the functions of these modules in tfrtool, which must have been imported."""
    prefixes = tuple(f"tfrtool.{module}" for module in modules)
    for function in gc.get_objects():
        if type(function) is FunctionType and (function.__module__ or "").startswith(prefixes):
            atheris.instrument_func(function)


def main() -> None:
    name, *options = sys.argv[1:]
    if target := fuzz_parsers.PARSERS.get(name):
        seeds, modules = target.seeds(), target.modules
    else:
        target = fuzz_targets.TARGETS[name]
        seeds, modules = fuzz_targets.seeds(target), ["expressions"] if name == "expression" else []
    folder, max_size = tempfile.mkdtemp(), 600
    for number, seed in enumerate(seeds):
        Path(folder, str(number)).write_bytes(seed)
        target(seed)  # tfrtool imports its modules on first use.
        max_size = max(max_size, 2 * len(seed))
    track_coverage(modules)
    atheris.Setup([sys.argv[0], folder, f"-max_len={max_size}", "-timeout=20", *options], target, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
