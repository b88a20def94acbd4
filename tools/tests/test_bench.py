import json
import os
import pkgutil
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import ml_dtypes
import numba
import numpy as np
import pytest

from bench import __main__ as cli
from bench import check, probes, race, summary
from bench.cells import DTYPES, Cell
from bench.contenders import PEERS, numpy_out
from bench.worker import Failed, Worker
from opconform.cli.bench import shapes
from opconform.ops import OPS
from provenance import ROOT

SMALL = {
    "rms_norm_strided": [(3, 10), (3, 10, 2)],
    "rope": [(3, 2, 16, 5, 8), (3, 2, 16, 5, 4)],
    "linear": [(3, 10, 7)],
    "attention": [(4, 1, 16, 2, 9), (4, 3, 16, 2, 9), (4, 5, 16, 2, 5)],
}


def small(op, dtype):
    return [Cell(op, dtype, shape) for shape in SMALL.get(op, [(5, 37)])]


def computed(cell, function):
    arguments = cell.arguments()
    function(*arguments.values())
    return arguments


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_check_admits_a_peer_and_refuses_a_call_that_did_nothing(op, dtype):
    cell, (function,) = small(op, dtype)[-1], numpy_out.functions(op).values()
    wanted = check.expected(cell)
    check.verify(cell, computed(cell, function).get, wanted)
    with pytest.raises(check.WrongResult):
        check.verify(cell, cell.arguments().get, wanted)


@pytest.mark.parametrize("dtype", DTYPES)
def test_check_refuses_a_wrong_formula(dtype):
    cell = Cell("div_inplace", dtype, (5, 37))
    with pytest.raises(check.WrongResult, match="y holds"):
        check.verify(cell, computed(cell, numpy_out.mul_inplace).get, check.expected(cell))


@pytest.mark.parametrize(
    ("op", "change"),
    [
        ("attention", {"causal": False}),
        ("rope", {"interleaved": False}),
        ("quantize_fp8", {"scale": 1 / 64}),
    ],
)
def test_check_refuses_another_variant(op, change):
    cell = small(op, "bf16")[-1]
    arguments = cell.arguments() | change
    check.reference()[op](*arguments.values())
    with pytest.raises(check.WrongResult, match="y holds"):
        check.verify(cell, arguments.get, check.expected(cell))


def test_check_sees_the_last_element_and_the_dtype():
    cell = Cell("cast", "fp16", (1024, 1024))
    y, wanted = computed(cell, numpy_out.cast)["dst"], check.expected(cell)
    with pytest.raises(check.WrongResult, match="float64"):
        check.verify(cell, lambda _: y.astype(np.float64), wanted)
    y[-1, -1] = 0
    with pytest.raises(check.WrongResult, match="holds 0"):
        check.verify(cell, lambda _: y, wanted)


UPDATED = {op.name: arg.name for op in OPS.values() for arg in op.outputs if arg.role == "inout"}


@pytest.mark.parametrize("op", UPDATED)
@pytest.mark.parametrize("rows", [1, 1001])
def test_repeats_stay_finite_and_normal(op, rows):
    cell = Cell(op, "fp16", (rows, 8))
    arguments = cell.arguments(steady=cell.drifts)
    for _ in range(5000 if rows == 1 else 1000):
        getattr(numpy_out, op)(*arguments.values())
    values = np.abs(arguments[UPDATED[op]])
    assert np.isfinite(values).all()
    assert (values[values != 0] >= ml_dtypes.finfo(values.dtype).tiny).all()


def test_traffic_counts_each_direction_once():
    assert Cell("mul_inplace", "fp16", (10, 8)).traffic == 3 * 160
    assert Cell("threshold_u8", "fp32", (10, 8)).traffic == 320 + 80
    assert Cell("rms_norm_backward", "fp32", (10, 8)).traffic == 3 * 320 + 3 * 32
    assert Cell("rope", "fp16", (3, 2, 8, 1000, 4)).traffic == 2 * 96 + 2 * 48 + 24
    assert Cell("attention", "fp16", (4, 1, 8, 2, 10)).traffic == 2 * 64 + 2 * 320


@pytest.mark.parametrize("op", OPS.values(), ids=str)
def test_named_shapes_and_those_of_the_probes_fit_their_op(op):
    assert shapes.chosen(op, shapes.named(op)) == list(shapes.named(op).values())
    for size in (1, 16), (8192, 4096):
        assert shapes.chosen(op, [probes.holding(op.name, "bf16", *size).shape])


def test_a_worker_is_stopped_between_calls_and_survives_a_crash():
    with Worker() as worker:
        pid = worker.call(os.getpid)
        assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
        with pytest.raises(Failed, match="ValueError"):
            worker.call(int, "text")
        with pytest.raises(Failed, match="code 3"):
            worker.call(exec, "import os; os._exit(3)")
        pid = worker.call(os.getpid)
    assert not Path(f"/proc/{pid}").exists()


