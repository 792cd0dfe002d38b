"""The fuzzer's seeds for the parsers in Python are valid, and the inputs on which it found faults are handled."""

import json

import pytest
from fuzz_parsers import PARSERS
from support import cases

import tfrtool


@pytest.mark.parametrize("name", PARSERS)
def test_the_seeds_are_accepted_and_the_findings_stay_fixed(name):
    parser = PARSERS[name]
    for seed in parser.seeds():
        parser.run(seed)
    for found in cases("fuzzed").get(name, ()):
        parser(bytes.fromhex(found))


@pytest.mark.parametrize("changed", [[[[0], 1], 1], [[[-1, 0], 1], 1], [7, 0], [None, "a"], [None, 3]])
def test_a_loader_state_whose_marks_were_changed_is_refused(changed):
    number, state = json.loads(PARSERS["loader_state"].seeds()[1])
    state["stream_states"][0]["streams"]["0"] = changed
    with pytest.raises(tfrtool.UsageError, match="this is not a state"):
        PARSERS["loader_state"].run(json.dumps([number, state]))
