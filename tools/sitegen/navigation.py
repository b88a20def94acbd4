"""The site's navigation. It is generated so that a new op needs no entry of its own."""

import json

from opconform.ops import OPS
from peers.libraries import LIBRARIES

SECTIONS: dict[str, list[object]] = {
    "Guides": [
        "guides/port.md",
        "guides/failures.md",
        "guides/ci.md",
        "guides/coverage.md",
        "guides/vectors.md",
        "guides/verify.md",
        "guides/own-op.md",
        "guides/refops.md",
        "guides/add-an-op.md",
    ],
    "Spec": ["contract.md", "numerics.md", *(f"generated/ops/{op}.md" for op in OPS)],
    "Libraries": [
        {"The matrix": "generated/peers.md"},
        *(f"generated/peers/{key}.md" for key in LIBRARIES),
    ],
    "Evidence": [
        "generated/results.md",
        "generated/coverage/index.md",
        "generated/trust.md",
        "generated/benchmarks.md",
        "generated/suite-speed.md",
    ],
    "Reference": ["cli.md", "formats.md", "emulation.md", "speed.md", "cuda.md"],
}


def settings() -> str:
    """What mkdocs.yml inherits. JSON is YAML."""
    nav = [{"Home": "index.md"}, *({name: pages} for name, pages in SECTIONS.items())]
    return json.dumps({"nav": nav}, indent=1) + "\n"