def test_peak_rise_sees_a_temporary_inside_numba():
    total = numba.njit(lambda size: np.ones(size).sum())
    total(1)
    assert probes.peak_rise(partial(total, 2**23)) >= 0.9 * 2**26
    assert probes.peak_rise(partial(total, 1)) < 2**22


def timed(op, shape, ours, copy, dtype="fp32", **peers):
    times = {"refops": ours, "copy": copy, **peers}
    times = {name: {"seconds": t} if t else {"reason": "no kernel"} for name, t in times.items()}
    return race.entry(Cell(op, dtype, shape), times)


def test_summary_takes_the_best_peer_and_reports_misses():
    cells = [
        timed("clamp", (8192, 4096), 2, 1, numpy=9, torch=1, jax=None),
        timed("rms_norm_forward", (1, 4096), 1, 0.1, numpy=32),
        timed("cast", (1, 4096), 1, 0.1, jax=None),
    ]
    targets = summary.summarise(cells, {}, "cpu", 2)
    found = {target["name"]: (target["value"], target["met"]) for target in targets}
    assert found["Basic ops, geometric mean"] == (pytest.approx(4), True)
    assert found["RMSNorm ops, geometric mean"] == (pytest.approx(32), True)
    assert found["Basic ops, worst cell"] == found["Basic ops, worst large cell"] == (0.5, False)
    assert found["Extra memory"] == (None, None)
    assert targets[2]["where"] == "clamp fp32 large"


def test_each_group_has_its_own_targets():
    cells = [
        timed("clamp", (1, 4096), 1, 1, torch=100),
        timed("clamp", (128, 4096), 1, 1, torch=1.5),
        timed("softmax", (1, 4096), 1, 1, torch=0.9),
        timed("softmax", (128, 4096), 1, 1, torch=3),
        timed("linear", (4, 64, 64), 1, 1, "bf16", torch=2),
        timed("linear", (1, 64, 64), 1, 1, torch=1),
        timed("attention", (32, 1, 8, 8, 64), 1, 1, "fp16", torch=8),
        timed("attention", (1, 64, 8, 1, 64), 1, 1, "fp16", torch=0.7, jax=1 / 256),
    ]
    targets = summary.summarise(cells, {}, "cpu", 2, unheld=["jax"])
    found = {target["name"]: (target["value"], target["met"]) for target in targets}
    for name, (value, met) in {
        "Basic ops, worst cell": (1.5, True),
        "Basic ops without one row, geometric mean": (1.5, False),
        "Row ops without one row, geometric mean": (3, True),
        "Row ops, worst cell": (0.9, False),
        "Products, geometric mean": (0.5, False),
        "Products, worst cell": (1 / 256, False),
        "Products, worst cell, held peers only": (0.7, True),
        "Products, 16-bit decoding, geometric mean": (4, True),
    }.items():
        assert found[name] == (pytest.approx(value), met)


@pytest.mark.parametrize("peer", sorted(set(PEERS["cpu"]) - {"numpy", "torch.compile"}))
def test_a_peer_computes_every_op(peer):
    pytest.importorskip(peer)
    with race.start(peer) as worker:
        for op in OPS:
            for cell in small(op, "fp32"):
                found = worker.call(race.prepare, peer, cell, check.expected(cell))
                assert not found["ways_that_failed"], cell
            cell = small(op, "bf16")[-1]
            assert worker.call(race.prepare, peer, cell, check.expected(cell))["way"]


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="needs AVX2")
def test_numba_and_numpy_are_held_to_avx2():
    with race.start("refops", "avx2") as worker:
        features = worker.call(pkgutil.resolve_name, "refops.jit.formats:TARGET")[2]
        numpy = worker.call(pkgutil.resolve_name, "numpy._core._multiarray_umath:__cpu_features__")
    assert "+avx2" in features
    assert "avx512" not in features
    assert (numpy["X86_V3"], numpy["X86_V4"]) == (True, False)


def test_a_run_writes_its_report(tmp_path, capsys):
    output = tmp_path / "bench.json"
    selection = ["--op", "clamp", "--dtype", "fp32", "--shape", "3x50", "--peer", "numpy"]
    assert cli.main([*selection, "--no-probes", "--output", str(output)]) == 0
    report = json.loads(output.read_text())
    (cell,) = report["cells"]
    assert cell["speedup"] == cell["times"]["numpy"]["seconds"] / cell["times"]["refops"]["seconds"]
    assert (report["format_version"], report["complete"]) == (1, False)
    assert "clamp fp32 3x50" in capsys.readouterr().out


def test_no_gpu_means_no_figure(tmp_path):
    command = [sys.executable, "-m", "bench", "--device", "cuda", "--output", tmp_path / "b.json"]
    path = os.pathsep.join(str(ROOT / folder) for folder in ("tools", "impl", "conformance"))
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": path}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 2
    assert re.fullmatch("GPU benchmark not run: .*(CUDA|cupy).*\n", run.stderr)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shape", ["0x4", "4", "huge", "2x3x4", "prefill"])
def test_a_bad_shape_is_refused(shape):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["--op", "clamp", "--shape", shape])
