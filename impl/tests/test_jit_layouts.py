"""Where Python's objects are laid out otherwise, compiled code does not read them."""

import sys

import numpy as np
import pytest

from refops import Tensor, jit
from refops.jit import layouts, native, pool, shortcut
from refops.shortcut import DECLINED

FIELDS = "TYPE VALUE LENGTH ITEMS ARRAY DATA RANK SHAPE DTYPE FLAGS DTYPE_CODE ITEM_SIZE"


def test_this_python_has_the_layouts():
    assert layouts.verified()


@pytest.mark.parametrize("name", FIELDS.split())
def test_a_field_that_is_elsewhere_is_noticed(monkeypatch, name):
    monkeypatch.setattr(native, name, getattr(native, name) + 1)
    assert not layouts.verified.__wrapped__()


@pytest.mark.parametrize(("name", "flags"), [("READABLE", 0x001), ("WRITABLE", 0x101)])
def test_other_flags_are_noticed(monkeypatch, name, flags):
    monkeypatch.setattr(native, name, flags)
    assert not layouts.verified.__wrapped__()


def test_another_interpreter_is_not_read_at_all(monkeypatch):
    monkeypatch.setattr(sys.implementation, "name", "pypy")
    monkeypatch.delattr(layouts, "_word")
    assert not layouts.verified.__wrapped__()


@pytest.mark.parametrize("rows", [2, 1 << 15])
def test_calls_are_right_with_no_object_read(monkeypatch, rows):
    monkeypatch.setattr(layouts, "verified", lambda: False)
    monkeypatch.delattr(pool, "_leader")
    x, y = np.full((rows, 4), 3, np.float32), np.zeros((rows, 4), np.float32)
    assert shortcut.Shortcut().attempt((Tensor(y), 0.0, 1.0)) == DECLINED
    jit.rms_norm_forward(x, np.arange(4, dtype=np.float32), 7.0, y)
    assert (y == [0, 0.75, 1.5, 2.25]).all()
