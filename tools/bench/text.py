"""The report as plain lines."""

from collections.abc import Iterable, Iterator

from bench.summary import Entry, label


def heading(contenders: Iterable[str]) -> str:
    names = "".join(f"{name:>14}" for name in contenders)
    return f"{'µs a call':<36}{names}  speedup  ceiling"


def row(cell: Entry) -> str:
    times = "".join(
        f"{time['seconds'] * 1e6:14.1f}"
        if "seconds" in time
        else f"{'-' if 'reason' in time else 'checked':>14}"
        for time in cell["times"].values()
    )
    speedup = f"{cell['speedup']:.2f}×" if cell["speedup"] else ""
    share = f"{cell['ceiling_share']:.0%}" if cell["ceiling_share"] else ""
    return f"{label(cell):<36}{times}{speedup:>9}{share:>9}"


def gaps(cells: Iterable[Entry]) -> Iterator[str]:
    for cell in cells:
        for name, time in cell["times"].items():
            if "reason" in time:
                yield f"No time for {name} in {label(cell)}: {time['reason']}"


def closing(report: Entry) -> Iterator[str]:
    for op, probe in report["probes"].items():
        yield f"{op:<22}" + "  ".join(f"{key} {value:<9.3g}" for key, value in probe.items())
    losses = [cell for cell in report["cells"] if cell["speedup"] and cell["speedup"] < 1]
    yield f"\nLosses: {len(losses)} of {len(report['cells'])} cells"
    for cell in sorted(losses, key=lambda cell: cell["speedup"]):
        yield f"  {label(cell):<36}{cell['speedup']:.2f}× {cell['best_peer']}"
    for peer, why in report["unheld"].items():
        yield f"Not held to {report['isa']}: {peer}, since {why}"
    width = max(len(target["name"]) for target in report["summary"])
    yield "\nTargets" + ("" if report["complete"] else ", over this selection only")
    for target in report["summary"]:
        verdict = {True: "met", False: "MISSED", None: "not run"}[target["met"]]
        value = "-" if target["value"] is None else f"{target['value']:.2f}"
        goal = f"{target['relation']} {target['target']:g} {target['unit']}"
        name, where = target["name"], target["where"] or ""
        yield f"  {verdict:<8}{name:<{width}}{value:>8}  {goal:<30}{where}"
