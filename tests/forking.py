"""Runs the program in a fork of a process that has imported it already, since imports are most of a short run's time.

A fork can't show a missing import, or a result that depends on Python's hash seed. So CI starts every run afresh.
"""

import atexit
import gc
import os
import pkgutil
import re
import runpy
import signal
import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection

SERVERS_ENVIRONMENT = dict(os.environ)  # Taken before any test changes it.
READ_AT_START = re.compile(r"PYTHON(?!DONTWRITEBYTECODE)|LC_|LANG|TZ|TFRTOOL_(KERNEL|CRC|VECTORS)")
LIBRARIES = [
    "google.protobuf.json_format", "imagecodecs", "isal.igzip_lib", "numpy.ma", "numpy.random", "PIL.Image",
    "pyarrow.compute", "pyarrow.csv", "pyarrow.parquet", "rich.console", "rich.table",
]  # fmt: skip
NOT_PRELOADED = re.compile(r"tfrtool\.(__main__|loader|run\.cluster|storage\.remote|.*on_ray)")  # Large extras.


def _start_up_variables(environment):
    return {name: value for name, value in environment.items() if READ_AT_START.match(name)}


def can_run(folder, environment):
    """Whether to use a fork for a run in this folder, with these environment variables."""
    if sys.platform != "linux" or os.environ.get("CI"):
        return False
    if threading.current_thread() is not threading.main_thread():  # Runs on several threads are meant to overlap.
        return False
    if (folder / "tfrtool").is_dir():  # `python -m` would run this copy of the package.
        return False
    return _start_up_variables(environment) == _start_up_variables(SERVERS_ENVIRONMENT)


@cache
def _server():
    """Start the process to fork from. Return a socket that passes it pipes, and a connection for messages."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, __file__, str(theirs.fileno())]
        # Python sets up its standard streams for what they are at its start, so they are pipes, as in each run.
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=SERVERS_ENVIRONMENT, **pipes)
    connection = Connection(os.dup(ours.fileno()))
    atexit.register(process.communicate)
    atexit.register(ours.shutdown, socket.SHUT_RDWR)
    assert ours.recv(1), process.stderr.read().decode()
    return ours, connection


def _write(descriptor, data):
    with suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
        pipe.write(data)


def _read(descriptor):
    with open(descriptor, "rb") as pipe:
        return pipe.read()


def run(words, folder, stdin, environment):
    """Like `subprocess.run` of `python -m tfrtool WORDS` with three pipes. It takes one run at a time."""
    channel, connection = _server()
    (their_in, our_in), (our_out, their_out), (our_err, their_err) = os.pipe(), os.pipe(), os.pipe()
    socket.send_fds(channel, [b"."], [their_in, their_out, their_err])
    for descriptor in (their_in, their_out, their_err):
        os.close(descriptor)
    connection.send((words, str(folder), environment))
    pid = connection.recv()
    with ThreadPoolExecutor() as pool:
        pool.submit(_write, our_in, stdin)
        out, err = pool.submit(_read, our_out), pool.submit(_read, our_err)
        try:
            code = connection.recv()
        except BaseException:  # The test timed out, or was interrupted.
            os.kill(pid, signal.SIGKILL)
            connection.recv()
            raise
    return subprocess.CompletedProcess(words, code, out.result(), err.result())


def _preload():
    from tfrtool.job import OUR_ENVIRONMENT

    os.environ.update(OUR_ENVIRONMENT)
    modules = pkgutil.walk_packages(import_module("tfrtool").__path__, "tfrtool.")
    for name in [*LIBRARIES, *(module.name for module in modules if not NOT_PRELOADED.match(module.name))]:
        with suppress(ImportError):  # It needs an extra.
            import_module(name)
    gc.freeze()


def _become_the_program(streams, words, folder, environment):
    """Run the program in this fork, and end as Python would, but without its slow clean-up of modules."""
    code = 1
    try:
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
            os.close(descriptor)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        sys.path.insert(0, folder)
        sys.argv[1:] = words
        runpy.run_module("tfrtool", run_name="__main__", alter_sys=True)
    except SystemExit as end:
        code = end.code
    except BaseException:
        traceback.print_exc()
    finally:
        atexit._run_exitfuncs()
        sys.stderr.flush()
        os._exit(code)


def _serve(channel):
    del sys.path[0]  # The folder of the tests.
    gc.disable()
    _preload()
    connection = Connection(os.dup(channel.fileno()))
    channel.send(b".")
    while streams := socket.recv_fds(channel, 1, 3)[1]:
        request = connection.recv()
        if not (pid := os.fork()):
            channel.close()
            connection.close()
            _become_the_program(streams, *request)
        for descriptor in streams:
            os.close(descriptor)
        connection.send(pid)
        connection.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
