"""Compiles a `.proto` file into a descriptor set, with the `protoc` of the grpcio-tools package."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from tfrtool.errors import UsageError, file_errors
from tfrtool.extras import install_command


def compiled(path: str) -> bytes:
    """Return the descriptor set of a .proto file, in which that file comes last, after all that it imports.

    An import is looked for in the file's own folder, then in each folder above it, then in the current folder, and last
    among protobuf's well-known types. Raises a UsageError with the file and line of the first mistake.
    """
    with file_errors("read", path):
        open(path, "rb").close()
    if not find_spec("grpc_tools"):
        raise UsageError(f"reading {path} needs a protobuf compiler; run `{install_command('proto')}`")
    file = Path(path).absolute()
    folder = file.parent.resolve()
    # The compiler runs in the file's folder and gets relative paths, because it splits a path at any `:` or `=`.
    roots = [os.path.relpath(root, folder) for root in (folder, *folder.parents, Path.cwd())]
    with TemporaryDirectory() as scratch:
        output = Path(scratch, "set.desc")
        # With -P, Python imports nothing from that folder.
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *(f"--proto_path={root}" for root in roots)]
        command += ["--include_imports", f"--descriptor_set_out={output}", f"./{file.name}"]
        run = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace")
        if run.returncode:
            raise UsageError(_first_mistake(run.stderr, path, [folder / root for root in roots]))
        return output.read_bytes()


def _first_mistake(report: str, path: str, roots: list[Path]) -> str:
    """The compiler's first error that has a line number, with the path of its file as seen from the current folder."""
    for name, line, problem in re.findall(r"^(.+?):(\d+):\d+: (?!warning:)(.*)", report, re.MULTILINE):
        found = next((os.path.relpath(root / name) for root in roots if (root / name).exists()), name)
        return f"{found}, line {line}: {problem.strip()}"
    return f"{path} does not compile: {' '.join(report.split())}"
