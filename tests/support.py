"""A reader and a writer that share no code with the package, and a way to run the real program."""

import gzip
import io
import json
import os
import random
import re
import struct
import subprocess
import sys
import time
import zlib
from importlib.util import find_spec
from pathlib import Path

import forking
import pytest
from crc32c import crc32c

ROOT = Path(__file__).parent.parent
TESTDATA = ROOT / "testdata"
# The folder of other people's files, which holds corpus/ and datasets/. It is no part of the repository.
REAL_DATA = os.environ.get("TFRTOOL_TEST_DATA", "")
CORPUS = Path(REAL_DATA, "corpus").absolute()
PROGRAM = [sys.executable, "-m", "tfrtool"]

# Sets a resource limit and then becomes the program. subprocess's `preexec_fn` would set the limit in a fork of
# pytest, whose threads and memory use depend on the tests that ran before.
WITH_LIMIT = """
import os, resource, sys
_, name, value, *program = sys.argv
resource.setrlimit(getattr(resource, name), (int(value), int(value)))
os.execv(program[0], program)
"""

# On a busy machine, any job may last long enough to draw a progress bar and erase it.
PROGRESS_BAR = re.compile(
    r"\x1b\[\?25l|(\r\x1b\[2K)?(reading|finishing) [^\r\n]*━[^\r\n]*|\n\x1b\[\?25h\r\x1b\[1A\x1b\[2K"
)


def needs_module(name):
    return pytest.mark.skipif(not find_spec(name), reason=f"needs {name}")


needs_corpus = pytest.mark.usefixtures("real_data")


def corpus():
    return json.loads((CORPUS / "manifest.json").read_text()) if REAL_DATA else []


def cases(name):
    return json.loads((TESTDATA / "cases" / f"{name}.json").read_text())


def masked(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def frame(payload):
    length = struct.pack("<Q", len(payload))
    return length + masked(length) + payload + masked(payload)


def unframe(data):
    found, at = [], 0
    while at < len(data):
        (length,) = struct.unpack_from("<Q", data, at)
        found.append(data[at + 12 : at + 12 + length])
        assert data[at : at + length + 16] == frame(found[-1])
        at += length + 16
    return found


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


def feature(values):
    """None has no kind. The types int, float and bytes stand for empty lists of those."""
    if values is None:
        return b""
    if isinstance(values, type):
        return field({bytes: 1, float: 2, int: 3}[values], b"")
    values = values if isinstance(values, list) else [values]
    if not values or isinstance(values[0], int):
        return field(3, field(1, b"".join(map(varint, values))) if values else b"")
    if isinstance(values[0], float):
        return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
    return field(1, b"".join(field(1, v.encode() if isinstance(v, str) else v) for v in values))


def _entries(items):
    return b"".join(field(1, field(1, name.encode()) + field(2, value)) for name, value in items)


def example(features=(), **more):
    """With the keys in the order given."""
    return field(1, _entries((name, feature(values)) for name, values in dict(features, **more).items()))


def sequence(context, lists):
    steps = ((name, b"".join(field(1, feature(step)) for step in steps)) for name, steps in lists.items())
    return example(context) + field(2, _entries(steps))


def framed(records):
    return b"".join(frame(example(record) if isinstance(record, dict) else record) for record in records)


def gzipped(data):
    """Compress with a fixed time in the header, so that the bytes are the same in every run."""
    return gzip.compress(data, mtime=0)


def wait_until(condition, process):
    """Wait for `condition()` to be true, and fail if the process ends first."""
    while not condition():
        assert process.poll() is None, f"the program ended early, with exit code {process.returncode}"
        time.sleep(0.02)


def image(format_, size=(6, 4)):
    from PIL import Image

    noise = random.Random(0).randbytes(size[0] * size[1])
    Image.frombytes("L", size, noise).convert("RGB").save(saved := io.BytesIO(), format_)
    return saved.getvalue()


def numbered(count, start=0):
    return [{"id": number} for number in range(start, start + count)]


def ids(records):
    """Of records, or of the steps of windows."""
    return [[s[0] for s in r["feature_lists"]["id"]] if "feature_lists" in r else r["id"][0] for r in records]


class Workdir:
    def __init__(self, path):
        self.path = path

    def __truediv__(self, name):
        return self.path / name

    def put(self, name, data):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        (self / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return str(self / name)

    def write(self, name, records, compression="none"):
        compress = {"none": bytes, "gzip": gzipped, "zlib": zlib.compress}[compression]
        return self.put(name, compress(framed(records)))

    def payloads(self, name):
        data = (self / name).read_bytes()
        inflate = {".gz": gzip.decompress, ".zz": zlib.decompress}.get(Path(name).suffix, bytes)
        return unframe(inflate(data))

    def files(self):
        return sorted(
            p.relative_to(self.path).as_posix() for p in self.path.rglob("*") if not p.is_dir() and p.suffix != ".pyc"
        )

    def run(self, *arguments, code=0, stdin=b"", env=(), limit=None, **settings):
        """Run the program in this folder, and check its exit code. The first argument is split at spaces.

        `limit` is a resource limit for the program, such as `("RLIMIT_NOFILE", 256)`.
        """
        words = [*arguments[0].split(), *map(str, arguments[1:])]
        command, environment = PROGRAM + words, os.environ | dict(env)
        if limit:
            command = [sys.executable, "-c", WITH_LIMIT, *map(str, limit), *command]
            # Under a limit on file size, Python would leave truncated .pyc files, which break every later import.
            environment["PYTHONDONTWRITEBYTECODE"] = "1"
        if not limit and not settings and stdin is not None and forking.can_run(self.path, environment):
            done = forking.run(words, self.path, stdin, environment)
        else:
            settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | settings
            done = subprocess.run(command, cwd=self.path, input=stdin, env=environment, **settings)
        done.err = (done.stderr or b"").decode()
        done.out = (done.stdout or b"").decode(errors="replace")
        assert "Traceback" not in done.err, done.err
        assert done.returncode == code, done.err
        return done

    def fails(self, *arguments, code=1, **settings):
        """The last line on standard error. No file may have come or gone."""
        before = self.files()
        message = self.run(*arguments, code=code, **settings).err.splitlines()[-1]
        assert self.files() == before
        assert message.startswith("tfrtool: error: ")
        return message

    def lines(self, *arguments, **settings):
        return [json.loads(line) for line in self.run(*arguments, **settings).out.split("\n")[:-1]]

    def on_terminal(self, *arguments, env=()):
        """What a terminal of 80 columns gets, without any progress bar, and the exit code."""
        import pty

        ours, theirs = pty.openpty()
        # A usable cache would let the first test, and no other, get the note about a missing native kernel.
        environment = {"TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "", "XDG_CACHE_HOME": os.devnull} | dict(env)
        words = [*PROGRAM, *arguments[0].split(), *arguments[1:]]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        with subprocess.Popen(words, cwd=self.path, env=os.environ | environment, **streams) as process:
            os.close(theirs)
            shown = b""
            try:
                while more := os.read(ours, 1 << 16):
                    shown += more
            except OSError:
                pass
        os.close(ours)
        return PROGRESS_BAR.sub("", shown.decode().replace("\r\n", "\n")), process.returncode
