import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def make_tfds(real_data, tmp_path_factory):
    """A function that has TFDS build the named data sets, or all of them, and returns the folder that holds them."""
    script = real_data / "datasets" / "make_tfds.py"

    def make(*names):
        folder = tmp_path_factory.mktemp("tfds")
        subprocess.run([sys.executable, script, folder, *names], check=True, capture_output=True)
        return folder

    return make
