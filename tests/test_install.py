"""What setup.py builds, and what the user is told when it can't build the kernel or an extra is missing."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile

import pytest
from support import ROOT, TESTDATA, Workdir

from tfrtool.extras import install_command


@pytest.fixture
def source(tmp_path):
    """A copy of the project that was never built."""
    shutil.copytree(ROOT / "tfrtool", tmp_path / "source/tfrtool", ignore=shutil.ignore_patterns("_native.*", "*.pyc"))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    return tmp_path / "source"


def installed(source, *, before="", **environment):
    """Build a wheel as an installer does, and unpack it in a folder from which `python -m tfrtool` will run it."""
    script = f"import sys, setuptools.build_meta as backend\n{before}\nbackend.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", script], cwd=source, env=os.environ | environment, check=True)
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(source.parent / "site")
    return Workdir(source.parent / "site")


def test_a_missing_compiler_is_named_and_the_program_works(source):
    site = installed(source, CC="no-such-compiler", CXX="no-such-compiler")
    shown = site.run("--version")
    assert shown.out.endswith("(kernel: python)\n")
    assert "no-such-compiler" in shown.err
    assert site.run("count", TESTDATA / "train.tfrecord").out == "100\n"
    assert not site.run("--version", env={"TFRTOOL_KERNEL": "python"}).err


def test_a_compilers_complaint_is_shown_at_a_terminal_once(source):
    (source / "tfrtool/kernel/native/a.cpp").write_text("#include <absent.h>\n")
    site = installed(source)
    cache = {"XDG_CACHE_HOME": str(site / "cache")}
    first, second = (site.on_terminal("count", TESTDATA / "train.tfrecord", env=cache)[0] for _ in range(2))
    assert "absent.h" in first
    assert "absent.h" not in second
    assert "#include <absent.h>" in (site / "tfrtool/kernel/build-failure.txt").read_text()


def test_the_compiler_is_given_the_macos_version_that_prints_floats(source):
    site = installed(source, before="import setuptools.command.build_ext; sys.platform = 'darwin'", CXX="false")
    assert "-mmacosx-version-min=13.3" in (site / "tfrtool/kernel/build-failure.txt").read_text()


def test_a_kernel_that_does_not_load_is_explained(source):
    (source / f"tfrtool/kernel/_native{sysconfig.get_config_var('EXT_SUFFIX')}").write_text("not a library")
    shown = Workdir(source).run("--version")
    assert "kernel: python" in shown.out
    assert "can't be loaded" in shown.err


def test_the_native_kernel_is_in_use_and_leaves_the_gil_as_it_was(work):
    pytest.importorskip("tfrtool.kernel._native", reason="the native kernel was not built")
    shown = work.run("--version", env={"TFRTOOL_KERNEL": ""})
    assert "kernel: native" in shown.out
    assert not shown.err  # A free-threaded Python warns here if a module makes it turn the GIL on.


def test_the_command_for_each_extra_installs_what_pyproject_lists():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for extra in extras.keys() - {"docs", "lint", "peers", "servers", "test"}:  # Those are for contributors.
        assert shlex.split(install_command(extra)) == ["pip", "install", *extras[extra]]
