"""Names the failure files in a folder that several ports may share."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from opconform import files
from opconform.judging.verdicts import Result
from opconform.spec import label


class FailureFiles:
    """The first port to fail a clause gets the plain name, and any other port a name of its own."""

    def __init__(self, folder: Path, port: str) -> None:
        self.folder, self.port = folder, port
        if os.path.exists(port):  # noqa: PTH110, since Path.exists raises for a name too long
            # The same however the port was spelled, and wherever the project is moved.
            self.port = ascii(os.path.relpath(os.path.realpath(port), os.path.realpath(folder)))[
                1:-1
            ]

    def _paths(self, result: Result) -> tuple[Path, Path]:
        stem = f"{result.clause}-{label(result.dtypes)}"
        tag = hashlib.sha256(self.port.encode()).hexdigest()[:8]
        return self.folder / f"{stem}.safetensors", self.folder / f"{stem}.{tag}.safetensors"

    def owns(self, path: Path) -> bool:
        """The files of opconform 0.1.0 do not name their port."""
        if not files.is_ours(path, files.FAILURE):
            return False
        return files.read_metadata(path).get("port", self.port) == self.port

    @contextlib.contextmanager
    def reserved(self, result: Result) -> Iterator[Path]:
        """Where to save the failure. A run that goes on at the same time cannot take that path."""
        plain, tagged = self._paths(result)
        if self.owns(tagged) or not (self.owns(plain) or files.create(plain)):
            files.check_writable(tagged, files.FAILURE)
            yield tagged
            return
        try:
            yield plain
        finally:
            if not plain.stat().st_size:
                plain.unlink()

    def outdated(self, results: Iterable[Result]) -> list[str]:
        """A note on this port's files for clauses that passed. They stay: a race may come back."""
        passed = (result for result in results if result.status == "passed")
        old = [path for result in passed for path in self._paths(result) if self.owns(path)]
        if not old:
            return []
        named = str(old[0]) + (f" and {len(old) - 1} more" if old[1:] else "")
        return [f"Saved by an earlier run, for clauses that have now passed: {named}."]
