"""Judges and measures `refops`, builds the site, and fails on a failed clause or a missed line."""

import argparse
import signal
import sys

from opconform.ops import OPS
from pipeline import one_op, whole

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="pipeline", description=__doc__)
    parser.add_argument("--op", choices=list(OPS), help="only this op, and no site")
    op = parser.parse_args().op
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))  # the jobs end too
    sys.exit(one_op.main(op) if op else whole.main())
