"""Ends a parallel --map early in several ways, many times each, and reports hangs and the longest wait.

Usage: python early_ends.py [RUNS]. It runs the tfrtool that this Python imports. Start it while the machine is busy.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tfrtool

LIMIT_SECONDS = 30
FUNCTIONS = """
def grow(record):
    return {"id": record["id"], "text": b"x" * 2000}

def fail(record):
    if record["id"] == [25_000]:
        raise ValueError("the planned failure")
    return grow(record)
"""
BREAK = """
import tfrtool
if __name__ == "__main__":
    for record in tfrtool.read("in", jobs=4).map("f.py:grow", parallel=True):
        if record["id"] == [25_000]:
            print("ending", flush=True)
            break
"""
CAT = [sys.executable, "-m", "tfrtool", "cat", "in", "-j", "4", "--map"]
# For each way to end: the command, the bytes of output to wait for, what to do then, and the expected exit code.
ENDINGS = {
    "the function raises": ([*CAT, "f.py:fail"], 50_000_000, None, 1),
    "break in Python": ([sys.executable, "script.py"], 1, None, 0),
    "the pipe closes": ([*CAT, "f.py:grow"], 20_000_000, "close", 0),
    "SIGTERM to the group": ([*CAT, "f.py:grow"], 20_000_000, signal.SIGTERM, 143),
    "SIGINT to the group": ([*CAT, "f.py:grow"], 20_000_000, signal.SIGINT, 130),
}


def run_once(command, wanted, action, folder):
    """Return the exit code, or None for a hang, and the seconds from the early end until every process had gone."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, start_new_session=True, **pipes) as process:
        process.stdout.read(wanted)
        started = time.monotonic()
        if action == "close":
            process.stdout.close()
        elif action:
            os.killpg(process.pid, action)
        try:
            said = process.communicate(timeout=LIMIT_SECONDS)[1]  # This ends only when the workers have gone too.
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return None, LIMIT_SECONDS
    assert b"Traceback" not in said and (process.returncode != 1 or b"planned failure" in said), said.decode()
    return process.returncode, time.monotonic() - started


def main(runs):
    faults = 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "f.py").write_text(FUNCTIONS)
        Path(folder, "script.py").write_text(BREAK)
        tfrtool.range(300_000, name="id").write(Path(folder, "in"))
        for name, (command, wanted, action, expected) in ENDINGS.items():
            codes, waits = zip(*(run_once(command, wanted, action, folder) for _ in range(runs)), strict=True)
            hangs = codes.count(None)
            wrong = runs - hangs - codes.count(expected)
            faults += hangs + wrong
            print(
                f"{name}: {runs} runs, {hangs} hangs, {wrong} wrong exit codes, longest {max(waits):.1f} s", flush=True
            )
    return faults


if __name__ == "__main__":
    sys.exit(bool(main(int(sys.argv[1]) if sys.argv[1:] else 200)))
