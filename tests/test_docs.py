"""The generated pages are current, every example runs and prints what the docs show, and every link holds."""

import re
import runpy
import shutil
import sys
from importlib.util import find_spec

import click
import pytest
from doc_examples import FENCED_BLOCK, blocks, run
from support import ROOT, TESTDATA, Workdir, image, needs_module

from tfrtool.cli.main import tfrtool as commands

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
TOPICS = sorted((ROOT / "tfrtool/cli/topics").glob("*.md"))


@pytest.fixture
def work(work):
    for path in TESTDATA.glob("*.*"):
        shutil.copy(path, work.path)
    for folder in ("garden", "robot", "sounds"):
        shutil.copytree(TESTDATA / folder, work / folder)
    work.run("split train.tfrecord --shards 2 -o train")
    work.run("to-csv train.tfrecord -o reviews.csv")
    work.put("photos/cat/1.png", image("PNG"))
    return work


def shell(work, *command):
    code, output = run(work, *command)
    assert code == 0, output


def frameworks_in(language, code):
    """The training frameworks that a block of Python imports. They are test peers, and may not be installed."""
    imported = re.findall(r"^\s*(?:import|from) (torch|torchdata|grain|jax)\b", code, re.MULTILINE)
    return sorted(set(imported)) if language == "python" else []


def training_scripts():
    for page in PAGES:
        for language, code in blocks(page.read_text()):
            if frameworks := frameworks_in(language, code):
                marks = [needs_module(name) for name in frameworks]
                yield pytest.param(code, marks=marks, id="-".join([page.stem, *frameworks]))


def is_shown(output, shown):
    """Whether the output has exactly the lines shown, ignoring white space at the ends of lines and of the whole.

    A line of `...` stands for one or more lines that are left out.
    """
    pattern = "\n".join("(?s:.+)" if line == "..." else re.escape(line) for line in shown.rstrip().splitlines())
    return bool(re.fullmatch(pattern, "\n".join(line.rstrip() for line in output.rstrip().splitlines())))


def check_console(work, block):
    """Run each line that starts with `$ `, and compare what it prints with the lines below it.

    A backslash continues a command on the next line. A command may fail only if `$ echo $?` comes next.
    """
    assert block.startswith("$ "), block
    code, output = 0, ""
    for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, shown = re.split(r"(?<!\\)\n", entry, maxsplit=1)
        if command == "echo $?":
            code, output = 0, str(code)
        else:
            assert code == 0, output
            code, output = run(work, "bash", "-uo", "pipefail", "-c", command)
        assert is_shown(output, shown), f"$ {command}\nprinted:\n{output}\nbut the docs show:\n{shown}"
    assert code == 0, output


def prose(page):
    return re.sub(FENCED_BLOCK, "", page.read_text(), flags=re.MULTILINE)


def anchors(page):
    """The anchors that GitHub makes from the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_generated_pages_are_current():
    for page, make in runpy.run_path(str(ROOT / "docs/make_reference.py"))["PAGES"].items():
        assert (ROOT / "docs" / page).read_text() == make(), "run `make reference`"


@pytest.mark.parametrize("name", commands.list_commands(None))
@pytest.mark.slow_after(3)
def test_each_command_has_an_example_that_runs(work, name):
    text = commands.get_command(click.Context(commands), name).help
    examples = re.search(r"Examples?\b[^\n]*:\n(.*)", text, re.DOTALL)[1]
    assert f"tfrtool {name}" in examples
    shell(work, "bash", "-euo", "pipefail", "-c", examples)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow_after(1)
def test_a_pages_examples_run_in_order(work, page):
    """Blocks marked `console`, `sh`, `python` and `make` run.

    One that starts with `# NAME.py` or `# NAME.mk` is saved instead. peers/test_recipes.py runs those Makefiles.
    """
    for language, code in blocks(page.read_text()):
        if name := re.match(r"# (\w+\.(?:py|mk))\n", code):
            work.put(name[1], code)
        elif frameworks_in(language, code):
            continue  # The next test runs it.
        elif "tfrtool to-lerobot" in code and not find_spec("av"):
            continue  # It makes videos, which need an extra. No later block may use its files.
        elif language == "console":
            check_console(work, code)
        elif language == "sh" and not code.startswith(("make ", "pip ")):
            shell(work, "bash", "-euo", "pipefail", "-c", code)
        elif language in ("python", "make"):
            shell(work, *([sys.executable] if language == "python" else ["make", "-f"]), work.put("example", code))


@pytest.mark.xdist_group("torch")
@pytest.mark.parametrize("code", list(training_scripts()))
def test_a_training_script_runs_on_its_own(work, code, monkeypatch):
    """A block of Python that imports a framework runs here, without the files that its page's other blocks make."""
    if "flowers.tfrecord" in code:
        for number in range(40):
            work.put(f"flowers/{'rose' if number % 2 else 'daisy'}/{number}.jpg", image("JPEG", (80 + number, 90)))
        work.run("from-images flowers -o flowers.tfrecord")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    shell(work, sys.executable, work.put("example.py", code))


@pytest.mark.parametrize(
    "block",
    ["$ echo a\nb\n", "$ echo a\n", "$ echo a\n...\na\n", "$ false\n", "$ false\n$ true\n", "$ false\n$ echo $?\n0\n"],
)
def test_a_console_block_fails_on_other_output_or_a_hidden_failure(tmp_path, block):
    with pytest.raises(AssertionError):
        check_console(Workdir(tmp_path), block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("topic", TOPICS, ids=lambda topic: topic.stem)
def test_a_topic_fits_a_terminal_and_is_copied_into_one_guide(topic):
    """The topic's examples run as part of that guide."""
    text = topic.read_text()
    assert max(map(len, text.splitlines())) <= 80
    copy = f"<!-- topic: {topic.stem} -->\n{text}<!-- end of topic -->\n"
    assert sum(page.read_text().count(copy) for page in PAGES) == 1, "run `make reference`"
