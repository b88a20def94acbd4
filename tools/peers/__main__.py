import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import peers
import provenance
from opconform import files
from opconform.errors import UsageError
from opconform.ops import OPS
from opconform.report.results import Report
from opconform.report.terminal import counted
from opconform.spec import label
from peers import causes
from peers.libraries import LIBRARIES, Library, NotRunError, run
from peers.record import packed, unpacked

FORMAT_VERSION = 1


def _read(path: Path) -> dict[str, Any]:
    return files.read_json(path, "report", FORMAT_VERSION, 2**26)


def judge(library: Library, ops: Sequence[str], jobs: int, path: Path, folder: Path) -> None:
    """Writes the report. One of some ops is partial, and keeps what still holds of the others."""
    version = library.version(folder)
    stamp = provenance.stamp([*library.paths, *provenance.SUITE])
    stamp["versions"][library.package] = version
    output = folder / "run.json"
    command = [sys.executable, "-m", "opconform", "run", "--port", library.port(folder)]
    command += ["--json", output, "--failures", folder, f"--jobs={jobs}", *library.options]
    run([*command, *(f"--op={op}" for op in ops)], statuses=(0, 1))
    report = Report.read(output)
    results = [replace(result, failure_file=None) for result in report.results]
    earlier = _read(path) if ops and path.exists() else {}
    if all(earlier.get(key) == stamp[key] for key in ("sources", "versions")):
        results += [result for result in unpacked(earlier).results if result.op not in ops]
    record = packed(replace(report, port=library.paths[0], results=results))
    files.write_json(
        path, {"format_version": FORMAT_VERSION, **stamp, "complete": not ops, **record}
    )


def complaints(library: Library, report: Report, complete: bool, folder: Path) -> Iterator[str]:
    listed = causes.read_findings(library.key).causes
    found = causes.explained(listed, report.results)
    for result in found.get(causes.UNEXPLAINED, []):
        yield f"no cause for {result.clause} [{label(result.dtypes)}], {result.status}"
    for cause in listed:
        if complete and cause not in found:
            yield f"{cause.id} explains no result"
        if cause.snippet and (output := library.output(cause.snippet, folder)) != cause.prints:
            yield f"the snippet of {cause.id} prints {output!r}, and not {cause.prints!r}"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("peers", description=peers.__doc__)
    add = parser.add_argument
    add("--peer", action="append", choices=LIBRARIES, help="default: all")
    add("--op", action="append", default=[], choices=OPS, metavar="NAME", help="default: all")
    add("--jobs", type=int, default=provenance.cores(), metavar="N")
    add("--check", action="store_true", help="only check the causes, against the last results")
    add("--output", type=Path, default=provenance.ROOT / "reports/peers", metavar="DIR")
    given, status = parser.parse_args(argv), 0
    for library in map(LIBRARIES.__getitem__, given.peer or LIBRARIES):
        path = given.output / f"{library.key}.json"
        try:
            with tempfile.TemporaryDirectory() as folder:
                if not given.check:
                    judge(library, given.op, given.jobs, path, Path(folder))
                record = _read(path)
                report, complete = unpacked(record), record["complete"]
                print(f"{library.name}: {counted(report.results)}", flush=True)
                wrong = list(complaints(library, report, complete, Path(folder)))
        except (NotRunError, UsageError) as error:
            wrong = [f"not run: {error}"]
        for complaint in wrong:
            print(f"{library.name}: {complaint}", flush=True)
        status |= bool(wrong)
    return status


if __name__ == "__main__":
    sys.exit(main())
