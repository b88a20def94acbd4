"""python -m mutation [FILE]..."""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import mutation
import provenance
from mutation import ledger
from mutation.targets import Target, targets
from opconform import files
from opconform.judging.selection import Selection
from provenance import ROOT

SURVIVORS = Path(__file__).with_name("survivors.toml")


def _digest(target: Target) -> str:
    """Of what a fate rests on."""
    judges = ["ports"]
    tool = ["mutants.py", "targets.py", "trial.py"]
    home = {str(Path(file).parent) for file in target.sources}
    return provenance.digest(
        [
            *provenance.SUITE,
            *(f"conformance/opconform/{name}" for name in judges),
            *(f"tools/mutation/{name}" for name in tool),
            *home,
            "impl/refops/dtypes.py",
            *(test for test in target.tests if test.endswith(".py")),
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        "mutation", description=mutation.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("files", nargs="*", type=Path, help="sources or folders (default: all)")
    parser.add_argument("--every-dtype", action="store_true", help="for listed survivors too")
    options = parser.parse_args()
    asked = [path.resolve() for path in options.files] or [ROOT]
    everything = targets()
    sources = [file for target in everything for file in target.sources]
    for path in asked:
        if not any((ROOT / file).is_relative_to(path) for file in sources):
            parser.error(f"{path} holds no source that is mutated")
    chosen = [file for file in sources if any(map((ROOT / file).is_relative_to, asked))]
    listed = {key: why for key, why in ledger.read_listed(SURVIVORS).items() if key[0] in chosen}
    stamp = provenance.stamp([*sources, *provenance.SUITE], ["hypothesis", "tree-sitter"])
    digests = {target: _digest(target) for target in everything}

    # A process for each target keeps its recorded calls out of the others' forks.
    with ProcessPoolExecutor(len(everything), multiprocessing.get_context("fork")) as pool:
        jobs = {}
        for target in everything:
            own = {
                mutant: options.every_dtype or (mutant.file, mutant.change) not in listed
                for mutant in target.mutants()
                if mutant.file in chosen
            }
            where = (digests[target], ROOT / "reports/mutation", Selection())
            jobs[target.name] = pool.submit(ledger.settle, target, own, *where)
        found = {name: job.result() for name, job in jobs.items()}
    # Each mutant reads the unit tests anew, and one that fails for another reason kills it.
    if edited := [t.name for t in everything if found[t.name] and _digest(t) != digests[t]]:
        sys.exit(f"the sources, suite or tests of {' and '.join(edited)} changed during the run")

    report = ledger.summary(found, listed)
    if chosen == sources:
        document = {"format_version": ledger.VERSION} | stamp | report
        files.write_json(ROOT / "reports/mutation.json", document)
    for counts in report["targets"]:
        told = (f"{n} {kind}" for kind, n in counts.items() if kind != "name" and n)
        print(f"{counts['name']}: {', '.join(told) or 'not asked for'}")
    complaints = ledger.complaints(report["survivors"], listed)
    print(*complaints, sep="\n", file=sys.stderr)
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
