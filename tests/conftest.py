import os
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest
import ray_cluster
import servers
from hypothesis import HealthCheck, settings
from support import REAL_DATA, Workdir

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each run of the program compiles it anew.

# No library may look for a cloud, report its use, or listen beyond loopback.
os.environ |= {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "no_proxy": "127.0.0.1"}
os.environ["TFRTOOL_RETRY_SECONDS"] = "1.5"  # Not the usual minute.


@pytest.fixture(autouse=True)
def interruptible():
    """Give SIGINT its usual effect. A shell's background job ignores it, as would the programs that tests start."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def work(tmp_path):
    return Workdir(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    """The folder of other people's files."""
    if not REAL_DATA:
        pytest.skip("needs TFRTOOL_TEST_DATA")
    return Path(REAL_DATA).absolute()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    pytest.importorskip("s3fs", reason="needs s3fs")
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS")
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A fresh folder in a bucket, which the program reaches through the proxy."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    s3_server.reset()
    return s3_server


@pytest.fixture(scope="session")
def cluster(s3_server, tmp_path_factory):
    """The Ray cluster that all tests share. Its nodes can reach the S3 server."""
    with ray_cluster.started(tmp_path_factory.mktemp("home"), s3_server.environment) as nodes:
        yield nodes


@pytest.fixture
def address(cluster, monkeypatch):
    monkeypatch.setenv("HOME", cluster.home)
    return cluster.address


@pytest.fixture(scope="module")
def connected(cluster):
    """Connect this process to the cluster, so that many jobs with `engine="ray"` share their worker processes."""
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", cluster.home)
        ray.init(cluster.address, log_to_driver=False)
        signal.signal(signal.SIGTERM, handler)
        yield
        ray.shutdown()


@pytest.fixture(scope="session")
def gcs_server():
    pytest.importorskip("gcsfs", reason="needs gcsfs")
    pytest.importorskip("gcp_storage_emulator", reason="needs gcp-storage-emulator")
    with servers.gcs_server() as server:
        yield server


@pytest.fixture
def gcs(gcs_server, monkeypatch):
    """A fresh folder in the emulator's bucket, which the program reaches through the proxy."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_server.endpoint)
    gcs_server.reset()
    return gcs_server


@pytest.fixture
def web(tmp_path):
    """A fresh web server, behind the proxy."""
    pytest.importorskip("aiohttp", reason="needs aiohttp")
    with servers.web_server(tmp_path / "site") as server:
        yield server


@pytest.fixture(params=[(1, ""), (2, "40")], ids=["one-job", "two-jobs-tiny-chunks"])
def jobs(request, monkeypatch):
    """Runs a test in the reference way, and in the way that is most unlike it."""
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", request.param[1])
    return request.param[0]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test marked `slow_after(n)`, mark all cases but the first n as slow."""
    cases = Counter()
    for item in items:
        if mark := item.get_closest_marker("slow_after"):
            cases[item.function] += 1
            if cases[item.function] > mark.args[0]:
                item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a skip is a failure, except that tests on other people's files skip if no folder is named."""
    report = yield
    lacks_real_data = "real_data" in item.fixturenames and not REAL_DATA
    if report.skipped and os.environ.get("CI") and not lacks_real_data:
        report.outcome, report.longrepr = "failed", f"nothing may be skipped in CI: {report.longrepr}"
    return report
