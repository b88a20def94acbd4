"""`opconform verify`, on files in KernelBench's layout."""

import sys

import pytest

from opconform.cli import main
from opconform.cli.commands import verify as command
from opconform.errors import UsageError
from opconform.report.results import Report

pytest.importorskip("torch")

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.dropout = torch.nn.Linear(width, 4), torch.nn.Dropout()

    def forward(self, x):
        return self.dropout(self.linear(x)).softmax(-1)

batch_size, width = 2**30, 16
shape = (batch_size, width)

def get_inputs():
    return [torch.rand(shape)]

def get_init_inputs():
    return [width]
"""
SOLUTION = """
import ctypes, time, torch

class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fc = torch.nn.Linear(width, 4)

    def forward(self, x):
        {}
        return (self.fc(x) - self.fc(x).amax(-1, True)).softmax(-1)
"""
SMALL = "--set", "batch_size=3", "--eval", "--device", "cpu"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(*words, line="pass", solution=SOLUTION):
        (tmp_path / "problem.py").write_text(PROBLEM)
        (tmp_path / "solution.py").write_text(solution.format(line))
        code = main(["verify", "problem.py", "solution.py", "--json", "results.json", *words])
        return code, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def in_process(monkeypatch):
    """It saves starting PyTorch again."""
    from opconform.cli.verifying.worker import outcome

    def supervised(job, timeout):
        if isinstance(found := outcome(job, lambda message: None), str):
            raise UsageError(found)
        return found, "cpu"

    monkeypatch.setattr(command, "supervised", supervised)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def test_a_right_kernel_passes_in_a_worker(run, tmp_path):
    code, text = run(*SMALL, "--axes", "x=rows,_", "--sizes", "rows=1,5", line="print('noise')")
    report = Report.read(tmp_path / "results.json")
    assert (code, "noise" in text) == (0, False)
    assert {result.status for result in report.results} == {"passed"}
    assert {"Model.example", "Model.sizes"} < {result.clause for result in report.results}
    assert report.notes[0].startswith("Relative bound on out: ±")
    assert main(["report", "results.json"]) == 0


def test_a_crash_is_a_failure(run, tmp_path):
    code, text = run(
        *SMALL, line="x.max() > 1e4 and (print('at', flush=True), ctypes.string_at(0))"
    )
    assert code == 1
    assert "FAILED Model.scaled [fp32]" in text
    assert "the kernel died of SIGSEGV" in text and "it last printed: at" in text
    assert Report.read(tmp_path / "results.json").results[-1].kind == "crash"


def test_a_hang_is_a_failure_in_the_kernel_and_no_verdict_elsewhere(run, monkeypatch):
    from opconform.cli.verifying import supervisor

    with pytest.raises(UsageError, match="while the kernel was not running, its worker died"):
        supervisor._stopped({"loading": None}, "crash", "died")
    found, _ = supervisor._stopped(
        {"loading": None, "clause": "tied", "name": "M", "dtypes": [], "device": ""}, "hang", "hung"
    )
    assert (found.results[0].kind, found.failed_in) == ("hang", "tied")
    code, text = run(*SMALL, "--timeout", "0.05")
    assert (code, "while it was loaded, it did not return within 0.05 s" in text) == (2, True)


@pytest.mark.usefixtures("in_process")
def test_a_wrong_kernel_fails_with_the_command_that_shows_it_again(run):
    options = "--dtype", "bf16", "--range", "x=-1000,1000", "--timeout", "900"
    code, text = run(*SMALL, *options, line="x = x.clamp(max=5)")
    again = next(line for line in text.splitlines() if "opconform verify" in line).split()[4:]
    assert (code, "[bf16]" in text, "--only" in again) == (1, True, True)
    assert again[again.index("--timeout") + 1] == "900.0"
    assert run(*again, line="x = x.clamp(max=5)")[1].splitlines()[:4] == text.splitlines()[:4]


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    ("words", "solution", "said"),
    [
        ((), SOLUTION, "input 0 is 1073741824x16, which is 17,179,869,184 elements"),
        ((), SOLUTION, "1048576x16 would do. Cut it with --set"),
        (SMALL[:2], SOLUTION, "No verdict: verify cannot trace aten."),
        (SMALL, "", "cannot use solution.py: it does not define ModelNew"),
        (SMALL, "1 / 0", "ZeroDivisionError: division by zero (solution.py, line 1)"),
        ((*SMALL, "--set", "rows=1"), SOLUTION, "--set names rows, which neither file assigns"),
        (("--set", "width"), SOLUTION, "--set takes NAME=VALUE, not 'width'"),
        (("--range", "x=a,b"), SOLUTION, "--range takes ARG=LEAST,GREATEST, not 'x=a,b'"),
        (("--device", "abacus"), SOLUTION, "cannot use the device abacus"),
        ((*SMALL, "--skip", "all"), SOLUTION, "no clause of verify named 'all'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_no_verdict_says_why(run, words, solution, said):
    code, text = run(*words, solution=solution)
    assert (code, said in text) == (2, True), text


def test_a_missing_file_is_named(in_process, tmp_path, capsys):
    assert main(["verify", str(tmp_path / "nope.py"), "solution.py"]) == 2
    assert capsys.readouterr().err.endswith("nope.py: there is no such file\n")
