"""A report as it is committed: failures in full, and counts of the other results.

A count names the clauses that it stands for, so that a clause added later never shows as passed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from itertools import product
from typing import Any

import msgspec

from opconform.judging.verdicts import Result
from opconform.report.results import Report
from opconform.spec import label


def packed(report: Report) -> dict[str, Any]:
    failures, alike = [], defaultdict(list)
    for result in report.results:
        if result.status == "failed":
            bare = replace(result, seconds=0.0, limits={})  # the declaration has the limits
            failures.append({key: value for key, value in asdict(bare).items() if value})
        else:
            alike[result.status, result.reason].append(result)
    counts = [
        {"status": status, "reason": reason, "count": len(results), "clauses": _names(results)}
        for (status, reason), results in alike.items()
    ]
    return asdict(replace(report, results=[])) | {"results": failures, "counts": counts}


def _names(results: Iterable[Result]) -> dict[str, str]:
    """Such as `{"clamp fp32 bf16": "formula nan"}`, for two clauses in two dtypes."""
    dtypes_of, clauses_of = defaultdict(list), defaultdict(list)
    for result in results:
        dtypes_of[result.clause].append(label(result.dtypes))
    for clause, dtypes in dtypes_of.items():
        op, _, name = clause.partition(".")
        clauses_of[" ".join([op, *dtypes])].append(name)
    return {key: " ".join(names) for key, names in clauses_of.items()}


def _counted(count: Mapping[str, Any]) -> Iterator[Result]:
    for key, names in count["clauses"].items():
        op, *labels = key.split()
        for name, dtypes in product(names.split(), labels):
            status, reason = count["status"], count["reason"]
            yield Result(op, f"{op}.{name}", dtypes.split("-"), status, reason=reason)


def unpacked(record: Mapping[str, Any]) -> Report:
    report = msgspec.convert(record, Report)
    counted = [result for count in record.get("counts", []) for result in _counted(count)]
    return replace(report, results=report.results + counted)
