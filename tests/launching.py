"""Runs training scripts as distributed jobs: on loopback, offline, and with usage reporting off."""

import json
import os
import socket
import subprocess
import sys
from itertools import chain

from support import framed, numbered

import tfrtool

ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "MASTER_ADDR": "127.0.0.1",
    "OMP_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "USE_TF": "0",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start(folder, *arguments, **variables):
    """Start Python in the folder, with these further environment variables."""
    environment = os.environ | ENVIRONMENT | {"HF_HOME": str(folder / "hf"), "MASTER_PORT": str(free_port())}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment | variables, **streams)


def finish(*processes, succeeds=True):
    """Wait for the processes, and return what they printed."""
    try:
        output = "".join(process.communicate(timeout=170)[0] for process in processes)
    finally:
        for process in processes:
            process.terminate()
    assert all(process.returncode == 0 for process in processes) == succeeds, output
    return output


def torchrun(folder, ranks, *arguments):
    addresses = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    return start(folder, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *addresses, *arguments)


def put_data(folder):
    """Write 203 records, numbered by `id`, to the files `part0` and `part1`, and return their dataset."""
    (folder / "part0").write_bytes(framed(numbered(150)))
    (folder / "part1").write_bytes(framed(numbered(53, 150)))
    return tfrtool.read(folder / "part*")


def global_batches(data, size, epoch):
    """The sorted ids of each shuffled global batch of an epoch, as a single process gets them with no framework."""
    loader = tfrtool.Loader(data, size, {"id": "int64"}, shuffle=True, world_size=1)
    loader.set_epoch(epoch)
    return [sorted(batch["id"].tolist()) for batch in loader]


def reports(folder, ranks):
    """What each rank wrote to RANK.json."""
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]


def joined(found, name):
    """The sorted ids of each global batch, from the batches that the ranks reported under this name."""
    return [sorted(chain(*parts)) for parts in zip(*(report[name] for report in found), strict=True)]
