"""Our implementations' verdicts, as a page and as files."""

import json
from collections.abc import Iterator
from dataclasses import asdict

from opconform.report.results import FORMAT_VERSION
from sitegen.reports import IMPLEMENTATIONS, Reports
from sitegen.text import download, render


def files(reports: Reports) -> Iterator[tuple[str, str]]:
    runs = reports.implementations
    downloads = {name: f"results/{key}.json" for key, name in IMPLEMENTATIONS.items()}
    yield "results.md", render("results.md.jinja", runs=runs, downloads=downloads)
    for run in runs:
        if run.report:
            document = {"format_version": FORMAT_VERSION, **asdict(run.report)}
            yield from download(downloads[run.name], json.dumps(document))
