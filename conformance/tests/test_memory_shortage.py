"""Memory that runs short is nobody's failure, whichever process it is that lacks it."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from opconform.cli import main
from opconform.judging import memory, violations
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.numerics.formats import FP16
from opconform.ops import CLAUSES
from opconform.ports.port import Port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's limits")

PORT = "def threshold_u8(x, t, y):\n    y[...] = x.astype('f4') > t\n"
LIMIT = """
import psutil, resource
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + {} * 2**20,) * 2)
"""
SUITE = """
import sys
from opconform.cli import main
from opconform.cli.commands import run
from opconform.judging import memory
memory.shortage = lambda prop: ""
{}
sys.exit(main(["run", "--port", "port.py", "--op", "threshold_u8", "--dtype", "fp16", "--large"]))
"""


@pytest.fixture(autouse=True)
def port_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("port.py").write_text(PORT)


def reason_not_run(name):
    """The clause must be not run, and the run must go on."""
    with Port.open("port.py") as port:
        runner = Runner(port, Selection())
        short, after = (
            runner.verdict(CLAUSES[f"threshold_u8.{each}"], (FP16,)) for each in (name, "formula")
        )
    assert (short.status, short.cause, after.status) == ("not_run", "memory", "passed")
    return short.reason


def under_limit(mebibytes):
    command = [sys.executable, "-c", SUITE.format(LIMIT.format(mebibytes))]
    return subprocess.run(command, capture_output=True, text=True)


def test_large_is_not_run_under_a_limit_on_addresses():
    run = under_limit(1500)
    assert (run.returncode, run.stderr) == (0, "")
    assert "not run: memory ran short" in run.stdout


def test_a_run_that_cannot_map_its_memory_gives_one_line_and_exit_2():
    run = under_limit(200)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert "cannot map" in run.stderr


def test_a_port_that_cannot_map_the_memory_is_not_blamed(capsys):
    Path("port.py").write_text(LIMIT.format(200) + PORT)
    assert main(["run", "--port", "port.py"]) == 2
    assert "cannot map" in capsys.readouterr().err


def test_a_port_that_cannot_map_a_large_call_is_not_blamed(monkeypatch):
    Path("port.py").write_text(LIMIT.format(700) + PORT)
    # This stands in for a large call, whose slots are as large and full as well.
    with Port.open("port.py") as port:
        runner, reserve = Runner(port, Selection()), port.arena.reserve
        with monkeypatch.context() as patch:
            patch.setattr(port.arena, "reserve", lambda nbytes: reserve(2**28))
            result = runner.verdict(CLAUSES["threshold_u8.formula"], (FP16,))
        assert (result.status, result.cause) == ("not_run", "memory")
        assert "the port's process cannot map" in result.reason
        assert runner.verdict(CLAUSES["threshold_u8.formula"], (FP16,)).status == "passed"


def test_shared_memory_that_is_full_is_found_before_it_is_touched(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "posix_fallocate", full)
    assert "No space left" in reason_not_run("many_elements")


def test_the_oracle_running_short_is_not_the_ports_fault(monkeypatch):
    def judge(call, outputs, real=violations.judge):
        if call.elements > 10**5:
            raise MemoryError
        return real(call, outputs)

    monkeypatch.setattr(violations, "judge", judge)
    assert reason_not_run("many_elements").startswith("memory ran short in the suite")


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current")),
        ("4:memory:/unseen", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes")),
    ],
    ids=["version 2", "version 1"],
)
def test_a_limit_on_an_enclosing_cgroup_counts(monkeypatch, line, folder, names):
    Path("own").write_text(f"3:cpu:/\n{line}\n")
    Path(folder).mkdir()
    for name, size in zip(names, (2**28, 2**28), strict=True):
        Path(folder, name).write_text(f"{size}\n")
    Path(folder, "memory.stat").write_text(f"inactive_file {2**24}\ntotal_inactive_file {2**24}\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(memory, "_CGROUPS", Path())
    assert reason_not_run("float_indices").endswith("and 0.0156 GiB is free")


def test_a_failure_stands_if_memory_runs_short_while_alignment_is_ruled_out(monkeypatch):
    Path("port.py").write_text(PORT + "    y += 1\n")
    call = Port.call

    def short_for_alignment(port, made):
        if made.layout.offsets:
            raise MemoryError
        return call(port, made)

    monkeypatch.setattr(Port, "call", short_for_alignment)
    with Port.open("port.py") as port:
        result = Runner(port, Selection()).verdict(CLAUSES["threshold_u8.in_bounds"], (FP16,))
    assert result.status == "failed"
