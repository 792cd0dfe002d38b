import os

import pytest
from hypothesis import HealthCheck, settings
from support import Workdir

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

os.environ |= {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}


@pytest.fixture
def work(tmp_path):
    return Workdir(tmp_path)


@pytest.fixture(params=[(1, ""), (2, "40")], ids=["one-job", "two-jobs-tiny-chunks"])
def jobs(request, monkeypatch):
    """Runs a test in the reference way, and in the way that is most unlike it."""
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", request.param[1])
    return request.param[0]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"nothing may be skipped in CI: {report.longrepr}"
    return report
