"""The generated pages are current, and every example in the help and the docs runs."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from support import ROOT, TESTDATA, image

from tfrtool.cli.main import tfrtool as commands

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def work(work):
    for path in TESTDATA.glob("*.*"):
        shutil.copy(path, work.path)
    work.run("split train.tfrecord --shards 2 -o train")
    work.run("to-csv train.tfrecord -o reviews.csv")
    work.put("photos/cat/1.png", image("PNG"))
    return work


def shell(work, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, cwd=work.path, env=os.environ | {"PATH": path}, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0, done.stderr.decode()


def test_generated_pages_are_current():
    for page, make in runpy.run_path(str(ROOT / "docs/make_reference.py"))["PAGES"].items():
        assert (ROOT / "docs" / page).read_text() == make(), "run `make reference`"


@pytest.mark.parametrize("name", commands.list_commands(None))
def test_each_command_has_an_example_that_runs(work, name):
    text = commands.get_command(click.Context(commands), name).help
    examples = re.search(r"Examples?\b[^\n]*:\n(.*)", text, re.DOTALL)[1]
    assert f"tfrtool {name}" in examples
    shell(work, "bash", "-euo", "pipefail", "-c", examples)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order_and_its_links_hold(work, page):
    """Blocks marked `sh`, `python` and `make` run. One whose first line is a comment with a file's name is saved."""
    text = page.read_text()
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if name := re.match(r"# (\w+\.py)\n", code):
            work.put(name[1], code)
        elif language == "sh" and not code.startswith(("make ", "pip ")):
            shell(work, "bash", "-euo", "pipefail", "-c", code)
        elif language in ("python", "make"):
            shell(work, *([sys.executable] if language == "python" else ["make", "-f"]), work.put("example", code))
    for target in re.findall(r"\]\(([^)#:]+)[^)]*\)", text):
        assert (page.parent / target).exists(), target
