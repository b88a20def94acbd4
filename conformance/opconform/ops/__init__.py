"""The built-in ops. Each file here defines one as `op`, and importing this package registers them.

An op's tests, spec page, C prototype and vectors all follow from its file.
"""

import importlib
import pkgutil
from itertools import product
from pathlib import Path

import numpy as np

from opconform.clauses import add_shared
from opconform.errors import UsageError
from opconform.importing import describe, import_file
from opconform.inputs import shapes
from opconform.inputs.choices import RandomSource
from opconform.inputs.draw import Draw, known_call
from opconform.numerics.fp_mode import default_mode
from opconform.spec import Call, Op
from opconform.spec.registry import CLAUSES, OPS, find_clause, find_op, register, unknown

__all__ = ["CLAUSES", "OPS", "SPEC_FILES", "find_clause", "find_op", "load_spec", "unknown"]

SPEC_FILES: list[Path] = []
"""The users' files whose ops have been added."""

for _module in pkgutil.iter_modules(__path__):
    if not _module.ispkg:  # a family's helpers
        register(add_shared(importlib.import_module(f"{__name__}.{_module.name}").op))


@np.errstate(all="ignore")
def _rehearse(op: Op) -> None:
    """Draws a call of each clause, so that a slip in one shows as a fault of its file."""
    if strange := op.known_inputs.keys() - op.clauses.keys():
        raise unknown(f"clause of {op} named", min(strange), op.clauses)
    for arg, dtypes in product(op.inputs, op.all_dtypes):
        if arg.is_float and not (fmt := arg.format(dtypes)).precision:
            fixed = f"typed={fmt.name.upper()}"
            raise UsageError(f"{arg.name} holds integers, so it needs a fixed format: {fixed}")
    for clause in op.clauses.values():
        for each in clause.known_inputs:
            known_call(op, *each)
        for dtypes in [each for each in op.dtypes if clause.only(each)][:1]:
            for listed in (clause.shapes or shapes.spread)(op, dtypes)[:1]:
                shape = shapes.related(op, shapes.fold(op, listed, 0))
                draw = Draw(
                    op, dtypes, shape, RandomSource(np.random.default_rng(0)), repeats_seed=0
                )
                if clause.tier == "kernel" and not isinstance(clause.generate(draw), Call):
                    raise UsageError(f"the clause {clause.name} must return `draw.call(...)`")


@default_mode()
def load_spec(path: Path | str) -> None:
    """Adds each `Op` that a Python file defines. The file is run, like a port's."""
    if (resolved := Path(path).resolve()) in SPEC_FILES:
        return
    if not resolved.is_file():
        raise UsageError(f"cannot use the spec {path}: there is no such file")
    try:
        found = [each for each in vars(import_file(resolved)).values() if isinstance(each, Op)]
        if not (new := [op for op in dict.fromkeys(found) if OPS.get(op.name) is not op]):
            raise UsageError("it defines no op, as in `op = Op(name, formula, args)`")
        for op in new:
            _rehearse(add_shared(op))
            register(op)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot use the spec {path}: {describe(error)}") from None
    SPEC_FILES.append(resolved)
