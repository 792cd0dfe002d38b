"""A Ray cluster of three nodes on loopback. It runs in a process of its own, which is this file as a script."""

import os
import subprocess
import sys
from contextlib import contextmanager

NODE = {"num_cpus": 1, "object_store_memory": 100_000_000, "resources": {"TPU": 0}}


class Nodes:
    """A client needs `home` as its home folder, because the cluster leaves its authentication token there."""

    def __init__(self, process, home):
        self.home = str(home)
        self._process, self.address = process, process.stdout.readline().strip()

    def kill_one(self):
        """Kill the oldest node other than the head, with all that it holds, and start an empty one in its place."""
        print("kill", file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "killed\n"


@contextmanager
def started(home, environment):
    """Start the cluster, without the two requests that it would make even though its usage reports are off.

    It asks the clouds' metadata services where it runs, unless the home folder describes a cluster. It also sends one
    report, to say that reports are off.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = os.environ | environment | {"HOME": str(home), "RAY_USAGE_STATS_REPORT_URL": "nowhere:"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], env=environment, **pipes) as process:
        yield Nodes(process, home)


def main():
    from unittest.mock import patch

    from ray.cluster_utils import Cluster

    notices_deaths_soon = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}
    with patch("ray._private.node.Node.start_api_server"):  # As in `tfrtool.run.cluster.connection`.
        head = {"include_dashboard": False, "_system_config": notices_deaths_soon, **NODE}
        cluster = Cluster(True, head_node_args=head)
    nodes = [cluster.add_node(**NODE) for _ in range(2)]
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(nodes.pop(0), allow_graceful=False)
        nodes.append(cluster.add_node(**NODE))
        print("killed", flush=True)
    cluster.shutdown()


if __name__ == "__main__":
    main()
