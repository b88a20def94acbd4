"""`no_cover` is what keeps `make test` within its time, and a stray tracer would undo it unseen."""

import sys

import pytest


@pytest.mark.no_cover
def test_no_tracer_runs_in_a_test_without_coverage():
    assert "coverage" not in type(sys.gettrace()).__module__
