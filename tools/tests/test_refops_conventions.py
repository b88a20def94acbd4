"""Each back end's RMSNorm options, judged by the conventions of the same names."""

import pytest

import sharing
from measure.conventions import OPS, OPTIONS, with_options
from opconform.judging.selection import Selection
from opconform.judging.verdicts import tally
from opconform.ports.port import Port
from refops import jit, scalar
from refops.cuda import emulated


@pytest.mark.parametrize("names", [OPTIONS[:1], OPTIONS[1:], OPTIONS], ids="+".join)
@pytest.mark.parametrize("op", OPS)
@pytest.mark.no_cover
def test_every_clause_passes(op, names):
    ports = [Port.in_process(with_options(m, names), m.__name__) for m in (scalar, jit, emulated)]
    runners = [sharing.SharingRunner(port, Selection([op], ["bf16"])) for port in ports]
    results = [result for _, result in sharing.verdicts(runners, runners[0].items)]
    for port in ports:
        port.close()
    assert not [result for result in results if result.status == "failed"]
    assert tally(results)["passed"] > len(results) * 0.7
    assert all(result.conventions == list(names) for result in results)
