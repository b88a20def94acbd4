"""Jinja2, set up so that every value is escaped and a missing one is an error."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2


@dataclass(frozen=True)
class Templates:
    names: Mapping[str, object]
    """What every template and macro may use."""
    more_folders: Sequence[Path] = ()
    finalize: Callable[[object], object] | None = None
    """Applied to each value before it is written."""

    @cached_property
    def _environment(self) -> "jinja2.Environment":
        import jinja2  # here, because `opconform --help` imports every command

        folders = [Path(__file__).with_name("templates"), *self.more_folders]
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(folders),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=self.finalize,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        environment.globals.update(self.names)
        return environment

    def render(self, template: str, /, **values: object) -> str:
        return self._environment.get_template(template).render(values)
