"""Builds C ports, and runs the command line on them."""

import atexit
import contextlib
import functools
import io
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

from opconform import cli
from opconform.judging.selection import Selection
from opconform.ports import header

HERE = Path(__file__).parent


def build(folder, source, *flags, compiler="gcc", name="port.so"):
    (folder / header.FILE_NAME).write_text(header.text(), encoding="utf-8")
    language = {"gcc": "c", "g++": "c++"}[compiler]
    command = [compiler, "-O2", "-shared", "-fPIC", "-I", folder, "-x", language, "-", "-x", "none"]
    subprocess.run(
        [*command, *flags, "-o", folder / name, "-lm"], input=source.encode(), check=True
    )
    return folder / name


def opconform(*args):
    """The exit code and all that was printed."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        code = cli.main([*map(str, args)])
    return SimpleNamespace(code=code, text=printed.getvalue())


def judged(*args):
    """Also the JSON report, and the names of the clauses that have each status."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "results.json")
        failures = ["--failures", scratch] if args[0] == "run" else []
        run = opconform(*args, "--json", path, *failures)
        run.report = json.loads(path.read_text()) if path.exists() else None
    run.results = run.report["results"] if run.report else []
    run.named = lambda status: {
        result["clause"].partition(".")[2] for result in run.results if result["status"] == status
    }
    return run


def only_clauses(monkeypatch, *names):
    """Keeps the runs in this process to the clauses of these names."""
    items = Selection.items

    def chosen(*arguments, **options):
        return [item for item in items(*arguments, **options) if item[0].name in names]

    monkeypatch.setattr(Selection, "items", chosen)


@functools.cache
def emulation_cache():
    """One for the process, so that its tests share a build of the emulation's runtime."""
    folder = tempfile.mkdtemp(prefix="opconform-tests-")
    atexit.register(shutil.rmtree, folder)
    return Path(folder).resolve()
