"""The built-in ops. Each file here defines one as `op`, and importing this package registers them.

An op's tests, spec page, C prototype and vectors all follow from its file.
"""

import importlib
import pkgutil
from pathlib import Path

from opconform.clauses import add_shared
from opconform.errors import UsageError
from opconform.importing import describe, import_file
from opconform.numerics.fp_mode import default_mode
from opconform.spec import Op
from opconform.spec.registry import CLAUSES, OPS, find_clause, find_op, register, unknown

__all__ = ["CLAUSES", "OPS", "SPEC_FILES", "find_clause", "find_op", "load_spec", "unknown"]

SPEC_FILES: list[Path] = []
"""The users' files whose ops have been added."""

for _module in pkgutil.iter_modules(__path__):
    if not _module.ispkg:  # a family's helpers
        register(add_shared(importlib.import_module(f"{__name__}.{_module.name}").op))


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
            register(add_shared(op))
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot use the spec {path}: {describe(error)}") from None
    SPEC_FILES.append(resolved)
