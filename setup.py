"""Builds the C++ kernel. If compiling fails, the install still succeeds, and tfrtool uses its Python kernel."""

import sys
from glob import glob

from setuptools import Extension, setup

FLAGS = ["/std:c++17", "/O2"] if sys.platform == "win32" else ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden"]

setup(
    ext_modules=[
        Extension(
            "tfrtool.kernel._native",
            sources=sorted(glob("tfrtool/kernel/native/*.cpp")),
            depends=sorted(glob("tfrtool/kernel/native/*.h")),
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            extra_compile_args=FLAGS,
            language="c++",
            py_limited_api=True,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
