"""What Windows and macOS need, with stand-ins on this system."""

import subprocess
import sys

from native import judged
from opconform.ports import processes

WITHOUT_POSIX = """
import os, select, signal, sys
import psutil  # it has its own code for each system

for name in ("resource", "fcntl", "termios", "pwd", "grp"):
    sys.modules[name] = None
for module, names in {
    os: "fork killpg setsid getuid memfd_create posix_spawn sched_getaffinity sysconf WNOHANG",
    signal: "SIGKILL SIGCHLD SIGALRM SIGPIPE SIGHUP setitimer",
    select: "poll epoll",
}.items():
    for name in names.split():
        vars(module).pop(name, None)

import numpy as np, safetensors.numpy
from opconform import assert_conforms
from opconform.cli import main

one = np.ones((1, 1), "f4")
assert_conforms("mul_inplace", (one, one), one.copy())
assert main(["vectors", "in", "--op", "threshold_u8", "--dtype", "fp32"]) == 0
os.mkdir("out")
for name in os.listdir("in"):
    if name.endswith(".safetensors"):
        given = safetensors.numpy.load_file(f"in/{name}")
        calls = {key.partition(".")[0] for key in given}
        found = {f"{n}.y": (given[f"{n}.x"] > given[f"{n}.t"]).astype("i1") for n in calls}
        safetensors.numpy.save_file(found, f"out/{name}")
assert main(["check", "in", "out"]) == 0
assert main(["run", "--port", "refops"]) == 2
main(["--help"])
"""
AS_MACOS = """
import os, sys
from opconform.ports import worker
sys.platform = "darwin"
del os.fork
worker.main()
"""


def test_all_but_running_a_port_works_without_posix(tmp_path):
    command = [sys.executable, "-c", WITHOUT_POSIX]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "usage: opconform" in done.stdout
    assert "running a port needs Linux or macOS" in done.stderr


def test_on_macos_a_port_is_started_and_restarted_without_a_fork(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "command", lambda _, *a: [sys.executable, "-c", AS_MACOS, *a])
    (tmp_path / "port.py").write_text(
        "import os\nSLOW = True\n"
        "def mul_inplace(y, x):\n    if y.shape == (0, 8): os.abort()\n    y *= x\n"
    )
    found = judged("run", "--port", tmp_path / "port.py", "--op", "mul_inplace", "--dtype", "fp32")
    assert found.named("failed") == {"empty"}
    assert "died of SIGABRT" in found.text
    assert "stateless" in found.named("passed")
