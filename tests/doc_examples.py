"""Finds the code blocks of a page of the docs, and runs them as a user would."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

FENCED_BLOCK = r"^```(?P<language>\w+)\n(?P<code>(?s:.*?))^```"
# Topic pages are also printed in a terminal, so they indent a console block instead of fencing it.
INDENTED_CONSOLE_BLOCK = r"(?P<indented>^    \$ .*\n(?:    .*\n)*)"


def run(work, *command):
    """Run a program with tfrtool on its path. Return its exit code, and its standard output and error together."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, cwd=work.path, env=os.environ | {"PATH": path}, **streams)
    return done.returncode, done.stdout.decode(errors="replace")


def blocks(text):
    """Yield the language and the content of each code block, in order."""
    for block in re.finditer(f"{FENCED_BLOCK}|{INDENTED_CONSOLE_BLOCK}", text, re.MULTILINE):
        if block["indented"]:
            yield "console", textwrap.dedent(block["indented"])
        else:
            yield block["language"], block["code"]
