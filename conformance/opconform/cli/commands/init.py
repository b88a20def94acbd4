"""Write a starter port that passes. No file is overwritten."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from opconform import files
from opconform.errors import UsageError
from opconform.ports import header

_STARTERS = {
    "python": ("numpy_port.py", "port.py", None),
    "c": ("c_port.c", "port.c", "cc -O2 -shared -fPIC port.c -o port.so -lm"),
    "cuda": ("cuda_port.cu", "port.cu", None),
    "triton": ("triton_port.py", "port.py", None),
}
"""The example, the name that it is given, and the command that builds it."""


def examples() -> Path:
    """A wheel has them inside the package, and a checkout beside it."""
    package = Path(__file__).parents[2]
    return package / "examples" if (package / "examples").is_dir() else package.parent / "examples"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("kind", type=str.lower, choices=list(_STARTERS))
    parser.add_argument(
        "folder", type=Path, nargs="?", default=Path(), metavar="DIR", help="default: this one"
    )


def main(given: Namespace) -> int:
    example, name, build = _STARTERS[given.kind]
    starter = {given.folder / name: (examples() / example).read_bytes()}
    if not name.endswith(".py"):
        starter[given.folder / header.FILE_NAME] = header.text().encode()
    missing = {path: data for path, data in starter.items() if not files.holds(path, data)}
    for path in missing:
        if path.is_symlink() or not files.is_vacant(path):
            raise UsageError(f"{path} exists, so nothing was written; choose another folder")
        files.check_folder(path.parent)
    for path, data in missing.items():
        files.write(path, data)
    steps = [f"cd {shlex.quote(str(given.folder))}"] if given.folder != Path() else []
    steps += [build, "opconform run --port port.so"] if build else [f"opconform run --port {name}"]
    if given.kind == "triton":
        steps[-1] += "  # with no GPU, set TRITON_INTERPRET=1"
    print(f"Wrote {' and '.join(map(str, starter))}. Next:", *steps, sep="\n  ")
    return 0
