"""Which of the counted source files are shown, and under what names."""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from opconform.ports import header
from opconform.report.coverage.model import Coverage

NOT_INCLUDED = "other files"


def _matches(name: str, pattern: str) -> bool:
    """A pattern stands for whole names, of a file or of any folders above it."""
    return fnmatchcase(f"/{name}/", f"*/{PurePosixPath(pattern)}/*")


class Sources:
    def __init__(self, root: Path, only: Sequence[str], exclude: Sequence[str]) -> None:
        self.root, self.only, self.exclude = root.resolve(), only, exclude
        self.seen: set[str] = set()
        """The counted files under the root, shown or not."""

    def shown(self, counted: Coverage) -> Coverage:
        found = Coverage()
        for path, file in counted.files.items():
            real = Path(path).resolve()
            if real.is_relative_to(self.root) and real.name != header.FILE_NAME:
                self.seen.add(name := real.relative_to(self.root).as_posix())
                if not self._left_out_by(name):
                    found.files[name] = file
        return found

    def _left_out_by(self, name: str) -> str | None:
        if self.only and not any(_matches(name, pattern) for pattern in self.only):
            return NOT_INCLUDED
        return next((pattern for pattern in self.exclude if _matches(name, pattern)), None)

    def left_out(self) -> dict[str, str]:
        """For the report, which must not show 100% without saying of what."""
        counts = Counter(filter(None, map(self._left_out_by, sorted(self.seen))))
        included = f"not matched by --only {' '.join(self.only)}"
        return {
            each: f"{count} file{'s' * (count > 1)} "
            + (included if each is NOT_INCLUDED else "left out by --exclude")
            for each, count in counts.items()
        }

    def unmatched_patterns(self) -> list[str]:
        patterns = [*self.only, *self.exclude]
        return [each for each in patterns if not any(_matches(name, each) for name in self.seen)]
