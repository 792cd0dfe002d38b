"""Where a loader's rank and world size come from when there is no process group."""

import pytest

from tfrtool import UsageError
from tfrtool.loader.ranks import Ranks, find


@pytest.mark.parametrize(
    "variables, given, expected",
    [
        ({}, (None, None), (0, 1)),
        ({"RANK": "2", "WORLD_SIZE": "3"}, (None, None), (2, 3)),
        ({"RANK": "2", "WORLD_SIZE": "3"}, (None, 1), (0, 1)),
        ({"RANK": "2", "WORLD_SIZE": "3"}, (1, None), (1, 3)),
        ({"WORLD_SIZE": "2"}, (None, None), "give a rank too"),
        ({"RANK": "3", "WORLD_SIZE": "3"}, (None, None), "from 0 to 2, not 3"),
        ({"WORLD_SIZE": "two"}, (None, None), "WORLD_SIZE must be a whole number"),
    ],
)
def test_arguments_come_before_the_environment(monkeypatch, variables, given, expected):
    for name in ("RANK", "WORLD_SIZE"):
        monkeypatch.setenv(name, variables.get(name, ""))
    if isinstance(expected, str):
        with pytest.raises(UsageError, match=expected):
            find(*given)
    else:
        assert find(*given) == expected


def test_a_process_group_comes_before_the_environment(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "8")
    assert find(None, None, group=Ranks(1, 2)) == (1, 2)
