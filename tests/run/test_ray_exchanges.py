"""The exchanges that take several passes or sorts give the same files and warnings on Ray as on this machine."""

import pytest
from exchange_cases import CASES, outcome, write_inputs
from support import needs_module

pytestmark = [needs_module("ray"), pytest.mark.xdist_group("servers"), pytest.mark.usefixtures("connected")]


@pytest.mark.parametrize("case", CASES)
def test_ray_gives_what_this_machine_gives(tmp_path, case):
    write_inputs(tmp_path)
    assert outcome(case, tmp_path, "ray", engine="ray") == outcome(case, tmp_path, "local")
