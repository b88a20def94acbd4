"""Writes the site's generated pages into docs/generated/: `PYTHONPATH=tools python -m sitegen`.

The pages are plain Markdown with blocks of HTML, so the site needs no hook and no plugin of ours.
"""

import sys

from provenance import ROOT

# The catalogue of faulty and legal ports lives with the suite's tests.
sys.path.append(str(ROOT / "conformance/tests"))
