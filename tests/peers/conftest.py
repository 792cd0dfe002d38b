import subprocess
import sys

import pytest
from support import ROOT

MAKE = ROOT.parent / "shared" / "datasets" / "make_tfds.py"


@pytest.fixture(scope="session")
def make_tfds(tmp_path_factory):
    """A function that has TFDS build the named data sets, or all of them, and returns the folder that holds them."""
    if not MAKE.exists():
        pytest.skip("needs ../shared/datasets")

    def make(*names):
        folder = tmp_path_factory.mktemp("tfds")
        subprocess.run([sys.executable, MAKE, folder, *names], check=True, capture_output=True)
        return folder

    return make
