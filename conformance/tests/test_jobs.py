"""`opconform run --jobs`: the verdicts of a serial run, and no process left behind."""

import json
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

from opconform.cli import main
from opconform.judging.schedule import Schedule
from opconform.judging.selection import Selection
from opconform.judging.verdicts import Result

PORT = """
import atexit, fcntl, os, time
SLOW = True
{header}
def mul_inplace(y, x):
    open(f"called.{{os.getppid()}}", "w").close()
{body}
    y[...] = y.astype("f4") * x.astype("f4")
"""
RUN = ["run", "--port", "port.py", "--op", "mul_inplace", "--dtype", "fp32", "--json", "out.json"]
COMMAND = [sys.executable, "-m", "opconform", *RUN]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(body="pass", header=""):
    Path("port.py").write_text(PORT.format(header=header, body=textwrap.indent(body, "    ")))


def run(*options):
    return subprocess.run([*COMMAND, *options], capture_output=True, text=True)


def document():
    found = json.loads(Path("out.json").read_text())
    return found | {"seconds": 0, "results": [r | {"seconds": 0} for r in found["results"]]}


def callers():
    return len(list(Path().glob("called.*")))


def test_the_report_is_that_of_one_job():
    write("if y.size == 0: os._exit(3)")
    one, expected = run("--jobs", "1"), document()
    assert callers() == 1
    two = run("--jobs", "2")
    assert (two.returncode, two.stderr, document()) == (1, "", expected)
    assert two.stdout.splitlines()[:-1] == one.stdout.splitlines()[:-1]
    assert "exit(3)" in two.stdout


def test_one_op_in_one_dtype_is_shared_and_each_port_exits_in_its_own_way():
    wait = "while len(glob.glob('loaded.*')) < 2: time.sleep(0.05)"
    mark = "open(f'{}.{{os.getpid()}}', 'w').close()"
    header = f"import glob\n{mark.format('loaded')}\natexit.register(lambda: {mark.format('left')})"
    write(wait, header)
    assert run("--jobs", "2").returncode == 0
    assert (callers(), len(list(Path().glob("left.*")))) == (2, 2)


def test_jobs_start_without_a_fork_and_know_the_users_ops():
    write()
    Path("spec.py").write_text(
        "from opconform.spec import MATRIX, Arg, Op\n"
        "args = [Arg('y', 'inout', 'y', MATRIX), Arg('x', 'in', 'x', MATRIX)]\n"
        "op = Op('times', lambda y, x: y * x, args)\n"
    )
    with Path("port.py").open("a") as port:
        port.write("times = mul_inplace\n")
    script = "import os, sys; del os.fork; sys.platform = 'darwin'; sys.exit(main())"
    command = [sys.executable, "-c", f"from opconform.cli import main, jobs; {script}"]
    command += [word for word in RUN if word not in ("--op", "mul_inplace")]
    done = subprocess.run([*command, "-j2", "--spec", "spec.py", "--op", "times"])
    assert done.returncode == 0
    assert {result["op"] for result in document()["results"]} == {"times"}


def test_a_port_that_takes_a_lock_is_judged_by_one_job():
    lock = "held = open('lock', 'w')\ntry: fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
    lock += "except OSError: open('refused', 'w'); raise"
    write("while not os.path.exists('refused'): time.sleep(0.05)", lock)
    done = run("--jobs", "2")
    assert (done.returncode, callers()) == (0, 1)
    assert "BlockingIOError" in done.stderr and "--jobs 1" in done.stderr


@pytest.mark.parametrize(
    ("victim", "number", "code"),
    [("suite", signal.SIGINT, 130), ("suite", signal.SIGKILL, -9), ("job", signal.SIGKILL, 2)],
)
def test_no_process_is_left(victim, number, code):
    write("time.sleep(600)")
    with subprocess.Popen(
        [*COMMAND, "--jobs", "2", "--timeout", "600"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as started:
        while callers() < 2 and started.poll() is None:
            time.sleep(0.05)
        suite = psutil.Process(started.pid)
        family = suite.children(recursive=True)
        (suite if victim == "suite" else suite.children()[0]).send_signal(number)
        said = started.communicate(timeout=60)[1]
    assert (started.returncode, len(family), Path("out.json").exists()) == (code, 6, False)
    assert "Traceback" not in said and ("died of SIGKILL" in said) == (victim == "job")
    deadline = time.monotonic() + 30
    while any(map(alive, family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(alive, family))


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("count", ["0", "-1", "many"])
def test_a_bad_count_is_refused(count, capsys):
    with pytest.raises(SystemExit):
        main([*RUN, "--jobs", count])
    assert "invalid positive integer" in capsys.readouterr().err


def played(items, jobs, kind=None):
    """The verdicts, and what ran together, when every clause takes as long."""
    schedule, told, rounds = Schedule(items), [], []
    while not schedule.done:
        rounds.append({j: items[i] for j in range(jobs) if (i := schedule.assign(j)) is not None})
        for job, (clause, dtypes) in reversed(rounds[-1].items()):
            status, names = "failed" if kind else "passed", [fmt.name for fmt in dtypes]
            told += schedule.finish(
                job, Result(clause.op.name, clause.id, names, status, kind=kind)
            )
    return told, rounds


@pytest.mark.parametrize("jobs", [1, 2, 16])
def test_the_schedule_keeps_the_order_and_runs_large_clauses_one_by_one(jobs):
    items = Selection(["mul_inplace", "clamp"], large=True).items()
    told, rounds = played(items, jobs)
    assert [(r.clause, r.dtypes) for r in told] == [(c.id, [f.name for f in d]) for c, d in items]
    assert max(map(len, rounds)) == jobs
    assert max(sum(c.tier == "large" for c, _ in each.values()) for each in rounds) == 1
    on_state = {job for each in rounds for job, (c, _) in each.items() if c.id == "clamp.stateless"}
    assert len(on_state) == 1


def test_an_op_is_given_up_at_the_same_clause_whoever_saw_it_hang():
    items = Selection(["clamp"]).items()
    told = played(items, 4, "hang")[0]
    assert told == played(items, 1, "hang")[0]
    assert [result.cause for result in told] == [None] * 2 + ["hung"] * (len(items) - 2)
