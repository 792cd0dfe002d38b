"""The fuzzer's seeds for the parsers in Python are valid, and the inputs on which it found faults are handled."""

import pytest
from fuzz_parsers import PARSERS
from support import cases


@pytest.mark.parametrize("name", PARSERS)
def test_the_seeds_are_accepted_and_the_findings_stay_fixed(name):
    parser = PARSERS[name]
    for seed in parser.seeds():
        parser.run(seed)
    for found in cases("fuzzed").get(name, ()):
        parser(bytes.fromhex(found))
