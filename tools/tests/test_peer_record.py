"""The form in which the peers' results are committed."""

import json
from collections import Counter

import provenance
from opconform.judging.verdicts import Result, tally
from opconform.ports.declaration import Declaration
from opconform.report.results import Report
from peer_record import packed, unpacked


def test_every_verdict_comes_back_and_no_other():
    results = [
        Result("clamp", "clamp.nan", ["fp32"], "passed"),
        Result("clamp", "clamp.range", ["fp32"], "passed"),
        Result("clamp", "clamp.sizes", ["fp32"], "passed", reason="not the largest"),
        Result("clamp", "clamp.nan", ["bf16"], "passed"),
        Result("clamp", "clamp.range", ["bf16"], "failed", 3, failure=["y"], diagnosis="flush"),
        Result("clamp", "clamp.nan", ["fp16"], "unsupported", reason="no FP16"),
        Result("cast", "cast.nan", ["fp32", "bf16"], "not_run", reason="not implemented"),
    ]
    record = packed(Report("port", Declaration("kernel", ["clamp"]), 0, "default", results))
    assert [result["status"] for result in record["results"]] == ["failed"]
    back = unpacked(json.loads(json.dumps(record)))
    assert sorted(back.results, key=repr) == sorted(results, key=repr)


def test_the_recorded_counts_agree_with_the_clauses_that_they_name():
    peers = json.loads((provenance.ROOT / "reports/recorded/peers.json").read_bytes())["peers"]
    assert peers
    for record in peers.values():
        counts = Counter(failed=len(record["results"]))
        for count in record["counts"]:
            counts[count["status"]] += count["count"]
        assert tally(unpacked(record).results) == counts
