"""A clause whose calls outgrow one file of vectors."""

import pytest

from opconform.errors import UsageError
from opconform.inputs.limits import Limits
from opconform.judging.selection import Selection
from opconform.numerics.formats import FP32
from opconform.ops import CLAUSES
from opconform.vectors import export

MOST = 2**21


@pytest.fixture(autouse=True)
def one_clause_and_small_files(monkeypatch):
    monkeypatch.setattr(export, "MOST_FILE_BYTES", MOST)
    monkeypatch.setattr(Selection, "items", lambda *_, **__: [(CLAUSES["clamp.sizes"], (FP32,))])


def test_the_largest_calls_are_left_out_and_the_users_shape_stays(tmp_path):
    selection = Selection(shapes=[("clamp", (3, 60_001))])
    (entry,) = export.export(tmp_path, selection, Limits(), big=True).entries
    assert entry.reason.endswith("of its inputs do not fit in 2 MiB")
    assert (tmp_path / entry.file).stat().st_size <= MOST
    calls = entry.read_calls(tmp_path)
    assert (calls[0].shape, calls[-1].shape) == ((1, 1), (3, 60_001))


def test_a_shape_of_the_users_that_does_not_fit_is_an_error(tmp_path):
    with pytest.raises(UsageError, match="would be over 2 MiB"):
        export.export(tmp_path, Selection(shapes=[("clamp", (9, 60_001))]), Limits(), big=True)
