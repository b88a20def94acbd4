"""Runs the commands and snippets of the README and the guides, each page in order, and follows
the links as GitHub would. test_site.py follows them on the site.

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
UNMEASURED = {"README.md", "ci.md", "coverage.md", "failures.md", "port.md", "refops.md"}
"""Their long runs reach no line of the suite that shorter tests do not."""
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
NOTED = re.compile(r"^(.*?)\s+# exits with (\d)$", re.MULTILINE)


def runnable(script):
    """CI itself runs `make test`, and test_packaging.py the install, so those are dry runs."""
    script = NOTED.sub(r'code=0; \1 || code=$?; test "$code" = \2', script)
    script = re.sub(r"^make ", f"make --dry-run -C '{ROOT}' ", script, flags=re.MULTILINE)
    return re.sub(
        r"^pip install \..*", f"test -f '{ROOT}/pyproject.toml'", script, flags=re.MULTILINE
    )


def page_param(page):
    marks = [pytest.mark.no_cover] * (page.name in UNMEASURED)
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", list(map(page_param, PAGES)))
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


def as_on_github(page):
    """Its prose. The site's own parts lie in comments, which the snippets extension unwraps."""
    text = page.read_text(encoding="utf-8")
    return re.sub(r"^```.*?^```$|<!--.*?-->", "", text, flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", as_on_github(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def broken_links(page, committed):
    def works(link):
        name, _, anchor = link.partition("#")
        target = (page.parent / name).resolve() if name else page
        return target in committed and (not anchor or anchor in anchors(target))

    prose = re.sub(r"`[^`]*`", "", as_on_github(page))
    links = re.findall(r"\]\((?!https://)([^)]*)\)", prose)
    return [link for link in links if not works(link)] + re.findall("--8<--.*", prose)


def test_every_link_works_on_github():
    listed = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True)
    if not listed.stdout:
        pytest.skip("this is no git checkout")
    files = {ROOT / name for name in listed.stdout.split("\0") if name}
    committed = files | {file.parent for file in files}
    broken = {page: broken_links(page, committed) for page in files if page.suffix == ".md"}
    assert {page: links for page, links in broken.items() if links} == {}


def test_a_link_to_a_missing_file_or_heading_is_broken(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "## Use `run`\n[a](#use-run) [b](a.md#run) ![c](generated/c.svg)\n"
        '--8<-- "d.html"\n<!-- [e](generated/e.md) -->\n'
    )
    assert broken_links(page, {page}) == ["a.md#run", "generated/c.svg", '--8<-- "d.html"']
