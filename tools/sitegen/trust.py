"""How far to trust a pass: the faulty ports, the legal ports, the mutants and the blind spots."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import mutation
from opconform.report.html import badge
from opconform.report.markup import Content, folded, joined, table, tag
from sitegen.reports import Record, Reports, notice
from sitegen.text import UNSEARCHED, Blocks, clause_link, method, prose

Entry = Mapping[str, Any]


def _share(count: int, total: int) -> str:
    return f"{count:,} of {total:,}"


def _counts(faults: Sequence[Entry]) -> list[Content]:
    caught = sum(bool(fault["caught_by"]) and all(fault["caught_by"]) for fault in faults)
    others = (sum(bool(fault[key]) for fault in faults) for key in ("vectors", "allclose"))
    return [len(faults), caught, *others]


def _clauses(ids: Sequence[str]) -> Content:
    return joined(" ", map(clause_link, dict.fromkeys(ids)))


def _fault(fault: Entry) -> list[Content]:
    caught, seeds = [clause for clause in fault["caught_by"] if clause], len(fault["caught_by"])
    missed = badge("failed", f"missed on {_share(seeds - len(caught), seeds)} seeds")
    named = tag("div.aside", f"Diagnosed as {fault['diagnosis']}") if fault["diagnosis"] else None
    return [
        [tag("code", fault["name"]), tag("div", fault["summary"])],
        [missed if len(caught) < seeds else None, " ", _clauses(caught), named],
        *("caught" if fault[key] else "missed" for key in ("vectors", "allclose")),
    ]


def _faults(evidence: Record) -> Blocks:
    faults, groups = evidence["faults"], defaultdict(list)
    for fault in faults:
        groups[fault["group"]].append(fault)
    yield f"""Each faulty port has one fault. The suite has caught it only if the default run fails
    it on each of {len(evidence["seeds"])} seeds. The other columns count what the exported vectors
    catch alone, and what `torch.testing.assert_close` catches."""
    rows = [[group, *_counts(members)] for group, members in groups.items()]
    total = [tag("strong", cell) for cell in ["All", *_counts(faults)]]
    yield table(["Group", "Faults", "The suite", "Vectors", "assert_close"], [*rows, total])
    yield tag("p", prose(evidence["baseline"]))
    named = [fault for fault in faults if fault["diagnosis"]]
    wrongly = sum(fault["misdiagnosed"] for fault in named)
    yield f"The failure also gave a diagnosis for {len(named)} faults, {wrongly} of them wrongly."
    head = ["Fault", "Caught by", "Vectors", "assert_close"]
    if missed := [fault for fault in faults if not all(fault["caught_by"])]:
        yield "These escaped the suite:"
        yield table(head, map(_fault, missed))
    for group, members in groups.items():
        summary = f"{group}: {len(members)} faults"
        yield tag("div", folded(summary, table(head, map(_fault, members))), **UNSEARCHED)


def _legal(evidence: Record) -> Blocks:
    ports = evidence["legal"]
    failed, alarms = (sum(bool(p[key]) for p in ports) for key in ("failed", "allclose_fails"))
    yield f"""These ports make unusual choices that the contract allows, so none may fail. The suite
    failed **{_share(failed, len(ports))}**, and `assert_close` failed {alarms}."""
    passed = badge("stale", "passed, stale") if evidence.stale else badge("passed")
    rows = (
        [
            [tag("code", port["name"]), tag("div", port["summary"])],
            f"{port['seeds']} seeds" + ", thorough" * port["thorough"],
            [badge("failed"), " ", _clauses(port["failed"])] if port["failed"] else passed,
            badge("failed", "false alarm") if port["allclose_fails"] else passed,
        ]
        for port in ports
    )
    yield folded("Each legal port", table(["Port", "Runs", "The suite", "assert_close"], rows))


def _mutants(record: Record) -> Blocks:
    targets = record["targets"]
    fates = [key for key in targets[0] if key != "name"]
    rows = ([fate, *(t[fate] for t in targets), sum(t[fate] for t in targets)] for fate in fates)
    yield table(["", *(target["name"] for target in targets), "All"], rows)
    survivors: list[list[Content]] = [
        [
            [tag("code", f"{s['file']}:{s['line']}"), tag("pre.failure", s["change"])],
            [tag("strong", s["kind"]), ": ", s["reason"]],
        ]
        for s in record["survivors"]
    ]
    if survivors:
        listed = folded(f"{len(survivors)} survivors", table(["Change", "Why"], survivors))
        yield tag("div", listed, **UNSEARCHED)
    yield record.origin()
    yield method(mutation)


def page(reports: Reports) -> Blocks:
    evidence, mutants = reports.read("evidence"), reports.read("mutation")
    yield "# How far to trust a pass"
    yield """Full coverage shows that our code ran. It does not show that the suite would notice a
    wrong kernel, or accept an unusual one that is right. `make evidence` measures both."""
    yield notice(evidence, "make evidence")
    if evidence:
        yield "## Faulty ports"
        yield from _faults(evidence)
        yield "## Legal ports"
        yield from _legal(evidence)
        yield evidence.origin()
    yield "## Mutants"
    yield "A mutant is our own source with one small mechanical change."
    yield notice(mutants, "make evidence")
    yield from _mutants(mutants) if mutants else ()
    blind_spots = reports.root / "docs/blind-spots.md"
    if blind_spots.exists():
        yield "## What the suite cannot see"
        # Its relative links start one folder further up.
        yield re.sub(r"\]\((?!\w+:|#)", "](../", blind_spots.read_text(encoding="utf-8"))
