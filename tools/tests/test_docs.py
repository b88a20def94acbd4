"""Runs the commands and snippets of the README and the guides, each page in order.

A block with a title is a file to write, or to add to if the title ends in ", continued".
A shell line ends in `# exits with N` unless N is 0.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from provenance import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs/guides").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
NOTED = re.compile(r"^(.*?)\s+# exits with (\d)$", re.MULTILINE)


def runnable(script):
    """CI itself runs `make test`, and test_packaging.py the install, so those are dry runs."""
    script = NOTED.sub(r'code=0; \1 || code=$?; test "$code" = \2', script)
    script = re.sub(r"^make ", f"make --dry-run -C '{ROOT}' ", script, flags=re.MULTILINE)
    return re.sub(
        r"^pip install \..*", f"test -f '{ROOT}/pyproject.toml'", script, flags=re.MULTILINE
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_runs_and_prints_what_the_page_shows(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    printed, python, ran = "", "", 0
    for language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            name, continued, _ = title.partition(", continued")
            with (tmp_path / name).open("a" if continued else "w", encoding="utf-8") as file:
                file.write(text)
        elif language in ("sh", "python"):
            python += text * (language == "python")  # a snippet may build on earlier ones
            command = (
                ["bash", "-ec", runnable(text)]
                if language == "sh"
                else [sys.executable, "-c", python]
            )
            done = subprocess.run(
                command,
                cwd=tmp_path,
                env=os.environ | {"PATH": path},
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, f"{text}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
            printed, ran = printed + done.stdout, ran + 1
        elif language == "text" and printed:
            assert [line for line in text.splitlines() if line.strip() not in printed] == []
    assert ran
