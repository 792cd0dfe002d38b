from importlib import import_module

import pytest


@pytest.fixture(scope="session")
def native():
    return pytest.importorskip("tfrtool.kernel._native", reason="the native kernel was not built")


@pytest.fixture(params=["native", "reference"])
def kernel(request):
    return request.getfixturevalue("native") if request.param == "native" else import_module("tfrtool.kernel.reference")
