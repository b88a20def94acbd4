"""One fault fails its own clause and no other."""

from types import SimpleNamespace

import numpy as np
import pytest

from opconform.judging import waivers
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.ports.port import Port

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def not_passed(kernel, dtype, waived=()):
    op = kernel.__name__
    with Port.in_process(SimpleNamespace(SLOW=True, **{op: kernel})) as port:
        runner = Runner(port, Selection([op], [dtype]), waived)
        results = [runner.verdict(*item) for item in runner.items]
    return {
        result.clause.partition(".")[2]: result.status
        for result in results
        if result.status != "passed" and result.cause != "declared"
    }


def test_a_kernel_that_needs_16_byte_alignment_fails_only_alignment():
    def broadcast_mul(x, v, y):
        if any(array.size and array.ctypes.data % 16 for array in (x, v, y)):
            raise RuntimeError("misaligned address")
        y[...] = x * v

    assert not_passed(broadcast_mul, "fp32") == {"alignment": "failed"}


def test_a_clamp_with_its_bounds_in_the_wrong_order_fails_only_crossed_bounds():
    def clamp(y, lo, hi):
        lo, hi = np.float32(lo), np.float32(hi)
        lowered = np.where(y > hi, hi, y)
        y[...] = np.where(lowered < lo, lo, lowered)

    assert not_passed(clamp, "fp32") == {"crossed_bounds": "failed"}


@pytest.mark.parametrize(
    ("subnormal", "failed"),
    [
        (lambda size: 0 * size, {}),
        (lambda size: np.floor(size * 2**24 + 0.5) / 2**24, {"subnormal_rounding": "failed"}),
    ],
    ids=["flushed", "ties away"],
)
def test_waiving_subnormals_excuses_a_flush_and_no_wrong_rounding(tmp_path, subnormal, failed):
    def mul_inplace(y, x):
        product = y.astype(float) * x.astype(float)
        size = np.abs(product)
        y[...] = np.where(size < 2**-14, np.copysign(subnormal(size), product), product)

    (tmp_path / "waivers.txt").write_text("*.subnormals: the hardware flushes\n")
    waived = waivers.read(tmp_path / "waivers.txt")
    assert not_passed(mul_inplace, "fp16", waived) == {"subnormals": "xfailed", **failed}
