"""The starters, and the wheel."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from native import opconform
from opconform.cli.commands.init import examples

ROOT = Path(__file__).parents[2]
BLOCKED = ("cupy", "torch", "cuda", "numba", "mkdocs", "matplotlib", "gcovr")


@pytest.mark.parametrize(("kind", "example"), [("python", "numpy"), ("triton", "triton")])
def test_a_starter_is_the_example(tmp_path, kind, example):
    folder = tmp_path / "new folder"
    done = opconform("init", kind, folder)
    assert done.code == 0
    assert f"cd '{folder}'\n  opconform run --port port.py" in done.text
    assert (folder / "port.py").read_bytes() == (examples() / f"{example}_port.py").read_bytes()


@pytest.mark.parametrize("name", ["port.c", "opconform.h"])
def test_init_writes_nothing_where_it_would_overwrite(tmp_path, name):
    (tmp_path / name).write_text("mine")
    done = opconform("init", "c", tmp_path)
    assert done.code == 2
    assert f"{name} exists" in done.text
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


def test_two_starters_share_a_header(tmp_path):
    assert [opconform("init", kind, tmp_path).code for kind in ("c", "cuda")] == [0, 0]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(command, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_holds_every_file_of_the_packages_and_examples(unpacked):
    def contents(folder):
        found = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder) for path in found if "__pycache__" not in path.parts}

    starters = {"examples" / path for path in contents(ROOT / "conformance/examples")}
    assert contents(unpacked / "opconform") == contents(ROOT / "conformance/opconform") | starters
    assert contents(unpacked / "refops") == contents(ROOT / "impl/refops")
    assert contents(unpacked / "cudaemu") == contents(ROOT / "conformance/cudaemu")
    assert {".cu", ".cuh"} <= {path.suffix for path in contents(unpacked / "refops")}


@pytest.mark.parametrize("kind", ["python", "c"])
def test_from_the_wheel_a_starter_passes_with_no_optional_package(unpacked, tmp_path, kind):
    for name in BLOCKED:
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    environment = os.environ | {"PYTHONPATH": f"{unpacked}{os.pathsep}{tmp_path}"}

    def run(*command):
        command = [sys.executable, "-m", *command] if command[0] == "opconform" else command
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert str(unpacked) in run(sys.executable, "-c", "import opconform; print(opconform.__file__)")
    *builds, judge = map(str.split, run("opconform", "init", kind).splitlines()[1:])
    for command in builds:
        run(*command)
    assert " passed, 0 failed in" in run(*judge, "--op", "modulate", "--dtype", "bf16")
