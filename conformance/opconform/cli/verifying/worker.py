"""Loads two files in KernelBench's layout, and verifies one model against the other."""

import ast
import contextlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from opconform.api.tracing.values import FORMAT_OF_DTYPE
from opconform.api.verify import verification
from opconform.api.verifying.options import TooLarge, check_size
from opconform.api.verifying.verification import Verification
from opconform.cli.verifying.job import Job
from opconform.errors import NotJudged, UsageError
from opconform.importing import describe, import_file
from opconform.numerics.formats import FORMATS

Tell = Callable[[dict[str, Any]], None]


def _load(job: Job, path: str, *needed: str) -> tuple[ModuleType, set[str]]:
    """The module, and which of the job's constants it has."""
    replaced = set()

    def with_constants(tree: ast.Module) -> ast.Module:
        """Each constant is assigned again wherever the file assigns it, so what follows uses it."""
        body = []
        for statement in tree.body:
            names = [n for n in ast.walk(statement) if isinstance(n, ast.Name)]
            stored = {name.id for name in names if isinstance(name.ctx, ast.Store)}
            body.append(statement)
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                replaced.update(stored := stored & job.constants.keys())
                body += [ast.parse(f"{name} = {job.constants[name]}").body[0] for name in stored]
        return ast.Module(body, [])

    if not Path(path).is_file():
        raise UsageError("there is no such file")
    module = import_file(Path(path), with_constants)
    if missing := [name for name in needed if not hasattr(module, name)]:
        raise UsageError(f"it does not define {missing[0]}")
    return module, replaced


@contextlib.contextmanager
def _loading(path: str, tell: Tell) -> Iterator[None]:
    tell({"loading": path})
    try:
        yield
    except TooLarge:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot use {path}: {describe(error)}") from None


def _check_sizes(module: ModuleType) -> None:
    """On the meta device, so that gigabytes are refused before they are made."""
    tensors: dict[str, torch.Tensor] = {}
    with contextlib.suppress(Exception), torch.device("meta"):  # not all code runs there
        inputs = [x for x in tree_leaves(module.get_inputs()) if torch.is_tensor(x)]
        tensors |= {f"input {at}": x for at, x in enumerate(inputs)}
        tensors |= module.Model(*module.get_init_inputs()).state_dict()
    for name, tensor in tensors.items():
        check_size(name, tensor.shape)


def _verified(job: Job, tell: Tell) -> Verification:
    dtype = getattr(torch, FORMATS[job.dtype].dtype.name) if job.dtype else None
    try:
        device = torch.empty(
            0, device=job.device or ("cuda" if torch.cuda.is_available() else "cpu")
        ).device
    except (RuntimeError, AssertionError) as error:
        raise UsageError(f"cannot use the device {job.device}: {error}") from None
    tell({"device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type})

    def made(make: Callable[[], Any]) -> Any:
        """Two models that draw their parameters in the same order get the same ones."""
        torch.manual_seed(job.options.seed)
        return make()

    def placed(x: Any) -> Any:
        return x.to(device, dtype if not torch.is_tensor(x) or x.is_floating_point() else None)

    def model(cls: Any) -> Any:
        arguments = tree_map_only(torch.Tensor, placed, made(problem.get_init_inputs))
        built = placed(made(lambda: cls(*arguments)))
        return built.eval() if job.evaluation_mode else built

    with _loading(job.reference, tell):
        problem, known = _load(job, job.reference, "Model", "get_inputs", "get_init_inputs")
        _check_sizes(problem)
        reference = model(problem.Model)
        inputs = tree_map_only(torch.Tensor, placed, [*made(problem.get_inputs)])
    with _loading(job.kernel, tell):
        solution, also = _load(job, job.kernel, "ModelNew")
        kernel = model(solution.ModelNew)
    if strange := sorted(job.constants.keys() - known - also):
        raise UsageError(f"--set names {strange[0]}, which neither file assigns at its top level")
    dtypes = [FORMAT_OF_DTYPE.get(x.dtype) for x in tree_leaves(inputs) if torch.is_tensor(x)]
    name = type(reference).__name__
    tell({"loading": None, "name": name, "dtypes": [str(fmt) for fmt in dtypes[:1]]})
    try:
        return verification(
            kernel, reference, inputs, {}, job.options, lambda clause: tell({"clause": clause})
        )
    except NotJudged as error:
        return Verification(name, not_judged=str(error).removeprefix(f"{name}: "))


def outcome(job: Job, tell: Tell) -> Verification | str:
    """What was found, or the user's error."""
    try:
        return _verified(job, tell)
    except TooLarge as error:
        return f"{error}. Cut it with --set NAME=VALUE."
    except UsageError as error:
        return str(error)


def _end_with(connection: Connection) -> None:
    """The command sends nothing more, so this wakes only when it has gone."""
    connection.poll(None)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    os.set_inheritable(int(sys.argv[1]), False)  # it stays open until the process ends
    connection = Connection(os.dup(int(sys.argv[1])))
    job = connection.recv()
    threading.Thread(target=_end_with, args=[connection], daemon=True).start()
    warnings.resetwarnings()  # PYTHONWARNINGS=error must not turn a warning into a failure
    connection.send({"found": outcome(job, connection.send)})


if __name__ == "__main__":
    main()
