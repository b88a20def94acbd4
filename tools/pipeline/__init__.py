"""`make conformance`: verdicts on `refops`, its coverage, and the site that shows both."""

from provenance import ROOT

REPORTS = ROOT / "reports"
COVERAGE = REPORTS / "coverage.json"
RUN = REPORTS / "conformance.json"
"""The stamp of the last run, how long each job took, and what went wrong."""
FORMAT_VERSION = 1
