"""The two plots. They are drawn on white, and the site's style sheet inverts them in the dark."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from catalogue import FAULTS, LEGAL
from opconform.inputs.draw import known_call
from opconform.judging.oracle import compare
from opconform.numerics.bounds import Rules
from opconform.numerics.formats import FP32, Array
from opconform.ops import OPS

OP = OPS["rms_norm_forward"]
WIDTHS = [4**power for power in range(1, 10)]
LEGAL_SHOWN = {
    "sequential_sum": "sequential sum",
    "pairwise_sum": "pairwise sum",
    "errors_in_one_direction": "largest first, rsqrt 2 ulps high",
}
FAULTS_SHOWN = {"divisor_d_minus_1": "divides by D − 1", "rsqrt_of_19_bits": "19-bit rsqrt"}
BOUND = "our bound"
FIXED_TOLERANCE = 1e-5 + 1.3e-6
"""The atol and rtol of torch.testing.assert_close for FP32, at a result of 1."""
BLUES, REDS = ("#0b5cad", "#0e8a8a", "#5f6fd6"), ("#c1121f", "#d96b00")

matplotlib.rcParams.update(
    {
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 10,
        "font.size": 9,
        "legend.frameon": False,
        "svg.hashsalt": "opconform",
    }
)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()


def _kernels() -> dict[str, Callable[..., None]]:
    ports = {f"legal: {LEGAL_SHOWN[p.name]}": p.build() for p in LEGAL if p.name in LEGAL_SHOWN}
    faults = {fault.name: fault for fault in FAULTS}
    for name, title in FAULTS_SHOWN.items():
        ports[f"faulty: {title}"] = faults[f"{OP.name}.{name}"].build()
    return {title: port.rms_norm_forward for title, port in ports.items()}


def errors(summable: bool) -> dict[str, list[float]]:
    """At each width, the bound and each port's greatest error, relative to the real result."""
    rng, kernels = np.random.default_rng(0), _kernels()
    curves: dict[str, list[float]] = {name: [] for name in (BOUND, *kernels)}
    for width in WIDTHS:
        shape = (min(64, WIDTHS[-1] // width), width)
        x = rng.integers(1, 8, shape) if summable else rng.standard_normal(shape)
        given = {"x": x, "gamma": rng.uniform(0.5, 2, width), "eps": 0}
        call = replace(known_call(OP, (FP32,), given), rules=Rules(exact_sums=summable))
        y: Array = np.zeros(shape, np.float32)
        value, bound = np.empty(shape), np.empty(shape)
        for _, block in compare(call, {"y": y}):
            value[block.index], bound[block.index] = block.value, block.error
        curves[BOUND].append(float(np.max(bound / np.abs(value))))
        for name, kernel in kernels.items():
            kernel(call["x"], call["gamma"], call["eps"], y)
            curves[name].append(float(np.max(np.abs(y / value - 1))))
    return curves


def bounds() -> str:
    figure = Figure(figsize=(7.4, 4.4))
    figure.subplots_adjust(left=0.09, right=0.98, top=0.93, bottom=0.29, wspace=0.08)
    panels = figure.subplots(1, 2, sharey=True)
    titles = {False: "Random normal rows", True: "Exactly summable rows"}
    for axes, (summable, title) in zip(panels, titles.items(), strict=True):
        curves = errors(summable)
        axes.fill_between(WIDTHS, 1e-8, curves[BOUND], color="#d9dee5")
        axes.plot(WIDTHS, curves.pop(BOUND), color="black", linewidth=2, label=BOUND)
        axes.axhline(FIXED_TOLERANCE, color="#555", linestyle=":", label="assert_close at |y| = 1")
        styles = zip(curves.items(), ["o-", "s-", "^-", "x--", "+--"], BLUES + REDS, strict=True)
        for (name, curve), style, colour in styles:
            axes.plot(WIDTHS, curve, style, color=colour, linewidth=1, markersize=4, label=name)
        axes.set(title=title, xlabel="row width D", xscale="log", yscale="log", ylim=(3e-8, 0.3))
        axes.set_xticks(WIDTHS[1::2], [f"{width:,}" for width in WIDTHS[1::2]])
        axes.minorticks_off()
    powers = range(-7, 0, 2)
    panels[0].set_yticks([10.0**n for n in powers], [f"1e{n}" for n in powers])
    panels[0].set_ylabel("relative error of rms_norm_forward, FP32")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="lower center", ncols=3)
    return _svg(figure)


def speedups(cells: Sequence[Mapping[str, Any]]) -> str:
    """A mark for each cell, on its op's line."""
    ops, shapes = (list(dict.fromkeys(cell[key] for cell in cells)) for key in ("op", "shape_name"))
    height = 1.5 + 0.34 * len(ops)
    figure = Figure(figsize=(7.4, height))
    figure.subplots_adjust(left=0.21, right=0.98, top=1 - 0.6 / height, bottom=0.6 / height)
    axes = figure.subplots()
    for place, shape in enumerate(shapes):
        chosen = [cell for cell in cells if cell["shape_name"] == shape]
        heights = [ops.index(c["op"]) + 0.6 * ((place + 0.5) / len(shapes) - 0.5) for c in chosen]
        marker = "os^DvPX<>*hp"[place % 12]
        axes.plot([c["speedup"] for c in chosen], heights, marker, markersize=4, label=shape)
    axes.set(xscale="log", xlabel="speed over the best peer's; left of the line is a loss")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(ops)), ops)
    axes.set_ylim(len(ops) - 0.5, -0.5)
    low, high = axes.get_xlim()
    ticks = [2.0**n for n in range(-10, 11) if low <= 2.0**n <= high]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.minorticks_off()
    axes.grid(color="#e3e3e3")
    figure.legend(loc="upper center", ncols=7, handletextpad=0, columnspacing=1)
    return _svg(figure)
