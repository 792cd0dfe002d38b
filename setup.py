"""Builds the C++ kernel. If compiling fails, the install still succeeds, and tfrtool uses its Python kernel.

Installers hide the output of a build that succeeds. So the compiler's complaint is saved in the package, where
`tfrtool --version` finds it.
"""

import os
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from glob import glob
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

# With the limited API, one build serves every later Python. A free-threaded Python does not offer that API.
IS_LIMITED = not sysconfig.get_config_var("Py_GIL_DISABLED")
# A wheel claims no Python older than the one that built it. 3.15 names the kernel's file in a way that 3.14 ignores.
OLDEST_PYTHON = f"cp3{sys.version_info.minor}"

FLAGS = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden"]
if sys.platform == "win32":
    # Without /permissive-, MSVC has older rules of its own for lambdas, templates and the conditional operator.
    FLAGS = ["/std:c++17", "/permissive-", "/O2"]
elif sys.platform == "darwin":
    # std::to_chars takes floats from macOS 13.3 on. The default target is that of Python's own build, often 11.0.
    FLAGS.append("-mmacosx-version-min=13.3")


@contextmanager
def output_sent_to(file):
    """Send the standard output and error of this process, and of the compilers that it starts, to a file."""
    originals = {number: os.dup(number) for number in (1, 2)}
    for number in originals:
        os.dup2(file.fileno(), number)
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for number, original in originals.items():
            os.dup2(original, number)
            os.close(original)


class BuildOrSayWhy(build_ext):
    """Leaves either the kernel or build-failure.txt, which has the cause on its first line and then all the output."""

    def run(self):
        kernel = Path(self.get_ext_fullpath(self.extensions[0].name))
        report = kernel.with_name("build-failure.txt")
        report.unlink(missing_ok=True)
        failure = None
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                with output_sent_to(log):
                    super().run()
            except (BaseError, CCompilerError, OSError) as error:
                failure = " ".join(str(error).split())
            log.seek(0)
            output = log.read()
        print(output, end="", file=sys.stderr)
        if failure is not None:
            complaints = (line for line in output.splitlines() if "error:" in line or "error C" in line)
            cause = next(complaints, failure)
            kernel.unlink(missing_ok=True)  # One left by an earlier build may not match the Python code.
            report.parent.mkdir(parents=True, exist_ok=True)
            report.write_text(f"{cause}\n\n{output}{failure}\n", encoding="utf-8")
            self.warn(f"the native kernel was not built, so tfrtool will run much slower: {cause}")


setup(
    ext_modules=[
        Extension(
            "tfrtool.kernel._native",
            sources=sorted(glob("tfrtool/kernel/native/*.cpp")),
            depends=sorted(glob("tfrtool/kernel/native/*.h")),
            # On Windows, Python's headers don't define Py_GIL_DISABLED themselves.
            define_macros=[("Py_LIMITED_API", "0x030B0000") if IS_LIMITED else ("Py_GIL_DISABLED", "1")],
            extra_compile_args=FLAGS,
            language="c++",
            py_limited_api=IS_LIMITED,
        )
    ],
    cmdclass={"build_ext": BuildOrSayWhy},
    options={"bdist_wheel": {"py_limited_api": OLDEST_PYTHON}} if IS_LIMITED else {},
)
