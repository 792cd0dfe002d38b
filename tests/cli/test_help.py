"""The help pages: the list of commands, each command's help, the topics, and the choices that errors list."""

import re
import runpy
import subprocess
import sys

import pytest
from support import ROOT, numbered

from tfrtool.cli.command import Command
from tfrtool.cli.main import tfrtool as program

COMMANDS = sorted(path.stem.replace("_", "-") for path in (ROOT / "tfrtool/cli/commands").glob("[a-z]*.py"))
TOPICS = {path.stem: path for path in sorted((ROOT / "tfrtool/cli/topics").glob("*.md"))}


def described(page):
    """The options that a help page lists with a description."""
    return {
        flag
        for entry in re.findall(r"^  (?:-\w, )?-[\w-]+", page, re.MULTILINE)
        for flag in entry.replace(",", "").split()
    }


def modules_imported_by(work, *arguments):
    script = (
        "import sys; from tfrtool.cli.main import exit_code; assert not exit_code(); sys.exit(' '.join(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script, *arguments], cwd=work.path, capture_output=True, text=True)
    modules = set(done.stderr.split())
    assert "tfrtool.cli.main" in modules, done.stderr
    return modules


def test_the_main_help_gives_each_command_and_topic_one_line(work):
    page = work.run("--help").out
    for name in [*COMMANDS, *TOPICS]:
        assert re.search(rf"^  {name}  +[A-Z].*\.$", page, re.MULTILINE), name
    assert max(map(len, page.splitlines())) <= 80


def test_the_main_help_imports_no_heavy_library(work):
    assert not modules_imported_by(work, "--help") & {"numpy", "pyarrow", "rich", "google.protobuf"}


def test_running_a_command_imports_no_other_command(work):
    work.write("in", numbered(1))
    modules = modules_imported_by(work, "count", "in")
    assert {name for name in modules if name.startswith("tfrtool.cli.commands.")} == {"tfrtool.cli.commands.count"}


@pytest.mark.parametrize("topic", TOPICS)
def test_a_topic_is_printed_as_it_is(work, topic):
    assert work.run("help", topic).out == TOPICS[topic].read_text()


def test_help_alone_lists_the_topics(work):
    assert sorted(re.findall(r"^  (\w+)  ", work.run("help").out, re.MULTILINE)) == list(TOPICS)


def test_help_for_a_command_is_its_help_option(work):
    assert work.run("help from-csv").out == work.run("from-csv --help").out


def test_help_completes_topics_and_commands(work):
    asked = {"_TFRTOOL_COMPLETE": "bash_complete", "COMP_CWORD": "2", "COMP_WORDS": "tfrtool help ex"}
    assert work.run("", env=asked).out.split() == ["plain,expressions", "plain,extract"]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_fits_80_columns_and_describes_its_own_options(work, name):
    page = work.run(name, "--help").out
    assert max(map(len, page.splitlines())) <= 80
    assert not re.search(r"\w-\n", page), "a name is split at a hyphen"
    command = program.get_command(None, name)
    if isinstance(command, Command):
        assert {flag for param in command.own_options for flag in param.opts} <= described(page)
        assert f"tfrtool {name} --help-all" in page
        assert "tfrtool help TOPIC" in page
        assert all(param.help for param in command.params[1:])


def test_help_all_describes_the_shared_options_that_help_leaves_out(work):
    brief, full = described(work.run("shuffle --help").out), described(work.run("shuffle --help-all").out)
    assert brief == {"-o", "--output", "--seed", "--shards", "--memory", "--tmp-dir"}
    asked = {"_TFRTOOL_COMPLETE": "bash_complete", "COMP_CWORD": "2", "COMP_WORDS": "tfrtool shuffle -"}
    offered = {line.removeprefix("plain,") for line in work.run("", env=asked).out.split()}
    assert full == offered - {"-h", "--help", "--help-all"}
    assert {"--where", "--engine", *brief} <= full


@pytest.mark.parametrize(
    "command",
    ["shuffle in", "zip in in", "join in in --on id", "batch in --size 2", "group in --by id", "freq in --by id"],
)
def test_a_command_that_refuses_a_file_for_each_input_does_not_offer_it(work, command):
    work.write("in", numbered(2))
    assert "use -o FILE" in work.fails(command, "-o", "out/", code=2)
    assert "DIR/" not in work.run(command.split()[0], "--help").out


def test_n_differs_between_head_and_cat_as_the_help_says(work):
    work.write("in", numbered(20))
    assert "`cat -n 5 --where EXPR`" in " ".join(work.run("head --help").out.split())
    assert len(work.run("head in -n 5 --where id>2").out.splitlines()) == 5
    assert len(work.run("cat in -n 5 --where id>2").out.splitlines()) == 2


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ("cuont", COMMANDS),
        ("help stgaes", [*TOPICS, *COMMANDS]),
        ("cat in --format yaml", ["jsonl", "proto-json", "pretty", "table", "text", "raw"]),
        ("cat in --optimize fuze", ["drop-noops", "narrow", "push-filters", "push-limits", "fuse"]),
    ],
)
def test_an_error_lists_all_the_fixed_choices(work, arguments, names):
    work.write("in", numbered(1))
    assert set(names) <= set(re.findall(r"[\w-]+", work.fails(arguments, code=2)))


def test_an_unknown_option_gets_the_nearest_and_points_to_all_of_them(work):
    message = work.fails("cat in --shufle-files", code=2)
    assert "nearest: --shuffle-files" in message
    assert message.endswith("(see `tfrtool cat --help-all`)")


def test_stale_copies_of_topics_in_a_guide_are_refreshed():
    refresh = runpy.run_path(str(ROOT / "docs/make_reference.py"))["with_current_topics"]
    guide = (
        "a\n<!-- topic: inputs -->\n{}<!-- end of topic -->\nb\n<!-- topic: stages -->\n{}<!-- end of topic -->\nc\n"
    )
    assert refresh(guide.format("old\n", "")) == guide.format(
        TOPICS["inputs"].read_text(), TOPICS["stages"].read_text()
    )
