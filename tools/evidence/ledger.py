"""What has been found on the present sources, from which the report is made.

The whole run takes many hours, so it is saved part by part, and a later run goes on from there.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import provenance
from catalogue import FAULTS, LEGAL
from evidence.parts import ASSERT_CLOSE, THOROUGH, of_thorough, seed_run
from opconform.ops import OPS

Row: TypeAlias = dict[str, Any]


@dataclass
class Ledger:
    faults: dict[str, Row] = field(default_factory=dict)
    legal_runs: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """By run and part, each failure as the port's name and, after a space, any clause."""

    @classmethod
    def resumed(cls, paths: Iterable[Path]) -> "Ledger":
        """From the first of these reports that is of the present sources."""
        for report in (json.loads(path.read_bytes()) for path in paths if path.exists()):
            if not provenance.is_stale(report):
                return cls({row["name"]: row for row in report["faults"]}, report["legal_runs"])
        return cls()

    def seeds_of(self, fault: str) -> int:
        return len(self.faults[fault]["caught_by"]) if fault in self.faults else 0

    def has(self, run: str, parts: Iterable[str] = OPS) -> bool:
        return set(parts) <= self.legal_runs.get(run, {}).keys()

    def _failures(self, port: str, runs: Iterable[str]) -> set[str]:
        listed = (each for run in runs for part in self.legal_runs[run].values() for each in part)
        return {clause for name, _, clause in (it.partition(" ") for it in listed) if name == port}

    def report(self) -> Row:
        """It claims only those runs that are finished in every part, but shows every failure."""
        seeds = next(seed for seed in count() if not self.has(seed_run(seed)))
        thorough = self.has(THOROUGH, of_thorough())
        compared = self.legal_runs.keys() & {ASSERT_CLOSE}
        legal = [
            {
                "name": port.name,
                "summary": port.summary,
                "seeds": seeds,
                "thorough": thorough,
                "failed": sorted(self._failures(port.name, self.legal_runs.keys() - compared)),
                "allclose_fails": bool(self._failures(port.name, compared))
                or (False if self.has(ASSERT_CLOSE) else None),
            }
            for port in LEGAL
        ]
        faults = [self.faults[fault.name] for fault in FAULTS if fault.name in self.faults]
        return {
            "complete": len(faults) == len(FAULTS) and seeds > 0 and self.has(ASSERT_CLOSE),
            "seeds": list(range(min(map(self.seeds_of, self.faults), default=0))),
            "faults": faults,
            "legal": legal,
            "legal_runs": self.legal_runs,
        }
