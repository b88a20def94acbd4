"""Judges the same kernels with `verify`, with `assert_close` and with KernelBench's tolerances."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import provenance
from opconform import NotJudged, files, verify
from transformer_kernels import LAYERS, Layer

SOURCES = [
    *(f"conformance/opconform/{name}" for name in ("numerics", "api/tracing", "api/verifying")),
    "conformance/tests/transformer_kernels.py",
    "tools/evidence/verified.py",
]
TRIALS = 5
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 1e-2}
"""KernelBench's, both absolute and relative."""
METHOD = (
    f"Each kernel is judged in FP32, FP16 and BF16. The other two methods compare it with the"
    f" reference's own result on {TRIALS} draws: `assert_close` with its default tolerances on"
    " `torch.randn`, and KernelBench's `allclose` to 1e-4, or 1e-2 in 16 bits, on `torch.rand`."
)


def _fails_verify(kernel: Callable[..., Any], reference: Any, args: list[Any]) -> bool | None:
    """None if it gives no verdict."""
    try:
        verify(kernel, reference, *args)
    except NotJudged:
        return None
    except AssertionError:
        return True
    return False


@torch.no_grad()
def _fails_tolerance(
    kernel: Callable[..., Any], reference: Any, draw: Callable[[], list[Any]], tolerance: Any
) -> bool:
    torch.manual_seed(0)
    try:
        for args in (draw() for _ in range(TRIALS)):
            found, right = (tree_leaves(function(*args)) for function in (kernel, reference))
            torch.testing.assert_close(found, right, rtol=tolerance, atol=tolerance)
    except AssertionError:
        return True
    return False


def rows(layer: Layer) -> list[dict[str, Any]]:
    """For each kernel and dtype, whether each method fails it."""
    found = []
    for dtype, tolerance in TOLERANCES.items():
        reference, draw = layer.reference(dtype), partial(layer.arguments, dtype)
        example = draw()
        for right, kernels in ((True, layer.right), (False, layer.wrong)):
            for name, kernel in kernels.items():
                pair = partial(kernel, reference), reference
                verdicts = {
                    "verify": _fails_verify(*pair, example),
                    "assert_close": _fails_tolerance(*pair, draw, None),
                    "kernelbench": _fails_tolerance(*pair, partial(draw, torch.rand), tolerance),
                }
                what = {"layer": layer.name, "kernel": name, "right": right}
                found.append(what | {"dtype": str(dtype).removeprefix("torch.")} | verdicts)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(prog="evidence.verified", description=__doc__)
    parser.add_argument("--output", type=Path, default=provenance.ROOT / "reports/verify.json")
    output = parser.parse_args().output
    stamp = provenance.stamp(SOURCES, ["torch", "transformers"])
    torch.set_num_threads(1)
    kernels = [row for layer in LAYERS for row in rows(layer)]
    files.write_json(output, {"format_version": 1, **stamp, "baseline": METHOD, "kernels": kernels})
    for row in (row for row in kernels if row["verify"] is not (not row["right"])):
        verdict = {None: "no verdict", True: "false alarm", False: "missed"}[row["verify"]]
        print(f"{row['layer']}, {row['kernel']} [{row['dtype']}]: {verdict}")
    return int(any(row["right"] and row["verify"] is not False for row in kernels))


if __name__ == "__main__":
    sys.exit(main())
