"""Export the clauses' inputs as safetensors, to be run where there is no Python."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from opconform.cli import options
from opconform.inputs.limits import Limits
from opconform.report.terminal import command
from opconform.vectors.export import export

_json_object = options.option_type("JSON object", lambda text: dict(json.loads(text)))


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a new or empty folder")
    options.add_selection(add)
    options.add_shapes(add)
    add("--big", action="store_true", help="add the large inputs, which take gigabytes")
    add("--width-multiple", type=int, metavar="N", help="make every width a multiple of N")
    add("--max-width", type=int, metavar="N", help="keep every width within N")
    add("--limits", type=_json_object, default={}, metavar="JSON", help="as a port's LIMITS")


def main(given: Namespace) -> int:
    asked = {"width_multiple": given.width_multiple, "max_width": given.max_width}
    limits = Limits.parse(given.limits | {k: v for k, v in asked.items() if v is not None})
    entries = export(given.folder, options.selection(given), limits, given.big).entries
    sizes = [(given.folder / entry.file).stat().st_size for entry in entries if entry.file]
    calls = sum(entry.calls for entry in entries)
    print(f"Wrote {calls:,} calls in {len(sizes)} files, {sum(sizes) / 2**20:.1f} MiB in all.")
    print("Run them, save each file's outputs under the same name in another folder, then:")
    print(f"  {command('check', str(given.folder), 'OUTPUTS')}")
    return 0
